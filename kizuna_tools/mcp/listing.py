"""`tools/list`: pages of entries, each rendered once for each language and site, or person."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from django.core import signing
from django.utils.translation import get_language

from kizuna_tools.calls import searching
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.schemas.variants import Scope
from kizuna_tools.catalog.tools import Definition, Tool
from kizuna_tools.mcp import results
from kizuna_tools.mcp.protocol import errors, replies
from kizuna_tools.mcp.protocol.messages import Message

_CURSOR_SALT = "kizuna_tools.mcp.cursor"
_LOOKUP_HINTS = {
    "readOnlyHint": True,
    "destructiveHint": False,
    "idempotentHint": True,
    "openWorldHint": False,
}


def list_tools(message: Message, tools: BoundToolset, page_size: int) -> bytes:
    offered = tools.offered
    # A cursor is the last key sent, so it means the same to every worker, also in the middle of a deploy.
    start = bisect_right(offered, _key_in(message.params.get("cursor")), key=attrgetter("key"))
    page = offered[start : start + page_size]
    cursor = signing.dumps(page[-1].key, salt=_CURSOR_SALT) if start + page_size < len(offered) else None
    known = {scope: cache(get_language(), tools.cache_key(scope)) for scope, cache in _CACHES.items()}
    shared, own = known.values()
    entries = [shared.get(tool) or own.get(tool) or _render(tool, tools, known) for tool in page]
    return replies.reply(message, {"tools": [], "nextCursor": cursor}, tools=b"[%b]" % b",".join(entries))


def list_search_tools(message: Message, tools: BoundToolset) -> bytes:
    # Not every client gives its model the server's instructions, so the search tool repeats them.
    about = f"{searching.SEARCH.description} {searching.INSTRUCTIONS} {searching.overview(tools)}".strip()
    entries = [
        _entry(searching.CALL, _hints_of_all(tools.offered)),
        _entry(searching.DESCRIBE, _LOOKUP_HINTS),
        _entry(replace(searching.SEARCH, description=about), _LOOKUP_HINTS),
    ]
    return replies.reply(message, {"tools": []}, tools=b"[%b]" % b",".join(entries))


def _hints_of_all(tools: Sequence[Tool]) -> dict[str, bool]:
    """What holds whichever of them is called."""
    rules = {"readOnlyHint": all, "destructiveHint": any, "idempotentHint": all, "openWorldHint": any}
    # To MCP, a tool that does not say may be destructive.
    return {name: rule(tool.hints.get(name, True) for tool in tools) for name, rule in rules.items()}


def _key_in(cursor: str | None) -> str:
    try:
        return signing.loads(cursor, salt=_CURSOR_SALT) if cursor else ""
    except signing.BadSignature:
        raise errors.invalid_params(
            "This cursor did not come from this server. List from the start."
        ) from None


def _entries(language: str | None, cache_key: Any) -> WeakKeyDictionary[Tool, bytes]:
    return WeakKeyDictionary()


# One each, or many people would push out what everyone shares.
_CACHES = {scope: lru_cache(maxsize=32)(_entries) for scope in (Scope.SITE, Scope.PERSON)}


def _render(tool: Tool, tools: BoundToolset, known: dict[Scope, WeakKeyDictionary[Tool, bytes]]) -> bytes:
    definition = tools.definition(tool)
    entry = _entry(definition, tool.hints, results.output_schema(tool, definition.output_schema))
    if (scope := tools.scope(tool)) in known:
        known[scope][tool] = entry
    return entry


def _entry(definition: Definition, hints: Mapping[str, bool], output_schema: Any = None) -> bytes:
    described = {
        "name": definition.name,
        "title": definition.title,
        "description": definition.description,
        "inputSchema": definition.input_schema,
        "outputSchema": output_schema,
        # Clients of 2025-03-26 look for the title here.
        "annotations": {"title": definition.title, **hints},
    }
    return replies.tool(described)
