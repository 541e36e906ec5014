"""Work that has to go on when the connection that asked for it is gone, or must not block an event loop."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import TypeVar

from django.core import signals
from django.db import connections
from django.urls import get_script_prefix, set_script_prefix
from django.utils import timezone, translation

from kizuna_tools.values.context import ToolContext, current_context

T = TypeVar("T")

_pool = ThreadPoolExecutor(max_workers=32, thread_name_prefix="kizuna-pool")


@dataclass(frozen=True)
class RequestState:
    """What a request has set for its thread, to be set again where its work goes on."""

    language: str | None = field(default_factory=translation.get_language)
    zone: tzinfo = field(default_factory=timezone.get_current_timezone)
    script_prefix: str = field(default_factory=get_script_prefix)
    call: ToolContext | None = field(default_factory=current_context.get)

    def restore(self) -> None:
        if self.language:
            translation.activate(self.language)
        timezone.activate(self.zone)
        set_script_prefix(self.script_prefix)
        current_context.set(self.call)


def in_transaction() -> bool:
    """Whether work must stay on this thread, since no other could see its uncommitted rows."""
    return any(connection.in_atomic_block for connection in connections.all(initialized_only=True))


def release_connections() -> None:
    """Give back this thread's database connections before a wait. The next query opens a new one."""
    if not in_transaction():
        connections.close_all()


@contextmanager
def like_a_request() -> Iterator[None]:
    """Send the request signals, on which projects clear their per-thread state."""
    if in_transaction():  # Django answers them by closing the connection
        yield
        return
    signals.request_started.send(sender=None, environ={})
    try:
        yield
    finally:
        signals.request_finished.send(sender=None)


def spawn(work: Callable[[], object], *, name: str = "kizuna") -> threading.Thread:
    """Run `work` on a thread of its own, which a clean shutdown waits for."""
    thread = threading.Thread(target=_apart(work), name=name, daemon=False)
    thread.start()
    return thread


async def off_loop(work: Callable[[], T]) -> T:
    """Run short sync work on a shared pool. No thread or connection is held for the caller afterwards."""
    return await asyncio.get_running_loop().run_in_executor(_pool, _apart(work))


def _apart(work: Callable[[], T]) -> Callable[[], T]:
    state = RequestState()

    def run() -> T:
        state.restore()
        try:
            with like_a_request():
                return work()
        finally:
            connections.close_all()

    # An empty context: the caller's would tie asgiref to an event loop and an executor that end first.
    return lambda: Context().run(run)
