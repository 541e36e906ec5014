"""Everything that the package needs of other libraries' private or undocumented names.

Each library has an upper bound in `pyproject.toml`. Before you raise one, run
`tests/runtime/test_internals.py`, which also fails if such a name turns up in another module.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext, _restore_context
from django.core.cache import caches
from django.http import HttpResponse
from django.middleware.csrf import CsrfViewMiddleware

# Python

running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop
"""Returns this thread's running event loop, or None."""

set_running_loop = asyncio._set_running_loop


def before_exit(function: Callable[[], object]) -> None:
    """Call `function` when the process ends. Unlike with `atexit`, threads can still be started then."""
    threading._register_atexit(function)  # type: ignore[attr-defined]


# asgiref

THREAD_VARIABLES = (SyncToAsync.thread_sensitive_context, SyncToAsync.deadlock_context)
"""The context variables that tie `sync_to_async` to the threads of one request."""


def restore_variables(variables: dict[ContextVar[Any], Any]) -> None:
    """Set context variables that were read on another thread, and keep this thread's own executor."""
    executor = getattr(AsyncToSync.executors, "current", None)
    # Copying the context is not enough, since asgiref ties a `Local` to the thread that set it.
    _restore_context(variables)  # type: ignore[arg-type]
    AsyncToSync.executors.current = executor


def calling_loop() -> asyncio.AbstractEventLoop | None:
    """Return the event loop whose `sync_to_async` called this code, if one did."""
    local = SyncToAsync.threadlocal
    return local.main_event_loop if getattr(local, "main_event_loop_pid", None) == os.getpid() else None


def set_calling_loop(loop: asyncio.AbstractEventLoop | None) -> None:
    """Have `async_to_sync` on this thread run its coroutines on `loop`."""
    SyncToAsync.threadlocal.main_event_loop = loop
    SyncToAsync.threadlocal.main_event_loop_pid = os.getpid()


def is_temporary(loop: asyncio.AbstractEventLoop) -> bool:
    """Return whether `async_to_sync` made this loop for a single call."""
    return loop in AsyncToSync.loop_thread_executors


def has_sync_context() -> bool:
    """Return whether this task's `sync_to_async` calls have a thread of their own, as a request's do."""
    return SyncToAsync.thread_sensitive_context.get(None) is not None


def sync_executor() -> Executor | None:
    """Return the executor of this task's `sync_to_async` calls, unless the project supplied it."""
    context = SyncToAsync.thread_sensitive_context.get(None)
    executor = SyncToAsync.context_to_thread_executor.get(context) if context else None
    return None if executor is getattr(context, "_executor", None) else executor


def set_sync_executor(executor: Executor) -> None:
    """Have `executor` run this task's `sync_to_async` calls from now on."""
    if not has_sync_context():
        SyncToAsync.thread_sensitive_context.set(ThreadSensitiveContext())
    SyncToAsync.context_to_thread_executor[SyncToAsync.thread_sensitive_context.get()] = executor


def unmark_coroutine(function: Callable[..., Any]) -> None:
    """Undo `markcoroutinefunction`, whose mark depends on the version of Python."""
    for mark in ("_is_coroutine", "_is_coroutine_marker", "_is_coroutine_mark"):
        vars(function).pop(mark, None)


# Django


def forget_cache_clients() -> None:
    """Drop the cache clients in the current context, so that this thread makes its own."""
    for alias in caches:
        if hasattr(caches._connections, alias):  # type: ignore[attr-defined]
            del caches[alias]


def is_trusted_origin(request: Any) -> bool:
    """Return whether the request's Origin is the site's own, or in `CSRF_TRUSTED_ORIGINS`."""
    csrf: Any = CsrfViewMiddleware(lambda request: HttpResponse())
    return bool(csrf._origin_verified(request))


def skip_csrf_check(request: Any) -> None:
    request._dont_enforce_csrf_checks = True


def skips_csrf_check(request: Any) -> bool:
    return bool(getattr(request, "_dont_enforce_csrf_checks", False))


