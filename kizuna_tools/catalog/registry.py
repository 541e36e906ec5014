"""The project's tools, found once for each URLconf, and again when a URLconf or a declaration changes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from threading import RLock
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.urls import URLResolver, get_resolver, get_urlconf
from django.utils.module_loading import autodiscover_modules

from kizuna_tools.catalog import discovery
from kizuna_tools.catalog.declarations import Declared, Exposure, Mark, declarations
from kizuna_tools.catalog.routing import routes_in
from kizuna_tools.catalog.tools import Tool

logger = logging.getLogger("kizuna_tools")


class Catalog:
    def __init__(self, resolver: URLResolver, entries: Sequence[Mark | Exposure | Declared]) -> None:
        self.resolver, self.entries = resolver, entries
        self.routes = tuple(routes_in(resolver.url_patterns))
        exposures = [entry for entry in entries if isinstance(entry, Exposure)]
        self.candidates = tuple(discovery.candidates_in(self.routes, exposures))
        declared = [discovery.declared_tool(entry) for entry in entries if isinstance(entry, Declared)]

        # Equal keys have equal names, so this finds both kinds of clash.
        by_name: dict[str, list[Tool]] = defaultdict(list)
        for tool in (*discovery.view_tools(self.candidates, resolver.urlconf_name), *declared):
            by_name[tool.name].append(tool)
        self.clashes = {name: tuple(tools) for name, tools in by_name.items() if len(tools) > 1}
        """Tools that share a name. None of them is offered, since either could be the wrong one."""
        alone = (tools[0] for tools in by_name.values() if len(tools) == 1)
        self.tools = tuple(sorted(alone, key=lambda tool: tool.key))
        self._index = {label: tool for tool in self.tools for label in (tool.name, tool.key)}

    def find(self, key_or_name: str) -> Tool | None:
        return self._index.get(key_or_name)


MAX_URLCONFS = 128

_lock = RLock()
_catalogs: dict[Any, Catalog] = {}


def get_catalog(urlconf: Any = None) -> Catalog:
    """The tools of a URLconf: by default that of the request being served, or else `ROOT_URLCONF`."""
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


def _current(resolver: URLResolver) -> Catalog | None:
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
    """Equal for URLconfs with the same routes. Middleware may make one for each request, to add a prefix."""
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
