"""Take a queued call up on a worker."""

import logging
from functools import partial

from django.utils import timezone, translation

from kizuna_tools import threads
from kizuna_tools.calls import credentials, outcomes, records, running, states, versions
from kizuna_tools.calls.plans import CannotRun, Plan
from kizuna_tools.calls.sealing import SealBroken, unseal
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.view import state_of
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.problems import Refusal

logger = logging.getLogger("kizuna_tools")


def run_queued(record_id: str, sealed_caller: str | None = None) -> None:
    """Safe to deliver any number of times: one delivery starts the call, and the others do nothing."""
    with threads.like_a_request():
        _state_for(record_id, sealed_caller).run(partial(_run, record_id))


def _state_for(record_id: str, sealed_caller: str | None) -> threads.RequestState:
    """The caller's tenant, if the message names one."""
    try:
        if sealed_caller:
            return state_of(Caller.from_json(unseal(sealed_caller, purpose=f"caller:{record_id}")))
    except (SealBroken, Refusal) as error:
        # In shared tables the row is found anyway, and then says why it cannot run.
        logger.warning("The tenant of call %s could not be entered: %r", record_id, error)
    return threads.RequestState()


def _run(record_id: str) -> None:
    record = records.find(record_id)
    if record is None or record.state != State.RUNNING or record.started_at:
        return
    try:
        stored = Plan.of(record)
    except CannotRun as error:
        states.end(record, error.reason, status=error.status)
        return
    with translation.override(stored.caller.language):
        running.traced(stored.tool, stored.call, partial(_claim_and_run, record, stored), parent=stored.trace)


def _claim_and_run(record: ToolCall, stored: Plan) -> Result:
    plan = credentials.first_working(stored, record, [stored.caller]) or credentials.renewed(stored, record)
    if plan is None:
        held = states.entry(Happening.HELD, reason_code=Reason.CREDENTIALS_LAPSED.value)
        states.move(record, State.APPROVED, held, lasts=stored.tool.options.expires_in)
        return records.result_of(record)
    if not versions.stop_if_changed(record, plan) and states.claim(record, started_at=timezone.now()):
        return outcomes.run_and_store(plan, record, None)
    return records.result_of(record)
