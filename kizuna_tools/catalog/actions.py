"""Which of DRF's actions a route serves, and whether DRF's own functions serve it."""

import inspect
from collections.abc import Iterable
from typing import Any

from rest_framework import generics, mixins, serializers
from rest_framework.views import APIView

from kizuna_tools.targets.routes import Route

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


def function_of(view: type, name: str) -> Any:
    """The function that a developer wrote for an action, which `@api_view` hides in a closure."""
    method = getattr(view, name, None)
    inner = inspect.unwrap(method) if method else None
    if inner and getattr(inner, "__qualname__", "") == "api_view.<locals>.decorator.<locals>.handler":
        return inner.__closure__[0].cell_contents
    return method


def standard_action(route: Route) -> str | None:
    """Which of DRF's six actions a route serves, whether or not the view overrides it."""
    candidates = _STANDARD[route.method]
    if route.actions:
        return next((name for name in candidates if route.action in _spellings(name)), None)
    present = [name for name in candidates if any(hasattr(route.view, each) for each in _spellings(name))]
    if len(present) > 1:
        return "retrieve" if route.lookup else "list"
    return present[0] if present else None


def bulk_action(route: Route) -> str | None:
    """The standard action that one such as `bulk_update` is named after."""
    name = route.action.removeprefix("bulk_")
    return name if name != route.action and name in _HOOKS else None


def is_standard(route: Route) -> bool:
    """Whether the route's handler is DRF's own."""
    action = standard_action(route)
    # A generic view's `patch` calls `partial_update`, which calls `update`.
    steps = (route.action, action or "", *(["update"] if route.method == "PATCH" else []))
    return action is not None and _are_drfs(route.view, steps)


def only_drf_follows(route: Route, serializer: Any = None) -> bool:
    """Whether none of the project's code runs after validation, so that what it did not read is ignored."""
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


def _are_drfs(owner: type, names: Iterable[str]) -> bool:
    # `extend_schema_view` and `method_decorator` wrap a method that is still DRF's.
    return all(inspect.unwrap(getattr(owner, name, object)) in _DRF_FUNCTIONS for name in names)


def _spellings(action: str) -> tuple[str, ...]:
    """An action's name, and the name of its async form."""
    return action, "partial_aupdate" if action == "partial_update" else f"a{action}"
