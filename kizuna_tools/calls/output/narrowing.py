"""The input's `fields`: keep only the named parts of a result, or of each of its rows.

A path is names joined by dots. A name, or the start of the path, may have a slice: `[20:]`, `text[4000:]`.
Models also write JSONPath's `$`, `*` and `[0]`, and start at the `body` that they read.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

MAX_STEPS = 20
_MAX_NAMES_LISTED = 80

_STEP = re.compile(
    r"(?P<name>.*?)(?:\[(?:(?P<start>\d{0,12}):(?P<stop>\d{0,12})|(?P<index>\d{1,12})|\*?)\])?", re.DOTALL
)
_PAGING = re.compile(
    r"next|prev|cursor|page|^_?(count|total|links|meta|has_?more|pagination|limit|offset)", re.IGNORECASE
)
_ENVELOPE = ("ok", "success", "message")
_WRAPPED = ("data", "result", "results", "response", "payload")
_ONWARD = re.compile(r"next|after|cursor", re.IGNORECASE)
_USUAL_ROWS = ("results", "data", "items")

Keys = tuple[str, ...]


@dataclass
class _Node:
    """What is wanted of one value. A list's items are each treated so."""

    children: dict[str, Self] = field(default_factory=dict)
    part: slice | None = None
    whole: bool = False
    found: bool = False

    def pick(self, value: Any, *, sliced: bool = False, depth: int = 0) -> Any:
        self.found = True
        if self.part and not sliced and isinstance(value, list | str):
            value = value[self.part]
        if self.whole or not self.children or depth > 2 * MAX_STEPS:
            self._accept()
            return value
        if isinstance(value, dict):
            wanted = self.children
            return {key: wanted[key].pick(value[key], depth=depth + 1) for key in value if key in wanted}
        if isinstance(value, list) and value:
            return [self.pick(item, sliced=True, depth=depth + 1) for item in value]
        if value in (None, []):
            # An empty relation cannot show that a path through it is wrong.
            self._accept()
        return value

    def _accept(self) -> None:
        for child in self.children.values():
            child.found = True
            child._accept()


class FieldSelection:
    """Applies the paths of `fields` to one body."""

    def __init__(self, paths: Iterable[str], body: Any, *, is_list: bool) -> None:
        self._body = body
        self.rows = _rows_in(body, is_list)
        """The keys that lead to the rows of a page. Empty for any other body."""
        self._steps = {path: self._parse(path) for path in paths}
        self._root = _Node()
        for steps in self._steps.values():
            self._add(steps)

    def apply(self) -> tuple[Any, dict[str, Any]]:
        """Return the narrowed body, and notes for the model about paths that were not found."""
        if not self._steps:
            return self._body, {}
        rows = _at(self._body, self.rows)
        narrowed = _replaced(self._body, self.rows, self._root.pick(rows))
        if self._root.children and not self._found_any():
            # The paths may be meant for the page itself, as `count` is.
            narrowed = self._root.pick(self._body) if self.rows else narrowed
            if not self._found_any():
                part = rows[self._root.part] if self._root.part and isinstance(rows, list | str) else rows
                narrowed = _replaced(self._body, self.rows, part)
            else:
                self.rows = ()
        unknown = [path[:200] for path, steps in self._steps.items() if self._missed(steps)]
        if not unknown:
            return narrowed, {}
        return narrowed, {"fieldsNotFound": {"asked": unknown[:20], "available": _names_in(rows)}}

    @property
    def stops_short(self) -> bool:
        """Whether a slice leaves out the last rows."""
        rows, stop = _at(self._body, self.rows), self._root.part and self._root.part.stop
        return isinstance(rows, list) and isinstance(stop, int) and stop < len(rows)

    def without_links(self, page: Any) -> Any:
        """Return a page without whatever in it points at the next one."""

        def strip(value: Any, keys: Keys) -> Any:
            if keys == self.rows or not isinstance(value, dict) or len(keys) > 3:
                return value
            kept = (key for key in value if not _ONWARD.search(key) or (*keys, key) == self.rows)
            return {key: strip(value[key], (*keys, key)) for key in kept}

        return strip(page, ())

    def rest(self, where: Sequence[str | int], shown: int) -> list[str] | None:
        """Return the paths for what follows the first `shown` items or characters at a place."""
        if tuple(where[: len(self.rows)]) != self.rows:
            return None
        node, path, names = self._root, "", []
        for step in where[len(self.rows) :]:
            start = node.part.start if node.part else 0
            if isinstance(step, str) and re.fullmatch(r"[^.\[\]]+", step):
                node, path = node.children.get(step, _Node()), f"{path}.{step}"
                names.append(step)
            elif isinstance(step, int) and not path.endswith("]"):
                path += f"[{start + step}:{start + step + 1}]"
            else:
                return None
        if path.endswith("]") or len(names) >= MAX_STEPS:
            return None
        start, stop = (node.part.start, node.part.stop) if node.part else (0, None)
        inner = (
            each
            for each, steps in self._steps.items()
            if len(steps) - 1 > len(names) and [name for name, _ in steps[1 : len(names) + 1]] == names
        )
        return [f"{path}[{start + shown}:{stop or ''}]".lstrip("."), *inner]

    def _parse(self, path: str) -> list[tuple[str, slice | None]]:
        """Split a path into a step for the root and one for each name. A page's root is its rows."""
        steps: list[tuple[str, slice | None]] = []
        for text in path.strip().split(".", MAX_STEPS):
            step: Any = _STEP.fullmatch(text)
            if text != "*":
                steps.append(("" if step["name"] == "$" else step["name"], _slice_in(step)))
        rows = _at(self._body, self.rows)
        if steps[:1] == [("", None)] or (steps and steps[0][0] == "body" and not _has(rows, "body")):
            steps[:1] = [("", steps[0][1])] if steps[0][1] else []
        leading = tuple(name for name, _ in steps[: len(self.rows)])
        if self.rows and leading == self.rows and not _has(rows, self.rows[0]):
            return [("", steps[len(self.rows) - 1][1]), *steps[len(self.rows) :]]
        return steps if steps and steps[0][0] == "" else [("", None), *steps]

    def _add(self, steps: list[tuple[str, slice | None]]) -> None:
        node = self._root
        for index, (name, part) in enumerate(steps):
            node = node.children.setdefault(name, _Node()) if index else node
            node.part = node.part or part
        node.whole = node.whole or steps[-1][1] is None

    def _found_any(self) -> bool:
        return self._root.whole or any(child.found for child in self._root.children.values())

    def _missed(self, steps: list[tuple[str, slice | None]]) -> bool:
        node = self._root
        for name, _ in steps[1:]:
            node = node.children[name]
        on_page = self.rows and len(steps) > 1 and steps[1][0] in self._body
        return not (node.found or on_page)


