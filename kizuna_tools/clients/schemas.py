"""Read an OpenAPI 3.1 description's schemas into the model's types."""

from dataclasses import dataclass, replace
from typing import Any

from kizuna_tools.clients.model import (
    ANY,
    STRING,
    Alias,
    Array,
    Choice,
    Definition,
    Field,
    Map,
    Named,
    Nullable,
    Record,
    Scalar,
    Type,
    Union,
    Value,
)
from kizuna_tools.clients.naming import RESERVED_TYPES, Pool, members_for, pascal_case
from kizuna_tools.clients.shapes import Schema, Shapes, component_in, tag_of

OURS = "Kizuna"


@dataclass(frozen=True)
class Place:
    """Where a schema stands, which is what its type is named after."""

    name: str
    component: str | None = None
    editable: bool = False
    """Part of a tool's input, which a client may send back changed."""
    in_union: bool = False

    def inner(self, word: str, *, in_union: bool = False) -> "Place":
        return Place(self.name + pascal_case(word).lstrip("_"), None, self.editable, in_union)


class TypeReader:
    def __init__(self, components: dict[str, Schema]) -> None:
        self.shapes = Shapes(components)
        self.definitions: dict[str, Definition] = {}
        self.names = Pool(RESERVED_TYPES)
        self._components: dict[str, Type] = {}

    def read(self, schema: Schema, place: Place) -> Type:
        options, nullable = self.shapes.options(schema)
        if len(options) > 1:
            found = self._union(options, schema.get("description", ""), place)
        else:
            found = self._single(options[0], place) if options else ANY
        return Nullable(found) if nullable and found != ANY and not isinstance(found, Nullable) else found

    def component(self, component: str, place: Place | None = None) -> Type:
        if component not in self._components:
            # What a component that holds itself finds there, until it has a name.
            self._components[component] = ANY
            place = replace(place or Place(type_name(component)), component=component)
            self._components[component] = self.read(self.shapes.components[component], place)
        return self._components[component]

    def alias(self, name: str, meaning: Type) -> None:
        """Make sure that `name` names something, even if the type is an array or a scalar."""
        inner = meaning.of if isinstance(meaning, Nullable) else meaning
        if not isinstance(inner, Named):
            name = self.names.claim(name)
            self.definitions[name] = Alias(name, "", meaning)

    def _single(self, schema: Schema, place: Place) -> Type:
        if component := component_in(schema):
            return self.component(component)
        kind = schema.get("type")
        if "enum" in schema:
            return self._choice(schema, place)
        if kind == "array":
            return Array(self.read(schema.get("items") or {}, place.inner("item")))
        if kind == "object":
            return self._object(schema, place)
        return Scalar(kind) if kind in ("string", "integer", "number", "decimal", "boolean") else ANY

    def _choice(self, schema: Schema, place: Place) -> Type:
        kinds = {type(value) for value in schema["enum"]}
        if kinds not in ({str}, {int}):
            return (
                Scalar("boolean") if kinds == {bool} else Scalar("number") if kinds <= {int, float} else ANY
            )
        name = self._claim(place)
        members = members_for(map(str, schema["enum"]), ["unrecognized"])
        values = tuple(map(Value, schema["enum"], members))
        kind = STRING if kinds == {str} else Scalar("integer")
        return self._define(Choice(name, "", kind, values, is_closed=place.in_union))

    def _object(self, schema: Schema, place: Place) -> Type:
        properties, extras = schema.get("properties") or {}, schema.get("additionalProperties", True)
        if not properties and ("properties" not in schema or (place.editable and extras is not False)):
            return Map(self.read(extras if isinstance(extras, dict) else {}, place.inner("value")))
        name = self._claim(place)
        # An option that kept what it does not know would fit every value.
        keeps_extras = place.editable and extras is not False and not place.in_union
        fields = []
        for key, member in zip(properties, members_for(properties, ["extras"] * keeps_extras), strict=True):
            is_tag = place.in_union and len(self.shapes.flat(properties[key]).get("enum", ())) == 1
            held = self.read(properties[key], replace(place, name=name).inner(member, in_union=is_tag))
            required = key in schema.get("required", ())
            clearable = place.editable and not required and isinstance(held, Nullable)
            fields.append(
                Field(key, member, held, required, properties[key].get("description", ""), clearable)
            )
        return self._define(Record(name, schema.get("description", ""), tuple(fields), keeps_extras))

    def _union(self, options: list[Schema], doc: str, place: Place) -> Type:
        name = self._claim(place)
        words = [self._word(option, number) for number, option in enumerate(options, 1)]
        members = members_for(f"of {word}" for word in words)
        cases = (
            Field(word, member, self._single(option, replace(place, name=name).inner(word, in_union=True)))
            for word, member, option in zip(words, members, options, strict=True)
        )
        return self._define(Union(name, doc, tuple(cases)))

    def _word(self, option: Schema, number: int) -> str:
        if component := component_in(option):
            return type_name(component)
        if "properties" in option:
            return tag_of(option, self.shapes) or f"option {number}"
        return "choice" if "enum" in option else str(option["type"])

    def _claim(self, place: Place) -> str:
        name = self.names.claim(f"{place.name}Model" if place.name in RESERVED_TYPES else place.name)
        if place.component:
            self._components[place.component] = Named(name)
        return name

    def _define(self, definition: Any) -> Named:
        self.definitions[definition.name] = definition
        return Named(definition.name)


def type_name(component: str) -> str:
    """A client is a namespace of its own, so the library's components need no prefix there."""
    if component.startswith(OURS):
        component = component.removeprefix(OURS).removesuffix("Request")
    return pascal_case(component)
