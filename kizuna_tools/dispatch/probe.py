"""Put a request through the middleware and a view's checks, and stop short of the view's handler."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from inspect import isawaitable
from typing import Any
from uuid import uuid4

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.core.exceptions import PermissionDenied, RequestDataTooBig
from django.http import Http404, HttpRequest
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from kizuna_tools.dispatch.endpoints import is_mcp_path
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.request import Caller, Parts, Route, unsent_copy
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.dispatch.tenants import tenant_of
from kizuna_tools.dispatch.throttles import watch
from kizuna_tools.runtime import internals
from kizuna_tools.types import Refusal, Source, ToolContext

logger = logging.getLogger("kizuna_tools")

Inspect = Callable[[Any, Request], Any]


@dataclass(frozen=True)
class ProbeResult:
    """What a probe found out."""

    refusal: RawResponse | None
    """What the request would be answered with, if the checks turn it away."""
    user: Any
    """Whom the view authenticated, or None."""
    seen: Any = None
    """What `inspect` returned."""
    tenant: str | None = None
    """The tenant that the view's own request is in."""


class _Passed(Exception):
    """Leaves `dispatch` before it reaches the handler."""


def probe(
    route: Route,
    parts: Parts,
    caller: Caller,
    context: ToolContext | None,
    *,
    inspect: Inspect | None = None,
    permissions: bool = True,
    throttles: bool = False,
    silent: bool = False,
    prepare: Callable[[HttpRequest], None] | None = None,
    before_view: Callable[[Any, HttpRequest], None] | None = None,
    within: Request | None = None,
) -> ProbeResult:
    """Run the middleware and the view's authentication and permissions, then `inspect(view, request)`.

    The checks that are left out are switched off on one instance of the view. Its class is untouched.
    `prepare(request)` runs before the middleware, and `before_view(view, request)` after it.
    With `silent`, a refusal has only its status, and is neither logged nor given to the exception handler.
    `within` is the request of a probe of the same address, whose middleware and sign-in then serve for both.
    """
    passed: list[ProbeResult] = []

    @wraps(route.callback)
    def callback(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        view = route.instantiate()
        if silent:
            view.handle_exception = _silent_refusal
            view.finalize_response = partial(APIView.finalize_response, view)
        if within:
            _share_sign_in(view, within)
        if before_view:
            before_view(view, request)
        initial, handle_exception = view.initial, view.handle_exception

        def check(request: Request, *args: Any, **kwargs: Any) -> None:
            initial(request, *args, **kwargs)
            user = request.user if getattr(request.user, "is_authenticated", False) else None
            tenant = _tenant(request)
            passed.append(ProbeResult(None, user, _look(inspect, view, request), tenant))
            raise _Passed

        def finish(error: Exception) -> Any:
            if not isinstance(error, _Passed):
                return handle_exception(error)
            # A project's own `finalize_response` would wrap or log this as if the handler had run.
            view.finalize_response = partial(APIView.finalize_response, view)
            return Response(status=204, headers={"Cache-Control": "no-store"})

        view.initial, view.handle_exception = check, finish
        # In case a `dispatch` of the project's own goes to the handler without calling `initial`.
        setattr(view, route.method.lower(), _unreachable(getattr(view, route.method.lower())))
        if not throttles:
            view.check_throttles = _skip
        elif context and context._on_throttled:
            watch(view, context._on_throttled)
        if not permissions:
            view.check_permissions = _skip
        view.setup(request, *args, **kwargs)
        return resolved(view.dispatch(request, *args, **kwargs))

    if within:
        match: Any = within.resolver_match
        status = callback(unsent_copy(within, route.method), *match.args, **match.kwargs).status_code
        return passed[0] if passed else ProbeResult(RawResponse(status), None)
    # `wraps` keeps marks such as `csrf_exempt`, but this function is never a coroutine.
    internals.unmark_coroutine(callback)
    reply = send(route, _with_own_keys(route, parts), caller, context, callback=callback, prepare=prepare)
    if passed and reply.status < 400:
        return passed[0]
    return ProbeResult(replace(reply, rich=None, card=None), reply.user)


def check_context(caller: Caller) -> ToolContext:
    """Return the context of a probe that is part of no call. An MCP client's token works only in MCP's."""
    return ToolContext(Source.MCP if is_mcp_path(caller.path) else Source.API, "", is_check=True)


def rehearse(
    route: Route,
    params: Mapping[str, str],
    headers: Mapping[str, str],
    caller: Caller,
    *,
    inspect: Inspect | None = None,
    before_view: Callable[[Any, HttpRequest], None],
) -> ProbeResult:
    """Probe a route silently and with no call behind it, to learn about its view."""
    if (placeholders := route.placeholders(params)) is None:
        return ProbeResult(RawResponse(404), None)
    parts = Parts({**params, **placeholders}, headers=headers)
    context = check_context(caller)
    # It reaches no handler, so a list of tools needs no CSRF token.
    caller = replace(caller, same_site=True)
    try:
        return probe(route, parts, caller, context, inspect=inspect, silent=True, before_view=before_view)
    except Refusal as refusal:
        return ProbeResult(RawResponse(refusal.status), None)


@contextmanager
def forgiving(view: Any) -> Iterator[None]:
    """Let a refusal through, and log any other error: the view may rely on what its handler sets up."""
    try:
        yield
    except (APIException, Http404, PermissionDenied, RequestDataTooBig):
        raise
    except Exception as error:
        logger.warning("%s could not be checked in advance: %s", type(view).__name__, type(error).__name__)


def _share_sign_in(view: Any, source: Request) -> None:
    initialize_request = view.initialize_request

    def initialize(*args: Any, **kwargs: Any) -> Any:
        request = initialize_request(*args, **kwargs)
        internals.set_authenticated(request, source.user, source.auth, source.successful_authenticator)
        return request

    view.initialize_request = initialize


def _silent_refusal(error: Exception) -> Response:
    status = 403 if isinstance(error, PermissionDenied) else getattr(error, "status_code", 404)
    response = Response(status=status, headers={"Cache-Control": "no-store"})
    internals.skip_logging(response)
    return response


def _with_own_keys(route: Route, parts: Parts) -> Parts:
    """Give a probe its own idempotency keys, so that the view does not take the real call for a repeat."""
    if route.is_safe:
        return parts
    names = ("Idempotency-Key", *(name for name in parts.headers if "idempoten" in name.lower()))
    return replace(parts, headers={**parts.headers, **dict.fromkeys(names, str(uuid4()))})


def _look(inspect: Inspect | None, view: Any, request: Request) -> Any:
    with forgiving(view):
        return inspect(view, request) if inspect else None
    return None


def _tenant(request: Request) -> str | None:
    # The function is written for the library's routes, and may not know the view's.
    with suppress(Exception):
        return tenant_of(request)
    return None


def _unreachable(handler: Callable[..., Any]) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise RuntimeError("A view whose dispatch() does not call initial() cannot be checked in advance.")

    async def arefuse(*args: Any, **kwargs: Any) -> None:
        refuse()

    return wraps(handler)(arefuse if iscoroutinefunction(handler) else refuse)


def _skip(request: Request) -> None:
    pass


def resolved(response: Any) -> Any:
    """Return what a view returned, after waiting for it if the view is async."""

    async def wait() -> Any:
        return await response

    return async_to_sync(wait)() if isawaitable(response) else response
