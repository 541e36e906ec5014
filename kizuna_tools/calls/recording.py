"""Run a call that has a row, and record its progress and its outcome there."""

import asyncio
import json
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Self

from django.db import DatabaseError, connections, transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.calls import output, repeats, running, store
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import Plan, Requester
from kizuna_tools.calls.secrets import seal
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Route
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.events import Emit, progress_event
from kizuna_tools.models import ToolCall, is_person
from kizuna_tools.runtime import internals
from kizuna_tools.types import (
    Cancellation,
    Progress,
    Result,
    State,
    ToolContext,
    problem,
)

logger = logging.getLogger("kizuna_tools")

HEARTBEAT_INTERVAL = timedelta(seconds=1)
LEASE = timedelta(seconds=45)
"""How long after its last heartbeat the outcome of a background call counts as unknown."""
MAX_PROGRESS_CHARS = 500

_PROGRESS_INTERVAL = timedelta(seconds=0.1)
_SECRET_FOR_BROWSER = (
    "A field of this input is named like a secret, and secrets are not sent to a browser. Rename it."
)


class PutBack(Exception):
    """A throttle refused a call, which is back in its queue."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


def begin(plan: Plan, requester: Requester) -> ToolCall | None:
    """Store the row of a call that runs at once, so that a crash leaves a trace. A read needs none."""
    if not (plan.tool.writes or conf.RECORD_READS):
        return None
    record = store.new_record(plan, requester.request, requester.user())
    repeat_key = repeats.key_for(plan, requester.request, held=False)
    return store.begin(record, State.RUNNING, started_at=timezone.now(), repeat_key=repeat_key)


def run_and_store(
    plan: Plan,
    record: ToolCall,
    emit: Emit | None,
    step: running.Step = running.call_tool,
    *,
    may_wait: float = 0,
) -> Result:
    """Run a call whose row this process holds in the state `running`, and store its outcome.

    Raises `PutBack` if a throttle asks for a wait of up to `may_wait` seconds.
    """
    waits: list[float] = []
    # Within the caller's transaction, a savepoint keeps a view's database error from breaking the rest.
    savepoint = transaction.atomic(store.database()) if runtime.in_transaction() else nullcontext()
    with Monitor(plan, record, emit) as monitor:
        with savepoint:
            before = builder.before_for_model(plan) if record.gated else {}
            is_approved_by_other = record.gated and record.answered_by_id != record.user_id
            context = monitor.context(record.answered_by if is_approved_by_other else None)
            context = replace(context, _on_throttled=waits.append if may_wait > 0 else None)
            reply = running.reply_to(plan.with_idempotency_key(str(record.pk)), context, step)
        if monitor.cancellation.accepted and reply.status >= 400:
            _persist(lambda: store.finish_cancelled(record))
            return store.current_result(record.pk)
        if waits and (seconds := max(*waits, 1)) <= may_wait:
            lasts = max(plan.tool.options.expires_in or conf.EXPIRES_IN, conf.RUN_TIMEOUT)
            if store.move(record, State.APPROVED, lasts=lasts, queue=record.queue, started_at=None):
                raise PutBack(seconds)
        return store_outcome(plan, record, replace(reply, notes=before) if reply.status < 300 else reply)


def wait_after_read(plan: Plan, requester: Requester, reply: RawResponse) -> Result:
    """Give a row to a read that has answered with a card, or with a request to the browser."""
    record = store.new_record(plan, requester.request, requester.user() or reply.user)
    store.begin(record, State.RUNNING, started_at=record.created_at)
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
    stored = _persist(lambda: store.finish(record, result.state, **asker, **columns))
    was_cancelled = record.background and _persist(partial(_is_cancel_requested, record))
    if was_cancelled or (not stored and result.state.is_waiting):
        return store.current_result(record.pk)
    if result.handler or record.always:
        input = reply.body if result.handler else result.shown.input
        shown = replace(result.shown, always=record.always, input=input)
        result = replace(result, _show=lambda: shown)
    return replace(result, record_id=str(record.pk))


def _outcome(plan: Plan, record: ToolCall, reply: RawResponse) -> tuple[Result, dict[str, Any]]:
    """Return the result, and the columns that store it."""
    edited = None if record.edited_input is None else plan.logged_input
    notes: dict[str, Any] = {"editedInput": edited, "note": record.note}
    result = running.result_of(plan, reply, **{name: value for name, value in notes.items() if value})
    if result.state.is_settled:
        return result, _settled_columns(record, plan, result)
    return result, _waiting_columns(plan, record, reply)


def _settled_columns(record: ToolCall, plan: Plan, result: Result) -> dict[str, Any]:
    """Return a finished call's columns. If they hide something, the whole is kept sealed for a time."""
    shown = result.shown
    whole = {"body": result.body, "content": result.content}
    outcome = {"body": shown.output, "content": content_to_store(plan, result), "message": shown.message}
    hides = any(outcome[part] != whole[part] for part in whole)
    return {
        "status": result.status,
        "outcome": {**outcome, "markdown": result.markdown, "embedUrl": result.embed_url},
        "sealed_outcome": seal(whole, purpose=f"outcome:{record.pk}") if hides else "",
    }


