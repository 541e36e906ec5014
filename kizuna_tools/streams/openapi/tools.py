"""Each tool's own input, output and events, as components."""

import re
from collections.abc import Sequence
from typing import Any

from kizuna_tools.api.openapi.components import Schema, choice, nullable, record
from kizuna_tools.api.openapi.endpoints import Register
from kizuna_tools.calls.redaction import HIDDEN, Secrets
from kizuna_tools.catalog.names import name_for
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.streams.openapi.events import tool_events

_CONTAINERS = {"object", "array"}
_TEXT_RULES = ("enum", "const", "format", "pattern", "minLength", "maxLength")


def component_name(words: str) -> str:
    """`notes_create` is `NotesCreate`. An underscore before a digit stays, so no two names meet."""
    return re.sub(r"(?:^|_)([a-z])", lambda match: match[1].upper(), name_for(words))


def tool_unions(register: Register, stream: str, tools: Sequence[Tool]) -> dict[str, Schema]:
    """For each tool event, a union on `name` with one arm for each of these tools."""
    common = tool_events(register)
    arms = {tool.key: _arms(register, tool, common) for tool in tools}
    unions = {}
    for event in common if tools else ():
        mapping = {key: each[event]["$ref"] for key, each in arms.items()}
        union = {
            "oneOf": [{"$ref": reference} for reference in mapping.values()],
            "discriminator": {"propertyName": "name", "mapping": mapping},
        }
        unions[event] = register(f"{stream}Stream{component_name(event)}", union)
    return unions


def tool_types(register: Register, tool: Tool) -> dict[str, Schema]:
    """References to a tool's `input` and `output`, as events show them."""
    stem, secrets = component_name(tool.name), Secrets(tool.options.redact)
    shown_input = _shown(tool.input_schema, secrets, output=False)
    shown_output = _shown(tool.output_schema or {}, secrets, output=True)
    return {
        "input": register(f"{stem}ToolInput", shown_input),
        "output": register(f"{stem}ToolOutput", shown_output or {"description": "Any JSON."}),
    }


def _arms(register: Register, tool: Tool, common: dict[str, Schema]) -> dict[str, Schema]:
    types, name = tool_types(register, tool), {"name": choice(tool.key)}
    own = {
        "tool_call": record({**name, "input": types["input"]}),
        "tool_result": record({**name, "output": types["output"]}),
        "tool_action": record(name, {"input": types["input"]}),
    }
    stem = component_name(tool.name)
    return {
        event: register(stem + component_name(event), {"allOf": [base, own.get(event) or record(name)]})
        for event, base in common.items()
    }


def _shown(schema: Any, secrets: Secrets, *, output: bool, secret: bool = False) -> Any:
    """Widen the secret fields to hold what `calls.redaction` puts in their place."""
    if not isinstance(schema, dict):
        return schema

    def inner(each: Any, secret: bool = secret) -> Any:
        return _shown(each, secrets, output=output, secret=secret)

    shown = schema | {key: inner(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    if "anyOf" in schema:
        shown["anyOf"] = [inner(each) for each in schema["anyOf"]]
    if "properties" in schema:
        shown["properties"] = {
            name: inner(each, secret or (_types(each) != {"boolean"} and secrets.covers(name, HIDDEN)))
            for name, each in schema["properties"].items()
        }
    types = _types(schema)
    if not secret or not types or types & _CONTAINERS:
        return shown
    if "string" in types:
        shown = {key: value for key, value in shown.items() if key not in _TEXT_RULES}
    if output:
        return nullable(shown) if types & {"integer", "number"} else shown
    return shown if "string" in types else {"anyOf": [shown, choice(HIDDEN)]}


def _types(schema: Schema) -> set[str]:
    types = schema.get("type", ())
    return ({types} if isinstance(types, str) else set(types)) - {"null"}
