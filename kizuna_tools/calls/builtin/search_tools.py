"""Three tools that stand for a large toolset: search it, describe one of its tools, and call one."""

from contextlib import suppress
from typing import Any

from django.conf import settings
from django.utils.translation import get_language_info
from rest_framework.settings import api_settings

from kizuna_tools.calls.builtin.base import BuiltIn, Context
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.names import listing
from kizuna_tools.catalog.routes import default_version
from kizuna_tools.catalog.schemas.outline import NOTATION, abridged, outline
from kizuna_tools.catalog.search.topics import MAX_TOPICS, topics_of
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.types import Call, Refusal, Result

DEFAULT_RESULTS, MAX_RESULTS = 8, 25
WHOLE_INPUT_CHARS = 300
"""A longer input is abridged, unless the model asks for it in full."""

INSTRUCTIONS = (
    "This site has more tools than are listed. Find them with search_tools, read how to call one with "
    "describe_tool, and run it with call_tool. Search again in other words before you say that there is none."
)


def overview(tools: BoundToolset) -> str:
    """Say what the tools are about, so that a model knows which words to search by."""
    if not (topics := topics_of(tuple(tools.offered))):
        return ""
    return f"There are {len(tools.offered)} tools, for: {listing(topics, MAX_TOPICS)}. {_language()}"


def _language() -> str:
    """Say which language to search in. Code is mostly English, also on a site that is not."""
    code = settings.LANGUAGE_CODE
    if code.startswith("en"):
        return "The tools are in English, so search in English."
    with suppress(KeyError):
        code = get_language_info(code)["name"]
    return f"The tools are in English or {code}, so search in one of those, and then in the other."


def inner_call(call: Call) -> Call:
    """Return the call that a `call_tool` stands for, or raise `Refusal` if it is malformed."""
    given = CALL.input(call)
    return Call.of({"id": call.id, "name": given["name"].strip(), "input": given.get("input")})


def _search(call: Call, context: Context) -> Result:
    given = SEARCH.input(call)
    limit = str(DEFAULT_RESULTS if given.get("limit") in (None, "") else given["limit"]).removesuffix(".0")
    if limit not in map(str, range(1, MAX_RESULTS + 1)):
        raise Refusal(400, f"“limit” must be a whole number from 1 to {MAX_RESULTS}.")
    found = [
        {"name": each.name, "description": each.description, **({"writes": True} if each.writes else {})}
        for each in context.tools.search(given["query"], int(limit))
    ]
    if found:
        # A name or a borrowed word may match by chance, and the rest of the search not at all.
        hint = {} if given["query"].isascii() else {"hint": _language()}
        return SEARCH.done(call, context, {"tools": found, **hint})
    advice = f"Nothing matches. Try other words. {overview(context.tools)}".strip()
    return SEARCH.done(call, context, {"tools": [], "hint": advice})


def _describe(call: Call, context: Context) -> Result:
    given = DESCRIBE.input(call)
    tools, name = context.tools, given["name"].strip()
    if (tool := tools.find(name)) not in tools.offered:
        raise Refusal(404, f"There is no tool named “{name}”.")
    definition = tools.definition(tool)
    schema = _without_negotiation(tool, definition.input_schema)
    body = {"description": definition.description, "input": outline(schema)}
    is_short = len(body["input"]) <= WHOLE_INPUT_CHARS
    if not (is_short or str(given.get("full")).lower() in ("true", "1")):
        body |= {"input": outline(abridged(schema)), "more": "with full: true"}
    # A schema that is cut is wrong, so this is not held to the cap on results.
    return DESCRIBE.done(call, context, body)


def _without_negotiation(tool: Tool, schema: dict[str, Any]) -> dict[str, Any]:
    """Leave out the query parameters that choose a format or a version, where the view has a default."""
    if tool.declared or not (query := schema["properties"].get("query", {})).get("properties"):
        return schema
    version, default = default_version(tool.route) or (None, None)
    needless = {api_settings.URL_FORMAT_OVERRIDE, default and version} - set(query.get("required", ()))
    kept = {name: each for name, each in query["properties"].items() if name not in needless}
    parts = {**schema["properties"], "query": {**query, "properties": kept}}
    if not (kept or query.get("description")):
        del parts["query"]
    return {**schema, "properties": parts}


_NAME = {"type": "string", "description": "A tool’s name, as search_tools gave it."}
SEARCH = BuiltIn(
    "search_tools",
    "Search tools",
    "Find the tools for a task. Gives the name and a summary of each, best first.",
    {
        "query": {
            "type": "string",
            "description": "An action and a kind of object, such as “update invoice”.",
        },
        "limit": {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS},
    },
    required=("query",),
    run=_search,
)
DESCRIBE = BuiltIn(
    "describe_tool",
    "Describe a tool",
    f"Get a tool’s description and its input. Read it before you first call that tool. {NOTATION} "
    "A long input omits the limits of optional fields, and has … where a note or choices are left out.",
    {"name": _NAME, "full": {"type": "boolean", "description": "Get all of it, before you use what has a …"}},
    required=("name",),
    run=_describe,
)
CALL = BuiltIn(
    "call_tool",
    "Call a tool",
    "Call a tool that search_tools found. It runs as the person, and may wait for their approval.",
    {
        "name": _NAME,
        "input": {
            "type": "object",
            "description": "As describe_tool gave it.",
            "additionalProperties": True,
        },
    },
    required=("name",),
    run=lambda call, context: context.tools.perform(inner_call(call)),
    can_use=lambda tool: True,
)
TOOLS = {tool.name: tool for tool in (CALL, DESCRIBE, SEARCH)}
