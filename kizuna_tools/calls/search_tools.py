"""Three tools that stand for a large toolset: search it, describe one of its tools, and call one."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from kizuna_tools.calls import running
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.tools import Definition
from kizuna_tools.types import Call, Presentation, Refusal, Result, State

DEFAULT_RESULTS, MAX_RESULTS = 8, 25
_MAX_AREAS = 40


def _definition(name: str, title: str, description: str, /, **properties: Any) -> Definition:
    """Define one of the three tools. Its first property is the required one."""
    schema = {
        "type": "object",
        "properties": properties,
        "required": [next(iter(properties))],
        "additionalProperties": False,
    }
    return Definition(name, name, title, description, schema, None)


_NAME = {"type": "string", "description": "A tool’s name, as search_tools gave it."}
SEARCH = _definition(
    "search_tools",
    "Search tools",
    "Find the tools for a task. Gives the name and a summary of each, best first.",
    query={"type": "string", "description": "An action and a kind of object, such as “update invoice”."},
    limit={"type": "integer", "minimum": 1, "maximum": MAX_RESULTS},
)
DESCRIBE = _definition(
    "describe_tool",
    "Describe a tool",
    "Get a tool’s full description and the schema of its input. Read it before you first call that tool.",
    name=_NAME,
)
CALL = _definition(
    "call_tool",
    "Call a tool",
    "Call a tool that search_tools found. It runs as the person, and may wait for their approval.",
    name=_NAME,
    input={"type": "object", "description": "As the tool’s input schema says.", "additionalProperties": True},
)
DEFINITIONS = (CALL, DESCRIBE, SEARCH)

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


def unwrap(call: Call) -> Call:
    """Return the call that a `call_tool` stands for. Any other, or a malformed one, stays as it is."""
    with suppress(Refusal):
        if call.name == CALL.name:
            return _inner(call)
    return call


def resolve(tools: BoundToolset, call: Call) -> Call | Result:
    """Return the result of a search or a description, or else the call that is to be made."""
    try:
        if call.name == SEARCH.name:
            return _result(call, SEARCH, _search(tools, _input(call, SEARCH)))
        if call.name == DESCRIBE.name:
            return _result(call, DESCRIBE, _describe(tools, _input(call, DESCRIBE)["name"]))
        return _inner(call) if call.name == CALL.name else call
    except Refusal as refusal:
        return running.refused(call, None, refusal)


def _inner(call: Call) -> Call:
    given = _input(call, CALL)
    return Call.of({"id": call.id, "name": given["name"].strip(), "input": given.get("input")})


def _input(call: Call, definition: Definition) -> Mapping[str, Any]:
    """Return a call's input as an object, or raise `Refusal` to say what is wrong with it."""
    given, names = call.input, list(definition.input_schema["properties"])
    if isinstance(given, str):
        with suppress(ValueError, RecursionError):
            given = json.loads(given)
    if not isinstance(given, Mapping):
        raise Refusal(400, f"The input of {definition.name} must be an object with {listing(names)}.")
    for name in given:
        if name not in names:
            hint = did_you_mean(str(name), names)
            hint = hint or (" The tool’s own input goes inside “input”." if definition is CALL else "")
            raise Refusal(400, f"{definition.name} takes {listing(names)}, and no “{str(name)[:200]}”.{hint}")
    if not (isinstance(given.get(names[0]), str) and given[names[0]].strip()):
        raise Refusal(400, f"{definition.name} needs “{names[0]}”, as text.")
    return given


def _search(tools: BoundToolset, given: Mapping[str, Any]) -> dict[str, Any]:
    limit = str(DEFAULT_RESULTS if given.get("limit") in (None, "") else given["limit"]).removesuffix(".0")
    if limit not in map(str, range(1, MAX_RESULTS + 1)):
        raise Refusal(400, f"“limit” must be a whole number from 1 to {MAX_RESULTS}.")
    found = [
        {"name": each.name, "description": each.description, **({"writes": True} if each.writes else {})}
        for each in tools.search(given["query"], int(limit))
    ]
    if found:
        return {"tools": found}
    return {"tools": [], "hint": f"Nothing matches. Try other words. {overview(tools)}".strip()}


def _describe(tools: BoundToolset, name: str) -> dict[str, Any]:
    tool = tools.find(name.strip())
    if tool not in tools.offered:
        raise Refusal(404, f"There is no tool named “{name.strip()}”.")
    definition = tools.definition(tool)
    return {
        "name": definition.name,
        "title": definition.title,
        "description": definition.description,
        "inputSchema": definition.input_schema,
    }


def _result(call: Call, definition: Definition, body: dict[str, Any]) -> Result:
    # A schema that is cut is wrong, so this is not held to the cap on results.
    text = json.dumps({"status": 200, "body": body}, ensure_ascii=False, separators=(",", ":"), default=str)
    shown = Presentation(definition.key, definition.title, call.input, output=body)
    return Result(call, State.DONE, lambda: shown, 200, body, text)
