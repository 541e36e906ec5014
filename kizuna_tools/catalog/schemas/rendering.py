"""A shape as JSON Schema 2020-12, with everything inline."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.schemas.shapes import Shape

MAX_DEPTH = 12
MAX_REPEATS = 3
"""How many levels of a serializer that nests itself are written out."""
MAX_NODES = 2_000

FILE_FIELDS = {
    "name": {"type": "string", "description": "The file's name, with its extension."},
    "text": {"type": "string", "description": "The content, if it is text."},
    "base64": {"type": "string", "description": "The content in base64, if it is not text."},
    "content_type": {"type": "string"},
}

_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_CHOICE_LINE = re.compile(r"^\* `(.*)` - (.*)$\n?", re.MULTILINE)
# The bounds of a database's integer column are no news to a model.
_COLUMN_BOUNDS = {2**31 - 1, -(2**31), 2**63 - 1, -(2**63)}


class _TooLarge(Exception):
    pass


@dataclass
class Renderer:
    """Writes input, or with `output` the result of a call, which is held to types and not to limits."""

    output: bool = False
    strict: bool = True
    """Whether unknown keys are refused."""
    partial: bool = False
    """Whether every field may be left out."""
    _left: int = field(default=0, init=False)

    def render(self, shape: Shape) -> dict[str, Any]:
        """As many levels as fit. What lies deeper is left open."""
        depth = MAX_DEPTH
        while True:
            self._left = MAX_NODES if depth > 1 else -1
            try:
                schema = self._node(shape, depth, (), closable=self.strict, root=True)
            except _TooLarge:
                depth -= 1
            else:
                # Lazy text, decimals and dates become plain JSON.
                plain: dict[str, Any] = json.loads(json.dumps(schema, cls=_Encoder))
                return plain

    def _node(
        self, shape: Shape, depth: int, path: tuple[str, ...], *, closable: bool, root: bool = False
    ) -> dict[str, Any]:
        self._left -= 1
        if self._left == 0:
            raise _TooLarge
        flat, types = shape.flat, shape.own_types
        schema: dict[str, Any] = {"type": _one_or_list(types)} if types else {}
        if description := _description(flat):
            schema["description"] = description
        if flat.get("format") == "binary" and not self.output:
            kinds = ["object", "null"] if "null" in types else ["object"]
            return {**schema, "type": _one_or_list(kinds), "properties": FILE_FIELDS, "required": ["name"]}
        schema |= self._keywords(shape)
        if name := flat.get("$ref"):
            depth = 0 if path.count(name) >= MAX_REPEATS else depth
            path = (*path, name)
        if "array" in types:
            inner = depth - (shape.items.own_types[:1] != ("object",))
            schema["items"] = (
                self._node(shape.items, inner, path, closable=closable, root=root) if depth > 0 else {}
            )
        if depth <= 0:
            return schema
        if shape.branches:
            # Branches may overlap, which `oneOf` forbids and a view does not.
            branches = [self._node(branch, depth - 1, path, closable=False) for branch in shape.branches]
            branches += [{"type": "null"}] if flat.get("nullable") else []
            schema["anyOf"] = [each for index, each in enumerate(branches) if each not in branches[:index]]
        if "object" in types:
            closed = closable and shape.is_closed and not shape.branches and (root or not shape.is_custom)
            schema |= self._object(shape, depth - 1, path, closable=closable, closed=closed)
        return schema

    def _object(
        self, shape: Shape, depth: int, path: tuple[str, ...], *, closable: bool, closed: bool
    ) -> dict[str, Any]:
        hidden = "writeOnly" if self.output else "readOnly"
        own = {name: shape.document.shape(raw) for name, raw in shape.flat.get("properties", {}).items()}
        keys = {
            name: name if self.output else shape.aliases[name] for name in own if not own[name].flag(hidden)
        }
        schema: dict[str, Any] = {}
        if own or closed:
            schema["properties"] = {
                key: self._node(own[name], depth, path, closable=closable) for name, key in keys.items()
            }
        demanded = shape.flat.get("required")
        demanded = demanded if isinstance(demanded, list) and not self.partial else ()
        if required := [key for name, key in keys.items() if name in demanded]:
            schema["required"] = required
        if closed and not self.output:
            schema["additionalProperties"] = False
        elif shape.extras.flat and not shape.branches:
            schema["additionalProperties"] = self._node(shape.extras, depth, path, closable=closable)
        return schema

    def _keywords(self, shape: Shape) -> dict[str, Any]:
        flat = shape.flat
        found: dict[str, Any] = {}
        if choices := list(flat.get("enum", ())):
            choices += [None] if "null" in shape.own_types else []
            found["enum"] = list({json.dumps(choice, cls=_Encoder): choice for choice in choices}.values())
        if isinstance(flat.get("format"), str) and flat["format"] not in (
            "int32",
            "int64",
            "double",
            "float",
        ):
            found["format"] = flat["format"]
        found |= {key: flat[key] for key in ("const", "deprecated") if key in flat}
        if self.output:
            return found
        found |= {key: flat[key] for key in _COUNTS if type(flat.get(key)) is int and flat[key] >= 0}
        found |= _bounds(flat)
        if "default" in flat and not self.partial:
            found["default"] = flat["default"]
        if _is_portable(flat.get("pattern")) and flat.get("format") != "decimal":
            found["pattern"] = flat["pattern"]
        return found


class _Encoder(JSONEncoder):
    def default(self, obj: Any) -> Any:
        try:
            return super().default(obj)
        except (TypeError, ValueError):
            return str(obj)


def _one_or_list(types: Any) -> Any:
    return types[0] if len(types) == 1 else list(types)


def _description(flat: dict[str, Any]) -> str:
    """The help text, less the labels of choices that only repeat their values."""

    def label(line: re.Match[str]) -> str:
        return "" if snake_case(line[1]) == snake_case(line[2]) or line[1] in ("", "None") else line[0]

    text = _CHOICE_LINE.sub(label, str(flat.get("description") or "")).strip()
    return text or str(flat.get("title") or "")


def _bounds(flat: dict[str, Any]) -> dict[str, Any]:
    bounds = {
        key: flat[key]
        for key in _NUMBERS
        if type(flat.get(key)) in (int, float) and flat[key] not in _COLUMN_BOUNDS and abs(flat[key]) < 1e300
    }
    # OpenAPI 3.0 says "exclusive" with a flag beside the bound.
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if flat.get(exclusive) is True and bound in bounds:
            bounds[exclusive] = bounds.pop(bound)
    return bounds


def _is_portable(pattern: Any) -> bool:
    """Whether a pattern means the same outside Python. A vendor refuses one that it cannot read."""
    if not isinstance(pattern, str) or re.search(r"\(\?[^:]|\\[AZzUN1-9wWb]", pattern):
        return False
    # JavaScript's Unicode mode refuses an escape that is not needed, such as `\-` or `\@`.
    if any(not (each.isalnum() or each in "^$\\.*+?()[]{}|/") for each in re.findall(r"\\(.)", pattern)):
        return False
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True
