"""Send a request through the project's middleware to a view, within this process.

Work that has no view of its own can run inside the middleware too, to find the caller's tenant.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import RequestDataTooBig
from django.core.handlers.base import BaseHandler
from django.core.signals import setting_changed
from django.db import DEFAULT_DB_ALIAS, connections, router, transaction
from django.dispatch import receiver
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, JsonResponse
from django.http.request import HttpHeaders
from django.urls import ResolverMatch, set_script_prefix, set_urlconf
from django.utils import translation

from kizuna_tools import runtime
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import throttles
from kizuna_tools.dispatch.request import Caller, Parts, Route, not_found, too_large
from kizuna_tools.dispatch.response import RawResponse, read_response
from kizuna_tools.dispatch.tenants import current_tenant
from kizuna_tools.runtime import internals, tracing
from kizuna_tools.types import Refusal, ToolContext, current_context

T = TypeVar("T")
Accepts = Callable[[Callable[..., Any]], bool]
Prepare = Callable[[HttpRequest], None]


@dataclass
class _Destination:
    """The view that a request is meant for. It reaches no other."""

    accepts: Accepts
    callback: Callable[..., Any] | None = None
    """Serves the request in place of the view that its path leads to."""
    unrouted: bool = False
    missed: bool = False
    work: Prepare | None = None
    """Runs inside the middleware, in place of any view."""


def send(
    route: Route,
    parts: Parts,
    caller: Caller,
    context: ToolContext | None,
    *,
    callback: Callable[..., Any] | None = None,
    prepare: Prepare | None = None,
) -> RawResponse:
    """Make the caller's request to a route.

    `callback` serves it in place of the route's own function. `prepare` sees it before the middleware does.
    """
    unrouted = not route.patterns
    destination = _Destination(
        lambda view: view is route.callback, callback or (route.callback if unrouted else None), unrouted
    )
    return _isolated(partial(_send, route, destination, parts, caller, context, prepare))


def respond(request: HttpRequest, *, only: Accepts = lambda view: True) -> HttpResponseBase:
    """Answer a request that the library made. Raise `Refusal` unless `only` accepts its view."""
    destination = _Destination(only)
    response = _isolated(partial(_respond, request, destination))
    if destination.missed:
        raise Refusal(404, f"Nothing of this kind is served at {request.path[:200]}")
    return response


def get_response(request: Any) -> HttpResponseBase:
    """Answer a request that came from a server, through the sync middleware chain."""
    request._kizuna_destination = _Destination(lambda view: True)
    return _handler().get_response(request)


def _isolated(serve: Callable[[], T]) -> T:
    """Call `serve` so that the context variables which middleware sets do not outlast it."""
    # Middleware's variables stay behind, and the current span is in one of them.
    serve, context = tracing.in_current_trace(serve), runtime.clean_context()
    return runtime.isolated(serve) if context is None else context.run(serve)


def _send(
    route: Route,
    destination: _Destination,
    parts: Parts,
    caller: Caller,
    context: ToolContext | None,
    prepare: Prepare | None,
) -> RawResponse:
    if caller.language and caller.language != translation.get_language():
        translation.activate(caller.language)
    path = caller.path if destination.unrouted else route.path(parts.params)
    request: Any = caller.request(route.method, path, parts.query, parts.body, parts.content_type)
    if parts.headers:
        request.META.update(HttpHeaders.to_wsgi_names(parts.headers))
    if parts.disposition:
        request.META["HTTP_CONTENT_DISPOSITION"] = parts.disposition
    request._kizuna_context = context
    current_context.set(context)
    if prepare:
        prepare(request)
    writes = not (route.is_safe or destination.callback)
    if context and context._on_throttled and not destination.callback:
        destination.callback = throttles.watching(route, context._on_throttled)
    with _queueing_for_sqlite() if writes else nullcontext():
        response = _respond(request, destination)
    if destination.missed:
        raise not_found(parts.params)
    return read_response(response, request)


@contextmanager
def _queueing_for_sqlite() -> Iterator[None]:
    """Have this thread's transactions take SQLite's lock at their start.

    By default one that reads and then writes fails if anything else wrote in between, and the chat that
    made the call is writing its events meanwhile.
    """
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.vendor != "sqlite" or connection.settings_dict["OPTIONS"].get("transaction_mode"):
        yield
        return
    connection.ensure_connection()
    before, connection.transaction_mode = connection.transaction_mode, "IMMEDIATE"
    try:
        yield
    finally:
        connection.transaction_mode = before


def _respond(request: Any, destination: _Destination) -> HttpResponseBase:
    request._kizuna_destination = destination
    if traceparent := tracing.traceparent():
        request.META["HTTP_TRACEPARENT"] = traceparent
    set_script_prefix(request.META["SCRIPT_NAME"] or "/")
    return _handler().get_response(request)


class _Handler(BaseHandler):
    """Django's handler, which lets each request reach only its `_Destination`."""

    def _get_response(self, request: Any) -> Any:
        if (work := request._kizuna_destination.work) is None:
            try:
                return super()._get_response(request)  # type: ignore[misc]
            except RequestDataTooBig:  # Django's own answer is a page that gives no reason.
                return JsonResponse(too_large().problem, status=413)
        if hasattr(request, "urlconf"):
            set_urlconf(request.urlconf)
        work(request)
        return HttpResponse(status=204, headers={"Cache-Control": "no-store"})

    def resolve_request(self, request: HttpRequest) -> ResolverMatch:
        # The destination is checked here and not beforehand, since middleware may choose the URLconf.
        destination: _Destination = request._kizuna_destination  # type: ignore[attr-defined]
        if destination.unrouted and destination.callback:
            request.resolver_match = ResolverMatch(destination.callback, (), {})
            return request.resolver_match
        destination.missed = True
        match = super().resolve_request(request)
        if not destination.accepts(match.func):
            raise Http404
        destination.missed = False
        return (
            match
            if destination.callback is None
            else ResolverMatch(destination.callback, match.args, match.kwargs)
        )

    def make_view_atomic(self, view: Any) -> Any:
        # On a 4xx, DRF marks whatever transaction is open for rollback. For a view that has opted out of
        # `ATOMIC_REQUESTS` that would be its caller's, so such a view gets a savepoint to spoil instead.
        exposed = [
            alias
            for alias in internals.non_atomic_databases(view)
            if connections.settings.get(alias, {}).get("ATOMIC_REQUESTS")
            and connections[alias].in_atomic_block
        ]
        view = super().make_view_atomic(view)
        for alias in exposed:
            view = transaction.atomic(alias)(async_to_sync(view) if iscoroutinefunction(view) else view)
        return view