def content_to_store(plan: Plan, result: Result) -> Any:
    """Return the content without the secrets that `reveal` lets the model read."""
    if not plan.tool.options.reveal:
        return result.content
    try:
        data = json.loads(result.content)
    except ValueError:
        return plan.secrets.scrub(result.content)
    hidden = plan.secrets.hide_output(data, is_error=result.is_error)
    return result.content if hidden == data else json.dumps(hidden)


def _waiting_columns(plan: Plan, record: ToolCall, reply: RawResponse) -> dict[str, Any]:
    """Return the columns of a call that now waits on a card or on the browser."""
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


def _persist(write: Callable[[], bool]) -> bool:
    """Write an outcome. The view has run, so this waits for the database as long as the process lives."""
    return runtime.retrying(write, math.inf)


def _is_cancel_requested(record: ToolCall) -> bool:
    return ToolCall.objects.filter(pk=record.pk, cancel_requested=True).exists()


class Monitor:
    """Passes on the progress of a running call. For a background call it also keeps up the heartbeat.

    It writes from another thread, because the view may be in a transaction that nobody sees yet. Inside the
    caller's own transaction no other thread could see the row, so there it writes nothing.
    """

    def __init__(self, plan: Plan, record: ToolCall | None, emit: Emit | None) -> None:
        self.cancellation = Cancellation()
        self._plan, self._emit = plan, emit
        self._record = None if record is None or runtime.in_transaction() else record
        self._state = runtime.RequestState() if self._record else None
        self._writers: list[Future[None]] = []
        self._progress: Progress | None = None
        self._stored_progress: Progress | None = None
        self._reported_at = self._deadline = timezone.now()

    def __enter__(self) -> Self:
        if self._record and self._record.background:
            lease = conf.RUN_TIMEOUT if _locks_the_database(self._plan.tool.route) else LEASE
            beat = partial(self._beat, self._record, lease)
            self._write(beat)
            self._repeat(beat, min(HEARTBEAT_INTERVAL, conf.RUN_TIMEOUT / 4))
        return self

    def __exit__(self, *exception: object) -> None:
        self._record = self._emit = None
        for writer in self._writers:
            writer.cancel()

    def context(self, approved_by: Any = None) -> ToolContext:
        """Return the context through which the view reports progress and hears of a cancellation."""
        return replace(self._plan.context(approved_by, self._report), _cancellation=self.cancellation)

    def _report(self, progress: Progress) -> None:
        is_first = self._progress is None
        message = self._plan.secrets.scrub(progress.message)[:MAX_PROGRESS_CHARS]
        self._progress, self._reported_at = replace(progress, message=message), timezone.now()
        if self._emit:
            self._emit(progress_event(running.pending(self._plan), self._progress))
        if self._record and is_first:
            store_progress = partial(self._store_progress, self._record)
            self._repeat(
                store_progress, _PROGRESS_INTERVAL, lambda: self._progress is not self._stored_progress
            )

    def _store_progress(self, record: ToolCall) -> None:
        self._stored_progress = progress = self._progress
        if progress:
            store.note_progress(record, progress)

    def _beat(self, record: ToolCall, lease: timedelta) -> None:
        # A view that hangs is given up after `RUN_TIMEOUT`, although its process lives.
        deadline = min(timezone.now() + lease, self._reported_at + conf.RUN_TIMEOUT)
        if _is_cancel_requested(record):
            self.cancellation.requested = True
        if deadline - self._deadline > min(lease, conf.RUN_TIMEOUT) / 8:
            store.extend(record, deadline)
            self._deadline = deadline

    def _repeat(
        self, write: Callable[[], None], interval: timedelta, is_due: Callable[[], bool] = lambda: True
    ) -> None:
        """Call `write` on another thread, now and after each interval, until the call ends."""

        async def loop() -> None:
            while True:
                if is_due():
                    await runtime.off_loop(partial(self._write, write), quick=True)
                await asyncio.sleep(interval.total_seconds())

        self._writers.append(runtime.start(loop(), daemon=True, state=self._state))

    def _write(self, write: Callable[[], None]) -> None:
        try:
            write()
        except DatabaseError as error:
            logger.warning("The progress of a call of %s was not stored: %s", self._plan.tool.key, error)


def _locks_the_database(route: Route) -> bool:
    """Whether the view's transaction may hold SQLite's only write lock, and so keep every beat out."""
    connection = connections[store.database()]
    has_opted_out = connection.alias in internals.non_atomic_databases(route.callback)
    is_atomic = connection.settings_dict["ATOMIC_REQUESTS"] and not has_opted_out
    return connection.vendor == "sqlite" and is_atomic
