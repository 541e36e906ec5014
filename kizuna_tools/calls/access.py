"""Who may see a call, and who may answer it. To anyone else its row does not exist."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.calls import records
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import APPROVERS_BY_RULE, ToolCall
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.problems import Refusal

logger = logging.getLogger("kizuna_tools")

ANSWER_PERMISSION = "kizuna_tools.answer_toolcall"


@dataclass(frozen=True)
class Rights:
    """What one person may do with one call, in the state that it is in."""

    see: bool = False
    approve: bool = False
    decline: bool = False
    edit: bool = False


def rights(request: Any, record: ToolCall) -> Rights:
    user = records.storable(request.user)
    if user is None or not user.is_active:
        return Rights()
    unanswered = record.state == State.NEEDS_APPROVAL
    if record.is_by(user):
        alone = unanswered and not record.approvers
        return Rights(True, alone or (record.waiting and not unanswered), record.waiting, alone)
    if _answers_for_others(request, record):
        return Rights(True, unanswered, unanswered)
    return Rights(see=record.answered_by_id == user.pk)


def find(request: Any, record_id: Any) -> ToolCall:
    record = records.find(record_id)
    if record is None or not rights(request, record).see:
        raise Refusal(404, _("No such call."))
    return record


def answerable(request: Any) -> QuerySet:
    """The calls that are waiting for this person's yes or no."""
    user = records.storable(request.user)
    if user is None:
        return ToolCall.objects.none()
    own = Q(user=user) & (Q(state=State.NEEDS_APPROVAL, approvers="") | Q(state=State.APPROVED))
    return ToolCall.objects.filter(own | _waiting_for(request), expires_at__gt=timezone.now())


def visible(request: Any) -> QuerySet:
    """The person's own calls, those that they answered, and those that they may answer."""
    user = records.storable(request.user)
    if user is None:
        return ToolCall.objects.none()
    return ToolCall.objects.filter(Q(user=user) | Q(answered_by=user) | _waiting_for(request))


def result_for(request: Any, record: ToolCall, result: Result | None = None) -> Result:
    """A row's result as this person may know it. An approver sees the request, and not what came back."""
    if record.is_by(request.user):
        return result or records.result_of(record, whole=False)
    result = records.result_of(record, whole=False)
    shown = replace(
        result.shown, input=record.input_as_run, output=None, message=record.reason, progress=None
    )
    body = result.body if record.reason else None
    return Result(result.call, result.state, lambda: shown, result.status, body, record_id=result.record_id)


def _answers_for_others(request: Any, record: ToolCall) -> bool:
    if not record.gated:
        return False
    if record.approvers != APPROVERS_BY_RULE:
        return bool(request.user.has_perm(record.approvers or ANSWER_PERMISSION))
    tool = get_catalog().find(record.key)
    rule = tool and tool.options.approvers
    try:
        # A rule that is async by mistake gives a coroutine, which would be truthy for everyone.
        allowed = callable(rule) and rule(request, record)
        return bool(allowed) and not hasattr(allowed, "__await__")
    except Exception:
        logger.exception("approvers of %s raised, so it counts as a no.", record.key)
        return False


def _waiting_for(request: Any) -> Q:
    """Other people's calls that this person may answer."""
    others = Q(state=State.NEEDS_APPROVAL, expires_at__gt=timezone.now()) & ~Q(user=request.user)
    waiting = ToolCall.objects.filter(others)
    kinds = set(waiting.values_list("approvers", flat=True).distinct())
    held = [kind for kind in kinds - {APPROVERS_BY_RULE} if request.user.has_perm(kind or ANSWER_PERMISSION)]
    ruled = waiting.filter(approvers=APPROVERS_BY_RULE).select_related("user").defer("sealed")
    ids = [r.pk for r in ruled if _answers_for_others(request, r)] if APPROVERS_BY_RULE in kinds else []
    return (others & Q(approvers__in=held)) | Q(pk__in=ids)
