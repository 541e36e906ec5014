"""The data of the events that every stream has, as `values.events` writes them."""

from kizuna_tools.api.openapi.components import (
    BOOLEAN,
    INTEGER,
    TEXT,
    Schema,
    choice,
    noted,
    nullable,
    record,
)
from kizuna_tools.api.openapi.endpoints import PROGRESS, RICH, Register, card, preview
from kizuna_tools.values.calls import State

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
_FAILURES = (state.value for state in State if state.is_settled and state is not State.DONE)
_FAILURE = choice(*_FAILURES)


def tool_events(register: Register) -> dict[str, Schema]:
    """What each tool event holds, whatever the tool."""
    waiting = {
        "needsApproval": BOOLEAN,
        "confirm": noted(TEXT, "The question to put to the person."),
        "preview": preview(register),
        "needsApprover": noted(BOOLEAN, "Somebody other than the person who asked has to approve."),
        "approved": noted(BOOLEAN, "It has its yes, and waits for fresh credentials."),
        "version": noted(TEXT, "Send it with the answer, so that a yes covers only what was shown."),
        "allowAlways": noted(BOOLEAN, "The answer may have `always`."),
    }
    call = record(
        {**_CALL, "title": TEXT, "input": {}},
        {**_OPTIONAL, **waiting},
        description="A call begins or waits. One that is about to fail may name any tool, with any input.",
    )
    result = record({**_CALL, "output": {}}, {**_OPTIONAL, **RICH}, description="A call is done.")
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
    progress = record({**_CALL, **PROGRESS}, _OPTIONAL, description="A call is under way.")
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
