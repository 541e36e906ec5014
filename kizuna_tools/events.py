"""Make the events that a stream sends about a call, and read them back. Names on the wire are camelCase."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kizuna_tools.types import Progress, Result, State

TOOL_EVENTS = ("tool_call", "tool_result", "tool_error", "tool_action", "tool_progress")
LAST_EVENTS = ("error", "done")

EVENT_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache, no-store, no-transform",
    # GZipMiddleware would hold events back until the end. It leaves alone what names an encoding.
    "Content-Encoding": "identity",
    "X-Accel-Buffering": "no",
}


_STATE_AFTER = {
    "tool_call": "running",
    "tool_progress": "running",
    "tool_action": "action-required",
    "tool_result": "done",
    "tool_error": "failed",
}
_SETTLED = ("done", "failed")
# These hold what the call's latest event said.
_LATEST = ("output", "message", "confirm", "preview", "version", "card", "handler")
# These hold what was last said of them.
_KEPT = ("input", "batchId", "batchRow", "batch")
# A row has these only while it waits for several approvers.
_COUNT = ("minApprovals", "approvedBy")
_FLAGS = ("needsApprover", "approved", "allowAlways")


@dataclass(frozen=True)
class Event:
    """One message of a stream."""

    name: str
    data: Mapping[str, Any] = field(default_factory=dict)
    seq: int | None = field(default=None, compare=False, kw_only=True)
    """Its place in a stream that can be replayed. Other streams are numbered as they are sent."""


Emit = Callable[[Event], object]
"""Takes a call's events as they happen."""


def announce(result: Result, emit: Emit | None) -> Result:
    """Emit the events of a call that does not run now: its opening, and where it stands."""
    if emit:
        opening, standing = call_event(result), event_for(result)
        emit(opening)
        if standing != opening:
            emit(standing)
    return result


def event_for(result: Result) -> Event:
    """Return the event that says where a call stands."""
    shown = result.shown
    if result.state is State.DONE:
        rich = _given(markdown=result.markdown, embedUrl=result.embed_url, message=shown.message or None)
        return _event("tool_result", result, output=shown.output, **rich)
    if result.is_error:
        failure = {"message": shown.message, "status": result.status, "state": result.state.value}
        how = _flags(withdrawn=shown.withdrawn, cancelled=shown.cancelled)
        return _event("tool_error", result, **failure, **how)
    if result.state is State.ACTION_REQUIRED:
        asked = (
            {"card": result.card.to_json()}
            if result.card
            else {"handler": result.handler, "input": shown.input}
        )
        return _event("tool_action", result, recordId=result.record_id, **asked)
    return progress_event(result, shown.progress) if shown.progress else call_event(result)


def call_event(result: Result) -> Event:
    """Return the event that opens a call, with its question if it waits for a yes."""
    shown = result.shown
    data = {"title": shown.title, "input": shown.input, **_given(recordId=result.record_id)}
    data.update(_given(batchId=shown.batch_id, batchRow=shown.batch_row), **_flags(queued=shown.queued))
    if shown.paused:
        data["message"] = shown.message
    if result.state in (State.NEEDS_APPROVAL, State.APPROVED) and not shown.queued:
        data.update(needsApproval=True, confirm=shown.confirm)
        data.update(_given(preview=shown.preview and shown.preview.to_json(), version=shown.version))
        if shown.min_approvals > 1 and result.state is State.NEEDS_APPROVAL:
            count = {"minApprovals": shown.min_approvals, "approvedBy": list(shown.approved_by)}
            data.update(count, message=shown.message)
        approved = result.state is State.APPROVED
        data.update(
            _flags(needsApprover=shown.needs_approver, approved=approved, allowAlways=shown.offers_always)
        )
    return _event("tool_call", result, **data)


def progress_event(result: Result, progress: Progress) -> Event:
    return _event("tool_progress", result, message=progress.message, fraction=progress.fraction)


def error_event(message: str, status: int, body: Any = None) -> Event:
    return Event("error", {"message": str(message), "status": status, **_given(body=body)})


def _event(event: str, result: Result, **data: Any) -> Event:
    # Either flag invites an answer, which needs the record's id.
    if open_to := _flags(always=result.shown.always, cancellable=result.shown.cancellable):
        data.update(open_to, recordId=result.record_id)
    return Event(event, {"id": result.call.id, "name": result.shown.key, **data})


def _flags(**flags: bool) -> dict[str, bool]:
    return {name: True for name, is_set in flags.items() if is_set}


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def read_tool_calls(events: Iterable[Event | Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Fold events into one row for each call, with all that it takes to draw and answer its card.

    Rows are in order of first mention. Takes `Event`s, or frames from the wire: `{"event": …, "data": …}`.
    Events that are not about a call are passed over.
    """
    rows: list[dict[str, Any]] = []
    for event in events:
        name, data = (event.name, event.data) if isinstance(event, Event) else (event["event"], event["data"])
        if name in TOOL_EVENTS:
            fold_tool_event(rows, name, data)
    return rows


def fold_tool_event(rows: list[dict[str, Any]], name: str, data: Mapping[str, Any]) -> Any:
    """Apply one of `TOOL_EVENTS` to the rows, and return the row that it added or changed, if any."""
    row = _row_for(rows, name, data)
    if row is None:
        row = {"id": data["id"], "name": data["name"], "title": None, "input": None, "recordId": None}
        rows.append(row)
    elif row["state"] in _SETTLED and _STATE_AFTER[name] not in _SETTLED:
        return None
    row["state"] = "needs-approval" if data.get("needsApproval") else _STATE_AFTER[name]
    row.update({key: data.get(key) for key in _LATEST})
    row.update({key: bool(data.get(key)) for key in _FLAGS})
    row["title"] = data.get("title", row["title"])
    row["recordId"] = data.get("recordId") or row["recordId"]
    for key in _COUNT:
        row.pop(key, None)
    row.update({key: data[key] for key in (*_KEPT, *_COUNT) if key in data})
    return row


def _row_for(rows: list[dict[str, Any]], name: str, data: Mapping[str, Any]) -> Any:
    """Find an event's row. A model's ids are not unique, so a record id decides, and then the newest row."""
    record_id = data.get("recordId")
    for row in rows if record_id else ():
        if row["recordId"] == record_id:
            return row
    alike = [
        row
        for row in reversed(rows)
        if (row["id"], row["name"]) == (data["id"], data["name"]) and not (record_id and row["recordId"])
    ]
    # A call after a settled one with the same id is a new call. Anything else after it is a replay.
    replayable = () if name == "tool_call" else _SETTLED
    for wanted in (("running",), ("needs-approval", "action-required"), replayable):
        for row in alike:
            if row["state"] in wanted:
                return row
    return None
