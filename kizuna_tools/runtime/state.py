"""What a request has set up on its thread, and how to set that up again on another.

That is its context variables, its database connections and transactions, and its tenant's schema.
"""

import asyncio
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from functools import cache, lru_cache
from typing import Any, Self, TypeVar, cast

from django.conf import settings
from django.core import signals
from django.db import DEFAULT_DB_ALIAS, connections, router, transaction
from django.db.models import Model
from django.db.utils import load_backend

from kizuna_tools.conf import conf
from kizuna_tools.runtime import internals
from kizuna_tools.runtime.internals import running_loop

T = TypeVar("T")
Schemas = Mapping[str, tuple[Any, bool]]
"""For each database that has a schema for each tenant, the arguments of its `set_tenant`."""
Variables = dict[ContextVar[Any], Any]
Wrapper = Callable[[Callable[[], Any], bool], Any]
"""Calls some work, which is `quick` or not, within whatever else it needs."""

changed_variables: ContextVar[Variables] = ContextVar("kizuna_tools.changed_variables")
"""In work that has left its request: the variables that the request changed, with their earlier values."""
_UNSET = object()
_schemas: ContextVar[Schemas] = ContextVar("kizuna_tools.schemas")
_wrapper: ContextVar[Wrapper] = ContextVar("kizuna_tools.wrapper")


class _Thread(threading.local):
    context: Context | None = None
    """The variables at the start of the request that this thread is serving, if it is serving one."""
    began_in_transaction = False
    wrapper: Wrapper | None = None
    holds_worker = False


this_thread = _Thread()


