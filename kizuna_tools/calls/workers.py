"""Take a queued call up on a worker."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Self

from django.conf import settings
from django.db import DatabaseError, InterfaceError, OperationalError, connections, transaction
from django.utils import timezone, translation
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.calls import output, preflight, running, store
from kizuna_tools.calls.running import CannotRun, Plan, pending
from kizuna_tools.calls.secrets import SealBroken, seal, unseal
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import state_of
from kizuna_tools.dispatch.request import Caller, Route
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.events import Emit, progress_event
from kizuna_tools.models import ToolCall, is_person
from kizuna_tools.types import (
    Cancellation,
    HistoryEvent,
    Progress,
    Reason,
    Refusal,
    Result,
    State,
    ToolContext,
    problem,
)

logger = logging.getLogger("kizuna_tools")

INTERVAL = timedelta(seconds=1)
LEASE = timedelta(seconds=45)
"""How long after its last beat a call's outcome counts as unknown."""


class Heartbeat:
    """Beats from another thread, since the view may be in a transaction that nobody sees yet.

    It does nothing for any other call, or inside the caller's transaction.
    """

    def __init__(self, record: ToolCall, route: Route) -> None:
        self.record, self._route = record, route
        self.cancellation = Cancellation()
        self._last_progress = timezone.now()
        self._deadline = self._last_progress
        self._lease = LEASE
        self._task: Future[None] | None = None

    def __enter__(self) -> Self:
        if self.record.background and not runtime.in_transaction():
            if _locks_the_database(self._route):
                self._lease = conf.RUN_TIMEOUT
            self._beat()
            self._task = runtime.start(self._keep_beating(), daemon=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._task:
            self._task.cancel()

    def watching(self, context: ToolContext) -> ToolContext:
        """The context with which the view reports progress and hears of a cancellation."""

        def report(progress: Progress) -> None:
            self._last_progress = timezone.now()
            if context._report:
                context._report(progress)

        return replace(context, _report=report, _cancellation=self.cancellation)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(min(INTERVAL, conf.RUN_TIMEOUT / 4).total_seconds())
            await runtime.off_loop(self._beat, quick=True)

    def _beat(self) -> None:
        # A view that hangs is given up after `RUN_TIMEOUT`, although its process lives.
        deadline = min(timezone.now() + self._lease, self._last_progress + conf.RUN_TIMEOUT)
        try:
            if ToolCall.objects.filter(pk=self.record.pk, cancel_requested=True).exists():
                self.cancellation.requested = True
            if deadline - self._deadline > min(self._lease, conf.RUN_TIMEOUT) / 8:
                store.extend(self.record, deadline)
                self._deadline = deadline
        except DatabaseError as error:
            logger.warning("The heartbeat of call %s was not stored: %s", self.record.pk, error)


def _locks_the_database(route: Route) -> bool:
    """Whether the view's transaction may hold SQLite's only write lock, and so keep every beat out."""
    connection = connections[store.database()]
    is_atomic = connection.settings_dict["ATOMIC_REQUESTS"] and connection.alias not in getattr(
        route.callback, "_non_atomic_requests", ()
    )
    return connection.vendor == "sqlite" and is_atomic


MAX_MESSAGE_CHARS = 500
_SECONDS_BETWEEN_WRITES = 0.1


class Reporter:
    """Writes from another thread, because the view may be inside a transaction that nobody sees yet."""

    def __init__(self, plan: Plan, record: ToolCall | None, emit: Emit | None) -> None:
        self._plan, self._emit = plan, emit
        self._record = None if record is None or runtime.in_transaction() else record
        self._state = runtime.RequestState() if self._record else None
        self._latest: Progress | None = None
        self._writer: Future[None] | None = None

    def __call__(self, progress: Progress) -> None:
        message = self._plan.secrets.scrub(progress.message)[:MAX_MESSAGE_CHARS]
        self._latest = replace(progress, message=message)
        if self._emit:
            self._emit(progress_event(pending(self._plan), self._latest))
        if self._record and self._writer is None:
            self._writer = runtime.start(self._write(self._record), daemon=True, state=self._state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._record = self._emit = None
        if self._writer:
            self._writer.cancel()

    async def _write(self, record: ToolCall) -> None:
        written = None
        while True:
            if (latest := self._latest) and latest is not written:
                try:
                    await runtime.off_loop(partial(store.note_progress, record, latest), quick=True)
                except DatabaseError as error:
                    logger.warning("The progress of call %s was not stored: %s", record.pk, error)
                written = latest
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)


_RETRY_SECONDS = (0.1, 1, 5)
_SECRET_FOR_BROWSER = (
    "A field of this input is named like a secret, and secrets are not sent to a browser. Rename it."
)


def run_and_store(
    plan: Plan, record: ToolCall, emit: Emit | None, step: running.Step = running.call_tool
) -> Result:
    """For a call whose row this process holds in the state `running`."""
    # Within the caller's transaction, a savepoint keeps a view's database error from breaking the rest.
    savepoint = transaction.atomic(store.database()) if runtime.in_transaction() else nullcontext()
    with Heartbeat(record, plan.tool.route) as heartbeat:
        with savepoint, Reporter(plan, record, emit) as reporter:
            context = heartbeat.watching(plan.context(_approver(record), reporter))
            reply = running.reply_to(plan.with_idempotency_key(str(record.pk)), context, step)
        if heartbeat.cancellation.accepted and reply.status >= 400:
            _persist(record, lambda: store.finish_cancelled(record))
            return store.current(record.pk)
        return store_outcome(plan, record, reply)


def store_outcome(plan: Plan, record: ToolCall, reply: RawResponse) -> Result:
    """Settle the row with this reply, or have it wait on the card or the handler that the reply asks for."""
    # Only the view may have known who is signed in. If it deleted that account, `pk` is now None.
    is_unnamed = record.user_id is None and not record.external_id
    asker = store.asker_columns(reply.user) if is_unnamed and is_person(reply.user) else {}
    if is_unnamed and not asker and (reply.card or reply.handler):
        reply = RawResponse(403, problem(403, _("This call needs an answer from a person. Sign in first.")))
    if reply.handler and plan.secrets.hide_input(reply.body) != reply.body:
        # It would reach the handler as "[hidden]".
        reply = RawResponse(400, problem(400, _SECRET_FOR_BROWSER))
    try:
        result, columns = _outcome(plan, record, reply)
    except Exception:
        # The view has run, so how it ended is recorded even if what it said cannot be.
        logger.exception("The response to call %s could not be formatted.", record.pk)
        reply = RawResponse(reply.status, {"detail": output.UNREADABLE}, uncertain=reply.uncertain)
        result, columns = _outcome(plan, record, reply)
    stored = _persist(record, lambda: store.finish(record, result.state, **asker, **columns))
    if not stored and result.state.is_waiting:
        return store.current(record.pk)
    if result.handler or record.always:
        shown = replace(
            result.shown, always=record.always, **({"input": reply.body} if result.handler else {})
        )
        result = replace(result, _show=lambda: shown)
    return replace(result, record_id=str(record.pk))


def _outcome(plan: Plan, record: ToolCall, reply: RawResponse) -> tuple[Result, dict[str, Any]]:
    """The result, and the columns that store it."""
    result = running.result_of(plan, reply, **_told_to_model(plan, record))
    if result.state.is_settled:
        return result, _settled_columns(record, plan, result)
    return result, _waiting_columns(plan, record, reply)


def _approver(record: ToolCall) -> Any:
    return record.answered_by if record.gated and record.answered_by_id != record.user_id else None


def _told_to_model(plan: Plan, record: ToolCall) -> dict[str, Any]:
    told = {"editedInput": None if record.edited_input is None else plan.logged_input, "note": record.note}
    return {name: value for name, value in told.items() if value}


def _settled_columns(record: ToolCall, plan: Plan, result: Result) -> dict[str, Any]:
    """What a settled run leaves on its row. If that hides something, the rest is kept sealed for a time."""
    shown = result.shown
    whole = {"body": result.body, "content": result.content}
    outcome = {"body": shown.output, "content": _hidden_content(plan, result), "message": shown.message}
    hides = any(outcome[part] != whole[part] for part in whole)
    return {
        "status": result.status,
        "outcome": {**outcome, "markdown": result.markdown, "embedUrl": result.embed_url},
        "sealed_outcome": seal(whole, purpose=f"outcome:{record.pk}") if hides else "",
    }


def _hidden_content(plan: Plan, result: Result) -> Any:
    """The content without the secrets that `reveal` lets the model read."""
    if not plan.tool.options.reveal:
        return result.content
    try:
        data = json.loads(result.content)
    except ValueError:
        return plan.secrets.scrub(result.content)
    hidden = plan.secrets.hide_output(data, is_error=result.is_error)
    return result.content if hidden == data else json.dumps(hidden)


def _waiting_columns(plan: Plan, record: ToolCall, reply: RawResponse) -> dict[str, Any]:
    lasts: timedelta | None = conf.CLIENT_TIMEOUT if reply.handler else plan.tool.options.expires_in
    identity = plan.identity if reply.user is None else str(reply.user.pk)
    card = reply.card and reply.card.to_json()
    return {
        "lasts": lasts,
        "card": card,
        "handler": reply.handler or "",
        "outcome": {"handlerInput": reply.body} if reply.handler else None,
        "sealed": replace(plan, card=reply.card, identity=identity).sealed_for(record),
    }


def _persist(record: ToolCall, write: Callable[[], bool]) -> bool:
    """The view has run, so its outcome is worth waiting out a database that is briefly away."""
    for pause in () if runtime.in_transaction() else _RETRY_SECONDS:
        try:
            return write()
        except (InterfaceError, OperationalError) as error:
            logger.warning("The outcome of call %s was not stored; trying again: %s", record.pk, error)
            runtime.release_connections()
            time.sleep(pause)
    return write()


def run_queued(record_id: str, sealed_caller: str | None = None) -> None:
    """Safe to deliver any number of times: one delivery starts the call, and the others do nothing."""
    with runtime.like_a_request():
        _state_for(record_id, sealed_caller).run(partial(_run, record_id))


def _state_for(record_id: str, sealed_caller: str | None) -> runtime.RequestState:
    """The caller's tenant, if the message names one."""
    try:
        if sealed_caller:
            return state_of(Caller.from_json(unseal(sealed_caller, purpose=f"caller:{record_id}")))
    except (SealBroken, Refusal) as error:
        # In shared tables the row is found anyway, and then says why it cannot run.
        logger.warning("The tenant of call %s could not be entered: %r", record_id, error)
    return runtime.RequestState()


def _run(record_id: str) -> None:
    record = store.find(record_id)
    if record is None or record.state != State.RUNNING or record.started_at:
        return
    try:
        stored = Plan.of(record)
    except CannotRun as error:
        store.end(record, error.reason, status=error.status)
        return
    with translation.override(stored.caller.language):
        running.traced(stored.tool, stored.call, partial(_claim_and_run, record, stored), parent=stored.trace)


def _claim_and_run(record: ToolCall, stored: Plan) -> Result:
    plan = preflight.first_working(stored, record, [stored.caller]) or preflight.renewed(stored, record)
    if plan is None:
        held = store.entry(HistoryEvent.HELD, reason_code=Reason.CREDENTIALS_LAPSED.value)
        store.move(record, State.APPROVED, held, lasts=stored.tool.options.expires_in)
        return store.result_of(record)
    if not preflight.stop_if_changed(record, plan) and store.claim(record, started_at=timezone.now()):
        return run_and_store(plan, record, None)
    return store.result_of(record)


CELERY_TASK = "kizuna_tools.run_call"
DJANGO_TASK = "kizuna_tools.django_tasks.run_call"
OWN_ALIAS = "kizuna_tools"
"""A back end of this name in `TASKS` is used in preference to Celery and to the default one."""

Send = Callable[[list[str]], None]


def goes_to_worker(plan: Plan) -> bool:
    """Without a queue, a background call runs in the request like any other."""
    return bool(plan.tool.options.background) and _sender() is not None


def enqueue(record: ToolCall, plan: Plan) -> Result:
    arguments = [str(record.pk)]
    if conf.TENANT or settings.DATABASE_ROUTERS or runtime.RequestState().schemas:
        # The row may be in the tenant's own schema or database, so it cannot say where that is.
        arguments.append(seal(plan.caller.to_json(), purpose=f"caller:{record.pk}"))
    transaction.on_commit(partial(_publish, record, arguments), using=store.database())
    return store.result_of(record)


def tasks_framework() -> Any:
    """Django's own from 6.0 on, and before that its backport."""
    return import_module("django.tasks" if find_spec("django.tasks") else "django_tasks")


def tasks_alias() -> str:
    return OWN_ALIAS if OWN_ALIAS in getattr(settings, "TASKS", {}) else "default"


def _publish(record: ToolCall, arguments: list[str]) -> None:
    try:
        if send := _sender():
            send(arguments)
    except Exception as error:
        logger.error("Call %s could not be queued: %s", record.pk, type(error).__name__)
        # If the message did arrive and a worker has started, this changes nothing.
        if not store.end(record, Reason.NOT_QUEUED, status=503):
            store.reload(record)


def _sender() -> Send | None:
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
