"""Cut a JSON value down to a length, keeping its shape and noting each cut."""

from dataclasses import dataclass
from typing import Any

from rest_framework.utils.encoders import JSONEncoder

MAX_DEPTH = 40
"""How far down a value is cut with care. What is too large below that is left out whole."""
_SMALL = 60
"""A value this short is kept or dropped whole, since the note about a cut would be longer."""
_ROWS_AT_ONCE = 100
_CONTAINERS = (dict, list)

dump = JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Cut:
    """One place where a value was shortened."""

    path: Path
    shown: int = 0
    total: int = 0
    unit: str = ""
    """`items`, `characters` or `fields`. Empty for a value that is left out whole."""

    def __str__(self) -> str:
        where = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in self.path)
        first = "" if self.unit == "fields" else "the first "
        what = f"{first}{self.shown} of {self.total} {self.unit} are shown" if self.unit else "left out"
        return f"{where.lstrip('.')[-80:]}: {what}"


def within(value: Any, limit: int) -> str | None:
    """Write a value as JSON, or return None if that exceeds `limit`. A long list is not encoded whole."""
    try:
        text = None if _plainly_exceeds(value, limit, depth=3) else dump(value)
    except RecursionError:
        return None
    return text if text is not None and len(text) <= limit else None


def _plainly_exceeds(value: Any, limit: int, depth: int) -> bool:
    if isinstance(value, dict):
        for item in value.values() if depth else ():
            if type(item) is str:
                if len(item) > limit:
                    return True
            elif isinstance(item, _CONTAINERS) and _plainly_exceeds(item, limit, depth - 1):
                return True
    elif isinstance(value, list) and len(value) > _ROWS_AT_ONCE:
        for start in range(0, len(value), _ROWS_AT_ONCE):
            limit -= len(dump(value[start : start + _ROWS_AT_ONCE])) - 1
            if limit < 0:
                return True
    return isinstance(value, str) and len(value) > limit


def shortened(fields: dict[str, Any], budget: int) -> tuple[dict[str, Any], list[Cut]]:
    """Fit an object into about `budget` characters, keeping its keys. Return it with the cuts made."""
    cuts: list[Cut] = []
    return _fit_object(fields, budget, (), cuts), sorted(cuts, key=lambda cut: len(cut.path))


def _fit(value: Any, budget: int, path: Path, cuts: list[Cut]) -> Any:
    if within(value, max(budget, _SMALL)):
        return value
    if isinstance(value, str):
        kept = max(budget - 3, 0)
        # An escaped character takes more room than one.
        while kept and (size := len(dump(value[:kept])) + 1) > budget:
            kept = kept * budget // size
        cuts.append(Cut(path, kept, len(value), "characters"))
        return value[:kept] + "…"
    if len(path) > MAX_DEPTH or not isinstance(value, list | dict):
        cuts.append(Cut(path))
        return "…"
    if isinstance(value, list):
        return _fit_list(value, budget, path, cuts)
    return _fit_object(value, budget, path, cuts)


def _fit_list(items: list[Any], budget: int, path: Path, cuts: list[Cut]) -> list[Any]:
    """Keep whole items from the start. One that would crowd out the rest is itself cut."""
    kept: list[Any] = []
    share = budget // min(len(items), 4)
    for index, item in enumerate(items):
        inner: list[Cut] = []
        item = _fit(item, share - 2, (*path, index), inner)
        budget -= len(dump(item)) + 1
        if budget < 0:
            cuts.append(Cut(path, index, len(items), "items"))
            break
        kept.append(item)
        cuts.extend(inner)
    return kept


def _fit_object(fields: dict[str, Any], budget: int, path: Path, cuts: list[Cut]) -> dict[str, Any]:
    """Keep small fields whole, and let the large ones share what is left."""
    sizes = {name: len(within({name: value}, budget) or "") or budget + 1 for name, value in fields.items()}
    kept = {}
    for index, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        inner: list[Cut] = []
        share = max(budget // (len(fields) - index), min(budget, 4 * _SMALL))
        value = _fit(fields[name], share - len(name) - 6, (*path, name), inner)
        budget -= len(dump({name: value})) - 1
        if budget < 0 and path:
            cuts.append(Cut(path, index, len(fields), "fields"))
            break
        kept[name] = value
        cuts.extend(inner)
    return {name: kept[name] for name in fields if name in kept}
