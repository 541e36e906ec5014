"""Write what the model reads of a result: JSON under a cap, which says what was cut and how to get it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from kizuna_tools.calls.hiding import Hiding
from kizuna_tools.calls.output import file_bodies
from kizuna_tools.calls.output.file_bodies import is_file
from kizuna_tools.calls.output.narrowing import FieldSelection
from kizuna_tools.calls.output.shortening import Cut, dump, shortened, within
from kizuna_tools.catalog.declarations import Options
from kizuna_tools.catalog.hidden import hidden_fields
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.types import State

SKIPPED = "The person skipped this step, so nothing more ran."
CANCELLED = "The person cancelled this step, so nothing more ran."
UNKNOWN = (
    "The outcome is unknown: this call may have run. Do not retry it. "
    "Tell the person, so that they can check whether it took effect."
)
UNREADABLE = "The call ended with this status, but its response could not be read. Do not repeat it."
WHILE_OPEN = {
    State.NEEDS_APPROVAL: "Waiting for approval. Nothing has run yet.",
    State.APPROVED: "Approved, but nothing has run: the person who asked must sign in and confirm it again.",
    State.ACTION_REQUIRED: "Waiting for the person to act.",
    State.RUNNING: "Still running. Do not call it again.",
}

_MAX_CUTS_NAMED = 5
_INVALID = (400, 422)
_NEXT_LINK = re.compile(r"""<[^>]*>[^<]*?rel=["']?[^<"']*\bnext\b[^<]*""", re.IGNORECASE)


def with_note(text: str, note: str) -> str:
    return _encodable(f"{text} The person’s note: {note}") if note else text


def of_body(
    tool: Tool | None,
    status: int,
    body: Any,
    fields: Sequence[str] = (),
    hiding: Hiding | None = None,
    *,
    is_csv: bool = False,
    **extras: Any,
) -> str:
    """Write a response for the model, narrowed to `fields` and with `extras` beside the body."""
    hiding = hiding or Hiding(hidden_fields(tool.options if tool else Options()))
    beside: dict[str, Any] = {}
    if is_file(body):
        body, beside = (
            file_bodies.of_file(body, hiding) if tool else (hiding.remove(file_bodies.withheld(body)), {})
        )
        fields = fields if isinstance(body, str) else ()
    elif is_csv and isinstance(body, str):
        body, beside = file_bodies.of_csv(body, hiding)
    else:
        if isinstance(body, dict) and body.keys() == {"incomplete", "start"}:
            start = file_bodies.withheld(body["start"]) if is_file(body["start"]) else body["start"]
            body = {**body, "start": hiding.remove(start)}
        body = hiding.remove(body, keep_messages=status in _INVALID)
    if "file" in beside:
        beside["file"] = hiding.remove(beside["file"])
    message = {"status": status, "body": body, **_beside(beside | extras, hiding)}
    return _written(message, "body", tool, fields if status < 300 else ())


def of_source(tool: Tool, hiding: Hiding, status: int, body: Any, text: str) -> str | None:
    """Write what `of_body` would around the view's own JSON, or return None if any of that has to change."""
    if tool.options.present or is_file(body) or hiding.changes(body):
        return None
    written = f'{{"status":{status},"body":{text}}}'
    return written if len(written) <= conf.MAX_CONTENT_CHARS else None


def of_rich(
    tool: Tool, content: Any, fields: Sequence[str] = (), hiding: Hiding | None = None, **extras: Any
) -> str:
    """Write a rich result's content for the model, as it stands if it fits and needs no change."""
    hiding = hiding or Hiding(hidden_fields(tool.options))
    if isinstance(content, str):
        # Its developer wrote this text for the model, so it is not withheld for the names in it.
        content = hiding.scrub(content)
    else:
        content = hiding.remove(json.loads(dump(content), parse_constant=str))
    return _written({"content": content, **_beside(extras, hiding)}, "content", tool, fields)


def _written(message: dict[str, Any], key: str, tool: Tool | None, fields: Sequence[str]) -> str:
    """Narrow a message, cut it to the cap and write it. `key` names the part that is the result."""
    selection = None
    if fields:
        selection = _selection(message[key], tool, fields)
        message[key], notes = selection.apply()
        message |= notes
        if selection.stops_short:
            message = _without_links(message, key, selection)
    cap, whole = conf.MAX_CONTENT_CHARS, message["content"] if message.keys() == {"content"} else message
    text = whole if isinstance(whole, str) and len(whole) <= cap else within(whole, cap)
    if text is None:
        text = _cut(message, key, tool, selection or _selection(message[key], tool, ()))
    return _encodable(text)


def _beside(extras: dict[str, Any], hiding: Hiding) -> dict[str, Any]:
    """Hide secrets in what goes beside a result. Call it after the result has shown which values they are."""
    return {
        name: hiding.remove(each) if name == "editedInput" else hiding.scrub(each)
        for name, each in extras.items()
    }


def _selection(value: Any, tool: Tool | None, fields: Sequence[str]) -> FieldSelection:
    return FieldSelection(fields, value, is_list=bool(tool and tool.standard_action == "list"))


def _cut(message: dict[str, Any], key: str, tool: Tool | None, selection: FieldSelection) -> str:
    """Shorten a message until it fits together with the note of what was cut."""
    cap = budget = conf.MAX_CONTENT_CHARS
    while budget > 0:
        fitted, cuts = shortened(message, budget)
        if any(cut.path == (key, *selection.rows) and cut.unit == "items" for cut in cuts):
            fitted = _without_links(fitted, key, selection)
        more = [f"and {len(cuts) - _MAX_CUTS_NAMED} more"] if len(cuts) > _MAX_CUTS_NAMED else []
        named = [*map(str, cuts[:_MAX_CUTS_NAMED]), *more]
        advice = _advice(tool, [cut for cut in cuts if cut.path[0] == key], selection)
        text = dump({**fitted, "truncated": {"cut": named, **advice}})
        if len(text) <= cap:
            return text
        budget -= max(min(len(text) - cap, budget // 2), budget // 20, 1)
    status = {"status": message["status"]} if "status" in message else {}
    return dump({**status, "truncated": {"cut": ["everything"]}})


def _without_links(message: dict[str, Any], key: str, selection: FieldSelection) -> dict[str, Any]:
    """Drop the links to the next page, which would skip the rows that were left out of this one."""
    message = {**message, key: selection.without_links(message[key])}
    if link := message.get("headers", {}).get("Link"):
        headers = {**message["headers"], "Link": _NEXT_LINK.sub("", link).strip(", ")}
        message["headers"] = {name: value for name, value in headers.items() if value}
    return message


def _advice(tool: Tool | None, cuts: list[Cut], selection: FieldSelection) -> dict[str, Any]:
    """Tell the model how to get what was cut."""
    if tool and not tool.hints["readOnlyHint"]:
        return {"hint": "The call itself finished, so do not repeat it. Use a read to see more."}
    if tool is None or tool.declared:
        return {"hint": "To see the rest, ask for less, or tell the person that it is too large."}
    names = tool.input().query.for_narrowing()
    narrow = "name only the fields that you need in `fields`"
    narrow += f", or narrow the call with query: {', '.join(names[:15])}." if names else "."
    resumable = (cut for cut in cuts if cut.shown and cut.unit in ("items", "characters"))
    if (cut := next(resumable, None)) is None or not (rest := selection.rest(cut.path[1:], cut.shown)):
        return {"hint": f"To see the rest, {narrow}"}
    hint = "To see the rest, repeat this call with the same input and the `fields` given in `rest`."
    if selection.rows and cut.path[1:] == selection.rows:
        hint += " Do so before you go on to another page: the link to it comes with this page’s last row."
    return {"hint": f"{hint} To fit more in, {narrow}", "rest": {"fields": rest}}


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()
