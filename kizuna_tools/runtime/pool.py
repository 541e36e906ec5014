"""Threads that are started as they are needed, up to a limit, and end when they have been idle."""

import asyncio
import logging
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.core import signals
from django.core.handlers.base import BaseHandler
from django.db import DEFAULT_DB_ALIAS, DatabaseError, InterfaceError, connections

from kizuna_tools.conf import conf
from kizuna_tools.runtime import shutdown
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
    release_connections,
    running_loop,
    this_thread,
)

T = TypeVar("T")
Job = tuple[Future[Any], Callable[[], Any]]

_KEEP_CONNECTIONS_SECONDS = 0.25
_KEEP_THREAD_SECONDS = 60


class Executor:
    """Unlike `ThreadPoolExecutor`, it follows a setting, shrinks, and closes idle database connections."""

    def __init__(self, name: str, limit: Callable[[], float]) -> None:
        self._name, self._limit = name, limit
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._idle: list[SimpleQueue[Job]] = []
        self._busy = 0

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Run `work` in an empty context. Cancelling the future drops it, unless it has begun."""
        future: Future[T] = Future()
        limit = self._limit()
        with self._lock:
            if self._busy >= limit:
                self._waiting.append((future, work))
                return future
            self._busy += 1
            # The thread that went idle last, so that the others can end.
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = self._start_thread()
        inbox.put((future, work))
        return future

    def _start_thread(self) -> SimpleQueue[Job]:
        inbox: SimpleQueue[Job] = SimpleQueue()
        try:
            threading.Thread(target=self._serve, args=[inbox], name=self._name, daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._busy -= 1
            raise
        return inbox

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        while job := self._receive(inbox):
            report = perform(job)
            # Before the report, so that whoever waits for it finds this thread free.
            with self._lock:
                if self._waiting:
                    inbox.put(self._waiting.popleft())
                else:
                    self._busy -= 1
                    self._idle.append(inbox)
            report()
            del job, report

    def _receive(self, inbox: SimpleQueue[Job]) -> Job | None:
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
    """Do a job's work, and return the function that tells its future."""
    future, work = job
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, (run or Context().run)(work))
    except BaseException as error:
        return partial(future.set_exception, error)


QUICK_WORKERS = 3

pinned_thread: ContextVar[Callable[[Job], bool] | None] = ContextVar("kizuna_tools.pinned", default=None)
"""Hands a job to the thread whose transaction it has to share. False once that thread has moved on."""


def _max_workers() -> int:
    # A worker beyond Django's pool could only wait there until it timed out, and starve the site meanwhile.
    size = pool_size()
    return max(1, conf.MAX_WORKERS if size is None else min(conf.MAX_WORKERS, size - 1))


_workers = Executor("kizuna-pool", _max_workers)
_quick_workers = Executor("kizuna-quick", lambda: QUICK_WORKERS)
# Each of these takes the place of a thread that waits for it, so they add no load and no connection.
_request_threads = Executor("kizuna-request", lambda: math.inf)


def submit(work: Callable[[], T], *, quick: bool = False, state: RequestState | None = None) -> Future[T]:
    """Run `work` in the pool, in `state` or else the caller's. A shutdown waits for it.

    `quick` is for the library's own short queries, such as renewing a lease. A few threads are kept for
    those, so that they never queue behind slow views. On a thread that `is_pinned`, work runs at once.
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
    return shutdown.wait_for(_workers.submit(partial(_run, work, state)))


async def off_loop(work: Callable[[], T], *, quick: bool = False, state: RequestState | None = None) -> T:
    """Await `submit`. Cancelling drops work that has not begun, and lets work that has run to its end."""
    return await asyncio.wrap_future(submit(work, quick=quick, state=state))


def _run(work: Callable[[], T], state: RequestState) -> T:
    this_thread.holds_worker = True
    state.restore()
    with like_a_request():
        return state.call(work)


def _run_quickly(work: Callable[[], T], state: RequestState) -> T:
    this_thread.holds_worker = True
    state.restore()
    try:
        return state.call(work, quick=True)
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


class _OwnThread(ThreadPoolExecutor):
    """The thread for one task's `sync_to_async` calls. It starts at the first of them."""

    def __init__(self, state: RequestState) -> None:
        super().__init__(1, "kizuna-stream", self._begin, (state,))
        self.has_started = False

    def _begin(self, state: RequestState) -> None:
        self.has_started = True
        signals.request_started.send(sender=None, environ={})
        enter_schemas(state.schemas)


def _end_thread() -> None:
    signals.request_finished.send(sender=None)
    connections.close_all()


@contextmanager
def own_thread(state: RequestState) -> Iterator[None]:
    """Give this task's `sync_to_async` calls one thread, in the tenant, as Django gives a request's.

    A task that is part of a request keeps that request's.
    """
    if SyncToAsync.thread_sensitive_context.get(None):
        yield
        return
    context, executor = ThreadSensitiveContext(), _OwnThread(state)
    SyncToAsync.context_to_thread_executor[context] = executor
    SyncToAsync.thread_sensitive_context.set(context)
    try:
        yield
    finally:
        if executor.has_started:
            executor.submit(_end_thread)
        executor.shutdown(wait=False)


