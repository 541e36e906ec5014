"""The threads that run sync work: the pool, and those for inner requests and for code that may block."""

import asyncio
import logging
import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from django.core.handlers.base import BaseHandler
from django.db import DEFAULT_DB_ALIAS, DatabaseError, InterfaceError, connections

from kizuna_tools.conf import conf
from kizuna_tools.runtime import shutdown
from kizuna_tools.runtime.database import retrying, waiting_to_connect
from kizuna_tools.runtime.internals import running_loop
from kizuna_tools.runtime.state import (
    RequestState,
    current_schemas,
    enter_schemas,
    holds_worker,
    in_transaction,
    is_pinned,
    like_a_request,
    needs_other_thread,
    pool_size,
    this_thread,
)

logger = logging.getLogger("kizuna_tools")

T = TypeVar("T")
Job = tuple[Future[Any], Callable[[], Any]]

QUICK_WORKERS = 3
_KEEP_CONNECTIONS_SECONDS = 0.25
_KEEP_THREAD_SECONDS = 60
_LOG_SECONDS = 60

pinned_thread: ContextVar[Callable[[Job], bool] | None] = ContextVar("kizuna_tools.pinned", default=None)
"""Hands a job to the thread whose transaction it has to share. Returns False if that thread has moved on."""


@dataclass(frozen=True)
class Share:
    """Whom a job counts against. Any job that runs a tool's view has one, since a view may hang."""

    person: Hashable
    tool: str | None = None
    """The key of the tool that is called, or None for an answer to a card."""


_Task = tuple[Job, Share | None]


class Executor:
    """Runs work on threads that start as they are needed, up to a limit, and end when they have been idle.

    Unlike `ThreadPoolExecutor`, it follows a setting, shrinks, closes idle database connections, and shares
    its threads out. A job that is past its share waits, and later ones pass it.
    """

    def __init__(self, name: str, limit: Callable[[], float]) -> None:
        self._name, self._limit = name, limit
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[_Task] = deque()
        self._idle: list[SimpleQueue[_Task]] = []
        self._running: list[Share | None] = []
        self._logged_at = -math.inf

    def submit(self, work: Callable[[], T], share: Share | None = None) -> Future[T]:
        """Run `work` in an empty context. Cancelling the future drops it, unless it has begun."""
        future: Future[T] = Future()
        with self._lock:
            if self._has_room(share, self._limit()):
                # The thread that went idle last, so that the others can end.
                self._begin(((future, work), share), self._idle.pop() if self._idle else self._start_thread())
                return future
            self._waiting.append(((future, work), share))
        if share and time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._log_wait(share)
        return future

    def _has_room(self, share: Share | None, limit: float) -> bool:
        """Say whether a job may begin.

        Calls leave an eighth of the threads to other work. A person holds no more threads than are free, so
        at most half, and a tool at most three quarters. Answers are counted apart from calls.
        """
        free = limit - len(self._running)
        if share is None or free <= 0:
            return free > 0
        alike = [each for each in self._running if each and (each.tool is None) == (share.tool is None)]
        if share.tool is not None:
            free = limit - (limit + 5) // 8 - len(alike)
            if sum(each.tool == share.tool for each in alike) >= 3 * free:
                return False
        return sum(each.person == share.person for each in alike) < free

    def _log_wait(self, share: Share) -> None:
        self._logged_at = time.monotonic()
        tools = Counter(each.tool or "answers" for each in self._running.copy() if each)
        running = ", ".join(f"{tool} ({count})" for tool, count in tools.most_common(5))
        message = "Work of person %s waits for a share of the pool's %d threads. These are running: %s."
        logger.warning(message, share.person, self._limit(), running)

    def _begin(self, task: _Task, inbox: SimpleQueue[_Task]) -> None:
        self._running.append(task[1])
        inbox.put(task)

    def _begin_waiting(self) -> None:
        """Begin the oldest jobs that now have room, and drop those that were cancelled."""
        limit, passed, full = self._limit(), [], set()
        with suppress(RuntimeError):  # No thread could be started, so the rest wait for the next free one.
            while self._waiting and len(self._running) < limit:
                (future, _work), share = task = self._waiting[0]
                if future.cancelled():
                    future.set_running_or_notify_cancel()
                elif share not in full and self._has_room(share, limit):
                    self._begin(task, self._idle.pop() if self._idle else self._start_thread())
                else:
                    full.add(share)
                    passed.append(task)
                self._waiting.popleft()
        self._waiting.extendleft(reversed(passed))

    def _start_thread(self) -> SimpleQueue[_Task]:
        inbox: SimpleQueue[_Task] = SimpleQueue()
        threading.Thread(target=self._serve, args=[inbox], name=self._name, daemon=True).start()
        return inbox

    def _serve(self, inbox: SimpleQueue[_Task]) -> None:
        while task := self._receive(inbox):
            report = perform(task[0])
            # Before the report, so that whoever waits for it finds this thread free.
            with self._lock:
                self._running.remove(task[1])
                self._idle.append(inbox)
                if self._waiting:
                    self._begin_waiting()
            report()
            del task, report

    def _receive(self, inbox: SimpleQueue[_Task]) -> _Task | None:
        """Wait for this thread's next job. Return None if the thread should end."""
        try:
            return inbox.get(timeout=_KEEP_CONNECTIONS_SECONDS)
        except Empty:
            with suppress(DatabaseError, InterfaceError):
                connections.close_all()
        try:
            return inbox.get(timeout=_KEEP_THREAD_SECONDS)
        except Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return None
        return inbox.get()


