"""Recognise a call that has come before.

An MCP client has no memory, so asking again is its only way to hear how a call ended. The same person's
call of the same tool with the same input finds the row that it left, until its outcome has been handed
over once. A form in admin may be sent twice, and gives the call the same id both times. And input that
only a serializer has refused may be sent a second time, for its handler to judge.
"""

import json
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from kizuna_tools.calls import store
from kizuna_tools.calls.running import Plan, Requester
from kizuna_tools.calls.secrets import digests
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.models import FirstTry, ToolCall, identity_of, is_person
from kizuna_tools.types import EntryPoint, Result, State

SECOND_TRY_WITHIN = timedelta(minutes=10)


def key_for(plan: Plan, request: Any, *, held: bool) -> str | None:
    """Return the `repeat_key` of a new row. `held` says whether the call waits or is queued."""
    is_known_again = plan.entry_point is EntryPoint.ADMIN or (held and plan.entry_point is EntryPoint.MCP)
    return _keys(plan, request)[0] if is_known_again and is_person(request.user) else None


def earlier(plan: Plan, request: Any) -> Result | None:
    """Return the result of the same call made earlier, or None if this one is new."""
    options = plan.tool.options
    if plan.entry_point is EntryPoint.ADMIN:
        record = _find(plan, request)
        return store.result_of(store.apply_deadline(record)) if record else None
    if plan.entry_point is not EntryPoint.MCP or not (options.needs_approval or options.background):
        return None
    record = _find(plan, request)
    if record is None:
        return None
    if State(store.apply_deadline(record).state).is_settled:
        # Two repeats at once both get the outcome. Starting anew for one of them could run it twice.
        handed_over(record.pk)
        if record.ended_at and record.ended_at < timezone.now() - conf.EXPIRES_IN:
            return None
    return store.result_of(record)


def batch_keys(requester: Requester, key: str, input: Any) -> list[str]:
    """Return the keys of a call that makes a batch, with the one for the batch's first row to store first."""
    return _keys_of(requester.caller, requester.request, [key, input]) if requester.user() else []


def earlier_batch(keys: list[str]) -> UUID | None:
    """Return the id of the batch that the same call made earlier, or None if this one is new."""
    first = ToolCall.objects.filter(repeat_key__in=keys).first()
    if first is None:
        return None
    if _fresh().filter(batch_id=first.batch_id).exists():
        return first.batch_id
    handed_over(first.pk)
    return None


def still_asked_for() -> list[UUID]:
    """Return the ids of the rows that ended long ago, and hold the key of a batch that did not."""
    rest = _fresh().filter(batch_id=OuterRef("batch_id"))
    firsts = ToolCall.objects.filter(repeat_key__isnull=False, ended_at__lt=timezone.now() - conf.EXPIRES_IN)
    return list(firsts.filter(Exists(rest)).values_list("pk", flat=True))


def _fresh() -> QuerySet[ToolCall]:
    """Select the calls that are open, or whose outcome can still be collected."""
    return ToolCall.objects.filter(Q(ended_at=None) | Q(ended_at__gte=timezone.now() - conf.EXPIRES_IN))


def handed_over(record_id: Any) -> None:
    """Note that the client has the outcome, so that the same call is now a new one."""
    store.forget(Q(pk=record_id), repeat_key=None)


def is_second_try(plan: Plan, user: Any) -> bool:
    """Note that a call's serializer has refused it, and say whether that has happened before.

    Equal calls in one batch are all a first try, since whoever made them had not yet read the refusal.
    """
    now, call = timezone.now(), [plan.tool.key, plan.arguments.input]
    digest = _digests([identity_of(user), plan.thread_id, *call], purpose="tries")[0]
    FirstTry.objects.filter(expires_at__lt=now).delete()
    batch_id = plan.batch[0] if plan.batch else None
    columns = {"batch_id": batch_id, "expires_at": now + SECOND_TRY_WITHIN}
    first, is_new = FirstTry.objects.get_or_create(digest=digest, defaults=columns)
    return not is_new and (batch_id is None or batch_id != first.batch_id)


def _find(plan: Plan, request: Any) -> ToolCall | None:
    return ToolCall.objects.filter(repeat_key__in=_keys(plan, request)).first()


def _keys(plan: Plan, request: Any) -> list[str]:
    form = [plan.call.id] if plan.entry_point is EntryPoint.ADMIN else []
    return _keys_of(plan.caller, request, [*form, plan.tool.key, plan.arguments.input])


def _keys_of(caller: Caller, request: Any, call: list[Any]) -> list[str]:
    """Return the call's key under each of the project's secret keys, with the one to store first.

    The same words to another tenant, host or prefix are another call.
    """
    who = [identity_of(request.user), tenants.tenant_of(request)]
    hosts = [caller.meta.get(name, "").lower() for name in ("HTTP_HOST", "HTTP_X_FORWARDED_HOST")]
    path = (caller.script_name + caller.prefix + caller.path).rstrip("/")
    return _digests([*who, *hosts, path, *call], purpose="repeats")


def _digests(parts: list[Any], *, purpose: str) -> list[str]:
    text = json.dumps(parts, sort_keys=True, default=str)
    text = json.dumps(json.loads(text, parse_float=_number))
    return [digest.hex() for digest in digests(text, purpose=purpose)]


def _number(text: str) -> float:
    # To a model, 5.0 is the same input as 5.
    number = float(text)
    return int(number) if number.is_integer() else number
