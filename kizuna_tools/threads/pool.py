"""Sync work that leaves the thread or the event loop that asked for it."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.core import signals
from django.core.handlers.base import BaseHandler
from django.db import DEFAULT_DB_ALIAS, connections

from kizuna_tools.conf import conf
from kizuna_tools.threads import database, shutdown
from kizuna_tools.threads.executor import Executor, Job, perform
from kizuna_tools.threads.serving import (
    holds_worker,
    in_transaction,
    like_a_request,
    needs_other_thread,
    this_thread,
)
from kizuna_tools.threads.state import RequestState, running_loop

T = TypeVar("T")

QUICK_WORKERS = 3

pinned_thread: ContextVar[Callable[[Job], bool] | None] = ContextVar("kizuna_tools.pinned", default=None)
"""Hands a job to the thread whose transaction it has to share. False once that thread has moved on."""


def _max_workers() -> int:
    # A worker beyond Django's pool could only wait there until it timed out, and starve the site meanwhile.
    size = database.pool_size()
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
    if running_loop() is None and database.is_pinned():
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
        database.enter_schemas(state.schemas)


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
        await sync_to_async(database.release_connections)()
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
        sharing.callback(database.enter_schemas, database.current_schemas())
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
