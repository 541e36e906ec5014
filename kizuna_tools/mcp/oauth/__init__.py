"""Sign-in for MCP clients through django-oauth-toolkit."""

from kizuna_tools.extras import require
from kizuna_tools.mcp.oauth.audiences import validate_resource

require("oauth2_provider", extra="oauth")

__all__ = ["validate_resource"]
