"""Three tools that stand for a large toolset: search it, describe one of its tools, and call one."""

from collections import Counter

from kizuna_tools.calls.builtin.base import BuiltIn, Context
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.names import listing
from kizuna_tools.types import Call, Refusal, Result

DEFAULT_RESULTS, MAX_RESULTS = 8, 25
_MAX_AREAS = 40

INSTRUCTIONS = (
    "This site has more tools than are listed. Find them with search_tools, read how to call one with "
    "describe_tool, and run it with call_tool. Search again in other words before you say that there is none."
)


def overview(tools: BoundToolset) -> str:
    """Say what the tools are about, so that a model knows which words to search by."""
    groups = Counter(tool.group for tool in tools.offered)
    if len(groups) > _MAX_AREAS:
        areas = Counter(group.replace("-", "_").partition("_")[0] for group in groups)
        groups = areas if len(areas) > 1 else groups
    names = sorted(groups, key=lambda name: (-groups[name], name))
    return f"There are {len(tools.offered)} tools, for: {listing(names, _MAX_AREAS)}." if names else ""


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
        return SEARCH.done(call, context, {"tools": found})
    hint = f"Nothing matches. Try other words. {overview(context.tools)}".strip()
    return SEARCH.done(call, context, {"tools": [], "hint": hint})


def _describe(call: Call, context: Context) -> Result:
    tools, name = context.tools, DESCRIBE.input(call)["name"].strip()
    if (tool := tools.find(name)) not in tools.offered:
        raise Refusal(404, f"There is no tool named “{name}”.")
    definition = tools.definition(tool)
    described = {
        "name": definition.name,
        "title": definition.title,
        "description": definition.description,
        "inputSchema": definition.input_schema,
    }
    # A schema that is cut is wrong, so this is not held to the cap on results.
    return DESCRIBE.done(call, context, described)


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
    "Get a tool’s full description and the schema of its input. Read it before you first call that tool.",
    {"name": _NAME},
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
            "description": "As the tool’s input schema says.",
            "additionalProperties": True,
        },
    },
    required=("name",),
    run=lambda call, context: context.tools.perform(inner_call(call)),
    can_use=lambda tool: True,
)
TOOLS = {tool.name: tool for tool in (CALL, DESCRIBE, SEARCH)}