def set_body(request: Any, body: bytes) -> None:
    """Make `request.body` return `body`, even if the request's stream has been read."""
    request._body = body


def headers_in_lower_case(response: Any) -> dict[str, str]:
    """Return a response's headers by lower-case name. `items()` takes eight times as long."""
    return {key: value for key, (_name, value) in response.headers._store.items()}


def on_close(response: Any, close: Callable[[], object]) -> None:
    """Call `close` when the response is closed, even if nobody has read it."""
    response._resource_closers.append(close)


def close_resources(response: Any) -> None:
    """Close a response without sending `request_finished`, which would close this thread's connections."""
    while response._resource_closers:
        with suppress(Exception):
            response._resource_closers.pop()()


def skip_logging(response: Any) -> None:
    """Keep Django from logging a response that has an error status."""
    response._has_been_logged = True


def non_atomic_databases(view: Any) -> Any:
    """Return the aliases for which a view has opted out of `ATOMIC_REQUESTS`."""
    return getattr(view, "_non_atomic_requests", ())


def was_served_from_cache(request: Any) -> bool:
    """Return whether Django's page cache found nothing to store for a GET, because it answered it."""
    return getattr(request, "_cache_update_cache", None) is False


def copy_mutability(source: Any, target: Any) -> None:
    """Make one `QueryDict` as mutable as another."""
    target._mutable = source._mutable


# Django REST framework


def set_authenticated(request: Any, user: Any, auth: Any, authenticator: Any) -> None:
    """Give a request the outcome of authentication, so that it runs no authenticator."""
    request.user, request.auth, request._authenticator = user, auth, authenticator


def set_anonymous(request: Any) -> None:
    request._not_authenticated()


def user_if_authenticated(request: Any) -> Any:
    """Return `request.user` if authentication has run, and otherwise None without running it."""
    return vars(request).get("_user")


def set_data(request: Any, data: Any) -> None:
    """Replace `request.data`, which has been parsed."""
    request._full_data = data


def convert_data_when_parsed(request: Any, convert: Callable[[Any], Any]) -> None:
    """Have `request.data` go through `convert`, if the view ever reads it."""
    load = request._load_data_and_files

    def load_and_convert() -> None:
        load()
        request._full_data = convert(request._full_data)

    request._load_data_and_files = load_and_convert


def constructor_of(serializer: Any) -> Callable[..., Any]:
    """Return a function that makes a serializer with the same arguments as this one."""
    kind: Any = type(serializer)
    return partial(kind, *serializer._args, **serializer._kwargs)


def set_context(serializer: Any, context: Any) -> None:
    serializer._context = context


def declared_fields(serializer: Any) -> Any:
    """Return the names of the fields that a serializer's class declares, without making one."""
    return getattr(serializer, "_declared_fields", ())


def disable_pagination(view: Any) -> None:
    view._paginator = None


# Daphne, Twisted and Channels


def daphne_protocol(send: Any) -> Any:
    """Return the Twisted protocol behind an ASGI `send`, or None under another server."""
    # Channels' session middleware keeps the server's own function as `real_send`.
    own = getattr(getattr(send, "__self__", None), "real_send", send)
    protocol = next(iter(getattr(own, "args", ())), None)
    return protocol if hasattr(protocol, "transport") else None


def unsent_bytes(protocol: Any) -> int:
    """Return how much Twisted has yet to write. It tells only a producer, and daphne has taken that place."""
    transport = getattr(protocol, "transport", None)
    while transport is not None and not hasattr(transport, "dataBuffer"):
        transport = getattr(transport, "transport", None)  # under TLS
    if transport is None or not transport.connected:
        return 0
    return int(len(transport.dataBuffer) - transport.offset + transport._tempDataLen)


# django-allauth


def verified_allauth_token() -> Any:
    """Return the token that allauth has verified in this request, even if it then refused its resource."""
    from allauth.idp.oidc.internal.oauthlib.utils import get_validator_context

    return get_validator_context().access_token
