"""A view and a request that are only there to be described."""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import ResolverMatch
from drf_spectacular.generators import SchemaGenerator
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.targets.routes import Route

PERSONAL = frozenset({"user", "auth", "version"})
"""A serializer that reads these may differ from one caller to the next."""
SITUATIONAL = frozenset({"data", "POST", "FILES"})
"""A serializer that reads these may differ from one call to the next."""


class WatchedRequest(Request):
    """Notes which of the attributes above are read."""

    reads: set[str]

    def __getattribute__(self, name: str) -> Any:
        if name in PERSONAL or name in SITUATIONAL:
            vars(self).setdefault("reads", set()).add(name)
        return super().__getattribute__(name)


def stand_in(route: Route, outer: Any, generator: SchemaGenerator) -> Any:
    """The route's view, as drf-spectacular sets it up, with a request from the person behind `outer`."""
    # drf-spectacular swaps `cls` on the callback for a moment, which no other thread must see.
    callback = SimpleNamespace(cls=route.view, initkwargs=route.initkwargs)
    if route.actions:
        callback.actions = dict(route.actions)
    view = generator.create_view(callback, route.method)
    view.headers = {}
    view.request = _request(route, view, outer)
    return view


def default_version(route: Route) -> tuple[str, Any] | None:
    """The name of a versioned view's version parameter, and its value when none is given."""
    scheme = route.initkwargs.get("versioning_class", route.view.versioning_class)
    return (scheme.version_param, scheme.default_version) if scheme else None


def _request(route: Route, view: Any, outer: Any) -> WatchedRequest:
    plain = HttpRequest()
    plain.method, plain.path = route.method, "/"
    host = next((host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*"), "localhost")
    plain.META = {"SERVER_NAME": host, "SERVER_PORT": "80", "REQUEST_METHOD": route.method}
    namespaces: list[Any] = (route.name or "").split(":")[:-1]
    plain.resolver_match = ResolverMatch(route.callback, (), {}, namespaces=namespaces)

    request = WatchedRequest(plain, parser_context={"view": view})
    if user := getattr(outer, "user", None):
        request.user, request.auth = user, getattr(outer, "auth", None)
    request.accepted_media_type = "application/json"
    request.version = request.versioning_scheme = None
    if version := default_version(route):
        name, request.version = version
        if any(name in pattern.regex.groupindex for pattern in route.patterns):
            allowed = view.versioning_class.allowed_versions or [None]
            view.kwargs[name] = request.version or next(iter(allowed))
        with suppress(APIException):
            request.version, request.versioning_scheme = view.determine_version(request, **view.kwargs)
        if not namespaces and name not in view.kwargs:
            request.version = getattr(outer, "version", None) or request.version
    # `@extend_schema` asks for the version again, which would raise for a view that has no default.
    answer = request.version, request.versioning_scheme
    view.determine_version = lambda *args, **kwargs: answer
    request.reads = set()
    return request