def _slice_in(step: re.Match[str]) -> slice | None:
    if step["index"]:
        return slice(int(step["index"]), int(step["index"]) + 1)
    if step["start"] is None:
        return None
    return slice(int(step["start"] or 0), int(step["stop"]) if step["stop"] else None)


def _has(value: Any, name: str) -> bool:
    """Whether an object, or any row of a list, has a field."""
    rows = value if isinstance(value, list) else [value]
    return any(isinstance(row, dict) and name in row for row in rows)


def _rows_in(body: Any, is_list: bool, depth: int = 0) -> Keys:
    """Return the keys that lead to a page's rows, or nothing if the body is not a page."""
    if not isinstance(body, dict) or "id" in body or depth > 1:
        return ()
    lists = [key for key, value in body.items() if isinstance(value, list)]
    # An order has a `total` and a list too, but most of what it says is about itself.
    is_paging = [bool(_PAGING.search(key)) for key in body if key not in (*lists, *_ENVELOPE)]
    is_page = 2 * sum(is_paging) > len(is_paging) or (
        "results" in lists and (any(is_paging) or not is_paging)
    )
    if lists and (is_list or is_page):
        usual = (key for key in _USUAL_ROWS if key in lists)
        return (next(usual, None) or max(lists, key=lambda key: len(body[key])),)
    # Some projects wrap every response in an object of their own.
    wrapped = body if is_list else [key for key in _WRAPPED if key in body]
    inner = ((key, _rows_in(body[key], is_list, depth + 1)) for key in wrapped)
    return next(((key, *rows) for key, rows in inner if rows), ())


def _at(value: Any, keys: Keys) -> Any:
    return _at(value[keys[0]], keys[1:]) if keys else value


def _replaced(value: Any, keys: Keys, new: Any) -> Any:
    return {**value, keys[0]: _replaced(value[keys[0]], keys[1:], new)} if keys else new


def _names_in(value: Any) -> list[str]:
    """List the paths that a value has, the shorter first."""

    def fields(of: Any) -> Iterator[tuple[str, Any]]:
        for each in of[:5] if isinstance(of, list) else [of]:
            yield from each.items() if isinstance(each, dict) else ()

    outer = list(fields(value))
    names = [name for name, _ in outer] + [f"{name}.{key}" for name, item in outer for key, _ in fields(item)]
    return [name[:100] for name in dict.fromkeys(names)][:_MAX_NAMES_LISTED]
