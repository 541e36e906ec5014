"""Tasks that outlive the request that starts them."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import Context
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from kizuna_tools.threads import database, shutdown
from kizuna_tools.threads.executor import Job, perform
from kizuna_tools.threads.pool import pinned_thread
from kizuna_tools.threads.state import RequestState, running_loop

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
    pinned = _PinnedThread() if not daemon and running_loop() is None and database.is_pinned() else None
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
    threading.Thread(target=Context().run, args=[_run, loop], name="kizuna-loop", daemon=True).start()
    return loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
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
