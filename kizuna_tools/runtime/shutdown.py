"""Let work that has begun end, and be recorded, before the process does."""

import asyncio
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from django.core import signals
from django.dispatch import Signal

from kizuna_tools.conf import conf
from kizuna_tools.runtime import internals, state

logger = logging.getLogger("kizuna_tools")

F = TypeVar("F", bound=futures.Future[Any])

GRACE_SECONDS = 10
"""How long tasks and busy streams may go on. A call that has begun may take up to `RUN_TIMEOUT`."""

shutdown_started = Signal()
"""Sent first, from a thread of its own. Tasks should end soon."""
work_drained = Signal()
"""Sent when tasks and calls have ended, with the `time.monotonic()` of the grace's end as `deadline`."""


@dataclass(frozen=True)
class _Work:
    cancel: Callable[[], object] | None
    loop: asyncio.AbstractEventLoop | None


_unfinished: dict[futures.Future[Any], _Work] = {}
_stopping = threading.Event()
_draining = threading.Lock()


def setup() -> None:
    """Start following requests, signals and the end of the process. It is called when the app is ready."""
    signals.request_started.connect(state.note_request_started)
    signals.request_finished.connect(state.note_request_finished)
    watch_signals()
    internals.before_exit(drain)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_unfinished.clear)


def is_stopping() -> bool:
    """Return whether the process is shutting down, so that new long work should go to another."""
    return _stopping.is_set()


def wait_for(
    future: F, *, cancel: Callable[[], object] | None = None, loop: asyncio.AbstractEventLoop | None = None
) -> F:
    """Have a shutdown wait for `future` while `loop` runs, and call `cancel` when the grace is over."""
    _unfinished[future] = _Work(cancel, loop)
    future.add_done_callback(lambda future: _unfinished.pop(future, None))
    return future


@contextmanager
def delaying_shutdown() -> Iterator[None]:
    """Have a shutdown wait for this block. A server does not wait for a request whose client has gone."""
    watch_signals()
    future: futures.Future[None] = wait_for(futures.Future())
    try:
        yield
    finally:
        future.set_result(None)


def drain() -> None:
    """Announce the shutdown, cancel the tasks that outlast the grace, and wait for running calls."""
    with _draining:
        deadline = time.monotonic() + GRACE_SECONDS
        is_first = not is_stopping()
        _stopping.set()
        if is_first:
            shutdown_started.send_robust(None)
        tasks = {future: work.cancel for future, work in _unfinished.copy().items() if work.cancel}
        for future in _wait(tasks, GRACE_SECONDS):
            tasks[future]()
        limit = time.monotonic() + conf.RUN_TIMEOUT.total_seconds()
        _wait(_unfinished.copy(), limit - time.monotonic())
        work_drained.send_robust(None, deadline=deadline)
        # A stream may have begun a call meanwhile.
        if left := _wait(_unfinished.copy(), limit - time.monotonic()):
            logger.error("The process is ending with %d calls or tasks still running.", len(left))


def _wait(awaited: Iterable[futures.Future[Any]], seconds: float) -> list[futures.Future[Any]]:
    """Wait for these futures, and return those that are unfinished when the time is up."""
    deadline = time.monotonic() + seconds
    while (left := list(filter(_can_finish, awaited))) and time.monotonic() < deadline:
        futures.wait(left, timeout=0.1)
    return left


def _can_finish(future: futures.Future[Any]) -> bool:
    work = _unfinished.get(future)
    return work is not None and (work.loop is None or work.loop.is_running())


def watch_signals() -> None:
    """Put our handler in front of the server's for SIGTERM. A server may set its own after the app loads."""
    if _is_watching():
        return
    if threading.current_thread() is threading.main_thread():
        _set_handler()
    elif loop := state.lasting_loop():
        loop.call_soon_threadsafe(_set_handler)


def _set_handler() -> None:
    if threading.current_thread() is not threading.main_thread() or _is_watching():
        return
    if callable(handler := signal.getsignal(signal.SIGTERM)):
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) == handler:
                signal.signal(number, _SignalHandler(handler))


def _is_watching() -> bool:
    return is_stopping() or isinstance(signal.getsignal(signal.SIGTERM), _SignalHandler)


@dataclass(frozen=True)
class _SignalHandler:
    """Starts `drain`, and passes the signal on to the server."""

    server_handler: Callable[[int, Any], Any]

    def __call__(self, number: int, frame: Any) -> None:
        loop, pass_on = internals.running_loop(), partial(self.server_handler, number, frame)
        if is_stopping():
            pass_on()
        elif loop is None:
            threading.Thread(target=drain, name="kizuna-shutdown").start()
            pass_on()
        else:
            # An ASGI server stops its loop, and uvicorn kills the process, without waiting for our work.
            threading.Thread(target=_drain_then, args=[loop, pass_on], name="kizuna-shutdown").start()


def _drain_then(loop: asyncio.AbstractEventLoop, pass_on: Callable[[], object]) -> None:
    try:
        drain()
    finally:
        if not loop.is_closed():
            loop.call_soon_threadsafe(pass_on)