class RequestState:
    """A snapshot of the current context variables, tenant's schema and event loop, to take to another thread.

    Django keeps the language, the time zone, the URLconf and the script prefix in context variables too.
    """

    def __init__(self) -> None:
        self.loop = lasting_loop()
        self._variables: Variables = dict(copy_context())
        # The request's threads end before the work does.
        for variable in internals.THREAD_VARIABLES:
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
            self._variables[_schemas] = {**self.schemas, **current_schemas()}

    @property
    def schemas(self) -> Schemas:
        schemas: Schemas = self._variables.get(_schemas, {})
        return schemas

    @classmethod
    def before_middleware(cls) -> Self:
        """Take a snapshot without the request's changes to the variables, for another request to start in."""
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
        internals.restore_variables(self._variables)

    def restore_loop(self) -> None:
        """Have `async_to_sync` on this thread use the server's loop, as it does in a request."""
        internals.set_calling_loop(self.loop if self.loop and self.loop.is_running() else None)

    def restore(self) -> None:
        """Take this state on, in a task or on a thread of the library's own."""
        self.restore_variables()
        # A cache's client belongs to one thread at a time.
        internals.forget_cache_clients()
        if running_loop() is None:
            self.restore_loop()
            enter_schemas(self.schemas)

    def call(self, work: Callable[[], T], *, quick: bool = False) -> T:
        """Call `work` on a thread that has taken this state on."""
        wrapper = self._variables.get(_wrapper)
        return cast(T, wrapper(work, quick)) if wrapper else work()

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` on this thread and in this state, then put the thread back as it was."""

        def run() -> T:
            self.restore_variables()
            enter_schemas(self.schemas)
            return self.call(work)

        before = current_schemas()
        try:
            return Context().run(run)
        finally:
            enter_schemas(before)


def lasting_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop that this code runs on or was called from, unless it ends with the request."""
    loop = running_loop() or internals.calling_loop()
    return loop if loop and loop.is_running() and not internals.is_temporary(loop) else None


# The request that a thread is serving


def note_request_started(sender: Any, **kwargs: Any) -> None:
    """Remember this thread's variables and transaction from before any middleware runs."""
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
    """Return whether this code takes up a place in the pool. If so, it must not wait for the pool."""
    return this_thread.holds_worker


def needs_other_thread() -> bool:
    """Return whether a request that was served here could meet, or leave behind, another's thread-locals."""
    # A command or a task may have entered a tenant's database, which the middleware would take it out of.
    in_tenant = bool(settings.DATABASE_ROUTERS and conf.TENANT)
    is_shared = this_thread.context is not None or this_thread.holds_worker or in_tenant
    return is_shared and _may_use_thread_locals(*settings.MIDDLEWARE)


@lru_cache(maxsize=1)
def _may_use_thread_locals(*middleware: str) -> bool:
    """Return whether any of this middleware is not Django's own, which uses no thread-locals."""
    return not all(path.startswith("django.") for path in middleware)


def clean_context() -> Context | None:
    """Return the variables from before any middleware ran, or None if a request needs more isolation."""
    if needs_other_thread() or has_schemas():
        return None
    if this_thread.context is not None:
        return this_thread.context.copy()
    return copy_context() if changed_variables.get(None) is None else None


# Transactions and connections


def in_transaction() -> bool:
    return any(connection.in_atomic_block for connection in connections.all(initialized_only=True))


@contextmanager
def rolled_back() -> Iterator[None]:
    """Undo whatever a block writes to the default database."""
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@contextmanager
def savepoints() -> Iterator[None]:
    """Give a block a savepoint in each open transaction, so that it cannot spoil its caller's."""
    with ExitStack() as stack:
        for connection in connections.all(initialized_only=True):
            if connection.in_atomic_block:
                stack.enter_context(transaction.atomic(connection.alias))
        yield


@contextmanager
def wrapping_queries(wrapper: Callable[..., Any]) -> Iterator[None]:
    """Do as Django's `execute_wrapper` does, for every database."""
    with ExitStack() as stack:
        for connection in connections.all():
            stack.enter_context(connection.execute_wrapper(wrapper))
        yield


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


def is_pinned() -> bool:
    """Return whether work must stay on this thread because no other sees its rows, as in a `TestCase`."""
    if running_loop() is not None:
        return in_transaction()
    default: Any = connections[DEFAULT_DB_ALIAS]
    return in_transaction() or (default.vendor == "sqlite" and bool(default.is_in_memory_db()))


def release_connections() -> None:
    """Give back this thread's database connections before a wait. The next query opens a new one."""
    if not in_transaction():
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None:
                connection.close()


def pool_size() -> int | None:
    """Return how many connections Django's pool of the default database gives out, if it has a pool."""
    options = connections.settings[DEFAULT_DB_ALIAS]["OPTIONS"].get("pool")
    if not options:
        return None
    options = {} if options is True else options
    # The defaults are psycopg's.
    return int(options.get("max_size") or options.get("max") or options.get("min_size", 4))


# Databases with a schema for each tenant


@cache
def has_schemas() -> bool:
    """Return whether some database keeps a tenant's schema on its connection, as django-tenants' does."""
    engines = (options["ENGINE"] for options in connections.settings.values())
    return any(hasattr(load_backend(engine).DatabaseWrapper, "set_tenant") for engine in engines)


def current_schemas() -> Schemas:
    """Return the schemas that this thread's connections are in."""
    if not has_schemas():
        return {}
    opened: Any = connections.all(initialized_only=True)
    return {
        connection.alias: (connection.tenant, connection.include_public_schema)
        for connection in opened
        if hasattr(connection, "set_tenant")
    }


def database_key(model: type[Model]) -> Hashable:
    """Return a value that is equal for any two threads whose writes of this model go to the same table."""
    connection = connections[router.db_for_write(model)]
    return connection.alias, getattr(connection, "schema_name", None)


def enter_schemas(schemas: Schemas) -> None:
    """Put this thread in these schemas, and take it out of any that earlier work left it in."""
    current = current_schemas()
    for alias in {*current, *schemas}:
        connection: Any = connections[alias]
        if alias not in schemas:
            connection.set_schema_to_public()
        elif alias not in current or current[alias][0] is not schemas[alias][0]:
            connection.set_tenant(*schemas[alias])
