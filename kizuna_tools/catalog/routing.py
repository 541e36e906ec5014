"""The DRF views in a URLconf, as routes."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from django.conf import settings
from django.contrib.admindocs.views import simplify_regex
from django.urls import URLResolver
from django.urls.resolvers import RoutePattern
from django.utils import translation
from rest_framework.settings import api_settings
from rest_framework.views import APIView

from kizuna_tools.targets.routes import Route

_METHODS = ("get", "post", "put", "patch", "delete")


def routes_in(
    entries: Iterable[Any], patterns: tuple[Any, ...] = (), namespaces: tuple[str, ...] = ()
) -> Iterator[Route]:
    """A route for each method of each DRF view, in the order that Django tries them."""
    entries = list(entries)
    plain = {id(entry.callback) for entry in entries if not _has_format_suffix(entry)}
    for entry in entries:
        here = (*patterns, entry.pattern)
        if isinstance(entry, URLResolver):
            inner = (*namespaces, entry.namespace) if entry.namespace else namespaces
            yield from routes_in(entry.url_patterns, here, inner)
        elif not (_has_format_suffix(entry) and id(entry.callback) in plain):
            name = ":".join((*namespaces, entry.name)) if entry.name else None
            yield from _routes_of(entry.callback, here, name)


def template_of(route: Route) -> str:
    """The path with its parameters as `{pk}`, the same whatever language is active."""
    with translation.override(settings.LANGUAGE_CODE):
        path = "".join(map(_template, route.patterns))
    return "/" + re.sub(r"<(?:[^>:]+:)?(\w+)>", r"{\1}", path)


def is_chosen(route: Route, choice: str) -> bool:
    """Whether the `route` option means this route: by its name, a namespace, or the start of its path."""
    if choice.startswith("/"):
        return template_of(route).startswith(choice)
    return f":{choice.rstrip(':')}:" in f":{route.name or ''}:"


def default_version(route: Route) -> tuple[str, Any] | None:
    """The name of a versioned view's version parameter, and its value when none is given."""
    scheme = route.initkwargs.get("versioning_class", route.view.versioning_class)
    return (scheme.version_param, scheme.default_version) if scheme else None


def _template(pattern: Any) -> str:
    text = str(pattern)
    return text if isinstance(pattern, RoutePattern) else simplify_regex(text).removeprefix("/")


def _has_format_suffix(entry: Any) -> bool:
    name = api_settings.FORMAT_SUFFIX_KWARG
    return f"<{name}>" in str(entry.pattern) or f":{name}>" in str(entry.pattern)


def _routes_of(callback: Callable[..., Any], patterns: tuple[Any, ...], name: str | None) -> Iterator[Route]:
    view = getattr(callback, "cls", None)
    if not (isinstance(view, type) and issubclass(view, APIView)):
        return
    initkwargs = getattr(callback, "initkwargs", {})
    actions = dict(getattr(callback, "actions", None) or {})
    allowed = initkwargs.get("http_method_names", view.http_method_names)
    for method in _METHODS:
        if method in allowed and (method in actions if actions else getattr(view, method, None)):
            yield Route(callback, view, method.upper(), patterns, initkwargs, actions, name)
