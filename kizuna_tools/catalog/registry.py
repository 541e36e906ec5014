"""The project's tools, found once and found again when a URLconf or a declaration changes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from threading import RLock
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.urls import URLResolver, get_resolver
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
        for tool in (*discovery.view_tools(self.candidates), *declared):
            by_name[tool.name].append(tool)
        self.clashes = {name: tuple(tools) for name, tools in by_name.items() if len(tools) > 1}
        """Tools that share a name. None of them is offered, since either could be the wrong one."""
        alone = (tools[0] for tools in by_name.values() if len(tools) == 1)
        self.tools = tuple(sorted(alone, key=lambda tool: tool.key))
        self._index = {label: tool for tool in self.tools for label in (tool.name, tool.key)}

    def find(self, key_or_name: str) -> Tool | None:
        return self._index.get(key_or_name)


_lock = RLock()
_catalog: Catalog | None = None


def get_catalog() -> Catalog:
    global _catalog
    resolver = get_resolver(settings.ROOT_URLCONF)
    if catalog := _current(resolver):
        return catalog
    # These imports add declarations. They run outside the lock, since Python has a lock of its own for them.
    resolver.url_patterns  # noqa: B018
    _autodiscover()
    with _lock:
        if catalog := _current(resolver):
            return catalog
        _catalog = catalog = Catalog(resolver, declarations.entries)
    for name in catalog.clashes:
        logger.error("Several tools are named %s, so none is offered. Run `manage.py check`.", name)
    return catalog


def _current(resolver: URLResolver) -> Catalog | None:
    catalog = _catalog
    return (
        catalog
        if catalog and catalog.resolver is resolver and catalog.entries is declarations.entries
        else None
    )


@cache
def _autodiscover() -> None:
    autodiscover_modules("tools")


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    global _catalog
    if setting in ("KIZUNA_TOOLS", "REST_FRAMEWORK", "SPECTACULAR_SETTINGS", "INSTALLED_APPS"):
        _catalog = None
        _autodiscover.cache_clear()
