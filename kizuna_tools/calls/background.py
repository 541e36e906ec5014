"""Hand a claimed call to Celery, and take it up on a worker."""

import logging
from functools import partial
from importlib.util import find_spec

from django.db import transaction
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from kizuna_tools.calls import preflight, records, running, states
from kizuna_tools.calls.plans import Plan
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.problems import Refusal

logger = logging.getLogger("kizuna_tools")

TASK_NAME = "kizuna_tools.run_call"


def goes_to_worker(plan: Plan) -> bool:
    """Without a broker, a background call runs in the request like any other."""
    if not plan.tool.options.background or find_spec("celery") is None:
        return False
    from celery import current_app

    settings = current_app.conf
    return bool(settings.broker_url or settings.broker_write_url) and not settings.task_always_eager


def queue(record: ToolCall) -> Result:
    transaction.on_commit(partial(_publish, record), using=states.database())
    return records.result_of(record)


def _publish(record: ToolCall) -> None:
    from celery import current_app

    try:
        # A connection of its own, since a pooled one would wait for a broker that is down.
        with current_app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=1, interval_start=0.2)
            options = {"connection": connection, "retry": False, "ignore_result": True}
            current_app.send_task(TASK_NAME, [str(record.pk)], **options)
    except Exception as error:
        logger.error("Call %s could not be queued: %s", record.pk, type(error).__name__)
        # If the message did arrive and a worker has started, this changes nothing.
        reason = _("The call could not be queued, so nothing ran. Try again later.")
        if not states.move(record, State.FAILED, status=503, reason=reason):
            states.reload(record)


def run_queued(record_id: str) -> None:
    """Safe to deliver any number of times: one delivery starts the call, and the others do nothing."""
    record = records.find(record_id)
    if record is None or record.state != State.RUNNING or record.started_at:
        return
    try:
        plan = Plan.of(record)
    except Refusal as refusal:
        states.move(record, State.FAILED, status=refusal.status, reason=refusal.detail)
        return
    with translation.override(plan.caller.language):
        if not preflight.runs_as_asker(plan, record):
            states.move(record, State.APPROVED, lasts=plan.tool.options.expires_in)
        elif states.claim(record, started_at=timezone.now()):
            running.run(plan, record, None)
