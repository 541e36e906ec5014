"""Fold a stream's events into one row for each call."""

from collections.abc import Iterable, Mapping
from typing import Any

from kizuna_tools.values.events import TOOL_EVENTS, Event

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
_FLAGS = ("needsApprover", "approved", "allowAlways")


def read_tool_calls(events: Iterable[Event | Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One row for each call, in order of first mention, with all that it takes to draw and answer its card.

    Takes `Event`s, or frames from the wire: `{"event": …, "data": …}`. Other events are passed over.
    """
    rows: list[dict[str, Any]] = []
    for event in events:
        name, data = (event.name, event.data) if isinstance(event, Event) else (event["event"], event["data"])
        if name not in TOOL_EVENTS:
            continue
        row = _row_for(rows, name, data)
        if row is None:
            row = {"id": data["id"], "name": data["name"], "title": None, "input": None, "recordId": None}
            rows.append(row)
        elif row["state"] in _SETTLED and _STATE_AFTER[name] not in _SETTLED:
            continue
        row["state"] = "needs-approval" if data.get("needsApproval") else _STATE_AFTER[name]
        row.update({key: data.get(key) for key in _LATEST})
        row.update({key: bool(data.get(key)) for key in _FLAGS})
        row["title"] = data.get("title", row["title"])
        row["recordId"] = data.get("recordId") or row["recordId"]
        if "input" in data:
            row["input"] = data["input"]
    return rows


def _row_for(rows: list[dict[str, Any]], name: str, data: Mapping[str, Any]) -> Any:
    """A model's call ids are not unique, so a record id decides first, and then the newest row."""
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
