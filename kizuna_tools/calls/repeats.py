"""Know a call that has come before.

An MCP client has no memory, so asking again is its only way to hear how a call ended. The same person's
call of the same tool with the same input finds the row that it left, until its outcome has been handed
over once. A form in admin may be sent twice, and gives the call the same id both times.
"""

import json
from contextlib import suppress
from typing import Any

from django.db.models import Q
from django.utils import timezone

from kizuna_tools.calls import store
from kizuna_tools.calls.running import CannotRun, Plan
from kizuna_tools.calls.secrets import digests
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.models import ToolCall, identity_of, is_person
from kizuna_tools.types import EntryPoint, Result, State


def key_for(plan: Plan, request: Any, *, held: bool) -> str | None:
    """For a new row. `held` says whether the call is checked first, and then waits or is queued."""
    is_known_again = plan.entry_point is EntryPoint.ADMIN or (held and plan.entry_point is EntryPoint.MCP)
    return _keys(plan, request)[0] if is_known_again and is_person(request.user) else None


def earlier(plan: Plan, request: Any) -> Result | None:
    options = plan.tool.options
    if plan.entry_point is EntryPoint.ADMIN:
        record = _find(_keys(plan, request))
        return store.result_of(store.apply_deadline(record)) if record else None
    if plan.entry_point is not EntryPoint.MCP or not (options.needs_approval or options.background):
        return None
    record = _find(_keys(plan, request)) or _from_first_release(plan, request.user)
    if record is None:
        return None
    if State(store.apply_deadline(record).state).is_settled:
        # Two repeats at once both get the outcome. Starting anew for one of them could run it twice.
        handed_over(record.pk)
        if record.ended_at and record.ended_at < timezone.now() - conf.EXPIRES_IN:
            return None
    return store.result_of(record)


def handed_over(record_id: Any) -> None:
    """The client has the outcome, so the same call is now a new one."""
    store.forget(Q(pk=record_id), repeat_key=None)


def _find(keys: list[str]) -> ToolCall | None:
    return ToolCall.objects.filter(repeat_key__in=keys).first()


def _keys(plan: Plan, request: Any) -> list[str]:
    """The key to store comes first. The same words to another tenant, host or prefix are another call."""
    form = [plan.call.id] if plan.entry_point is EntryPoint.ADMIN else []
    who = [identity_of(request.user), tenants.tenant_of(request)]
    return _digests([*who, *_address(plan.caller), *form], plan)


def _from_first_release(plan: Plan, user: Any) -> ToolCall | None:
    """Release 0.1.0 left the address out of its keys. An open row has it in its plan."""
    record = _find(_digests([identity_of(user)], plan))
    with suppress(CannotRun):
        if record and record.sealed and _address(Plan.of(record).caller) != _address(plan.caller):
            return None
    return record


def _address(caller: Caller) -> list[str]:
    names = ("HTTP_HOST", "HTTP_X_FORWARDED_HOST")
    hosts = [caller.meta.get(name, "").lower() for name in names]
    return [*hosts, (caller.script_name + caller.prefix + caller.path).rstrip("/")]


def _digests(who_and_where: list[Any], plan: Plan) -> list[str]:
    text = json.dumps([*who_and_where, plan.tool.key, plan.arguments.input], sort_keys=True, default=str)
    # To a model, 5.0 is the same input as 5.
    text = json.dumps(json.loads(text, parse_float=lambda n: int(f) if (f := float(n)).is_integer() else f))
    return [digest.hex() for digest in digests(text, purpose="repeats")]
