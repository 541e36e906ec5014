"""The request that a thread is serving, and what its middleware may have done to that thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from functools import cache, lru_cache
from typing import Any

from django.conf import settings
from django.core import signals
from django.db import connections
from django.db.utils import load_backend

Variables = dict[ContextVar[Any], Any]
Wrapper = Callable[[Callable[[], Any], bool], Any]
"""Calls some work, which is `quick` or not, within whatever else it needs."""

changed_variables: ContextVar[Variables] = ContextVar("kizuna_tools.changed_variables")
"""In work that has left its request: the variables that the request changed, with their earlier values."""


class _Thread(threading.local):
    context: Context | None = None
    """The variables at the start of the request that this thread is serving, if it is serving one."""
    began_in_transaction = False
    wrapper: Wrapper | None = None
    holds_worker = False


this_thread = _Thread()


def note_request_started(sender: Any, **kwargs: Any) -> None:
    # Under ASGI too, a sync receiver runs on the thread that will run the request's sync code.
    if sender is not None:
        this_thread.context, this_thread.wrapper = copy_context(), None
        this_thread.began_in_transaction = in_transaction()


def note_request_finished(**kwargs: Any) -> None:
    this_thread.context = this_thread.wrapper = None


@contextmanager
def like_a_request(sender: Any = None) -> Iterator[None]:
    """Send the request signals, on which projects clear their per-thread state."""
    if in_transaction():  # Django answers them by closing the connection
        yield
        return
    signals.request_started.send(sender=sender, environ={})
    try:
        yield
    finally:
        signals.request_finished.send(sender=sender)


def wrap_work(make_wrapper: Callable[[], Wrapper]) -> None:
    """Have all the work that this thread's request hands to other threads go through one wrapper."""
    if this_thread.context is not None and this_thread.wrapper is None:
        this_thread.wrapper = make_wrapper()


def holds_worker() -> bool:
    """Whether a place in the pool is taken until this code returns. If so, it must not wait for the pool."""
    return this_thread.holds_worker


def needs_other_thread() -> bool:
    """Whether a request that was served here could meet, or leave behind, another's thread-locals."""
    is_shared = this_thread.context is not None or this_thread.holds_worker
    return is_shared and _may_use_thread_locals(*settings.MIDDLEWARE)


@lru_cache(maxsize=1)
def _may_use_thread_locals(*middleware: str) -> bool:
    """Django's own middleware does not."""
    return not all(path.startswith("django.") for path in middleware)


def clean_context() -> Context | None:
    """The variables from before any middleware ran, if running in them is all that `isolated` would do."""
    if needs_other_thread() or has_schemas():
        return None
    if this_thread.context is not None:
        return this_thread.context.copy()
    return copy_context() if changed_variables.get(None) is None else None


@cache
def has_schemas() -> bool:
    """Whether some database keeps a tenant's schema on its connection, as django-tenants' back end does."""
    engines = (options["ENGINE"] for options in connections.settings.values())
    return any(hasattr(load_backend(engine).DatabaseWrapper, "set_tenant") for engine in engines)


def in_transaction() -> bool:
    return any(connection.in_atomic_block for connection in connections.all(initialized_only=True))


def outside_transaction() -> AbstractContextManager[None]:
    """Commit the transactions that middleware has opened around a view, and open them again afterwards.

    A claim has to be committed before its call runs. A second connection could not do that: it would wait
    for the locks that the first one holds. A transaction that is older than the request, such as a
    `TestCase`'s, is left alone.
    """
    is_ours_to_commit = this_thread.context is not None and not this_thread.began_in_transaction
    return _committed() if is_ours_to_commit and in_transaction() else nullcontext()


@contextmanager
def _committed() -> Iterator[None]:
    with ExitStack() as reopening:
        for connection in connections.all(initialized_only=True):
            for block in connection.atomic_blocks[::-1]:
                reopening.callback(block.__enter__)
                block.__exit__(None, None, None)
        yield
