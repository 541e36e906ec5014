"""Where a token that was issued for an MCP endpoint is good."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from django.urls import Resolver404, URLResolver, get_resolver, get_script_prefix, get_urlconf
from django.utils import translation
from oauth2_provider.oauth2_validators import validate_resource_as_url_prefix as is_under

from kizuna_tools.values.context import EntryPoint, Source, current_context


def validate_resource(request_uri: str, audiences: Iterable[str]) -> bool:
    """For the toolkit's `RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR` setting.

    A token for an MCP endpoint is good at that endpoint and in the tool calls made through it, and nowhere
    else. Any other audience is a URL prefix, as in the toolkit's own validator.
    """
    return any(_allows(audience, request_uri) for audience in audiences)


def is_through_mcp(request_uri: str) -> bool:
    """Whether a request is to an MCP endpoint, or is a tool call that came through one."""
    return _in_call() or _is_endpoint(request_uri)


def _allows(audience: str, request_uri: str) -> bool:
    if not _is_endpoint(audience):
        return bool(is_under(request_uri, [audience]))
    origin = urlsplit(audience)._replace(path="", query="").geturl()
    here = _in_call() or _path_in_site(request_uri) == _path_in_site(audience)
    return here and bool(is_under(request_uri, [origin]))


def _in_call() -> bool:
    context = current_context.get()
    return context is not None and context.source is Source.MCP


def _path_in_site(url: str) -> str:
    """Less the script prefix, and any slash at its end."""
    return unquote(urlsplit(url).path).removeprefix(get_script_prefix().rstrip("/")).rstrip("/")


def _is_endpoint(url: str) -> bool:
    path = _path_in_site(url)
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
    return any(getattr(view, "door", None) is EntryPoint.MCP for view in views)
