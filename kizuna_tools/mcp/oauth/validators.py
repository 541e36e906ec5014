"""Hooks for the toolkit that keep an MCP client's tokens to MCP, and the client to the code flow."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit

from django.urls import Resolver404, URLResolver, get_resolver, get_script_prefix, get_urlconf
from django.utils import translation
from oauth2_provider.cimd import SafeMetadataFetcher
from oauth2_provider.oauth2_validators import OAuth2Validator
from oauth2_provider.oauth2_validators import validate_resource_as_url_prefix as is_under

from kizuna_tools.types import EntryPoint, Source, current_context

_CODE_FLOW = ("authorization_code", "refresh_token")


def validate_resource(request_uri: str, audiences: Iterable[str]) -> bool:
    """Return whether a token is good at this address. Name it in `RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR`.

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
    """Return a URL's path without the script prefix, or any slash at its end."""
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
    return any(getattr(view, "entry_point", None) is EntryPoint.MCP for view in views)


class Validator(OAuth2Validator):  # type: ignore[misc]
    """Limits clients that registered themselves. Name it in the toolkit's `OAUTH2_VALIDATOR_CLASS`.

    A client that a stranger registered chooses its own grant type, and whether to name a resource. This holds
    it to the authorization code flow, and its tokens to MCP. Other applications are left as they are.
    """

    def validate_bearer_token(self, token: str, scopes: Any, request: Any) -> bool:
        if not super().validate_bearer_token(token, scopes, request):
            return False
        if is_through_mcp(request.uri):
            # The toolkit does not ask whether a token's person is still active.
            allowed = request.user.is_active if request.user else not _is_self_registered(request.client)
        else:
            allowed = not _is_self_registered(request.client)
        if not allowed:
            request.oauth2_error = {"error": "invalid_token"}
        return bool(allowed)

    def validate_response_type(
        self, client_id: str, response_type: str, client: Any, *args: Any, **kwargs: Any
    ) -> bool:
        if _is_self_registered(client) and response_type != "code":
            return False
        return bool(super().validate_response_type(client_id, response_type, client, *args, **kwargs))

    def validate_grant_type(
        self, client_id: str, grant_type: str, client: Any, *args: Any, **kwargs: Any
    ) -> bool:
        if _is_self_registered(client) and grant_type not in _CODE_FLOW:
            return False
        return bool(super().validate_grant_type(client_id, grant_type, client, *args, **kwargs))

    def validate_user(self, username: str, password: str, client: Any, *args: Any, **kwargs: Any) -> bool:
        # The password is judged before the grant type, and the two errors would tell a right guess.
        if _is_self_registered(client):
            return False
        return bool(super().validate_user(username, password, client, *args, **kwargs))


class MetadataFetcher(SafeMetadataFetcher):  # type: ignore[misc]
    """Accepts a client whose document lists other grants too. Name it in `CIMD_METADATA_FETCHER`."""

    def fetch(self, client_id: str) -> tuple[Any, int]:
        metadata, max_age = super().fetch(client_id)
        return for_code_flow(metadata), max_age


def for_code_flow(metadata: Any) -> Any:
    """Return a client's metadata without the grants that it lists beside the code flow.

    Editors list every grant that they can use, and the toolkit refuses more than one. RFC 7591 lets a server
    register less than it was asked for.
    """
    grants = metadata.get("grant_types") if isinstance(metadata, dict) else None
    if not isinstance(grants, list) or "authorization_code" not in grants:
        return metadata
    return {**metadata, "grant_types": [grant for grant in grants if grant in _CODE_FLOW]}


def _is_self_registered(client: Any) -> bool:
    """Whether an application registered itself, with nobody signed in to vouch for it."""
    if client is None or client.user_id is not None:
        return False
    return bool(client.registration_source != client.RegistrationSource.MANUAL)
