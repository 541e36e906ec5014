"""The operations of the Tools API, as `api.views` writes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiExample, OpenApiResponse

from kizuna_tools.api.openapi.components import (
    BOOLEAN,
    INTEGER,
    OBJECT,
    TEXT,
    Schema,
    array,
    choice,
    noted,
    nullable,
    record,
)
from kizuna_tools.calls.serializers import AnswerSerializer
from kizuna_tools.values.calls import State
from kizuna_tools.values.history import Happening

Register = Callable[[str, Schema], Schema]

RUN_TOOL = "run_tool"

PROGRESS = {"message": TEXT, "fraction": noted(nullable({"type": "number"}), "From 0 to 1, if it is known.")}
RICH = {"markdown": TEXT, "embedUrl": noted(TEXT, "For a sandboxed iframe. It wins over `markdown`.")}

_STATE = choice(*(state.value for state in State))
MOMENT = {"type": "string", "format": "date-time"}


@dataclass(frozen=True)
class Endpoint:
    name: str
    responses: Callable[[Register], dict[Any, Any]]
    request: Any = None
    query: dict[str, Schema] = field(default_factory=dict)
    description: str = ""
    """In place of the view's docstring."""
    examples: Sequence[OpenApiExample] = ()


def card(register: Register) -> Schema:
    button = register("KizunaToolButton", record({"id": TEXT, "label": TEXT, "variant": TEXT}))
    assignee = noted(nullable(TEXT), "The one device whose presses count.")
    fields = {"id": TEXT, "title": TEXT, "description": TEXT, "assignee": assignee, "buttons": array(button)}
    return register("KizunaToolCard", record(fields, description="A question with buttons."))


def preview(register: Register) -> Schema:
    old = noted(nullable(TEXT), "What the field holds now. Set only for an update.")
    change = register("KizunaToolChange", record({"label": TEXT, "value": TEXT, "old": old}))
    fields = {"subject": noted(TEXT, "The object that the call acts on."), "fields": array(change)}
    labels = {"type": "object", "additionalProperties": TEXT}
    optional = {
        "details": noted(array(change), "What a delete takes with it."),
        "labels": noted(labels, "The labels of the input’s fields, by dotted path, for an editor."),
    }
    schema = record(fields, optional, description="What a call will do, in plain words.")
    return register("KizunaToolPreview", schema)


def page(item: Schema) -> Schema:
    link = noted(nullable(TEXT), "A URL, whose `cursor` parameter asks for that page.")
    return record({"next": link, "previous": link, "results": array(item)})


def problem(register: Register, status: int, description: str) -> dict[Any, Any]:
    fields = {"type": TEXT, "title": TEXT, "status": INTEGER, "detail": TEXT}
    schema = register("KizunaProblem", record(fields, description="RFC 9457 Problem Details."))
    return {(status, "application/problem+json"): OpenApiResponse(schema, description)}


def _tools(register: Register) -> dict[Any, Any]:
    words = dict.fromkeys(("name", "key", "title", "description"), TEXT)
    tool = record({**words, "inputSchema": OBJECT, "outputSchema": nullable(OBJECT)})
    tools = array(register("KizunaToolDefinition", tool))
    return {200: register("KizunaToolList", record({"tools": tools}))}


def _run(register: Register) -> dict[Any, Any]:
    return {**_outcomes(register), **problem(register, 404, "There is no such tool.")}


def _calls(register: Register) -> dict[Any, Any]:
    return {200: register("KizunaCallPage", page(_call(register)))}


def _one(register: Register) -> dict[Any, Any]:
    return {200: _call(register), **problem(register, 404, "There is no such call.")}


def _answer(register: Register) -> dict[Any, Any]:
    return {
        **_outcomes(register),
        **problem(register, 403, "This person may not give this answer."),
        **problem(register, 404, "There is no such call."),
        409: OpenApiResponse(_call(register), "It has changed, is already answered, or has expired."),
    }


def _outcomes(register: Register) -> dict[Any, Any]:
    return {
        200: OpenApiResponse(_call(register), "The call is settled."),
        202: OpenApiResponse(_call(register), "The call waits or runs."),
    }


def _history_entry(register: Register) -> Schema:
    fields = {
        "event": noted(TEXT, f"One of: {', '.join(Happening.values)}. More may be added."),
        "by": noted(nullable(TEXT), "A username."),
        "at": MOMENT,
        "through": nullable(TEXT),
        "note": TEXT,
        "reason": noted(nullable(TEXT), "A code, which `message` puts in words."),
        "message": TEXT,
        "status": nullable(INTEGER),
    }
    return register("KizunaHistoryEntry", record(fields, description="One step in the life of a call."))


def _call(register: Register) -> Schema:
    always = {
        "id": TEXT,
        "name": noted(TEXT, "The tool’s key."),
        "state": _STATE,
        "status": nullable(INTEGER),
        "body": noted({}, "What an HTTP caller would get."),
        "recordId": nullable(TEXT),
    }
    sometimes = {
        **RICH,
        "title": TEXT,
        "input": {},
        "confirm": TEXT,
        "preview": nullable(preview(register)),
        "needsApprover": BOOLEAN,
        "version": noted(nullable(TEXT), "Send it with a yes."),
        "allowAlways": noted(BOOLEAN, "Whether a yes may carry `always`."),
        "always": noted(BOOLEAN, "Whether its `always` still holds."),
        "cancellable": noted(BOOLEAN, "Whether it takes the answer `cancel`."),
        "withdrawn": BOOLEAN,
        "requestedBy": noted(nullable(TEXT), "A username."),
        "history": array(_history_entry(register)),
        "card": nullable(card(register)),
        "progress": nullable(record(PROGRESS)),
        "message": TEXT,
        "createdAt": MOMENT,
        "expiresAt": nullable(MOMENT),
        "detail": noted(TEXT, "Why an answer was not taken."),
    }
    return register("KizunaCallStatus", record(always, sometimes, description="Where a call stands."))


def _example(name: str, value: Any, description: str) -> OpenApiExample:
    return OpenApiExample(name, value, description=description, request_only=True)


TOOL_LIST = Endpoint("list_tools", _tools)
RUN = Endpoint(
    RUN_TOOL,
    _run,
    OpenApiTypes.OBJECT,
    examples=[_example("No input", {}, "Any other input follows the tool’s `inputSchema`.")],
)
CALL_LIST = Endpoint("list_calls", _calls, query={"state": array(_STATE), "cursor": TEXT})
CALL = Endpoint("get_call", _one)
ANSWER = Endpoint(
    "answer_call",
    _answer,
    AnswerSerializer,
    examples=[
        _example("Approve", {"approved": True}, "Add the call’s `version`, to approve only what was shown."),
        _example("Decline", {"approved": False, "note": "Not now."}, "The model reads the note."),
        _example("Cancel", {"cancel": True}, "Closes a card, or stops a background call."),
    ],
)
