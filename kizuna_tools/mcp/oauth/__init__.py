"""Sign-in for MCP clients through django-oauth-toolkit."""

from kizuna_tools.extras import require

require("oauth2_provider", extra="oauth")

from kizuna_tools.mcp.oauth.validators import (  # noqa: E402
    MetadataFetcher,
    Validator,
    validate_resource,
)

__all__ = ["MetadataFetcher", "Validator", "validate_resource"]
