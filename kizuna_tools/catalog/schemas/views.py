"""Set a view up without sending it a request, so that it can be described or asked about its rules."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import ResolverMatch
from rest_framework.exceptions import APIException
from rest_framework.filters import BaseFilterBackend
from rest_framework.request import Request

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.routes import default_version
from kizuna_tools.dispatch.request import Route, unsent_copy
from kizuna_tools.dispatch.watching import Lookups, WatchedDict, watch_attributes, watch_query
from kizuna_tools.extras import lazy_module
from kizuna_tools.runtime import internals, savepoints, wrapping_queries

_generators = lazy_module("drf_spectacular.generators")

_DESCRIBES_NOTHING = BaseFilterBackend.get_schema_operation_parameters


@dataclass
class WatchedView:
    """A view whose request notes what is read from it."""

    view: Any
    query: Lookups = field(default_factory=Lookups)
    reads: set[str] = field(default_factory=set)
    """What has been read that may differ between callers, such as `user`, `headers` or `kwargs`."""

    def take_reads(self) -> frozenset[str]:
        """Return what has been read since this was last called."""
        kwargs = getattr(self.view.kwargs, "lookups", Lookups())
        reads = frozenset((*self.reads, *(["kwargs"] if kwargs.names else [])))
        self.reads.clear()
        kwargs.names = {}
        return reads


class _Flag:
    """A true value that notes when it is tested."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.note = note

    def __bool__(self) -> bool:
        self.note("user")
        return True


def view_for(route: Route, outer: Any, params: Mapping[str, str]) -> Any:
    """Make a route's view with a copy of `outer`, to ask it about its rules. Nobody is signed in yet."""
    view = route.instantiate()
    plain = _set_up(view, route, outer, params)
    view.request = Request(plain, authenticators=view.get_authenticators(), parser_context={"view": view})
    return view


def _set_up(view: Any, route: Route, outer: Any, params: Mapping[str, str]) -> Any:
    """Give a view what routing would, with "0" for each unknown value of the path. Return its request."""
    view.args, view.kwargs = (), {name: params.get(name, "0") for name in route.parameters}
    view.format_kwarg, view.headers = None, {}
    if route.actions:
        view.action = route.action
    plain = view.request = unsent_copy(outer, route.method)
    *namespaces, name = (route.name or "").split(":")
    plain.resolver_match = ResolverMatch(
        route.callback, (), view.kwargs, name or None, namespaces=list(namespaces)
    )
    return plain


def offline_view(route: Route, outer: Any = None, params: Mapping[str, str] | None = None) -> WatchedView:
    """Make a view to describe, with a watched request: an anonymous one, or a copy of `outer`."""
    watched = WatchedView(documented_view(route))
    view = watched.view
    plain = _set_up(view, route, outer or _anonymous_request(), params or {})
    view.kwargs = plain.resolver_match.kwargs = WatchedDict(view.kwargs)
    watch_query(plain, watched.query)

    request = view.request = view.initialize_request(plain)
    request.authenticators = ()
    if user := getattr(outer, "user", None):
        authenticator = getattr(outer, "successful_authenticator", None)
        internals.set_authenticated(request, user, getattr(outer, "auth", None), authenticator)
    else:
        internals.set_anonymous(request)
    request.accepted_renderer = next(iter(view.get_renderers()), None)
    request.accepted_media_type = "application/json"
    _set_version(route, view, outer)
    # Views look for this flag to keep clear of the person, so a real person may get another answer.
    view.swagger_fake_view = False if outer else _Flag(watched.reads.add)
    watched.take_reads()
    for each in (plain, request):
        watch_attributes(each, watched.reads.add)
    return watched


def documented_view(route: Route) -> Any:
    """Make the view, or its replacement, with the schema class of its `@extend_schema`."""
    # drf-spectacular swaps `cls` on the callback for a moment, which no other thread must see.
    callback = SimpleNamespace(cls=route.view, initkwargs=route.initkwargs)
    if route.actions:
        callback.actions = dict(route.actions)
    generator = _generators.SchemaGenerator()
    view = generator.create_view(callback, route.method)
    # The view holds its schema weakly, and the generator holds it strongly.
    view.kizuna_generator = generator
    return view


def documented_copy(route: Route, real: Any) -> Any:
    """Make a `documented_view` in the state of a view that is serving a request."""
    view = documented_view(route)
    vars(view).update({**vars(real), "swagger_fake_view": False})
    return view


def look_up_filters(route: Route, view: Any) -> Exception | None:
    """Build the view's queryset, so that its query notes the names that it looks up. Returns any failure."""
    action = routes.standard_action(route)
    if not (hasattr(view, "get_queryset") and (route.is_safe or route.lookup)):
        return None
    flag, view.swagger_fake_view = view.swagger_fake_view, False
    backends = getattr(view, "filter_backends", ())
    try:
        if action != "list":
            # DRF filters a single object too, but a list's filters would only crowd its schema.
            view.filter_backends = [each for each in backends if not describes_itself(each)]
        with without_writes():
            queryset = view.get_queryset()
            view.kizuna_model = getattr(queryset, "model", None)
            if action and hasattr(view, "filter_queryset"):
                view.filter_queryset(queryset)
    except Exception as error:
        # An `AssertionError` says that the view has no queryset, and an `APIException` wants some filter.
        return None if isinstance(error, AssertionError | APIException) else error
    finally:
        view.swagger_fake_view = flag
        with suppress(AttributeError):
            view.filter_backends = backends
    return None


def describes_itself(backend: Any) -> bool:
    """Say whether a filter backend tells drf-spectacular about its parameters."""
    describe = getattr(backend, "get_schema_operation_parameters", None)
    return hasattr(backend, "get_filterset_class") or describe not in (None, _DESCRIBES_NOTHING)


@contextmanager
def without_writes() -> Iterator[None]:
    """Make any INSERT, UPDATE or DELETE fail, for code that runs only to be observed."""

    def only_read(execute: Any, sql: Any, *args: Any) -> Any:
        if str(sql).lstrip()[:6].upper() in ("INSERT", "UPDATE", "DELETE"):
            raise RuntimeError("A view may not write while it is being described.")
        return execute(sql, *args)

    with wrapping_queries(only_read), savepoints():
        yield


def _anonymous_request() -> HttpRequest:
    request = HttpRequest()
    host = next((host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*"), "localhost")
    request.path, request.META = "/", {"SERVER_NAME": host, "SERVER_PORT": "80"}
    return request


def _set_version(route: Route, view: Any, outer: Any) -> None:
    request = view.request
    request.version = request.versioning_scheme = None
    if version := default_version(route):
        name, request.version = version
        if view.kwargs.get(name) == "0":
            allowed = view.versioning_class.allowed_versions or [None]
            view.kwargs[name] = request.version or next(iter(allowed))
        with suppress(APIException):
            request.version, request.versioning_scheme = view.determine_version(request, **view.kwargs)
        if not request.resolver_match.namespaces and name not in view.kwargs:
            request.version = getattr(outer, "version", None) or request.version
    # `@extend_schema` asks for the version again, which would raise for a view that has no default.
    answer = request.version, request.versioning_scheme
    view.determine_version = lambda *args, **kwargs: answer
