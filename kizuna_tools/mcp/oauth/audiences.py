"""Where a token that was issued for an MCP endpoint is good."""

from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from django.urls import Resolver404, URLResolver, get_resolver, get_script_prefix, get_urlconf

from kizuna_tools.values.context import Door, Source, current_context


def validate_resource(request_uri: str, audiences: Iterable[str]) -> bool:
    """For the toolkit's `RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR` setting.

    A token for an MCP endpoint is good at that endpoint and in the tool calls made through it, and nowhere
    else. Any other audience is a URL prefix, as in the toolkit's own validator.
    """
    return any(_allows(audience, request_uri) for audience in audiences)


def _allows(audience: str, request_uri: str) -> bool:
    # The toolkit reads this setting while its models are loading.
    from oauth2_provider.oauth2_validators import validate_resource_as_url_prefix as is_under

    path = _path_in_site(audience)
    if not _is_endpoint(get_resolver(get_urlconf()), path):
        return bool(is_under(request_uri, [audience]))
    context = current_context.get()
    in_call = context is not None and context.source is Source.MCP
    origin = urlsplit(audience)._replace(path="", query="").geturl()
    return bool(is_under(request_uri, [origin])) and (in_call or _path_in_site(request_uri) == path)


def _path_in_site(url: str) -> str:
    """Less the script prefix, and any slash at its end."""
    return unquote(urlsplit(url).path).removeprefix(get_script_prefix().rstrip("/")).rstrip("/")


@lru_cache(maxsize=256)
def _is_endpoint(resolver: URLResolver, path: str) -> bool:
    for spelling in (path, f"{path}/"):
        try:
            view = getattr(resolver.resolve(spelling).func, "view_class", None)
        except Resolver404:
            continue
        if getattr(view, "door", None) is Door.MCP:
            return True
    return False
