"""What makes it safe to let any MCP client register itself."""

from typing import Any

from oauth2_provider.cimd import SafeMetadataFetcher
from oauth2_provider.oauth2_validators import OAuth2Validator

from kizuna_tools.mcp.oauth.audiences import is_through_mcp

_CODE_FLOW = ("authorization_code", "refresh_token")


class Validator(OAuth2Validator):  # type: ignore[misc]
    """For the toolkit's `OAUTH2_VALIDATOR_CLASS` setting.

    A client that a stranger registered chooses its own grant type, and whether to name a resource. This holds
    it to the authorization code flow, and its tokens to MCP. Other applications are left as they are.
    """

    def validate_bearer_token(self, token: str, scopes: Any, request: Any) -> bool:
        if not super().validate_bearer_token(token, scopes, request):
            return False
        if is_through_mcp(request.uri):
            # The toolkit does not ask whether a token's person is still active.
            allowed = request.user.is_active if request.user else not _is_a_stranger(request.client)
        else:
            allowed = not _is_a_stranger(request.client)
        if not allowed:
            request.oauth2_error = {"error": "invalid_token"}
        return bool(allowed)

    def validate_response_type(
        self, client_id: str, response_type: str, client: Any, *args: Any, **kwargs: Any
    ) -> bool:
        if _is_a_stranger(client) and response_type != "code":
            return False
        return bool(super().validate_response_type(client_id, response_type, client, *args, **kwargs))

    def validate_grant_type(
        self, client_id: str, grant_type: str, client: Any, *args: Any, **kwargs: Any
    ) -> bool:
        if _is_a_stranger(client) and grant_type not in _CODE_FLOW:
            return False
        return bool(super().validate_grant_type(client_id, grant_type, client, *args, **kwargs))

    def validate_user(self, username: str, password: str, client: Any, *args: Any, **kwargs: Any) -> bool:
        # The password is judged before the grant type, and the two errors would tell a right guess.
        if _is_a_stranger(client):
            return False
        return bool(super().validate_user(username, password, client, *args, **kwargs))


class MetadataFetcher(SafeMetadataFetcher):  # type: ignore[misc]
    """For the toolkit's `CIMD_METADATA_FETCHER` setting. It also takes a client that lists other grants."""

    def fetch(self, client_id: str) -> tuple[Any, int]:
        metadata, max_age = super().fetch(client_id)
        return for_code_flow(metadata), max_age


def for_code_flow(metadata: Any) -> Any:
    """A client's metadata, less the grants that it lists beside the code flow.

    Editors list every grant that they can use, and the toolkit refuses more than one. RFC 7591 lets a server
    register less than it was asked for.
    """
    grants = metadata.get("grant_types") if isinstance(metadata, dict) else None
    if not isinstance(grants, list) or "authorization_code" not in grants:
        return metadata
    return {**metadata, "grant_types": [grant for grant in grants if grant in _CODE_FLOW]}


def _is_a_stranger(client: Any) -> bool:
    """Whether an application registered itself, with nobody signed in to vouch for it."""
    if client is None or client.user_id is not None:
        return False
    return bool(client.registration_source != client.RegistrationSource.MANUAL)
