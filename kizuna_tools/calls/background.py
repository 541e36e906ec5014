"""Hand a claimed call to Celery, and take it up on a worker."""

import logging
from functools import partial
from importlib.util import find_spec

from django.db import transaction
from django.utils import timezone, translation

from kizuna_tools import threads
from kizuna_tools.calls import credentials, records, running, states, versions
from kizuna_tools.calls.plans import CannotRun, Plan
from kizuna_tools.calls.sealing import seal, unseal
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.view import state_of
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.history import Happening, Reason

logger = logging.getLogger("kizuna_tools")

TASK_NAME = "kizuna_tools.run_call"


def goes_to_worker(plan: Plan) -> bool:
    """Without a broker, a background call runs in the request like any other."""
    if not plan.tool.options.background or find_spec("celery") is None:
        return False
    from celery import current_app

    settings = current_app.conf
    return bool(settings.broker_url or settings.broker_write_url) and not settings.task_always_eager


def queue(record: ToolCall, plan: Plan) -> Result:
    arguments = [str(record.pk)]
    if conf.TENANT or threads.RequestState().schemas:
        # The row may be in the tenant's own schema or database, so it cannot say where that is.
        arguments.append(seal(plan.caller.to_json(), purpose=f"caller:{record.pk}"))
    transaction.on_commit(partial(_publish, record, arguments), using=states.database())
    return records.result_of(record)


def _publish(record: ToolCall, arguments: list[str]) -> None:
    from celery import current_app

    try:
        # A connection of its own, since a pooled one would wait for a broker that is down.
        with current_app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=1, interval_start=0.2)
            options = {"connection": connection, "retry": False, "ignore_result": True}
            current_app.send_task(TASK_NAME, arguments, **options)
    except Exception as error:
        logger.error("Call %s could not be queued: %s", record.pk, type(error).__name__)
        # If the message did arrive and a worker has started, this changes nothing.
        if not states.end(record, Reason.NOT_QUEUED, status=503):
            states.reload(record)


def run_queued(record_id: str, sealed_caller: str | None = None) -> None:
    """Safe to deliver any number of times: one delivery starts the call, and the others do nothing."""
    with threads.like_a_request():
        if sealed_caller is None:
            _run(record_id)
        else:
            caller = Caller.from_json(unseal(sealed_caller, purpose=f"caller:{record_id}"))
            state_of(caller).run(partial(_run, record_id))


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
        plan = credentials.first_working(stored, record, [stored.caller]) or credentials.renewed(
            stored, record
        )
        if plan is None:
            held = states.entry(Happening.HELD, reason_code=Reason.CREDENTIALS_LAPSED.value)
            states.move(record, State.APPROVED, held, lasts=stored.tool.options.expires_in)
        elif plan.holds_to_version and versions.ask_again_if_changed(record, plan):
            return
        elif states.claim(record, started_at=timezone.now()):
            running.run(plan, record, None)
