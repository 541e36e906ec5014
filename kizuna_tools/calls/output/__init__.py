"""Write what the model reads of a result: JSON under a cap, which says what was cut and how to get it."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kizuna_tools.calls.hiding import Hiding
from kizuna_tools.calls.output.narrowing import FieldSelection
from kizuna_tools.calls.output.shortening import Cut, dump, shortened, within
from kizuna_tools.catalog.declarations import Options
from kizuna_tools.catalog.hidden import hidden_fields
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.types import Result, State

DECLINED = "Declined, so nothing ran."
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

MAX_FILE_CHARS = 5_000_000
"""The most base64 that goes to a model or an MCP client. It is Anthropic's limit for a picture."""

_MAX_CUTS_NAMED = 5
_INVALID = (400, 422)
_CHECKED_FILE_CHARS = 8000

_FILE_KEYS = {"contentType", "filename", "size", "base64"}
_FILE_OFFERED = "A binary file. Its bytes are not in this text."
_FILE_WITHHELD = "A binary file that cannot be shown to the model."
_PICTURES = {
    "image/png": re.compile(rb"\x89PNG"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")
_NEXT_LINK = re.compile(r"""<[^>]*>[^<]*?rel=["']?[^<"']*\bnext\b[^<]*""", re.IGNORECASE)


@dataclass(frozen=True)
class File:
    media_type: str
    filename: str | None
    base64: str
    is_picture: bool
    """Whether it is of a type that models take as a picture. They refuse the whole request for any other."""


def with_note(text: str, note: str) -> str:
    return _encodable(f"{text} The person’s note: {note}") if note else text


def of_body(
    tool: Tool | None,
    status: int,
    body: Any,
    fields: Sequence[str] = (),
    hiding: Hiding | None = None,
    **extras: Any,
) -> str:
    """Write a response for the model, narrowed to `fields` and with `extras` beside the body."""
    hiding = hiding or Hiding(hidden_fields(tool.options if tool else Options()))
    if _is_file(body):
        body, fields = _described(body, hiding if tool else None), ()
    elif isinstance(body, dict) and body.keys() == {"incomplete", "start"}:
        start = _described(body["start"], None) if _is_file(body["start"]) else body["start"]
        body = {**body, "start": hiding.remove(start)}
    body = hiding.remove(body, keep_messages=status in _INVALID)
    message = {"status": status, "body": body, **_beside(extras, hiding)}
    return _written(message, "body", tool, fields if status < 300 else ())


def of_source(tool: Tool, hiding: Hiding, status: int, body: Any, text: str) -> str | None:
    """Write what `of_body` would around the view's own JSON, or return None if any of that has to change."""
    if tool.options.present or _is_file(body) or hiding.changes(body):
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


def file_in(result: Result) -> File | None:
    """Return the file that a call returned, if the model may have it."""
    if not _is_file(result.body):
        return None
    try:
        described = json.loads(result.content)["body"]
        if described["note"] != _FILE_OFFERED:
            return None
    except (ValueError, KeyError, TypeError):
        return None  # `present=` has written something else for the model
    picture = picture_type(b64decode(result.body["base64"][:16]))
    said = str(described.get("contentType") or "")
    media_type = picture or (said if said and said not in _PICTURES else "application/octet-stream")
    return File(media_type, described.get("filename"), result.body["base64"], bool(picture))


def picture_type(data: bytes) -> str | None:
    """Tell a picture's type by its first bytes, since a provider refuses one that is mislabelled."""
    return next((name for name, signature in _PICTURES.items() if signature.match(data)), None)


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


def _is_file(body: Any) -> bool:
    return isinstance(body, Mapping) and body.keys() == _FILE_KEYS and isinstance(body["base64"], str)


def _described(file: Mapping[str, Any], hiding: Hiding | None) -> dict[str, Any]:
    """Describe a file. The file itself is offered only if `hiding` is given and finds nothing to hide."""
    data, offered = file["base64"], False
    if hiding and len(data) <= MAX_FILE_CHARS and not len(data) % 4 and _BASE64.fullmatch(data):
        start = b64decode(data[:_CHECKED_FILE_CHARS])
        if picture_type(start):
            offered = not hiding.fields.covers(("base64",))
        else:
            # A spreadsheet or a PDF cannot be checked for the fields that the tool is known to hide.
            offered = not (hiding.fields.is_declared or hiding.withholds(start.decode(errors="replace")))
    described = {name: value for name, value in file.items() if name != "base64"}
    return {**described, "note": _FILE_OFFERED if offered else _FILE_WITHHELD}


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()
