"""The library's own tools: which of them the assistant and MCP offer, and which one a call is for."""

from collections.abc import Callable
from contextlib import suppress

from kizuna_tools.calls import switches
from kizuna_tools.calls.builtin import call_many, search_tools
from kizuna_tools.calls.builtin.base import BuiltIn, Context
from kizuna_tools.calls.builtin.query_data import QUERY_DATA
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.types import Call, Refusal

__all__ = ["TOOLS", "BuiltIn", "Context", "is_included", "offered", "resolve"]

TOOLS: dict[str, BuiltIn] = {tool.name: tool for tool in (QUERY_DATA, call_many.TOOL)}
"""Those that are offered beside a toolset's tools, unless it excludes them."""


def offered(tools: BoundToolset, *, has_attached_table: Callable[[], bool] = bool) -> list[BuiltIn]:
    """Return those of `TOOLS` that have something to work with."""
    return [
        tool
        for tool in TOOLS.values()
        if is_included(tool, tools)
        and not switches.is_tool_off(tool.key)
        and (any(map(tool.can_use, tools.offered)) or (tool.reads_attachments and has_attached_table()))
    ]


def resolve(call: Call, tools: BoundToolset, *, search: bool) -> tuple[Call, BuiltIn | None]:
    """Return the call to make, and the built-in tool that it is for, if any.

    `search` says that the model was given the search tools. A `call_tool` then becomes the call inside it.
    """
    if search and call.name in search_tools.TOOLS:
        inner = None
        if call.name == search_tools.CALL.name:
            with suppress(Refusal):  # Performing it reports the fault.
                inner = search_tools.inner_call(call)
        if inner is None:
            return call, search_tools.TOOLS[call.name]
        call = inner
    tool = TOOLS.get(call.name)
    return call, tool if tool and is_included(tool, tools) else None


def is_included(tool: BuiltIn, tools: BoundToolset) -> bool:
    """Say whether a toolset has a built-in tool. One of its own with the same name takes its place."""
    return not (tool.name in tools.toolset.exclude or tools.get(tool.name))
