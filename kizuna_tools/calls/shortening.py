"""Cut a JSON value down to a length, keeping its shape and noting each cut."""

import json
from typing import Any

MAX_DEPTH = 40
"""How far down a value is cut with care. What is too large below that is left out whole."""
_SMALL = 60
"""A value this short is kept or dropped whole, since the note about a cut would be longer."""

_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

Path = tuple[str, ...]


def shortened(fields: dict[str, Any], budget: int) -> tuple[dict[str, Any], list[str]]:
    """An object with all of its own keys in about `budget` characters, and a line for each cut."""
    cuts: list[str] = []
    return _fit_object(fields, budget, (), cuts), cuts


def _fit(value: Any, budget: int, path: Path, cuts: list[str]) -> Any:
    size = len(_dump(value))
    if size <= max(budget, _SMALL):
        return value
    if isinstance(value, str):
        kept = max(len(value) * budget // size - 3, 0)
        cuts.append(_note(path, f"the first {kept} of {len(value)} characters are shown"))
        return value[:kept] + "…"
    if len(path) > MAX_DEPTH or not isinstance(value, list | dict):
        cuts.append(_note(path, "left out"))
        return "…"
    if isinstance(value, list):
        return _fit_list(value, budget, path, cuts)
    return _fit_object(value, budget, path, cuts)


def _fit_list(items: list[Any], budget: int, path: Path, cuts: list[str]) -> list[Any]:
    """Whole items from the start. One that would crowd out the rest is itself cut."""
    kept: list[Any] = []
    share = budget // min(len(items), 4)
    for index, item in enumerate(items):
        inner: list[str] = []
        item = _fit(item, share - 2, (*path, f"[{index}]"), inner)
        budget -= len(_dump(item)) + 1
        if budget < 0:
            cuts.insert(0, _note(path, f"the first {index} of {len(items)} items are shown"))
            break
        kept.append(item)
        cuts.extend(inner)
    return kept


def _fit_object(fields: dict[str, Any], budget: int, path: Path, cuts: list[str]) -> dict[str, Any]:
    """Small fields stay whole, and the large ones share what is left."""
    sizes = {name: len(_dump({name: value})) for name, value in fields.items()}
    kept = {}
    for index, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        inner: list[str] = []
        share = max(budget // (len(fields) - index), min(budget, 4 * _SMALL))
        value = _fit(fields[name], share - len(name) - 6, (*path, f".{name}"), inner)
        budget -= len(_dump({name: value})) - 1
        if budget < 0 and path:
            cuts.insert(0, _note(path, f"{index} of {len(fields)} fields are shown"))
            break
        kept[name] = value
        cuts.extend(inner)
    return {name: kept[name] for name in fields if name in kept}


def _note(path: Path, text: str) -> str:
    return f"{''.join(path).lstrip('.')[-80:]}: {text}"
