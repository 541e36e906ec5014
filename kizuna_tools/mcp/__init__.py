"""The tools over the Model Context Protocol, on stateless streamable HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kizuna_tools.mcp.views import MCPView

__all__ = ["MCPView"]


def __getattr__(name: str) -> Any:
    # The system checks import this package also where the extra is not installed.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.views"), name)
