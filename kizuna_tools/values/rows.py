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


def read_tool_calls(events: Iterable[Event | Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Rows of `id`, `name`, `input`, `output`, `message`, `recordId` and `state`, in order of first mention.

    Takes `Event`s, or frames from the wire: `{"event": …, "data": …}`. Other events are passed over.
    """
    rows: list[dict[str, Any]] = []
    for event in events:
        name, data = (event.name, event.data) if isinstance(event, Event) else (event["event"], event["data"])
        if name not in TOOL_EVENTS:
            continue
        row = _row_for(rows, name, data)
        if row is None:
            row = dict.fromkeys(("id", "name", "input", "output", "message", "recordId", "state"))
            row.update(id=data["id"], name=data["name"])
            rows.append(row)
        elif row["state"] in _SETTLED and _STATE_AFTER[name] not in _SETTLED:
            continue
        row["state"] = "needs-approval" if data.get("needsApproval") else _STATE_AFTER[name]
        row["message"] = data.get("message")
        row["output"] = data.get("output")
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
