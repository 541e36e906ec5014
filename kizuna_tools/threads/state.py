"""What a request has set up for its own thread, and how that is set up again on another."""

import asyncio
import os
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from typing import Self, TypeVar, cast

from asgiref.sync import AsyncToSync, SyncToAsync, _restore_context
from django.core.cache import caches

from kizuna_tools.threads import database
from kizuna_tools.threads.serving import Variables, Wrapper, changed_variables, this_thread

T = TypeVar("T")

_UNSET = object()
# These tie asgiref to the threads of the request, which end before the work does.
_NOT_CARRIED = (SyncToAsync.thread_sensitive_context, SyncToAsync.deadlock_context)

_schemas: ContextVar[database.Schemas] = ContextVar("kizuna_tools.schemas")
_wrapper: ContextVar[Wrapper] = ContextVar("kizuna_tools.wrapper")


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
        if (before := this_thread.context) is not None:
            self._variables[changed_variables] = {
                variable: before.get(variable, _UNSET)
                for variable, value in self._variables.items()
                if before.get(variable, _UNSET) is not value
            }
        if this_thread.wrapper:
            self._variables[_wrapper] = this_thread.wrapper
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
        variables.pop(_wrapper, None)
        for variable, value in variables.pop(changed_variables, {}).items():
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
        wrapper = self._variables.get(_wrapper)
        return cast(T, wrapper(work, quick)) if wrapper else work()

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
