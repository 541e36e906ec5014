"""Where in the project's API an object, or the start of a call's path, can be read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any

from django.db.models import Model

from kizuna_tools.calls.previews.objects import model_field
from kizuna_tools.catalog.routing import template_of
from kizuna_tools.targets.routes import Route

_PARAMETER = re.compile(r"\{(\w+)\}")
_ATTRIBUTE = re.compile(r"(?:parent_lookup_)?(\w+?)(?:__?(pk|id|slug|uuid|code|name))?")


@dataclass(frozen=True)
class Address:
    route: Route
    params: Mapping[str, str]


class Addresses:
    """The GET routes of one URLconf, whether or not they are tools."""

    def __init__(self, routes: tuple[Route, ...]) -> None:
        self._templates = {route: template_of(route) for route in routes if route.method == "GET"}
        self._by_shape: dict[str, Route] = {}
        self._by_model: dict[Any, list[Route]] = defaultdict(list)
        for route, template in self._templates.items():
            self._by_shape.setdefault(_shape(template), route)
            if (is_list(route) or _is_detail(route)) and (model := model_of(route)):
                self._by_model[model._meta.concrete_model].append(route)

    def at(self, template: str, params: Mapping[str, str]) -> Address | None:
        """The GET of one object at this path, whatever its route calls the parameters."""
        route = self._by_shape.get(_shape(template))
        values = [params.get(name) for name in _PARAMETER.findall(template)]
        if route is None or is_list(route) or None in values:
            return None
        names = _PARAMETER.findall(self._templates[route])
        return Address(route, dict(zip(names, map(str, values), strict=True)))

    def routes_for(self, model: type[Model], near: str) -> list[Route]:
        """The lists and details of a model, those whose path starts most like `near` first."""
        routes = self._by_model.get(model._meta.concrete_model, [])
        return sorted(routes, key=lambda route: -_shared_segments(near, self._templates[route]))


@lru_cache(maxsize=8)
def addresses_in(routes: tuple[Route, ...]) -> Addresses:
    return Addresses(routes)


def address_of(instance: Model, route: Route, known: Mapping[str, str]) -> Address | None:
    """Where a route might show an object. It is a guess, which the response then bears out or not."""
    params = {}
    for name, required in route.parameters.items():
        if name == lookup_of(route) and not is_list(route):
            value = _follow(instance, _setting(route, "lookup_field").split("__"))
        else:
            value = known.get(name) or _parent_value(instance, name)
        if value is not None:
            params[name] = str(value)
        elif required:
            return None
    return Address(route, params)


def prefixes(template: str) -> Iterator[tuple[str, str]]:
    """Each parameter of a path, with the path as far as it."""
    return ((match[1], template[: match.end()]) for match in _PARAMETER.finditer(template))


def is_list(route: Route) -> bool:
    if route.actions:
        return route.action in ("list", "alist")
    return hasattr(route.view, "list") and lookup_of(route) not in route.parameters


def lookup_of(route: Route) -> str | None:
    """The path parameter by which the view finds its object."""
    name: str | None = _setting(route, "lookup_url_kwarg") or _setting(route, "lookup_field")
    return name


def model_of(route: Route) -> type[Model] | None:
    model = getattr(_setting(route, "queryset"), "model", None)
    if model is None:
        # A view may need a request to choose its serializer.
        with suppress(Exception):
            view = route.instantiate()
            view.action = route.action
            model = view.get_serializer_class().Meta.model
    return model if isinstance(model, type) and issubclass(model, Model) else None


def _is_detail(route: Route) -> bool:
    return lookup_of(route) in route.parameters and route.action in ("retrieve", "aretrieve", "get")


def _setting(route: Route, name: str) -> Any:
    return route.initkwargs.get(name, getattr(route.view, name, None))


def _shape(template: str) -> str:
    return _PARAMETER.sub("{}", template).rstrip("/")


def _shared_segments(one: str, other: str) -> int:
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _parent_value(instance: Model, parameter: str) -> Any:
    """For `project_pk`, the key of the instance's project."""
    match = _ATTRIBUTE.fullmatch(parameter)
    if match and getattr(model_field(instance, match[1]), "many_to_one", False):
        return _follow(instance, [match[1], match[2] or "pk"])
    return None


def _follow(value: Any, names: list[str]) -> Any:
    for name in names:
        value = getattr(value, name, None)
    return value.pk if isinstance(value, Model) else value