def perform(job: Job, run: Callable[[Callable[[], Any]], Any] | None = None) -> Callable[[], None]:
    """Do a job's work, and return a function that gives the outcome to its future."""
    future, work = job
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, (run or Context().run)(work))
    except BaseException as error:
        return partial(future.set_exception, error)


def _max_workers() -> int:
    # A worker beyond Django's pool could only wait there until it timed out, and starve the site meanwhile.
    size = pool_size()
    return max(1, conf.MAX_WORKERS if size is None else min(conf.MAX_WORKERS, size - 1))


_workers = Executor("kizuna-pool", _max_workers)
_quick_workers = Executor("kizuna-quick", lambda: QUICK_WORKERS)
# Each of these takes the place of a thread that waits for it, so they add no load and no connection.
_request_threads = Executor("kizuna-request", lambda: math.inf)


def submit(
    work: Callable[[], T],
    *,
    share: Share | None = None,
    quick: bool = False,
    state: RequestState | None = None,
) -> Future[T]:
    """Run `work` in the pool, in `state` or else the caller's. A shutdown waits for it.

    `quick` is for the library's own short queries, such as renewing a lease. A few threads are kept for
    those, so that they never queue behind slow views. Such work is repeated if the database fails under it.
    On a thread that `is_pinned`, work runs at once.
    """
    state = state or RequestState()
    future: Future[T] = Future()
    if (hand_over := pinned_thread.get()) and hand_over((future, partial(state.run, work))):
        return future
    if running_loop() is None and is_pinned():
        perform((future, work), state.run)()
        return future
    if quick:
        return shutdown.wait_for(_quick_workers.submit(partial(_run_quickly, work, state)))
    return shutdown.wait_for(_workers.submit(partial(_run, work, state), share))


async def off_loop(work: Callable[[], T], *, quick: bool = False, state: RequestState | None = None) -> T:
    """Await `submit`. Cancelling drops work that has not begun, and lets work that has run to its end."""
    return await asyncio.wrap_future(submit(work, quick=quick, state=state))


def _run(work: Callable[[], T], state: RequestState) -> T:
    this_thread.holds_worker = True
    state.restore()
    with like_a_request(), waiting_to_connect():
        return state.call(work)


def _run_quickly(work: Callable[[], T], state: RequestState) -> T:
    this_thread.holds_worker = True
    state.restore()
    try:
        with waiting_to_connect():
            return retrying(partial(state.call, work, quick=True))
    finally:
        # Connecting costs more than these queries do, so the connection stays until the thread is idle.
        for connection in connections.all(initialized_only=True):
            if connection.errors_occurred or connection.settings_dict["OPTIONS"].get("pool"):
                connection.close()


def spawn(
    work: Callable[[], object], *, name: str = "kizuna", state: RequestState | None = None
) -> threading.Thread:
    """Run `work` on a thread of its own, for a project's code that may block for as long as it likes."""
    state = state or RequestState()

    def run() -> None:
        state.restore()
        try:
            with like_a_request():
                state.call(work)
        finally:
            connections.close_all()

    thread = threading.Thread(target=Context().run, args=[run], name=name, daemon=True)
    thread.start()
    return thread


def isolated(serve: Callable[[], T]) -> T:
    """Serve a request apart from the middleware state of any request that is being served already.

    Middleware keeps state in context variables and in thread-locals, so `serve` gets the variables from
    before the middleware ran, and another thread. That thread borrows this one's database connections, and
    with them any transaction. Workers do this too, so that no person's thread-locals are left on them.
    """
    return on_request_thread(serve) if needs_other_thread() else RequestState.before_middleware().run(serve)


def on_request_thread(serve: Callable[[], T]) -> T:
    """Serve a request as `isolated` does, but always on another thread."""
    state = RequestState.before_middleware()
    if running_loop():
        state.loop = None  # it is blocked until `serve` returns
    lent = {connections[DEFAULT_DB_ALIAS], *connections.all(initialized_only=True)}
    with ExitStack() as sharing:
        sharing.callback(enter_schemas, current_schemas())
        for connection in lent:
            connection.inc_thread_sharing()
            sharing.callback(connection.dec_thread_sharing)
        future = _request_threads.submit(partial(_serve, serve, state, lent, holds_worker()))
        # If a signal ends the wait, the connections are still in use.
        sharing.callback(future.exception)
        return future.result()


def _serve(serve: Callable[[], T], state: RequestState, lent: set[Any], for_worker: bool) -> T:
    this_thread.holds_worker = for_worker
    state.restore_variables()
    state.restore_loop()
    # The request signals would close the connections, so those are borrowed in between.
    with like_a_request(BaseHandler):
        connections.close_all()  # any that a receiver opened
        for connection in lent:
            connections[connection.alias] = connection
        this_thread.began_in_transaction = in_transaction()
        try:
            return serve()
        finally:
            for connection in lent:
                del connections[connection.alias]
