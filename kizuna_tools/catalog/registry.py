"""Build a URLconf's catalog of tools, by matching the declarations with its routes, and keep it."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from threading import RLock
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.urls import URLResolver, get_resolver, get_urlconf
from django.utils.module_loading import autodiscover_modules

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import MARK, Declared, Exposure, Given, Mark, Options, declarations
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.routes import is_chosen, routes_in, template_of
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.request import Route
from kizuna_tools.targets.declared import route_for

logger = logging.getLogger("kizuna_tools")

MAX_URLCONFS = 128

_lock = RLock()


class Catalog:
    """The tools of one URLconf."""

    def __init__(self, resolver: URLResolver, entries: Sequence[Mark | Exposure | Declared]) -> None:
        self.resolver, self.entries = resolver, entries
        self.routes = tuple(routes_in(resolver.url_patterns))
        exposures = [entry for entry in entries if isinstance(entry, Exposure)]
        self.candidates = tuple(candidates_in(self.routes, exposures))
        declared = [declared_tool(entry) for entry in entries if isinstance(entry, Declared)]

        # Equal keys have equal names, so this finds both kinds of clash.
        by_name: dict[str, list[Tool]] = defaultdict(list)
        for tool in (*view_tools(self.candidates, resolver.urlconf_name), *declared):
            by_name[tool.name].append(tool)
        self.clashes = {name: tuple(tools) for name, tools in by_name.items() if len(tools) > 1}
        """Tools that share a name. None of them is offered, since either could be the wrong one."""
        alone = (tools[0] for tools in by_name.values() if len(tools) == 1)
        self.tools = tuple(sorted(alone, key=lambda tool: tool.key))
        self._index = {label: tool for tool in self.tools for label in (tool.name, tool.key)}

    def find(self, key_or_name: str) -> Tool | None:
        return self._index.get(key_or_name)


_catalogs: dict[Any, Catalog] = {}


def get_catalog(urlconf: Any = None) -> Catalog:
    """Return the tools of a URLconf: by default that of the current request, or else `ROOT_URLCONF`."""
    resolver = get_resolver(urlconf or get_urlconf() or settings.ROOT_URLCONF)
    if catalog := _current(resolver):
        return catalog
    # These imports add declarations. They run outside the lock, since Python has a lock of its own for them.
    resolver.url_patterns  # noqa: B018
    _autodiscover()
    with _lock:
        if catalog := _current(resolver):
            return catalog
        _catalogs[_key(resolver)] = catalog = Catalog(resolver, declarations.entries)
        if len(_catalogs) > MAX_URLCONFS:
            del _catalogs[next(iter(_catalogs))]
    for name in catalog.clashes:
        logger.error("Several tools are named %s, so none is offered. Run `manage.py check`.", name)
    return catalog


@dataclass(frozen=True)
class Candidate:
    """A route that a declaration asks for. Its `route` option may still rule it out."""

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
    """Make a tool of each candidate that is chosen, once for each address."""
    by_key: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        if candidate.is_chosen:
            by_key[candidate.key].append(candidate)
    for key, found in by_key.items():
        found = _distinct(found)
        # One function that serves several methods is a tool for each.
        functions = {id(routes.function_of(each.route.view, each.route.action)) for each in found}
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
    mark = getattr(routes.function_of(view, action), MARK, None)
    return mark if isinstance(mark, Mark) else None


def _group_of(key: str, options: Options, default: str) -> str:
    return options.group or key.rpartition(".")[0] or default


def _layers(route: Route, exposures: Sequence[Exposure]) -> list[tuple[Given, ...]]:
    """Return the options of each tool that a route is to be, with the most general first."""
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
    """Return a viewset's options for one route. Its `query` option applies only to its list."""
    if "query" in exposure.options and routes.standard_action(route) != "list":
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


def _current(resolver: URLResolver) -> Catalog | None:
    """Return the kept catalog, unless the declarations or the routes have changed since it was built."""
    key = _key(resolver)
    catalog = _catalogs.get(key)
    if catalog is None or catalog.entries is not declarations.entries:
        return None
    return (
        catalog if catalog.resolver is resolver or _outline(catalog.resolver) == _outline(resolver) else None
    )


def _key(resolver: URLResolver) -> Any:
    urlconf = resolver.urlconf_name
    return urlconf if isinstance(urlconf, str) else getattr(urlconf, "__name__", id(urlconf))


def _outline(resolver: URLResolver) -> list[Any]:
    """Return a value that is equal for URLconfs with the same routes.

    Middleware may make a URLconf for each request, to add a prefix.
    """
    return [
        (str(entry.pattern), entry.namespace, list(entry.url_patterns))
        if isinstance(entry, URLResolver)
        else entry
        for entry in resolver.url_patterns
    ]


@cache
def _autodiscover() -> None:
    autodiscover_modules("tools")


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting in ("KIZUNA_TOOLS", "REST_FRAMEWORK", "SPECTACULAR_SETTINGS", "INSTALLED_APPS"):
        _catalogs.clear()
        _autodiscover.cache_clear()
