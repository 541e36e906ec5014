"""Match the declarations with the routes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kizuna_tools.catalog import actions
from kizuna_tools.catalog.declarations import MARK, Declared, Exposure, Mark
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.options import Given, Options
from kizuna_tools.catalog.routing import is_chosen, template_of
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.targets.declared import route_for
from kizuna_tools.targets.routes import Route


@dataclass(frozen=True)
class Candidate:
    """A route that a declaration asks for, whether or not its `route` option then rules it out."""

    route: Route
    options: Options
    layers: tuple[Given, ...]

    @property
    def is_chosen(self) -> bool:
        return self.options.route is None or is_chosen(self.route, self.options.route)

    @property
    def group(self) -> str:
        default = self.route.initkwargs.get("basename") or snake_case(self.route.view.__name__)
        return self.options.group or default

    @property
    def key(self) -> str:
        return self.options.key or f"{self.group}.{self.route.action}"


def candidates_in(routes: Iterable[Route], exposures: Iterable[Exposure]) -> Iterator[Candidate]:
    by_view: dict[type, list[Exposure]] = defaultdict(list)
    for exposure in exposures:
        if exposure not in by_view[exposure.view]:
            by_view[exposure.view].append(exposure)
    for route in routes:
        for layers in _layers(route, by_view.get(route.view, [])):
            yield Candidate(route, Options.merge(*layers, method=route.method), layers)


def view_tools(candidates: Iterable[Candidate], urlconf: Any) -> Iterator[Tool]:
    by_key: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        if candidate.is_chosen:
            by_key[candidate.key].append(candidate)
    for key, found in by_key.items():
        found = _distinct(found)
        # One function that serves several methods is a tool for each.
        functions = {id(actions.function_of(each.route.view, each.route.action)) for each in found}
        split = len(functions) == 1 and len({each.route.method for each in found}) > 1
        for each in found:
            own = f"{key}_{each.route.method.lower()}" if split else key
            yield Tool(
                own, _group_of(key, each.options, each.group), each.options, each.route, urlconf=urlconf
            )


def declared_tool(entry: Declared) -> Tool:
    options = Options.merge(entry.options, method=entry.target.method)
    route = route_for(entry.input, entry.permission_classes, entry.authentication_classes)
    return Tool(entry.key, _group_of(entry.key, options, entry.key), options, route, entry)


def mark_of(view: type, action: str) -> Mark | None:
    mark = getattr(actions.function_of(view, action), MARK, None)
    return mark if isinstance(mark, Mark) else None


def _group_of(key: str, options: Options, default: str) -> str:
    return options.group or key.rpartition(".")[0] or default


def _layers(route: Route, exposures: Sequence[Exposure]) -> list[tuple[Given, ...]]:
    """For each tool that a route is to be, the options that apply to it, the most general first."""
    marked = mark_of(route.view, route.action)
    asking = [each for each in exposures if not each.actions or route.action in each.actions]
    if not asking and not marked:
        return []
    # An exposed override keeps the options of the method that it replaces, so no guard is lost with it.
    mark = marked or next(filter(None, (mark_of(base, route.action) for base in route.view.__mro__)), None)
    own = mark.options if mark else {}
    found = [(_shared(each, route), own, each.actions.get(route.action, {})) for each in asking or exposures]
    return [layers for index, layers in enumerate(found) if layers not in found[:index]] or [(own,)]


def _shared(exposure: Exposure, route: Route) -> Given:
    """A whole viewset's `query` is about its list."""
    if "query" in exposure.options and actions.standard_action(route) != "list":
        has_list = hasattr(route.view, "list") or not route.is_safe
        return {name: value for name, value in exposure.options.items() if name != "query" or not has_list}
    return exposure.options


def _distinct(found: list[Candidate]) -> list[Candidate]:
    """Drop repeats of one address: a URLconf included twice, or a path with and without its slash."""
    if len(found) == 1:
        return found
    kept: dict[tuple[object, ...], list[Candidate]] = defaultdict(list)
    for each in found:
        twins = kept[each.route.view, each.route.method, template_of(each.route).rstrip("/")]
        if all(twin.options != each.options for twin in twins):
            twins.append(each)
    return [each for twins in kept.values() for each in twins]
