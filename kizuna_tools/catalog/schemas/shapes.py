"""What a view's parser and renderer do to data, found by passing samples through them."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from itertools import product
from typing import Any

from django.utils.encoding import force_bytes
from django.utils.functional import cached_property
from rest_framework.exceptions import APIException
from rest_framework.parsers import JSONParser
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.catalog.routes import aliases_for, snake_case

Renames = Mapping[str, str]


def parsed_names(parser: Any, names: Iterable[str]) -> Renames | None:
    """The name that the view gets for each of these keys. None if the parser wants more than plain fields."""
    sample = _sample(names)
    if type(parser).parse is JSONParser.parse:
        return {name: name for name in sample}
    try:
        parsed = parser.parse(BytesIO(json.dumps(sample).encode()), parser.media_type, {"encoding": "utf-8"})
    except (APIException, LookupError):
        return None
    except Exception:
        # It needs a real request, which says nothing about its format. A call's own check will tell.
        return {name: name for name in sample}
    return _renames(sample, parsed)


def rendered_names(view: Any, names: Iterable[str]) -> Renames | None:
    """The key that a client gets for each of these fields. None if the renderer reshapes the data."""
    sample = _sample(names)
    renderers = [each for each in view.get_renderers() if "json" in each.media_type]
    renderers.sort(key=lambda each: each.media_type != JSONRenderer.media_type)
    if not renderers or type(renderers[0]).render is JSONRenderer.render:
        return {name: name for name in sample}
    context = {"view": view, "request": view.request, "response": Response(sample), "args": (), "kwargs": {}}
    try:
        return _renames(sample, json.loads(renderers[0].render(dict(sample), "application/json", context)))
    except Exception:
        return None


def writer_for(parsers: Iterable[Any], view: Any) -> Any:
    """One of the view's renderers whose output one of its parsers reads back unchanged, or None."""
    sample = {"name": "value", "rows": [{"name": "value"}]}
    for parser, renderer in product(parsers, view.get_renderers()):
        if parser.media_type == renderer.media_type:
            with suppress(Exception):
                stream = BytesIO(written(renderer, sample))
                if parser.parse(stream, parser.media_type, {"encoding": "utf-8"}) == sample:
                    return renderer
    return None


def written(renderer: Any, data: Any) -> bytes:
    return force_bytes(renderer.render(data, renderer.media_type, {}))


def _sample(names: Iterable[str]) -> dict[str, str]:
    return {name: f"value {index}" for index, name in enumerate(dict.fromkeys(names))}


def _renames(sample: Mapping[str, str], result: Any) -> Renames | None:
    if not isinstance(result, Mapping):
        return None
    keys = {value: key for key, value in result.items() if isinstance(value, str)}
    # Two spellings of one name come out as one key.
    found = {name: keys[value] for name, value in sample.items() if value in keys}
    return found if len(keys) == len(result) == len(set(found.values())) and (found or not sample) else None


# What the inspector adds to drf-spectacular's schemas.
ACCEPTS = "x-kizuna-accepts"
"""Every field of a serializer, also those that are kept out of the documentation."""
CUSTOM = "x-kizuna-custom"
"""The serializer or field reads its data in a way of its own, so it may take more than its schema says."""
JSON = "x-kizuna-json"
"""A `JSONField`, which a form carries as JSON text."""
PERHAPS = "x-kizuna-perhaps"
"""A list's filter, on an extra action that may not apply it."""

Raw = Mapping[str, Any]

JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


class Document:
    """One operation's components. It makes one shape for each schema, so a recursive one stays finite."""

    def __init__(self, components: Mapping[str, Raw] | None = None) -> None:
        self.components = components or {}
        self._shapes: dict[tuple[int, ...], Shape] = {}

    def shape(self, *raws: Any) -> "Shape":
        """The shape of a schema, or of any one of several."""
        raws = tuple({id(raw): raw if isinstance(raw, Mapping) else ANYTHING for raw in raws}.values())
        key = tuple(map(id, raws))
        return self._shapes.setdefault(key, Shape(raws[0] if len(raws) == 1 else {"anyOf": raws}, self))

    def flatten(self, raw: Raw, seen: tuple[str, ...] = ()) -> dict[str, Any]:
        """A schema with `$ref` and `allOf` merged in. Its `$ref` is then only a name."""
        parts = [self.flatten(part, seen) for part in raw.get("allOf", ())]
        name = raw.get("$ref", "").rpartition("/")[2]
        if name and name not in seen:
            parts.append({**self.flatten(self.components.get(name, {}), (*seen, name)), "$ref": name})
        flat: dict[str, Any] = {}
        for part in (*parts, {key: raw[key] for key in raw if key not in ("$ref", "allOf")}):
            joined: dict[str, Any] = {}
            if "properties" in flat and "properties" in part:
                joined["properties"] = {**flat["properties"], **part["properties"]}
            for key in flat.keys() & part.keys() & {"required", ACCEPTS}:
                joined[key] = [*flat[key], *part[key]]
            flat = {**flat, **part, **joined}
        return flat


ANYTHING: Raw = {}


