"""Write a `Shape` as a JSON Schema that stands alone, is small, and is accepted by every model's vendor."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.schemas.shapes import FILE_FIELDS, Shape

MAX_DEPTH = 12
MAX_REPEATS = 3
"""How many levels of a serializer that nests itself are written out."""
MAX_NODES = 2_000
MAX_BYTES = 9_000
"""Of a body's schema. Past it, the deepest levels are left open."""
MAX_CHOICES = 60
"""A longer list of choices is given by examples."""
MIN_REPEATED_BYTES = 200
"""A block of this size is written out once, and pointed to after that."""

_NUMBERS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_CHOICE_LINE = re.compile(r"^\* `(.*)` - (.*)$\n?", re.MULTILINE)
# The bounds of a database's integer column are no news to a model.
_COLUMN_BOUNDS = {2**31 - 1, -(2**31), 2**63 - 1, -(2**63)}


class _TooLarge(Exception):
    pass


@dataclass
class Renderer:
    """Writes the schema of an input or, with `output`, of a result, which has types but no limits."""

    output: bool = False
    strict: bool = True
    """Whether unknown keys are refused."""
    partial: bool = False
    """Whether every field may be left out."""
    limits: bool = True
    """Whether lengths, bounds and patterns are given."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The key that clients use for a field, where the view's parser or renderer renames it."""
    _left: int = field(default=0, init=False)
    _has_references: bool = field(default=False, init=False)

    def render(self, shape: Shape) -> dict[str, Any]:
        """Write as many levels of a shape as fit. What lies deeper takes anything."""
        depth = MAX_DEPTH
        while True:
            self._left = MAX_NODES if depth > 1 else -1
            try:
                schema = self._node(shape, depth, (), closable=self.strict, root=True)
            except _TooLarge:
                depth -= 1
                continue
            # Lazy text, decimals and dates become plain JSON.
            plain: dict[str, Any] = json.loads(json.dumps(schema, cls=_Encoder))
            if self.output:
                return plain
            plain = _without_repeats(plain, "", {})
            if self._has_references:
                plain["description"] = joined(plain.get("description"), "Give related objects by id.")
            if depth <= 1 or len(json.dumps(plain)) <= MAX_BYTES:
                return plain
            depth -= 1

    def _node(
        self, shape: Shape, depth: int, path: tuple[str, ...], *, closable: bool, root: bool = False
    ) -> dict[str, Any]:
        self._left -= 1
        if self._left == 0:
            raise _TooLarge
        flat, types = shape.flat, shape.own_types
        schema: dict[str, Any] = {"type": _one_or_list(types)} if types else {}
        if description := _description(flat, brief=not self.output):
            schema["description"] = description
        if flat.get("format") == "binary" and not self.output:
            kinds = ["object", "string", "null"] if "null" in types else ["object", "string"]
            return {**schema, "type": _one_or_list(kinds), "properties": FILE_FIELDS, "required": ["name"]}
        if not (self.output or root) and (reference := _reference(shape)):
            self._has_references = True
            return reference
        schema |= self._keywords(shape)
        if not self.output and len(choices := schema.get("enum", ())) > MAX_CHOICES:
            schema["examples"] = schema.pop("enum")[:: len(choices) // 8][:8]
            schema["description"] = joined(description, f"One of {len(choices)} values.")
        if name := flat.get("$ref"):
            depth = 0 if path.count(name) >= MAX_REPEATS else depth
            path = (*path, name)
        if "array" in types:
            inner = depth - (shape.items.own_types[:1] != ("object",))
            schema["items"] = (
                self._node(shape.items, inner, path, closable=closable, root=root) if depth > 0 else {}
            )
            if schema["items"].get("description") == description:
                del schema["items"]["description"]
        if depth <= 0:
            return schema
        if shape.branches:
            # Branches may overlap, which `oneOf` forbids and a view does not.
            branches = [self._node(branch, depth - 1, path, closable=False) for branch in shape.branches]
            for branch, rendered in zip(shape.branches, branches, strict=True):
                _name_branch(flat.get("discriminator", {}), branch, rendered)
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
            name: self.spellings.get(name) or (name if self.output else shape.aliases[name])
            for name in own
            if not own[name].flag(hidden)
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
        if isinstance(flat.get("examples"), list):
            found["examples"] = flat["examples"]
        if "default" in flat and not self.partial:
            found["default"] = flat["default"]
        if not self.limits:
            return found
        found |= {key: flat[key] for key in _COUNTS if type(flat.get(key)) is int and flat[key] >= 0}
        if found.get("minLength") == 1:
            # Nearly every text field has it, and a model has no reason to send nothing.
            del found["minLength"]
        found |= _bounds(flat)
        if _is_portable(flat.get("pattern")) and flat.get("format") != "decimal":
            found["pattern"] = flat["pattern"]
        return found


class _Encoder(JSONEncoder):
    def default(self, obj: Any) -> Any:
        try:
            return super().default(obj)
        except (TypeError, ValueError):
            return str(obj)


def joined(*notes: str | None) -> str:
    """Join several notes into one description, with a full stop between them."""
    *first, last = [note for note in notes if note] or [""]
    return " ".join([*(f"{note}." if note[-1].isalnum() else note for note in first), last])


def _one_or_list(types: Any) -> Any:
    return types[0] if len(types) == 1 else list(types)


def _description(flat: dict[str, Any], *, brief: bool) -> str:
    """Return the help text, less the labels of choices that only repeat their values."""
    text = str(flat.get("description") or "")
    choices = _CHOICE_LINE.findall(text)
    labels = [
        f"{value}: {label}"
        for value, label in choices
        if _letters(value) != _letters(label) and value not in ("", "None")
    ]
    text = _CHOICE_LINE.sub("", text).strip() or str(flat.get("title") or "")
    if labels and not (brief and len(choices) > MAX_CHOICES):
        text = f"{text} ({'; '.join(labels)})" if text else "; ".join(labels)
    return text


def _letters(text: str) -> str:
    return snake_case(text).replace("_", "")


def _name_branch(discriminator: Mapping[str, Any], branch: Shape, schema: dict[str, Any]) -> None:
    """Say which value of the discriminator chooses a branch, since JSON Schema has no mapping for it."""
    mapping = discriminator.get("mapping", {})
    values = [value for value, ref in mapping.items() if ref.rpartition("/")[2] == branch.flat.get("$ref")]
    field = schema.get("properties", {}).get(discriminator.get("propertyName"), {})
    if values and field.get("type") == "string":
        field.setdefault("enum", values)


def _reference(shape: Shape) -> dict[str, Any] | None:
    """Write a short schema for a related object that may be given by its id, if the shape is one."""
    objects = [leaf for leaf in shape.leaves if "object" in leaf.own_types]
    by_id = any(leaf.own_types[:1] == ("integer",) for leaf in shape.leaves)
    if not (by_id and objects and all(leaf.is_custom for leaf in objects)):
        return None
    types = [name for name in ("integer", "string", "array", "object", "null") if name in shape.types]
    schema: dict[str, Any] = {"type": types, **({"items": {}} if "array" in types else {})}
    description = _description(shape.flat, brief=True)
    return {**schema, "description": description} if description else schema


def _without_repeats(schema: dict[str, Any], place: str, first: dict[str, str]) -> dict[str, Any]:
    """Replace a repeated block by a note of where it was given, since not all vendors take `$ref`."""
    block = json.dumps({key: schema[key] for key in ("properties", "required", "enum") if key in schema})
    if len(block) >= MIN_REPEATED_BYTES and block in first:
        note = f"Same as {first[block] or 'the single object'}."
        own = schema.get("description", "") if "properties" in schema else ""
        kept: dict[str, Any] = {key: schema[key] for key in ("type", "default") if key in schema}
        return {**kept, "description": joined(own, note)}
    first.setdefault(block, place)
    shorter = dict(schema)
    if "properties" in schema:
        shorter["properties"] = {
            name: _without_repeats(each, f"{place}.{name}".lstrip("."), first)
            for name, each in schema["properties"].items()
        }
    if "anyOf" in schema:
        shorter["anyOf"] = [_without_repeats(each, place, first) for each in schema["anyOf"]]
    if "items" in schema:
        shorter["items"] = _without_repeats(schema["items"], f"{place}[]", first)
    return shorter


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
    """Say whether a pattern means the same outside Python. A vendor refuses one that it cannot read."""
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
