"""Queue a background call with Celery or Django's tasks, and take it up on a worker.

A call that has waited in one of `queues` is taken up in the same way, by `pause_if_off` and `run_approved`.
"""

import logging
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone, translation
from django.utils.module_loading import import_string

from kizuna_tools import runtime
from kizuna_tools.calls import preflight, recording, running, store, switches
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import CannotRun, Plan, Requester
from kizuna_tools.calls.secrets import SealBroken, seal, unseal
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import state_of
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.models import Queue, ToolCall, account_of
from kizuna_tools.types import (
    HistoryEvent,
    Reason,
    Refusal,
    Result,
    State,
)

logger = logging.getLogger("kizuna_tools")


CELERY_TASK = "kizuna_tools.run_call"
DJANGO_TASK = "kizuna_tools.django_tasks.run_call"
OWN_ALIAS = "kizuna_tools"
"""A back end of this name in `TASKS` is used in preference to Celery and to the default one."""
Send = Callable[[list[str]], None]


def goes_to_worker(plan: Plan) -> bool:
    """Whether a call is to be queued. Without a queue, a background call runs in the request."""
    return bool(plan.tool.options.background) and _sender() is not None


def enqueue(record: ToolCall, plan: Plan) -> Result:
    """Send a call's id to the queue, once its row is committed."""
    arguments = [str(record.pk)]
    if conf.TENANT or settings.DATABASE_ROUTERS or runtime.RequestState().schemas:
        # The row may be in the tenant's own schema or database, so it cannot say where that is.
        arguments.append(seal(plan.caller.to_json(), purpose=f"caller:{record.pk}"))
    transaction.on_commit(partial(_publish, record, arguments), using=store.database())
    return store.result_of(record)


def _publish(record: ToolCall, arguments: list[str]) -> None:
    try:
        if send := _sender():
            send(arguments)
    except Exception as error:
        logger.error("Call %s could not be queued: %s", record.pk, type(error).__name__)
        # If the message did arrive and a worker has started, this changes nothing.
        if not store.end(record, Reason.NOT_QUEUED, status=503):
            store.reload(record)


def run_queued(record_id: str, sealed_caller: str | None = None) -> None:
    """Run a queued call. If its message is delivered twice, only one delivery starts the call."""
    with runtime.like_a_request(), runtime.waiting_to_connect():
        _state_for(record_id, sealed_caller).run(partial(_run, record_id))


def _state_for(record_id: str, sealed_caller: str | None) -> runtime.RequestState:
    """Return the state of the caller's tenant, if the message names one."""
    try:
        if sealed_caller:
            return state_of(Caller.from_json(unseal(sealed_caller, purpose=f"caller:{record_id}")))
    except (SealBroken, Refusal) as error:
        # In shared tables the row is found anyway, and then says why it cannot run.
        logger.warning("The tenant of call %s could not be entered: %r", record_id, error)
    return runtime.RequestState()


def _run(record_id: str) -> None:
    record = store.find_record(record_id)
    if record and record.state == State.RUNNING and not record.started_at and not pause_if_off(record):
        run_approved(record)


def pause_if_off(record: ToolCall) -> bool:
    """Pause a call that is switched off, and the rest of its queue, until `queues.resume` starts them."""
    if not (off := switches.against(record)):
        return False
    with transaction.atomic(store.database()):
        if not switches.lock(off):
            return False
        if record.queue and record.is_queued:
            Queue.objects.filter(pk=record.queue).delete()
            store.apply(map(store.pausing, ToolCall.objects.filter(queue=record.queue, state=State.APPROVED)))
        else:
            tool = running.tool_of(record)
            store.apply([store.pausing(record, tool.options.expires_in if tool else None)])
    return True


def run_approved(record: ToolCall, by: Requester | None = None, *, may_wait: float = 0) -> None:
    """Check a call that has waited its turn once more, and run it. `by` gave the yes, if they are here."""
    try:
        stored = Plan.of(record)
    except CannotRun as error:
        store.end(record, error.reason, status=error.status)
        return
    if by:
        _keep_approvers_card(record, by.request)
    with translation.override(stored.caller.language):
        work = partial(_claim_and_run, record, stored, by, may_wait)
        running.traced(stored.tool, stored.call, work, parent=stored.trace)


def _keep_approvers_card(record: ToolCall, request: Any) -> None:
    """Store the card as a second approver reads it, while what the call will change is still there."""
    if record.preview is None or record.answered_preview or record.is_by(request.user):
        return
    if (account := account_of(request.user)) and account.pk == record.answered_by_id:
        card = builder.to_keep(builder.for_reader(request, record))
        store.amend(record, Q(revision=record.revision), answered_preview=card)


def _claim_and_run(record: ToolCall, stored: Plan, by: Requester | None, may_wait: float) -> Result:
    plan = preflight.recheck(stored, record, by) or preflight.renew(stored, record)
    if plan is None:
        held = store.new_entry(HistoryEvent.HELD, reason_code=Reason.CREDENTIALS_LAPSED.value)
        store.move(record, State.APPROVED, held, lasts=stored.tool.options.expires_in)
    elif preflight.stop_if_changed(record, plan):
        pass
    elif record.is_queued and goes_to_worker(plan):
        if store.claim(record, queue=None, sealed=plan.sealed_for(record)):
            return enqueue(record, plan)
    elif store.claim(record, started_at=timezone.now()):
        return recording.run_and_store(plan, record, None, may_wait=may_wait)
    return store.result_of(record)


def tasks_framework() -> Any:
    """Return Django's tasks framework: its own from 6.0 on, and before that the backport."""
    return import_module("django.tasks" if find_spec("django.tasks") else "django_tasks")


def tasks_alias() -> str:
    """Return the name of the back end in `TASKS` that calls go to."""
    return OWN_ALIAS if OWN_ALIAS in getattr(settings, "TASKS", {}) else "default"


def _sender() -> Send | None:
    """Return the function that sends to the project's queue, or None if it has no queue."""
    alias = tasks_alias()
    if alias != OWN_ALIAS and _has_celery_broker():
        return _send_to_celery
    if alias not in getattr(settings, "TASKS", {}):
        return None
    framework = tasks_framework()
    immediate = import_string(f"{framework.__name__}.backends.immediate.ImmediateBackend")
    return None if isinstance(framework.task_backends[alias], immediate) else _send_to_django


def _has_celery_broker() -> bool:
    if find_spec("celery") is None:
        return False
    from celery import current_app

    options = current_app.conf
    return bool(options.broker_url or options.broker_write_url) and not options.task_always_eager


def _send_to_celery(arguments: list[str]) -> None:
    from celery import current_app

    # A connection of its own, since a pooled one would wait for a broker that is down.
    with current_app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=1, interval_start=0.2)
        current_app.send_task(CELERY_TASK, arguments, connection=connection, retry=False, ignore_result=True)


def _send_to_django(arguments: list[str]) -> None:
    import_string(DJANGO_TASK).using(backend=tasks_alias()).enqueue(*arguments)
