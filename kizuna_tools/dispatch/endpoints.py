"""Tell whether a view, or an address on this site, is an MCP endpoint."""

from functools import lru_cache
from urllib.parse import unquote, urlsplit

from django.urls import Resolver404, URLResolver, get_resolver, get_script_prefix, get_urlconf
from django.utils import translation

from kizuna_tools.types import EntryPoint


def path_in_site(url: str) -> str:
    """Return a URL's path without the script prefix, or any slash at its end."""
    return unquote(urlsplit(url).path).removeprefix(get_script_prefix().rstrip("/")).rstrip("/")


def is_mcp_view(view_class: object) -> bool:
    return getattr(view_class, "entry_point", None) is EntryPoint.MCP


def is_mcp_endpoint(url: str) -> bool:
    return is_mcp_path(path_in_site(url))


def is_mcp_path(path: str) -> bool:
    """Do as `is_mcp_endpoint` does, for a path as Django resolves it."""
    language = translation.get_language_from_path(path) or translation.get_language()
    return _leads_to_endpoint(get_resolver(get_urlconf()), path, language)


@lru_cache(maxsize=256)
def _leads_to_endpoint(resolver: URLResolver, path: str, language: str | None) -> bool:
    views = []
    with translation.override(language):
        for spelling in (path, f"{path}/"):
            try:
                views.append(getattr(resolver.resolve(spelling).func, "view_class", None))
            except Resolver404:
                continue
    return any(map(is_mcp_view, views))
