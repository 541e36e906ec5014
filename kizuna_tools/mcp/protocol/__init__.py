"""MCP's wire format, in both its eras. It knows nothing of tools, and nothing else imports `mcp_types`."""

from typing import TYPE_CHECKING

from kizuna_tools.extras import lazy_module, require

require("mcp_types", extra="mcp")

if TYPE_CHECKING:
    import mcp_types
    import pydantic_core
    from mcp_types import methods
    from mcp_types import version as versions
else:
    mcp_types = lazy_module("mcp_types")
    methods = lazy_module("mcp_types.methods")
    versions = lazy_module("mcp_types.version")
    pydantic_core = lazy_module("pydantic_core")

__all__ = ["mcp_types", "methods", "pydantic_core", "versions"]