@cache
def _handler() -> _Handler:
    handler = _Handler()
    handler.load_middleware()
    return handler


@receiver(setting_changed)
def _forget_handler(**kwargs: Any) -> None:
    # Middleware reads its settings when it is made.
    _handler.cache_clear()


def state_of(caller: Caller) -> runtime.RequestState:
    """Return what the middleware sets up for a caller, such as the tenant, for work that has no request."""
    return _within_middleware(caller, lambda request: runtime.RequestState())


def keep_tenant(request: Any) -> None:
    """Have work that this request hands to other threads run in its tenant, wherever the project keeps it.

    `RequestState` carries context variables and a connection's schema, but it cannot carry a thread-local.
    So the other thread asks `TENANT` and the database routers again. If they answer differently there, the
    work runs inside the middleware, which sets the thread-local once more.
    """
    if conf.TENANT or router.routers:
        runtime.wrap_work(partial(_tenant_wrapper, request))


def _tenant_wrapper(request: Any) -> Callable[[Callable[[], Any], bool], Any]:
    questions = [partial(router.db_for_write, apps.get_model("kizuna_tools.ToolCall"))]
    questions += [partial(router.db_for_write, get_user_model()), partial(current_tenant, request)]
    answers = list(map(_answer, questions))

    def in_tenant(work: Callable[[], T], quick: bool) -> T:
        # The library's own queries need only the right database.
        asked = questions[:-1] if quick else questions
        if list(map(_answer, asked)) == answers[: len(asked)]:
            return work()
        return _within_middleware(Caller.of(request), lambda request: work())

    return in_tenant


def _answer(question: Callable[[], str]) -> str | None:
    try:
        return question()
    except Exception:  # as from a thread-local that is not set
        return None


def _within_middleware(caller: Caller, work: Callable[[HttpRequest], T]) -> T:
    """Call `work` inside the project's middleware, on a GET from this caller that reaches no view.

    Raises `Refusal` if the middleware turns the caller away.
    """
    outcome: Future[T] = Future()

    def serve(request: HttpRequest) -> None:
        try:
            keep_tenant(request)
            with runtime.outside_transaction():
                outcome.set_result(work(request))
        except Exception as error:
            outcome.set_exception(error)

    # The query names the request in logs, and keeps a cached copy of the page from answering it.
    request = caller.request("GET", caller.path, "kizuna-tools=middleware")
    destination = _Destination(lambda view: False, work=serve)
    response = runtime.on_request_thread(tracing.in_current_trace(partial(_respond, request, destination)))
    if not outcome.done():
        raise Refusal(403, f"The site’s middleware answered {response.status_code} for {request.path[:200]}")
    return outcome.result()
