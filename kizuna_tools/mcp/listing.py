"""Answer `tools/list`, a page at a time, from entries that are encoded once."""

from bisect import bisect_right, insort
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from django.core import signing
from django.utils.translation import get_language

from kizuna_tools.calls import builtin
from kizuna_tools.calls.builtin import BuiltIn, search_tools
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.hidden import HiddenFields, hidden_fields
from kizuna_tools.catalog.schemas.cache import Scope
from kizuna_tools.catalog.tools import Definition, Tool
from kizuna_tools.mcp import protocol
from kizuna_tools.mcp.protocol import RPCMessage
from kizuna_tools.mcp.ui.resources import uri_for

_CURSOR_SALT = "kizuna_tools.mcp.cursor"
_RICH = {"type": "object", "properties": {"content": {}}}
_SECRET = {"description": "A secret. Its value is given as [hidden]."}


def _entries(language: str | None, shows_apps: bool, cache_key: Any) -> WeakKeyDictionary[Tool, bytes]:
    """Make the store of encoded entries for one language, kind of client and audience."""
    return WeakKeyDictionary()


# Each scope has its own cache, or many people's entries would push out those that everyone shares.
_CACHES = {scope: lru_cache(maxsize=32)(_entries) for scope in (Scope.SITE, Scope.PERSON)}


def list_tools(message: RPCMessage, tools: BoundToolset, page_size: int) -> bytes:
    offered: list[Tool | BuiltIn] = list(tools.offered)
    for built_in in builtin.offered(tools):
        insort(offered, built_in, key=attrgetter("key"))
    # A cursor is the last key sent, so it means the same to every worker, also in the middle of a deploy.
    start = bisect_right(offered, _key_in(message.params.get("cursor")), key=attrgetter("key"))
    page = offered[start : start + page_size]
    cursor = signing.dumps(page[-1].key, salt=_CURSOR_SALT) if start + page_size < len(offered) else None
    kind = get_language(), message.shows_apps
    known = {scope: cache(*kind, tools.cache_key(scope)) for scope, cache in _CACHES.items()}
    shared, own = known.values()
    entries = [
        _built_in_entry(message, tool, tools)
        if isinstance(tool, BuiltIn)
        else shared.get(tool) or own.get(tool) or _render(message, tool, tools, known)
        for tool in page
    ]
    return protocol.list_reply(message, entries, cursor)


def list_search_tools(message: RPCMessage, tools: BoundToolset) -> bytes:
    # Not every client gives its model the server's instructions, so the search tool repeats them.
    about = " ".join(
        [search_tools.SEARCH.description, search_tools.INSTRUCTIONS, search_tools.overview(tools)]
    ).strip()
    search = replace(search_tools.SEARCH, description=about)
    listed = [search_tools.CALL, search_tools.DESCRIBE, search, *builtin.offered(tools)]
    entries = [_built_in_entry(message, tool, tools) for tool in listed]
    if message.shows_apps:
        # A host shows a page only for a tool that is listed, and is called by its own name.
        entries += [_render(message, tool, tools, {}) for tool in tools.offered if tool.options.ui]
    return protocol.list_reply(message, entries)


def _built_in_entry(message: RPCMessage, built_in: BuiltIn, tools: BoundToolset) -> bytes:
    page = uri_for(built_in) if message.shows_apps else None
    return _render_built_in(built_in, tuple(tools.offered), page, get_language())


@lru_cache(maxsize=64)
def _render_built_in(
    built_in: BuiltIn, offered: tuple[Tool, ...], page: str | None, language: str | None
) -> bytes:
    """Describe a built-in tool, with the hints that hold whichever of these tools it calls."""
    used = [tool.hints for tool in offered if built_in.can_use(tool)]
    rules = {"readOnlyHint": all, "destructiveHint": any, "idempotentHint": all, "openWorldHint": any}
    # To MCP, a tool that does not say may be destructive.
    hints = {name: rule(each.get(name, True) for each in used) for name, rule in rules.items()}
    return _entry(built_in.definition, hints, page)


def _key_in(cursor: str | None) -> str:
    try:
        return signing.loads(cursor, salt=_CURSOR_SALT) if cursor else ""
    except signing.BadSignature:
        raise protocol.invalid_params(
            "This cursor did not come from this server. List from the start."
        ) from None


def _render(
    message: RPCMessage, tool: Tool, tools: BoundToolset, known: dict[Scope, WeakKeyDictionary[Tool, bytes]]
) -> bytes:
    definition = tools.definition(tool)
    page = uri_for(tool) if message.shows_apps else None
    entry = _entry(definition, tool.hints, page, _output_schema(tool, definition.output_schema))
    if (scope := tools.scope(tool)) in known:
        known[scope][tool] = entry
    return entry


def _entry(
    definition: Definition, hints: Mapping[str, bool], page: str | None, output_schema: Any = None
) -> bytes:
    described = {
        "name": definition.name,
        "title": definition.title,
        "description": definition.description,
        "inputSchema": definition.input_schema,
        "outputSchema": output_schema,
        # Clients of 2025-03-26 look for the title here.
        "annotations": {"title": definition.title, **hints},
        "_meta": page and {"ui": {"resourceUri": page}},
    }
    return protocol.list_entry(described)


def _output_schema(tool: Tool, body: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Describe a tool's `structuredContent`, loosely enough that any output fits.

    A client fails a call whose output misses the schema, even a write that is done.
    """
    if body is None:
        return None
    body = _RICH if tool.options.present else _as_sent(body, hidden_fields(tool.options), ())
    shared = {"$defs": body["$defs"]} if "$defs" in body else {}
    own = {key: value for key, value in body.items() if key not in shared}
    parts = {"status": {"type": ["integer", "null"]}, "body": {"anyOf": [own, {}]}}
    return {"type": "object", "properties": parts, "required": ["status", "body"], **shared}


def _as_sent(schema: Any, hidden: HiddenFields, path: tuple[str, ...]) -> Any:
    """Take hidden fields out of a schema, and require none, since `fields` or a cut may leave any out."""
    if isinstance(schema, list):
        return [_as_sent(each, hidden, path) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    sent = {key: value for key, value in schema.items() if key != "required"}
    for key in sent.keys() & {"items", "additionalProperties", "anyOf", "oneOf", "allOf"}:
        sent[key] = _as_sent(sent[key], hidden, path)
    if "$defs" in sent:
        sent["$defs"] = {name: _as_sent(each, hidden, ()) for name, each in sent["$defs"].items()}
    if "properties" in sent:
        sent["properties"] = {
            name: _SECRET
            if _is_masked(each, hidden, (*path, name))
            else _as_sent(each, hidden, (*path, name))
            for name, each in sent["properties"].items()
            if not hidden.removes((*path, name))
        }
    return sent


def _is_masked(schema: Any, hidden: HiddenFields, path: tuple[str, ...]) -> bool:
    return hidden.masks(path) and "boolean" not in schema.get("type", ())
