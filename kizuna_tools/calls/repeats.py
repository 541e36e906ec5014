"""For a door with no memory, where asking again is the only way to hear how a call ended.

The same person's call of the same tool with the same input finds the row that it left, until its
outcome has been handed over once.
"""

import json
from typing import Any

from django.db.models import Q
from django.utils import timezone

from kizuna_tools.calls import records, states
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.sealing import digests
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result, State


def keys(plan: Plan, user: Any) -> list[str]:
    text = json.dumps([str(user.pk), plan.tool.key, plan.arguments.input], sort_keys=True, default=str)
    # To a model, 5.0 is the same input as 5.
    text = json.dumps(json.loads(text, parse_float=lambda n: int(f) if (f := float(n)).is_integer() else f))
    return [digest.hex() for digest in digests(text, purpose="repeats")]


def earlier(plan: Plan, user: Any) -> Result | None:
    record = ToolCall.objects.latest_state().filter(repeat_key__in=keys(plan, user)).first()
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
