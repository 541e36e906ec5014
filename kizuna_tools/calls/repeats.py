"""For an entry point with no memory, where asking again is the only way to hear how a call ended.

The same person's call of the same tool with the same input finds the row that it left, until its
outcome has been handed over once.
"""

import json
from contextlib import suppress
from typing import Any

from django.db.models import Q
from django.utils import timezone

from kizuna_tools import tenants
from kizuna_tools.calls import records, states
from kizuna_tools.calls.accounts import identity_of
from kizuna_tools.calls.plans import CannotRun, Plan
from kizuna_tools.calls.sealing import digests
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Result, State


def keys(plan: Plan, request: Any, user: Any) -> list[str]:
    """The key to store comes first. The same words to another tenant, host or prefix are another call."""
    return _digests([identity_of(user), tenants.tenant_of(request), *_address(plan.caller)], plan)


def earlier(plan: Plan, request: Any, user: Any) -> Result | None:
    record = ToolCall.objects.filter(repeat_key__in=keys(plan, request, user)).first()
    record = record or _from_first_release(plan, user)
    if record is None:
        return None
    if State(states.apply_deadline(record).state).is_settled:
        # Two repeats at once both get the outcome. Starting anew for one of them could run it twice.
        handed_over(record.pk)
        if record.ended_at and record.ended_at < timezone.now() - conf.EXPIRES_IN:
            return None
    return records.result_of(record)


def handed_over(record_id: Any) -> None:
    """The client has the outcome, so the same call is now a new one."""
    states.forget(Q(pk=record_id), repeat_key=None)


def _from_first_release(plan: Plan, user: Any) -> ToolCall | None:
    """Release 0.1.0 left the address out of its keys. An open row has it in its plan."""
    record = ToolCall.objects.filter(repeat_key__in=_digests([identity_of(user)], plan)).first()
    with suppress(CannotRun):
        if record and record.sealed and _address(Plan.of(record).caller) != _address(plan.caller):
            return None
    return record


def _address(caller: Caller) -> list[str]:
    names = ("HTTP_HOST", "HTTP_X_FORWARDED_HOST")
    hosts = [caller.meta.get(name, "").lower() for name in names]
    return [*hosts, (caller.script_name + caller.path).rstrip("/")]


def _digests(who_and_where: list[Any], plan: Plan) -> list[str]:
    text = json.dumps([*who_and_where, plan.tool.key, plan.arguments.input], sort_keys=True, default=str)
    # To a model, 5.0 is the same input as 5.
    text = json.dumps(json.loads(text, parse_float=lambda n: int(f) if (f := float(n)).is_integer() else f))
    return [digest.hex() for digest in digests(text, purpose="repeats")]