class Shape:
    """A union answers for all of its branches at once, since only the view knows which one is meant."""

    def __init__(self, raw: Raw, document: Document) -> None:
        self.raw, self.document = raw, document

    @cached_property
    def flat(self) -> dict[str, Any]:
        return self.document.flatten(self.raw)

    @cached_property
    def branches(self) -> list["Shape"]:
        return [
            self.document.shape(raw) for raw in (*self.flat.get("oneOf", ()), *self.flat.get("anyOf", ()))
        ]

    @cached_property
    def leaves(self) -> list["Shape"]:
        """The branches that are not unions themselves, at any depth."""
        found, pending = [], [self]
        for shape in pending:
            pending += [branch for branch in shape.branches if branch not in pending]
            if not shape.branches or "properties" in shape.flat:
                found.append(shape)
        return found

    @cached_property
    def own_types(self) -> tuple[str, ...]:
        """The JSON types that this schema names, leaving its branches aside."""
        flat = self.flat
        named = flat.get("type") or ("object" if "properties" in flat else [])
        types = [named] if isinstance(named, str) else list(named)
        if flat.get("format") == "decimal" and "string" in types:
            types.append("number")
        if types or "enum" in flat:
            types += [JSON_TYPES.get(type(choice), "string") for choice in flat.get("enum", ())]
            types += ["null"] if flat.get("nullable") else []
        types = [name for name in JSON_TYPES.values() if name in types]
        return tuple(name for name in types if name != "integer" or "number" not in types)

    @cached_property
    def types(self) -> frozenset[str]:
        """The JSON types that it allows, which are all of them if it does not say."""
        types = {name for leaf in self.leaves for name in leaf.own_types or JSON_TYPES.values()}
        types |= {"integer"} if "number" in types else set()
        return frozenset(types | {"null"} if self.flat.get("nullable") else types)

    def flag(self, name: str) -> bool:
        """Whether a keyword such as `readOnly` is true of the schema, or of all of its branches."""
        return bool(self.flat.get(name) or (self.branches and all(b.flat.get(name) for b in self.branches)))

    @cached_property
    def is_file(self) -> bool:
        return any(leaf.flat.get("format") == "binary" for leaf in self.leaves)

    @cached_property
    def fields(self) -> dict[str, "Shape"]:
        """An object's properties, by their real names."""
        found: dict[str, list[Raw]] = {}
        for leaf in self._leaves_of("object"):
            for name, raw in leaf.flat.get("properties", {}).items():
                found.setdefault(name, []).append(raw)
        # The view needs this one to choose a branch, even where the branch's serializer only writes it out.
        if name := self.flat.get("discriminator", {}).get("propertyName"):
            found[name] = [ANYTHING]
        return {name: self.document.shape(*raws) for name, raws in found.items()}

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The key that a model uses for each name that the object takes."""
        hidden = (name for leaf in self.leaves for name in leaf.flat.get(ACCEPTS, ()))
        return aliases_for(dict.fromkeys((*self.fields, *hidden)))

    @cached_property
    def names(self) -> dict[str, str]:
        """The real name for each key that may be sent. A real name is as good as its alias."""
        return {name: name for name in self.aliases} | {alias: name for name, alias in self.aliases.items()}

    @cached_property
    def is_closed(self) -> bool:
        """Whether a key that is not a field would be ignored, or is ruled out."""
        return _all(
            leaf.flat.get("additionalProperties", ACCEPTS not in leaf.flat) is False
            for leaf in self._leaves_of("object")
        )

    @cached_property
    def is_custom(self) -> bool:
        return any(leaf.flat.get(CUSTOM) for leaf in self.leaves)

    @cached_property
    def items(self) -> "Shape":
        return self._any_of(leaf.flat.get("items") for leaf in self._leaves_of("array"))

    @cached_property
    def extras(self) -> "Shape":
        """The shape of the values under keys that are not fields."""
        return self._any_of(leaf.flat.get("additionalProperties") for leaf in self._leaves_of("object"))

    def _leaves_of(self, kind: str) -> list["Shape"]:
        return [leaf for leaf in self.leaves if kind in leaf.own_types or not leaf.own_types]

    def _any_of(self, raws: Iterable[Any]) -> "Shape":
        return self.document.shape(*(list(raws) or [ANYTHING]))


def _all(verdicts: Iterable[bool]) -> bool:
    return set(verdicts) == {True}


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
    limits: bool = True
    """Whether lengths, bounds and patterns are given."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """The key that clients use for a field, where the view's parser or renderer renames it."""
    _left: int = field(default=0, init=False)
    _has_references: bool = field(default=False, init=False)

    def render(self, shape: Shape) -> dict[str, Any]:
        """As many levels as fit. What lies deeper is left open."""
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
    """One description from several. A field's label has no full stop of its own."""
    *first, last = [note for note in notes if note] or [""]
    return " ".join([*(f"{note}." if note[-1].isalnum() else note for note in first), last])


def _one_or_list(types: Any) -> Any:
    return types[0] if len(types) == 1 else list(types)


def _description(flat: dict[str, Any], *, brief: bool) -> str:
    """The help text, less the labels of choices that only repeat their values."""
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
    """A related object that may be given by its id, or by fields that a serializer of its own looks up."""
    objects = [leaf for leaf in shape.leaves if "object" in leaf.own_types]
    by_id = any(leaf.own_types[:1] == ("integer",) for leaf in shape.leaves)
    if not (by_id and objects and all(leaf.is_custom for leaf in objects)):
        return None
    types = [name for name in ("integer", "string", "array", "object", "null") if name in shape.types]
    schema: dict[str, Any] = {"type": types, **({"items": {}} if "array" in types else {})}
    description = _description(shape.flat, brief=True)
    return {**schema, "description": description} if description else schema


def _without_repeats(schema: dict[str, Any], place: str, first: dict[str, str]) -> dict[str, Any]:
    """Vendors do not all take `$ref`, so a block that comes again is open, and says where it was given."""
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
