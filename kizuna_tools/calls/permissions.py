"""What a person may do with a call and know of it, and whether their token lets them write.

To anyone who may not see a call, its row does not exist. `lists.py` has the same rules as queries.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

from django.conf import settings
from django.db.models import Q, QuerySet, Value
from django.utils.translation import gettext as _

from kizuna_tools.calls import store
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import tool_of
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants
from kizuna_tools.models import (
    ANSWER_PERMISSION,
    APPROVERS_BY_RULE,
    HistoryEntry,
    ToolCall,
    account_of,
    external_id_of,
)
from kizuna_tools.types import Preview, Refusal, Result, State

logger = logging.getLogger("kizuna_tools")

# The names of a token's scopes in RFC 6749 and RFC 9068, and as some issuers have it.
_SCOPE_NAMES = ("scope", "scp", "scopes")


@dataclass(frozen=True)
class Rights:
    """What one person may do with one call, in the state that it is in."""

    see: bool = False
    approve: bool = False
    """For the asker of an `approved` call: run it."""
    decline: bool = False
    withdraws: bool = False
    """Whether their no takes the question back, where it would otherwise answer it."""
    edit: bool = False
    always: bool = False
    revoke: bool = False
    cancel: bool = False
    counted: bool = False
    """Whether it has their yes, and waits for other people's."""


def find(request: Any, record_id: Any) -> ToolCall:
    """Return a call that this person may see, or raise a 404 `Refusal`."""
    record = store.find_record(record_id)
    if record is None or not rights(request, record).see:
        raise Refusal(404, _("No such call."))
    return record


def rights(request: Any, record: ToolCall) -> Rights:
    if is_deactivated(request):
        return Rights()
    account = account_of(request.user)
    answered = account is not None and record.answered_by_id == account.pk
    if not _is_within_reach(request, record):
        return Rights(see=answered and (record.tenant is None or conf.TENANT is None))
    if record.is_by(request.user):
        return _askers_rights(record)
    if record.is_queued and (answered or record.was_counted(request.user)):
        return Rights(see=True, decline=True, withdraws=True)
    if may_answer(request, record):
        unanswered = record.state == State.NEEDS_APPROVAL
        counted = record.has_yes_of(request.user)
        return Rights(see=True, approve=unanswered and not counted, decline=unanswered, counted=counted)
    if answered or record.min_approvals == 1:
        return Rights(see=answered)
    return Rights(see=counted_yeses(request.user).filter(call=record).exists())


def counted_yeses(user: Any) -> QuerySet:
    """Select the history entries of this person's yeses to calls that need several."""
    account = account_of(user)
    return HistoryEntry.objects.filter(Q(user=account, approvals__gte=1) if account else Q(pk__in=[]))


def _askers_rights(record: ToolCall) -> Rights:
    unanswered = record.state == State.NEEDS_APPROVAL
    alone = unanswered and not record.approvers
    return Rights(
        see=True,
        approve=alone or (record.waiting and not unanswered and not record.is_queued),
        decline=record.waiting,
        withdraws=record.state == State.APPROVED or (unanswered and not alone),
        edit=alone,
        always=alone and record.offers_always,
        revoke=record.always,
        cancel=record.is_cancellable,
    )


def may_answer(request: Any, record: ToolCall) -> bool:
    """Whether this person may answer somebody else's call. They need an account, for the row to name."""
    if not record.gated or (account := account_of(request.user)) is None:
        return False
    if record.approvers == APPROVERS_BY_RULE:
        return approvers_function_accepts(request, record)
    return bool(account.has_perm(record.approvers or ANSWER_PERMISSION))


def approvers_function_accepts(request: Any, record: Any) -> bool:
    """Ask the `approvers` function of a call's tool about this person. An error counts as a no."""
    tool = tool_of(record)
    rule = tool and tool.options.approvers
    try:
        # A rule that is async by mistake gives a coroutine, which would be truthy for everyone.
        allowed = callable(rule) and rule(request, record)
        return bool(allowed) and not hasattr(allowed, "__await__")
    except Exception:
        logger.exception("approvers of %s raised, so it counts as a no.", record.key)
        return False


