"""Django REST framework views as tools that a language model can call.

Names load on first use, so that this package can be imported before Django's apps are ready.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kizuna_tools.calls.toolset import BoundToolset, Toolset
    from kizuna_tools.catalog.declaring import declare, expose, tool
    from kizuna_tools.targets.app import AppTarget
    from kizuna_tools.targets.client import ClientTarget
    from kizuna_tools.targets.responses import ActionRequired, ToolResponse
    from kizuna_tools.targets.url import UrlTarget
    from kizuna_tools.values.calls import Result, State
    from kizuna_tools.values.cards import Button
    from kizuna_tools.values.context import ToolContext, tool_context
    from kizuna_tools.values.events import Event
    from kizuna_tools.values.problems import Refusal
    from kizuna_tools.values.rows import read_tool_calls

_HOMES = {
    "ActionRequired": "targets.responses",
    "AppTarget": "targets.app",
    "BoundToolset": "calls.toolset",
    "Button": "values.cards",
    "ClientTarget": "targets.client",
    "Event": "values.events",
    "Refusal": "values.problems",
    "Result": "values.calls",
    "State": "values.calls",
    "ToolContext": "values.context",
    "ToolResponse": "targets.responses",
    "Toolset": "calls.toolset",
    "UrlTarget": "targets.url",
    "declare": "catalog.declaring",
    "expose": "catalog.declaring",
    "read_tool_calls": "values.rows",
    "tool": "catalog.declaring",
    "tool_context": "values.context",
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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
