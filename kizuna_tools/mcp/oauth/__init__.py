"""Sign-in for MCP clients through django-oauth-toolkit."""

from kizuna_tools.extras import require

require("oauth2_provider", extra="oauth")

from kizuna_tools.mcp.oauth.audiences import validate_resource  # noqa: E402
from kizuna_tools.mcp.oauth.validators import MetadataFetcher, Validator  # noqa: E402

__all__ = ["MetadataFetcher", "Validator", "validate_resource"]
