"""The tools over the Model Context Protocol, on stateless streamable HTTP."""

from typing import TYPE_CHECKING

from kizuna_tools.extras import lazy_names

if TYPE_CHECKING:
    from kizuna_tools.mcp.views import MCPView

__all__ = ["MCPView"]

# The system checks import this package also where the extra is not installed.
__getattr__ = lazy_names(__name__, {"MCPView": "mcp.views"})
