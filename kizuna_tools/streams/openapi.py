"""Describe a stream view's events in OpenAPI, with the input and output of each of its tools."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from kizuna_tools.api.openapi import (
    BOOLEAN,
    INTEGER,
    OBJECT,
    PROGRESS,
    RICH,
    TEXT,
    Register,
    Schema,
    array,
    card,
    choice,
    noted,
    nullable,
    preview,
    record,
    register,
)
from kizuna_tools.api.schema import BaseAPISchema
from kizuna_tools.calls.secrets import HIDDEN, Secrets
from kizuna_tools.catalog.names import name_for
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.types import EntryPoint, State

EVENT_STREAM = "text/event-stream"

_CALL = {
    "id": noted(TEXT, "The model’s id for the call, which need not be unique."),
    "name": noted(TEXT, "The tool’s key."),
}
_RECORD = {"recordId": noted(TEXT, "What an answer names the call by.")}
_OPEN_TO = {
    "always": noted(BOOLEAN, "It was allowed for the whole conversation, which an answer can revoke."),
    "cancellable": noted(BOOLEAN, "It runs in the background, and an answer can cancel it."),
}
_OPTIONAL = {**_RECORD, **_OPEN_TO}
_FAILURE = choice(*(state.value for state in State if state.is_settled and state is not State.DONE))
_CONTAINERS = {"object", "array"}
_TEXT_RULES = ("enum", "const", "format", "pattern", "minLength", "maxLength")


class StreamSchema(BaseAPISchema):
    """Describes the response as one event: a union on `event`, and for tool events on `data.name`."""

    def get_override_parameters(self) -> list[Any]:
        device = OpenApiParameter(
            "Kizuna-Device", str, "header", description="Names this device, for a card with an assignee."
        )
        has_query = self.method == "GET" and self.view.serializer_class
        return [device, self.view.serializer_class] if has_query else [device]

    def get_response_serializers(self) -> Any:
        return {(200, EVENT_STREAM): OpenApiResponse(self._union(), "Server-sent events.")}

    def get_tools(self) -> tuple[Tool, ...]:
        """Return the stream's tools, or those of its `toolset` if `get_toolset` needs a caller."""
        try:
            toolset = self.view.get_toolset()
        except Exception:
            toolset = self.view.toolset
        return self.listed(toolset)

    def listed(self, toolset: Any) -> tuple[Tool, ...]:
        """Return a toolset's tools. A document that is not public has only those that its reader may use.

        drf-spectacular checks a view's permissions for such a document, and for no other.
        """
        is_for_reader = self.view.has_checked_permissions
        return tuple(
            toolset.bind(self.view.request, entry_point=EntryPoint.STREAM).offered
            if is_for_reader
            else toolset.tools
        )

    def get_stream_name(self) -> str:
        """Return what the union is named after. Streams with the same name and events share one."""
        return self.get_client_name()

    def get_events(self, add: Register) -> dict[str, Schema]:
        """Return the schema of each event that is not a tool's."""
        last = last_events(add)
        own = {name: self._data(serializer, last.get(name)) for name, serializer in self.view.events.items()}
        return own | {name: schema for name, schema in last.items() if name not in own}

    def _union(self) -> Schema:
        add = partial(register, self.registry)
        stem = component_name(self.get_stream_name())
        data = {**self.get_events(add), **tool_unions(add, stem, self.get_tools())}
        seq = noted(INTEGER, "The server-sent event’s `id`.")
        arms = [record({"event": choice(name), "data": each}, {"seq": seq}) for name, each in data.items()]
        return add(f"{stem}StreamEvent", {"oneOf": arms})

    def _data(self, serializer: Any, usual: Schema | None) -> Schema:
        component = serializer and self.resolve_serializer(serializer, "response")
        if not component:
            return usual or OBJECT
        if usual is None:
            return dict(component.ref)
        # The library sends `done` and `error` too, without the fields that the view adds to them.
        return {"allOf": [usual, record({}, component.schema.get("properties"))]}


def tool_events(register: Register) -> dict[str, Schema]:
    """Register what each tool event holds, whatever the tool."""
    waiting = {
        "needsApproval": BOOLEAN,
        "confirm": noted(TEXT, "The question to put to the person."),
        "preview": preview(register),
        "needsApprover": noted(BOOLEAN, "Somebody other than the person who asked has to approve."),
        "approved": noted(BOOLEAN, "It has its yes, and waits for fresh credentials."),
        "version": noted(TEXT, "Send it with the answer, so that a yes covers only what was shown."),
        "allowAlways": noted(BOOLEAN, "The answer may have `always`."),
        "batchId": noted(TEXT, "Shared by the calls that were asked together."),
        "batchRow": noted(INTEGER, "Its place in its batch, from 1."),
        "queued": noted(BOOLEAN, "It needs nothing more, and waits for the calls before it to run."),
        "message": noted(TEXT, "Why a queued call is paused, or the count of approvals in words."),
        "minApprovals": noted(INTEGER, "How many people have to approve, if more than one."),
        "approvedBy": noted(array(TEXT), "The usernames of those who have so far."),
    }
    call = record(
        {**_CALL, "title": TEXT, "input": {}},
        {**_OPTIONAL, **waiting},
        description="A call begins or waits. One that is about to fail may name any tool, with any input.",
    )
    result = record(
        {**_CALL, "output": {}}, {**_OPTIONAL, **RICH, "message": TEXT}, description="A call is done."
    )
    error = record(
        {**_CALL, "message": TEXT, "status": nullable(INTEGER), "state": _FAILURE},
        {
            **_OPTIONAL,
            "withdrawn": noted(BOOLEAN, "Whoever asked for it took it back."),
            "cancelled": noted(BOOLEAN, "The person pressed Cancel."),
        },
        description="A call failed, did not run, or may have run.",
    )
    action = record(
        {**_CALL, **_RECORD},
        {"card": card(register), "handler": TEXT, "input": {}, **_OPEN_TO},
        description="A call waits for a press on `card`, or for the client to run `handler` on `input`.",
    )
    refused = array(record({"row": INTEGER, "message": TEXT}))
    batch = record({"id": TEXT, "refused": refused}, {"notes": array(TEXT)})
    batch = noted(batch, "The batch that a `call_many` has made. Show its `notes` before a yes.")
    progress = record(
        {**_CALL, **PROGRESS}, {**_OPTIONAL, "batch": batch}, description="A call is under way."
    )
    return {
        "tool_call": register("KizunaToolCallData", call),
        "tool_result": register("KizunaToolResultData", result),
        "tool_error": register("KizunaToolErrorData", error),
        "tool_action": register("KizunaToolActionData", action),
        "tool_progress": register("KizunaToolProgressData", progress),
    }


def last_events(register: Register) -> dict[str, Schema]:
    error = record({"message": TEXT, "status": INTEGER}, {"body": {}}, description="The stream broke.")
    done = record({}, description="The work has finished, or has to wait for a person.")
    return {"error": register("KizunaErrorData", error), "done": register("KizunaDoneData", done)}


def component_name(words: str) -> str:
    """Turn `notes_create` into `NotesCreate`. An underscore before a digit stays, to keep names apart."""
    return re.sub(r"(?:^|_)([a-z])", lambda match: match[1].upper(), name_for(words))


def tool_unions(register: Register, stream: str, tools: Sequence[Tool]) -> dict[str, Schema]:
    """Register a union on `name` for each tool event, with one arm for each of these tools."""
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
    """Register a tool's `input` and `output` as events show them, and return references to them."""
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
    """Widen the secret fields to hold what is shown in their place."""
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
