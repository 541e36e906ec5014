"""What the model reads of a result: valid JSON under a cap, saying what was cut."""

import json
from collections.abc import Mapping
from typing import Any

from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.calls.shortening import shortened
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.values.calls import State

DECLINED = "Declined, so nothing ran."
SKIPPED = "The person skipped this step, so nothing more ran."
CANCELLED = "The person cancelled this step, so nothing more ran."
UNKNOWN = (
    "The outcome is unknown: this call may have run. Do not retry it. "
    "Tell the person, so that they can check whether it took effect."
)
WHILE_OPEN = {
    State.NEEDS_APPROVAL: "Waiting for approval. Nothing has run yet.",
    State.APPROVED: "Approved, but nothing has run: the person who asked must sign in and confirm it again.",
    State.ACTION_REQUIRED: "Waiting for the person to act.",
    State.RUNNING: "Still running. Do not call it again.",
}

_MAX_CUTS_NAMED = 5

_dump = JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def with_note(text: str, note: str) -> str:
    return _encodable(f"{text} The person’s note: {note}") if note else text


def of_body(tool: Tool | None, status: int, body: Any, **extras: Any) -> str:
    return _capped({"status": status, "body": _without_bytes(body), **extras}, tool)


def of_rich(tool: Tool, content: Any, **extras: Any) -> str:
    """A rich result's own content, as it stands if it fits."""
    if extras:
        return _capped({"content": content, **extras}, tool)
    text = content if isinstance(content, str) else _dump(content)
    return _encodable(text) if len(text) <= conf.MAX_CONTENT_CHARS else _capped({"content": content}, tool)


def _capped(message: dict[str, Any], tool: Tool | None) -> str:
    text, cap = _dump(message), conf.MAX_CONTENT_CHARS
    if len(text) <= cap:
        return _encodable(text)
    message, hint, budget = json.loads(text), _hint(tool), cap
    while budget > 0:
        fitted, cuts = shortened(message, budget)
        more = [f"and {len(cuts) - _MAX_CUTS_NAMED} more"] if len(cuts) > _MAX_CUTS_NAMED else []
        text = _dump({**fitted, "truncated": {"cut": cuts[:_MAX_CUTS_NAMED] + more, "hint": hint}})
        if len(text) <= cap:
            return _encodable(text)
        budget -= max(min(len(text) - cap, budget // 2), budget // 20, 1)
    status = {"status": message["status"]} if "status" in message else {}
    return _dump({**status, "truncated": {"cut": ["everything"]}})


def _hint(tool: Tool | None) -> str:
    if tool and tool.writes:
        return "The call itself finished, so do not repeat it. Use a read to see more."
    if tool and (names := tool.input().query.for_narrowing()):
        return f"To see the rest, narrow the call with query: {', '.join(names[:15])}."
    return (
        "To see the rest, ask for one item or use a narrower tool, or tell the person that it is too large."
    )


def _without_bytes(body: Any) -> Any:
    if isinstance(body, Mapping) and body.keys() == {"contentType", "filename", "size", "base64"}:
        described = {name: value for name, value in body.items() if name != "base64"}
        return {**described, "note": "A binary file. Its bytes go to the client and are not shown here."}
    return body


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()