async def release_request_thread(state: RequestState) -> None:
    """End the thread that Django keeps for an ASGI request, which would sit idle for as long as it streams.

    Any later sync work of the request gets a new one, in the tenant.
    """
    context = SyncToAsync.thread_sensitive_context.get(None)
    executor = SyncToAsync.context_to_thread_executor.get(context) if context else None
    # An executor that the project gave to its own context is not ours to end.
    if context is None or executor is None or executor is getattr(context, "_executor", None):
        await sync_to_async(release_connections)()
        return
    SyncToAsync.context_to_thread_executor[context] = _OwnThread(state)
    executor.submit(_end_thread)
    executor.shutdown(wait=False)


async def on_sync_thread(work: Callable[[], T]) -> T:
    """Call brief `work` on the thread that holds this task's database connections, if it has one yet."""
    context = SyncToAsync.thread_sensitive_context.get(None)
    executor = SyncToAsync.context_to_thread_executor.get(context) if context else None
    if isinstance(executor, _OwnThread) and not executor.has_started:
        return work()
    return await sync_to_async(work)()


def isolated(serve: Callable[[], T]) -> T:
    """Serve a request apart from the middleware state of any request that is being served already.

    Middleware keeps state in context variables and in thread-locals, so `serve` gets the variables from
    before the middleware ran, and another thread. That thread borrows this one's database connections, and
    with them any transaction. Workers do this too, so that no person's thread-locals are left on them.
    """
    return on_request_thread(serve) if needs_other_thread() else RequestState.before_middleware().run(serve)


def on_request_thread(serve: Callable[[], T]) -> T:
    """`isolated`, always on another thread."""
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


logger = logging.getLogger("kizuna_tools")


_lock = threading.Lock()
_tasks: set[asyncio.Task[Any]] = set()
"""A loop holds its tasks only weakly."""


def start(
    coroutine: Coroutine[Any, Any, T], *, daemon: bool = False, state: RequestState | None = None
) -> Future[T]:
    """Run a coroutine as a task: on the server's event loop under ASGI, else on one in the background.

    The task has `state`, or else the caller's, and passes it on through `off_loop`. Its failure is logged.
    Cancelling the future cancels it. A shutdown gives it some time and then cancels it. A `daemon` task is
    left running until the process ends.

    On a thread that `is_pinned`, this returns only when the task has ended, and runs the task's `off_loop`
    work meanwhile. That does not hold for a daemon.
    """
    state = state or RequestState()
    pinned = _PinnedThread() if not daemon and running_loop() is None and is_pinned() else None
    hand_over = pinned.accept if pinned else None if daemon else pinned_thread.get()
    loop = state.loop if state.loop and state.loop.is_running() else background_loop()
    future: Future[T] = Future()
    ended: Future[None] = Future()

    def finish(task: asyncio.Task[T]) -> None:
        _tasks.discard(task)
        if task.cancelled():
            future.cancel()
        elif error := task.exception():
            logger.error("The task %s failed.", getattr(coroutine, "__qualname__", ""), exc_info=error)
            if future.set_running_or_notify_cancel():
                future.set_exception(error)
        elif future.set_running_or_notify_cancel():
            future.set_result(task.result())
        ended.set_result(None)

    def begin() -> None:
        state.restore()
        pinned_thread.set(hand_over)
        _tasks.add(task := loop.create_task(coroutine))
        task.add_done_callback(finish)
        future.add_done_callback(lambda _: task.done() or loop.call_soon_threadsafe(task.cancel))
        shutdown.watch_signals()

    if not daemon:
        shutdown.wait_for(ended, cancel=future.cancel, loop=loop)
    loop.call_soon_threadsafe(begin, context=Context())
    if pinned:
        pinned.serve_until(ended)
    return future


def background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        return _loop_of_process(os.getpid())


@cache
def _loop_of_process(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=Context().run, args=[_run_loop, loop], name="kizuna-loop", daemon=True).start()
    return loop


def _run_loop(loop: asyncio.AbstractEventLoop) -> None:
    if (greenlet := sys.modules.get("greenlet")) and (own := greenlet.getcurrent()).parent:
        # gevent has made this thread a greenlet. asyncio would say that the loop is running in every other
        # greenlet too, and Django would then refuse the whole site's queries as unsafe.
        def switched(event: str, greenlets: tuple[Any, Any]) -> None:
            if own in greenlets:
                asyncio._set_running_loop(loop if greenlets[1] is own else None)
            if earlier:
                earlier(event, greenlets)

        earlier = greenlet.settrace(switched)
    loop.run_forever()


class _PinnedThread:
    """Does a task's sync work on the thread that started the task."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._open = True

    def accept(self, job: Job) -> bool:
        with self._lock:
            if self._open:
                self._jobs.put(job)
            return self._open

    def serve_until(self, ended: Future[None]) -> None:
        ended.add_done_callback(self._close)
        while job := self._jobs.get():
            perform(job, lambda work: work())()

    def _close(self, ended: Future[None]) -> None:
        with self._lock:
            self._open = False
            self._jobs.put(None)
