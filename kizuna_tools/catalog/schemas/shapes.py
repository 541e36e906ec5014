"""Read an OpenAPI schema as a `Shape`, which says what types and fields a value may have."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.utils.functional import cached_property

from kizuna_tools.catalog.names import aliases_for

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

ANYTHING: Raw = {}

FILE_FIELDS = {
    "name": {"type": "string", "description": "The file's name, with its extension."},
    "text": {"type": "string", "description": "The content, if it is text."},
    "base64": {"type": "string", "description": "The content in base64, if it is not text."},
    "content_type": {"type": "string"},
}


class Document:
    """One operation's components. It makes one shape for each schema, so a recursive one stays finite."""

    def __init__(self, components: Mapping[str, Raw] | None = None) -> None:
        self.components = components or {}
        self._shapes: dict[tuple[int, ...], Shape] = {}

    def shape(self, *raws: Any) -> "Shape":
        """Return the shape of a schema, or of a value that fits any one of several."""
        raws = tuple({id(raw): raw if isinstance(raw, Mapping) else ANYTHING for raw in raws}.values())
        key = tuple(map(id, raws))
        return self._shapes.setdefault(key, Shape(raws[0] if len(raws) == 1 else {"anyOf": raws}, self))

    def flatten(self, raw: Raw, seen: tuple[str, ...] = ()) -> dict[str, Any]:
        """Merge `$ref` and `allOf` into a schema. Its `$ref` is then only a name."""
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


class Shape:
    """What a schema allows. A union allows what any branch does, since only the view knows which is meant."""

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
        """Say whether a keyword such as `readOnly` is true of the schema, or of all of its branches."""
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


def field_names(shape: Shape) -> Iterator[str]:
    """Yield the names of a shape's fields, at every depth."""
    shapes = [shape]
    for each in shapes:
        yield from each.fields
        inner = (*each.fields.values(), each.items, each.extras)
        shapes += [child for child in dict.fromkeys(inner) if child.flat and child not in shapes]
