"""Work that has to go on when the connection that asked for it is gone."""

import contextvars
import threading
from collections.abc import Callable

from django.core import signals
from django.db import connections
from django.utils import translation


def in_transaction() -> bool:
    """Whether work must stay on this thread, since no other could see its uncommitted rows."""
    return any(connection.in_atomic_block for connection in connections.all(initialized_only=True))


def release_connections() -> None:
    """Give back this thread's database connections before a wait. The next query opens a new one."""
    if not in_transaction():
        connections.close_all()


def spawn(work: Callable[[], object], *, name: str = "kizuna") -> threading.Thread:
    """Run `work` on a thread of its own, which a clean shutdown waits for."""
    language = translation.get_language()

    def run() -> None:
        # Projects clear their per-thread state on these signals.
        signals.request_started.send(sender=None, environ={})
        try:
            with translation.override(language):
                work()
        finally:
            signals.request_finished.send(sender=None)
            connections.close_all()

    # An empty context: the caller's would tie asgiref to an event loop and an executor that end first.
    thread = threading.Thread(target=contextvars.Context().run, args=[run], name=name, daemon=False)
    thread.start()
    return thread
