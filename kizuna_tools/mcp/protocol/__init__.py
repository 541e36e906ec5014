"""MCP's wire format, in both its eras. It knows nothing of tools, and nothing else imports `mcp_types`."""

from kizuna_tools.extras import require

require("mcp_types", extra="mcp")
