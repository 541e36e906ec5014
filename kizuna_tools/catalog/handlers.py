"""What can be told about a view's handler from its code, without running it."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from kizuna_tools.targets.routes import Route

_STANDARD = {
    "GET": ("list", "retrieve"),
    "POST": ("create",),
    "PUT": ("update",),
    "PATCH": ("partial_update",),
    "DELETE": ("destroy",),
}
_LIBRARIES = ("rest_framework.", "adrf.", "django.")


def function_of(view: type, name: str) -> Any:
    """The function that a developer wrote for an action, which `@api_view` hides in a closure."""
    method = getattr(view, name, None)
    inner = inspect.unwrap(method) if method else None
    code = getattr(inner, "__code__", None)
    if inner and code and code.co_name == "handler" and code.co_freevars == ("func",):
        return inner.__closure__[0].cell_contents
    return method


def names_in(route: Route) -> set[str]:
    """The attributes and globals that the project's own code for this route mentions."""
    return {name for code in own_code(route.view, route.action) for name in code.co_names}


def standard_action(route: Route) -> str | None:
    """Which of DRF's six actions a route serves, whether or not the view overrides it."""
    candidates = _STANDARD[route.method]
    if route.actions:
        return next((name for name in candidates if route.action in _spellings(name)), None)
    present = [name for name in candidates if any(hasattr(route.view, each) for each in _spellings(name))]
    if len(present) > 1:
        called = {name for _, code in _definitions(route.view, route.action) for name in code.co_names}
        present = [name for name in present if called.intersection(_spellings(name))]
    return present[0] if len(present) == 1 else None


def is_standard(route: Route) -> bool:
    """Whether DRF's own code serves the route, with nothing added."""
    action = standard_action(route)
    if action is None:
        return False
    # A generic view's `patch` calls `partial_update`, which calls `update`.
    steps = {route.action, *_spellings(action), *(_spellings("update") if route.method == "PATCH" else ())}
    steps = {step for step in steps if hasattr(route.view, step)}
    return all(_adds_nothing(route.view, step, action) for step in steps) and any(
        module.endswith(".mixins") and module.startswith(_LIBRARIES)
        for step in steps
        for module, _ in _definitions(route.view, step)
    )


def _spellings(action: str) -> tuple[str, ...]:
    """An action's name in DRF, and its names in adrf."""
    return action, "partial_aupdate" if action == "partial_update" else f"a{action}"


def _definitions(view: type, name: str) -> Iterator[tuple[str, CodeType]]:
    """The module and code of each definition of a method, from the view's own to its furthest base's."""
    for base in view.__mro__:
        if name in vars(base):
            function = inspect.unwrap(function_of(base, name) or object)
            if code := getattr(function, "__code__", None):
                yield function.__module__ or "", code


def own_code(view: type, name: str) -> Iterator[CodeType]:
    """The definitions of a method that can run, less Django's and DRF's."""
    for module, code in _definitions(view, name):
        if not module.startswith(_LIBRARIES):
            yield code
        if "super" not in code.co_names:
            return


def _adds_nothing(view: type, name: str, action: str) -> bool:
    harmless = {"super", name, *_spellings(action), *(base.__name__ for base in view.__mro__)}
    return all(
        harmless.issuperset(code.co_names)
        and not {name, *_spellings(action)}.isdisjoint(code.co_names)
        and not any(step.opname.startswith(("STORE", "DELETE")) for step in dis.get_instructions(code))
        for code in own_code(view, name)
    )
