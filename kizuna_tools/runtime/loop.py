"""Tasks on the event loop that outlive their request, and the threads of their `sync_to_async` calls."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.core import signals
from django.db import connections

from kizuna_tools.runtime import internals, shutdown
from kizuna_tools.runtime.internals import running_loop
from kizuna_tools.runtime.pool import Job, perform, pinned_thread
from kizuna_tools.runtime.state import (
    RequestState,
    enter_schemas,
    is_pinned,
    release_connections,
)

logger = logging.getLogger("kizuna_tools")

T = TypeVar("T")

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
    pinned = None
    hand_over = None if daemon else pinned_thread.get()
    if not daemon and running_loop() is None and is_pinned():
        pinned = _PinnedThread()
        hand_over = pinned.accept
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
        task = loop.create_task(coroutine)
        _tasks.add(task)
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
    """Return this process's own event loop, which runs on a thread that starts at first use."""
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
                internals.set_running_loop(loop if greenlets[1] is own else None)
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


# The thread of a task's `sync_to_async` calls


@contextmanager
def own_thread(state: RequestState) -> Iterator[None]:
    """Give this task's `sync_to_async` calls one thread, in the tenant, as Django gives a request's.

    A task that is part of a request keeps that request's.
    """
    if internals.has_sync_context():
        yield
        return
    executor = _OwnThread(state)
    internals.set_sync_executor(executor)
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
    executor = internals.sync_executor()
    if executor is None:
        await sync_to_async(release_connections)()
        return
    internals.set_sync_executor(_OwnThread(state))
    executor.submit(_end_thread)
    executor.shutdown(wait=False)


async def on_sync_thread(work: Callable[[], T]) -> T:
    """Call brief `work` on the thread that holds this task's database connections, if it has one yet."""
    executor = internals.sync_executor()
    if isinstance(executor, _OwnThread) and not executor.has_started:
        return work()
    return await sync_to_async(work)()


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
