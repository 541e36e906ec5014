"""What the model reads of a result: valid JSON under a cap, saying what was cut."""

import json
from collections.abc import Mapping
from typing import Any

from rest_framework.utils.encoders import JSONEncoder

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
_MIN_SHARE = 60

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
    budget = cap
    if len(text) > cap:
        message = json.loads(text)
    while len(text) > cap and budget > _MIN_SHARE:
        cuts: list[str] = []
        fitted = _fit(message, budget, "", cuts)
        more = [f"and {len(cuts) - _MAX_CUTS_NAMED} more"] if len(cuts) > _MAX_CUTS_NAMED else []
        notice = {"cut": cuts[:_MAX_CUTS_NAMED] + more, "hint": _hint(tool)}
        text = _dump({**fitted, "truncated": notice})
        budget -= max(len(text) - cap, budget // 50, 1)
    return _encodable(text)


def _fit(value: Any, budget: int, path: str, cuts: list[str]) -> Any:
    size = len(_dump(value))
    if size <= budget:
        return value
    if isinstance(value, str):
        kept = max(len(value) * budget // size - 3, 0)
        cuts.append(f"{path[-80:]}: the first {kept} of {len(value)} characters are shown")
        return value[:kept] + "…"
    if isinstance(value, list):
        return _fit_list(value, budget, path, cuts)
    return _fit_object(value, budget, path, cuts) if isinstance(value, dict) else value


def _fit_list(items: list[Any], budget: int, path: str, cuts: list[str]) -> list[Any]:
    """Whole items from the start. One that would crowd out the rest is itself cut."""
    kept: list[Any] = []
    share = budget // min(len(items), 4)
    for index, item in enumerate(items):
        inner: list[str] = []
        item = _fit(item, share - 2, f"{path}[{index}]", inner)
        budget -= len(_dump(item)) + 1
        if budget < 0:
            cuts.insert(0, f"{path[-80:]}: the first {index} of {len(items)} items are shown")
            break
        kept.append(item)
        cuts.extend(inner)
    return kept


def _fit_object(fields: dict[str, Any], budget: int, path: str, cuts: list[str]) -> dict[str, Any]:
    """Small fields stay whole, and the large ones share what is left."""
    sizes = {name: len(_dump({name: value})) for name, value in fields.items()}
    kept = {}
    for index, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = max(budget // (len(fields) - index), min(budget, 4 * _MIN_SHARE))
        value = _fit(fields[name], share - len(name) - 4, f"{path}.{name}".lstrip("."), cuts)
        budget -= len(_dump({name: value})) - 1
        if budget < 0 and path:
            cuts.insert(0, f"{path[-80:]}: {index} of {len(fields)} fields are shown")
            break
        kept[name] = value
    return {name: kept[name] for name in fields if name in kept}


def _hint(tool: Tool | None) -> str:
    if tool and tool.writes:
        return "The call itself finished, so do not repeat it. Use a read to see more."
    query = tool.input_schema.get("properties", {}).get("query", {}) if tool else {}
    if names := list(query.get("properties", ())):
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
