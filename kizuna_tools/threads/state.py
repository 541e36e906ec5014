"""What a request has set up for its own thread, and how that is set up again on another."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from typing import Any, Self, TypeVar, cast

from asgiref.sync import AsyncToSync, SyncToAsync, _restore_context
from django.core import signals
from django.core.cache import caches

from kizuna_tools.threads import database

T = TypeVar("T")
Variables = dict[ContextVar[Any], Any]
Surround = Callable[[Callable[[], Any], bool], Any]
"""Calls some work, which is `quick` or not, within whatever else it needs."""

_UNSET = object()
# These tie asgiref to the threads of the request, which end before the work does.
_NOT_CARRIED = (SyncToAsync.thread_sensitive_context, SyncToAsync.deadlock_context)

_schemas: ContextVar[database.Schemas] = ContextVar("kizuna_tools.schemas")
_before_middleware: ContextVar[Variables] = ContextVar("kizuna_tools.before_middleware")
"""The variables that the request has changed, with the values that they had when it began."""
_surround: ContextVar[Surround] = ContextVar("kizuna_tools.surround")


class _Serving(threading.local):
    surround: Surround | None = None
    context: Context | None = None
    """The variables at the start of the request that this thread is serving."""
    began_in_transaction = False


_serving = _Serving()


def note_request_started(sender: Any, **kwargs: Any) -> None:
    # Under ASGI too, a sync receiver runs on the thread that will run the request's sync code.
    if sender is not None:
        _serving.context, _serving.surround = copy_context(), None
        note_transaction()


def note_transaction() -> None:
    _serving.began_in_transaction = database.in_transaction()


def note_request_finished(**kwargs: Any) -> None:
    _serving.context = _serving.surround = None


def surround_work(surround: Surround) -> None:
    """Have all the work that this thread's request hands to other threads go through `surround`."""
    if in_request():
        _serving.surround = surround


def in_request() -> bool:
    """Whether this thread may be inside the project's middleware."""
    return _serving.context is not None


def outside_transaction() -> AbstractContextManager[None]:
    """Commit the transactions that middleware has opened around a view, and open them again afterwards.

    A claim has to be committed before its call runs. A second connection could not do that: it would wait
    for the locks that the first one holds. A transaction that is older than the request, such as a
    `TestCase`'s, is left alone.
    """
    return database.committed() if in_request() and not _serving.began_in_transaction else nullcontext()


def is_carried() -> bool:
    """Whether this code has the variables of a request that another thread served."""
    return _before_middleware.get(None) is not None


@contextmanager
def like_a_request(sender: Any = None) -> Iterator[None]:
    """Send the request signals, on which projects clear their per-thread state."""
    if database.in_transaction():  # Django answers them by closing the connection
        yield
        return
    signals.request_started.send(sender=sender, environ={})
    try:
        yield
    finally:
        signals.request_finished.send(sender=sender)


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def lasting_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that this code runs on or was called from, unless it ends with the request."""
    loop = running_loop()
    if loop is None and getattr(SyncToAsync.threadlocal, "main_event_loop_pid", None) == os.getpid():
        loop = SyncToAsync.threadlocal.main_event_loop
    return loop if loop and loop.is_running() and loop not in AsyncToSync.loop_thread_executors else None


class RequestState:
    """The context variables, the tenant's schema and the event loop of the code that makes it.

    Django keeps the language, the time zone, the URLconf and the script prefix in context variables too.
    """

    def __init__(self) -> None:
        self.loop = lasting_loop()
        self._variables: Variables = dict(copy_context())
        for variable in _NOT_CARRIED:
            self._variables.pop(variable, None)
        if (before := _serving.context) is not None:
            self._variables[_before_middleware] = {
                variable: before.get(variable, _UNSET)
                for variable, value in self._variables.items()
                if before.get(variable, _UNSET) is not value
            }
        if _serving.surround:
            self._variables[_surround] = _serving.surround
        if running_loop() is None:
            self._variables[_schemas] = {**self.schemas, **database.current_schemas()}

    @property
    def schemas(self) -> database.Schemas:
        schemas: database.Schemas = self._variables.get(_schemas, {})
        return schemas

    @classmethod
    def before_middleware(cls) -> Self:
        """Without what the request has done to the variables, so that another request can begin."""
        state = cls()
        variables = state._variables
        variables.pop(_surround, None)
        for variable, value in variables.pop(_before_middleware, {}).items():
            if value is _UNSET:
                variables.pop(variable, None)
            else:
                variables[variable] = value
        return state

    def restore_variables(self) -> None:
        executor = getattr(AsyncToSync.executors, "current", None)
        # Copying the context is not enough, since asgiref ties a `Local` to the thread that set it.
        _restore_context(self._variables)  # type: ignore[arg-type]
        AsyncToSync.executors.current = executor

    def restore_loop(self) -> None:
        """Have `async_to_sync` on this thread use the server's loop, as it does in a request."""
        SyncToAsync.threadlocal.main_event_loop = self.loop if self.loop and self.loop.is_running() else None
        SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()

    def restore(self) -> None:
        """Take this state on, in a task or on a thread of the library's own."""
        self.restore_variables()
        # A cache's client belongs to one thread at a time.
        for alias in caches:
            if hasattr(caches._connections, alias):  # type: ignore[attr-defined]
                del caches[alias]
        if running_loop() is None:
            self.restore_loop()
            database.enter_schemas(self.schemas)

    def call(self, work: Callable[[], T], *, quick: bool = False) -> T:
        """Call `work` on a thread that has taken this state on."""
        surround = self._variables.get(_surround)
        return cast(T, surround(work, quick)) if surround else work()

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on this thread and in this state, then put the thread back as it was."""

        def run() -> T:
            self.restore_variables()
            database.enter_schemas(self.schemas)
            return self.call(work)

        before = database.current_schemas()
        try:
            return Context().run(run)
        finally:
            database.enter_schemas(before)
