"""Hooks for the toolkit that keep an MCP client's tokens to MCP, and the client to the code flow."""

from collections.abc import Iterable
from typing import Any

from oauth2_provider.cimd import SafeMetadataFetcher
from oauth2_provider.oauth2_validators import OAuth2Validator
from oauth2_provider.oauth2_validators import validate_resource_as_url_prefix as is_under
from oauth2_provider.scopes import get_scopes_backend
from oauth2_provider.settings import oauth2_settings as toolkit
from oauthlib.oauth2.rfc6749.utils import scope_to_list

from kizuna_tools.mcp.tokens import (
    CODE_FLOW,
    OFFLINE_ACCESS,
    endpoints_among,
    is_safe_redirect,
    is_through_mcp,
    reaches,
)


def validate_resource(request_uri: str, audiences: Iterable[str]) -> bool:
    """Return whether a token is good at this address. Name it in `RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR`.

    A token for an MCP endpoint is good at that endpoint and in the tool calls made through it, and nowhere
    else. Any other audience is a URL prefix, as in the toolkit's own validator.
    """
    return any(
        reaches(each, request_uri) if endpoints_among([each]) else is_under(request_uri, [each])
        for each in audiences
    )


class Validator(OAuth2Validator):  # type: ignore[misc]
    """Limits clients that registered themselves. Name it in the toolkit's `OAUTH2_VALIDATOR_CLASS`.

    A client that a stranger registered chooses its own grant type, and whether to name a resource. This holds
    it to the authorization code flow and safe redirects, and its tokens to MCP. Other applications are left
    as they are, except that they too may ask for `offline_access`.
    """

    def validate_client_id(self, client_id: str, request: Any, *args: Any, **kwargs: Any) -> bool:
        if not super().validate_client_id(client_id, request, *args, **kwargs):
            return False
        client = request.client
        return not _is_self_registered(client) or are_safe_redirects(client.redirect_uris)

    def validate_scopes(
        self, client_id: str, scopes: Any, client: Any, request: Any, *args: Any, **kwargs: Any
    ) -> bool:
        if OFFLINE_ACCESS in scopes:
            scopes = request.scopes = _without_offline_access(scopes) or self.get_default_scopes(
                client_id, request
            )
        return bool(super().validate_scopes(client_id, scopes, client, request, *args, **kwargs))

    def is_within_original_scope(
        self, request_scopes: Any, refresh_token: str, request: Any, *args: Any, **kwargs: Any
    ) -> bool:
        held = scope_to_list(self.get_original_scopes(refresh_token, request))
        request.scopes = _without_offline_access(request_scopes) or held
        return set(request.scopes) <= set(held)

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
        if _is_self_registered(client) and grant_type not in CODE_FLOW:
            return False
        return bool(super().validate_grant_type(client_id, grant_type, client, *args, **kwargs))

    def validate_user(self, username: str, password: str, client: Any, *args: Any, **kwargs: Any) -> bool:
        # The password is judged before the grant type, and the two errors would tell a right guess.
        if _is_self_registered(client):
            return False
        return bool(super().validate_user(username, password, client, *args, **kwargs))


class MetadataFetcher(SafeMetadataFetcher):  # type: ignore[misc]
    """Accepts a document that lists more than the toolkit can do. Name it in `CIMD_METADATA_FETCHER`."""

    def fetch(self, client_id: str) -> tuple[Any, int]:
        metadata, max_age = super().fetch(client_id)
        # The toolkit cannot verify a client's signature, so it takes one that can also do without.
        methods = metadata.get("token_endpoint_auth_methods_supported")
        if isinstance(methods, list) and "none" in methods:
            metadata = {**metadata, "token_endpoint_auth_method": "none"}
        return for_code_flow(metadata), max_age


def for_code_flow(metadata: Any) -> Any:
    """Return a client's metadata without the grants that it lists beside the code flow.

    Editors list every grant that they can use, and the toolkit refuses more than one. RFC 7591 lets a server
    register less than it was asked for.
    """
    grants = metadata.get("grant_types") if isinstance(metadata, dict) else None
    if not isinstance(grants, list) or "authorization_code" not in grants:
        return metadata
    return {**metadata, "grant_types": [grant for grant in grants if grant in CODE_FLOW]}


def are_safe_redirects(uris: str) -> bool:
    """Return whether a client may have these redirect URIs, which the toolkit separates with spaces."""
    return all(is_safe_redirect(uri, toolkit.ALLOWED_REDIRECT_URI_SCHEMES) for uri in uris.split())


def _without_offline_access(scopes: Iterable[str]) -> list[str]:
    """Leave out `offline_access` unless the project has defined it. Refresh tokens are issued without it."""
    is_defined = OFFLINE_ACCESS in get_scopes_backend().get_all_scopes()
    return [scope for scope in scopes if is_defined or scope != OFFLINE_ACCESS]


def _is_self_registered(client: Any) -> bool:
    """Whether an application registered itself, with nobody signed in to vouch for it."""
    if client is None or client.user_id is not None:
        return False
    return bool(client.registration_source != client.RegistrationSource.MANUAL)
