"""Django REST framework views as tools that a language model can call.

Names load on first use, so that this package can be imported before Django's apps are ready.
"""

from typing import TYPE_CHECKING

from kizuna_tools.extras import lazy_names

if TYPE_CHECKING:
    from kizuna_tools.calls.toolset import BoundToolset, Toolset
    from kizuna_tools.catalog.declarations import declare, expose, tool
    from kizuna_tools.dispatch.response import ActionRequired, ToolResponse
    from kizuna_tools.events import Event, read_tool_calls
    from kizuna_tools.targets.app import AppTarget
    from kizuna_tools.targets.client import ClientTarget
    from kizuna_tools.targets.url import UrlTarget
    from kizuna_tools.types import Button, Refusal, Result, State, ToolContext, tool_context

_HOMES = {
    "ActionRequired": "dispatch.response",
    "AppTarget": "targets.app",
    "BoundToolset": "calls.toolset",
    "Button": "types",
    "ClientTarget": "targets.client",
    "Event": "events",
    "Refusal": "types",
    "Result": "types",
    "State": "types",
    "ToolContext": "types",
    "ToolResponse": "dispatch.response",
    "Toolset": "calls.toolset",
    "UrlTarget": "targets.url",
    "declare": "catalog.declarations",
    "expose": "catalog.declarations",
    "read_tool_calls": "events",
    "tool": "catalog.declarations",
    "tool_context": "types",
}

__all__ = [
    "ActionRequired",
    "AppTarget",
    "BoundToolset",
    "Button",
    "ClientTarget",
    "Event",
    "Refusal",
    "Result",
    "State",
    "ToolContext",
    "ToolResponse",
    "Toolset",
    "UrlTarget",
    "declare",
    "expose",
    "read_tool_calls",
    "tool",
    "tool_context",
]

__getattr__ = lazy_names(__name__, _HOMES)
