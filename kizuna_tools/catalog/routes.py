"""List a URLconf's DRF routes, and tell which action each serves and whether DRF's own code serves it."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import inflection
from django.conf import settings
from django.contrib.admindocs.views import simplify_regex
from django.db.models import Model
from django.urls import URLResolver
from django.urls.resolvers import RoutePattern
from django.utils import translation
from rest_framework import generics, mixins, serializers
from rest_framework.settings import api_settings
from rest_framework.views import APIView

from kizuna_tools.dispatch.request import Route

_STANDARD = {
    "GET": ("list", "retrieve"),
    "POST": ("create",),
    "PUT": ("update",),
    "PATCH": ("partial_update",),
    "DELETE": ("destroy",),
}
_HOOKS = {
    "create": ("perform_create", "get_success_headers"),
    "update": ("perform_update",),
    "partial_update": ("perform_update",),
    "destroy": ("perform_destroy",),
}
_DRF_FUNCTIONS = frozenset(
    member
    for module in (generics, mixins, serializers)
    for _, owner in inspect.getmembers(module, inspect.isclass)
    for _, member in inspect.getmembers(owner, inspect.isfunction)
)

_METHODS = ("get", "post", "put", "patch", "delete")


def routes_in(
    entries: Iterable[Any], patterns: tuple[Any, ...] = (), namespaces: tuple[str, ...] = ()
) -> Iterator[Route]:
    """Yield a route for each method of each DRF view, in the order that Django tries them."""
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
    """Return a route's path with parameters as `{pk}`, the same whatever language is active."""
    with translation.override(settings.LANGUAGE_CODE):
        path = "".join(map(_template, route.patterns))
    return "/" + re.sub(r"<(?:[^>:]+:)?(\w+)>", r"{\1}", path)


def is_chosen(route: Route, choice: str) -> bool:
    """Say whether the `route` option means this route: by name, namespace, or the start of its path."""
    if choice.startswith("/"):
        return template_of(route).startswith(choice)
    return f":{choice.rstrip(':')}:" in f":{route.name or ''}:"


def default_version(route: Route) -> tuple[str, Any] | None:
    """Return the name of a versioned view's version parameter, and its default value."""
    scheme = view_setting(route, "versioning_class")
    return (scheme.version_param, scheme.default_version) if scheme else None


def standard_action(route: Route) -> str | None:
    """Say which of DRF's six actions a route serves, whether or not the view overrides it."""
    candidates = _STANDARD[route.method]
    if route.actions:
        return next((name for name in candidates if route.action in _spellings(name)), None)
    present = [name for name in candidates if any(hasattr(route.view, each) for each in _spellings(name))]
    if len(present) > 1:
        return "retrieve" if route.lookup else "list"
    return present[0] if present else None


def bulk_action(route: Route) -> str | None:
    """Return the standard action that an action such as `bulk_update` is named after."""
    name = route.action.removeprefix("bulk_")
    return name if name != route.action and name in _HOOKS else None


def is_standard(route: Route) -> bool:
    """Say whether the route's handler is DRF's own."""
    action = standard_action(route)
    # A generic view's `patch` calls `partial_update`, which calls `update`.
    steps = (route.action, action or "", *(["update"] if route.method == "PATCH" else []))
    return action is not None and _are_drfs(route.view, steps)


def overrides_write(route: Route) -> bool:
    """Say whether the route is a generic view's create or update, with a handler of the project's own.

    Such a handler nearly always gives the body to the view's serializer, but it may change the body first.
    """
    if standard_action(route) not in ("create", "update", "partial_update") or is_standard(route):
        return False
    chooses = not _are_drfs(route.view, ("get_serializer", "get_serializer_class"))
    has_serializer = chooses or view_setting(route, "serializer_class") is not None
    return has_serializer and issubclass(route.view, generics.GenericAPIView)


def only_drf_follows(route: Route, serializer: Any = None) -> bool:
    """Say whether only DRF's code runs after validation, so that a field it did not read is ignored."""
    if not is_standard(route):
        return False
    hooks = (*_HOOKS.get(standard_action(route) or "", ()), "finalize_response")
    if not _are_drfs(route.view, hooks):
        return False
    child = getattr(serializer, "child", None)
    steps = ("save", "create" if route.method == "POST" else "update", "to_representation")
    return all(_are_drfs(type(each), steps) for each in (serializer, child) if each is not None)


def has_own_initial(view: type[APIView]) -> bool:
    return not _are_drfs(view, ("initial",))


def view_setting(route: Route, name: str) -> Any:
    """Return a view's attribute, as `as_view` or `@action` may have overridden it for this route."""
    return route.initkwargs.get(name, getattr(route.view, name, None))


def declared_model(route: Route) -> Any:
    """Return the model of the view's `queryset` or `serializer_class`, without running any of its code."""
    meta = getattr(view_setting(route, "serializer_class"), "Meta", None)
    model = getattr(view_setting(route, "queryset"), "model", None) or getattr(meta, "model", None)
    return model if isinstance(model, type) and issubclass(model, Model) else None


def plural_of(model: type[Model]) -> str:
    """Return the plural of a model's name, or the name itself if its plural is not known.

    Where a model declares none, Django adds an "s" to any word, in any language.
    """
    name, plural = str(model._meta.verbose_name), str(model._meta.verbose_name_plural)
    if plural != f"{name}s" or "verbose_name_plural" in model._meta.original_attrs:
        return plural
    with translation.override("en"):
        is_untranslated = name == str(model._meta.verbose_name)
    is_english = is_untranslated and name.isascii() and settings.LANGUAGE_CODE.startswith("en")
    return inflection.pluralize(name) if is_english else name


def function_of(view: type, name: str) -> Any:
    """Return the function that a developer wrote for an action, which `@api_view` hides in a closure."""
    method = getattr(view, name, None)
    inner = inspect.unwrap(method) if method else None
    if inner and getattr(inner, "__qualname__", "") == "api_view.<locals>.decorator.<locals>.handler":
        return inner.__closure__[0].cell_contents
    return method


def _are_drfs(owner: type, names: Iterable[str]) -> bool:
    # `extend_schema_view` and `method_decorator` wrap a method that is still DRF's.
    return all(inspect.unwrap(getattr(owner, name, object)) in _DRF_FUNCTIONS for name in names)


def _spellings(action: str) -> tuple[str, ...]:
    """Return an action's name, and the name of its async form."""
    return action, "partial_aupdate" if action == "partial_update" else f"a{action}"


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