def _is_within_reach(request: Any, record: ToolCall) -> bool:
    """Whether a call exists for this request, by its tenant or else by its site."""
    is_own = record.is_by(request.user)
    if (tenant := tenants.tenant_of(request)) is not None:
        stored, is_here = record.tenant, record.tenant == tenant
    else:
        stored, is_here = record.site, is_own or record.site in (tenants.site_of(request), tenants.ANY_SITE)
    return is_here or (stored is None and (is_own or tenants.is_superuser(request)))


def is_deactivated(request: Any) -> bool:
    account = account_of(request.user)
    return account is not None and not account.is_active


def asked_by(user: Any) -> Q:
    """Select the calls that this person asked for."""
    if account := account_of(user):
        return Q(user=account)
    return Q(external_id=external_id) if (external_id := external_id_of(user)) else Q(pk__in=[])


def always_allowed(request: Any, thread_id: str | None = None) -> QuerySet:
    """Return the calls on which this person said "always", and has not revoked it."""
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    rows = ToolCall.objects.filter(tenants.own_rows(request), asked_by(request.user), always=Value(True))
    if is_deactivated(request):
        return rows.none()
    return rows if thread_id is None else rows.filter(thread_id=thread_id)


def result_for(
    request: Any, record: ToolCall, result: Result | None = None, *, preview: Preview | None = None
) -> Result:
    """A row's result as this person may know it, without a query.

    Anyone but the asker sees the request, and not what came back. The stored card holds what the asker
    could read, so they get `preview`, or else a card made from the input alone.
    """
    if record.is_by(request.user):
        return result or store.result_of(record, whole=False)
    result = store.result_of(record, whole=False)
    shown = replace(
        result.shown,
        input=record.input_as_run,
        output=None,
        message=result.shown.message if record.waiting else record.reason_text,
        progress=None,
        offers_always=False,
        always=False,
        cancellable=False,
    )
    if preview and shown.version:
        shown = replace(shown, version=preview.digest)
    if record.preview is not None:
        preview = preview or builder.from_input(record)
        shown = replace(shown, confirm=preview.question, preview=preview)
    body = result.body if record.reason else None
    return Result(result.call, result.state, lambda: shown, result.status, body, record_id=result.record_id)


# A token's scopes


def require_write_scope(request: Any) -> None:
    if not may_write(request):
        raise Refusal(403, missing_scope_message())


def may_write(request: Any) -> bool:
    """Whether the token may write. A project that sets `PERMISSION_CLASSES` has its own rule for that."""
    return conf.PERMISSION_CLASSES is not None or has_write_scope(request)


def has_write_scope(request: Any) -> bool:
    scopes = scopes_of(getattr(request, "auth", None))
    return scopes is None or write_scope() in scopes


def missing_scope_message() -> str:
    return _("This needs a token with the “%(scope)s” scope.") % {"scope": write_scope()}


def write_scope() -> str:
    return conf.WRITE_SCOPE or str(getattr(settings, "OAUTH2_PROVIDER", {}).get("WRITE_SCOPE", "write"))


def scopes_of(token: Any) -> list[str] | None:
    """Return a token's scopes, or None if it has none."""
    _name, scopes = scope_field(token)
    if scopes is None:
        return None
    return scopes.split() if isinstance(scopes, str) else [str(scope) for scope in scopes]


def scope_field(token: Any) -> tuple[str, Any]:
    """Return the name and the value of the attribute or claim that holds a token's scopes."""
    for name in _SCOPE_NAMES:
        scopes = token.get(name) if hasattr(token, "get") else getattr(token, name, None)
        if isinstance(scopes, str | list | tuple | set | frozenset | dict):
            return name, scopes
    return "", None
