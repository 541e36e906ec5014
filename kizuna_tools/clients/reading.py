"""Generate the OpenAPI document of the library's routes, and read it into the model of a client."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.plumbing import normalize_result_object
from drf_spectacular.settings import patched_settings

from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.api.openapi import RUN_TOOL, register
from kizuna_tools.api.schema import OPERATION_NAME, BaseAPISchema
from kizuna_tools.api.views import RunView, api_toolset
from kizuna_tools.calls.serializers import ToolAnswerSerializer
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.clients.model import (
    ANY,
    FILE,
    PER_TOOL,
    RESERVED_TYPES,
    STRING,
    Alias,
    Argument,
    Array,
    Choice,
    Client,
    ClientTool,
    Definition,
    Field,
    Map,
    Named,
    Nullable,
    Operation,
    Record,
    Scalar,
    Stream,
    Type,
    Union,
    UniqueNames,
    Value,
    camel_case,
    members_for,
    pascal_case,
)
from kizuna_tools.clients.shapes import Schema, Shapes, component_in, tag_of
from kizuna_tools.events import TOOL_EVENTS
from kizuna_tools.streams.openapi import EVENT_STREAM, component_name, tool_events, tool_types

TOOLS = "x-kizuna-tools"
_OUR_PREFIX = "Kizuna"
_JSON = "application/json"
_FORM = "multipart/form-data"

# What the clients' own code calls its members and parameters.
_CLIENT_MEMBERS = (
    *("baseUrl", "configuration", "constructor", "device", "headers", "options", "then", "timeoutMillis"),
    *("askJson", "askStream", "chunks", "lines", "prepared", "queryString", "request", "segment"),
)
_PARAMETERS = ("body", "options", "query", "segment")

# How a project likes its document must not change what a client sends, or where.
_SETTINGS = {
    "CAMELIZE_NAMES": False,
    "COMPONENT_NO_READ_ONLY_REQUIRED": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "OAS_VERSION": "3.1.0",
    "PREPROCESSING_HOOKS": [f"{__name__}.our_endpoints"],
    "SCHEMA_PATH_PREFIX_INSERT": "",
    "SCHEMA_PATH_PREFIX_TRIM": False,
}


def read_client(api_version: str | None = None) -> Client:
    """Return the model of a client for the streams, assistants and Tools API that the project routes."""
    return _Reader(_document(api_version)).client()


def _document(api_version: str | None) -> dict[str, Any]:
    with patched_settings(_SETTINGS):
        generator = SchemaGenerator(api_version=api_version)
        paths = generator.parse(None, public=True)
        _add_common_types(generator.registry)
        tools = _tools(generator)
        document = {"paths": paths, "components": generator.registry.build({}), TOOLS: tools}
    return dict(normalize_result_object(document))


def our_endpoints(endpoints: list[Any]) -> list[Any]:
    return [endpoint for endpoint in endpoints if issubclass(endpoint[-1].cls, BaseAPIView)]


def _add_common_types(registry: Any) -> None:
    """Register the tool events and the answer, which every client has, even if no view here uses them."""
    tool_events(partial(register, registry))
    inspector = BaseAPISchema()
    inspector.view, inspector.registry, inspector.method = BaseAPIView(request=None), registry, "POST"
    inspector.resolve_serializer(ToolAnswerSerializer, "request")


def _tools(generator: Any) -> dict[str, Any]:
    """Describe the tools that a stream or the Tools API offers. No other tool's fields reach a client."""
    has_api = any(issubclass(callback.cls, RunView) for *_, callback in generator.endpoints)
    described = generator.registry.build({})["schemas"]
    add = partial(register, generator.registry)
    return {
        tool.key: {"name": tool.name, "description": tool.description, **tool_types(add, tool)}
        for tool in get_catalog().tools
        if f"{component_name(tool.name)}ToolCall" in described or (has_api and api_toolset().includes(tool))
    }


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
    """Turns schemas into types, and collects the definitions of those that have a name."""

    def __init__(self, components: dict[str, Schema]) -> None:
        self.shapes = Shapes(components)
        self.definitions: dict[str, Definition] = {}
        self.names = UniqueNames(RESERVED_TYPES)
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
        if kinds == {bool}:
            return Scalar("boolean")
        if kinds not in ({str}, {int}):
            return Scalar("number") if kinds <= {int, float} else ANY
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
        members = members_for(properties, ["extras"] if keeps_extras else [])
        for key, member in zip(properties, members, strict=True):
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
    """Name a component's type. The library's own lose their prefix, since a client is its own namespace."""
    if component.startswith(_OUR_PREFIX):
        component = component.removeprefix(_OUR_PREFIX).removesuffix("Request")
    return pascal_case(component)


class _Reader:
    """Reads a document's tools, streams and operations."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.types = TypeReader(document["components"]["schemas"])
        self.streams: dict[str, Stream] = {}

    def client(self) -> Client:
        # The order decides who keeps a contested name: the library, then the tools, then the project.
        for component in self.types.shapes.components:
            if component.startswith(_OUR_PREFIX):
                self.types.component(component)
        tool_events = tuple(map(self._tool_event, TOOL_EVENTS))
        described = self.document[TOOLS]
        members = members_for((tool["name"] for tool in described.values()), ["unknown"])
        tools = tuple(map(self._tool, described, members))
        operations = self._operations()
        definitions = dict(sorted(self.types.definitions.items()))
        return Client(definitions, tools, tool_events, tuple(self.streams.values()), operations)

    def _tool_event(self, event: str) -> Field:
        record = self.types.definitions[f"{pascal_case(event)}Data"]
        assert isinstance(record, Record)
        fields = tuple(replace(field, type=PER_TOOL.get(field.key, field.type)) for field in record.fields)
        self.types.definitions[record.name] = replace(record, fields=fields)
        return Field(event, camel_case(event), Named(record.name))

    def _tool(self, key: str, member: str) -> ClientTool:
        tool, types = self.document[TOOLS][key], {}
        for part in PER_TOOL:
            place = Place(pascal_case(member) + part.title(), editable=part == "input")
            types[part] = self.types.read(self.types.shapes.flat(tool[part]), place)
            self.types.alias(place.name, types[part])
        return ClientTool(key, member, tool["description"], **types)

    def _operations(self) -> tuple[Operation, ...]:
        found = sorted(
            (operation[OPERATION_NAME], path, method)
            for path, item in self.document["paths"].items()
            for method, operation in item.items()
            if OPERATION_NAME in operation
        )
        members = members_for((name for name, *_ in found), _CLIENT_MEMBERS)
        return tuple(self._operation(member, *each[1:]) for member, each in zip(members, found, strict=True))

    def _operation(self, member: str, path: str, method: str) -> Operation:
        described, place = self.document["paths"][path][method], Place(pascal_case(member))
        parameters = described.get("parameters", ())
        accepted = described.get("requestBody", {}).get("content", {})
        body = self._argument("body", accepted[_JSON]["schema"], place) if _JSON in accepted else None
        file_part = None if body else self._file_part(accepted.get(_FORM, {}).get("schema", {}))
        successes = (each for status, each in described["responses"].items() if str(status).startswith("2"))
        content = next((each.get("content", {}) for each in successes), Schema())
        reply, events = content.get(_JSON), content.get(EVENT_STREAM)
        return Operation(
            member=member,
            doc=described.get("description", ""),
            method=method.upper(),
            path=_path(path, parameters),
            body=Argument("body", FILE) if file_part else body,
            query=self._query([each for each in parameters if each["in"] == "query"], place),
            response=reply and self.types.read(reply["schema"], place.inner("reply")),
            stream=events and self._stream(events["schema"], place),
            runs_tool=described[OPERATION_NAME] == RUN_TOOL,
            file_part=file_part,
        )

    def _file_part(self, form: Schema) -> str | None:
        """Return the name of a form's only part, if that is a file."""
        parts = self.types.shapes.flat(form).get("properties", {})
        files = [name for name, part in parts.items() if part.get("format") == "binary"]
        return files[0] if len(files) == len(parts) == 1 else None

    def _query(self, parameters: list[Schema], place: Place) -> Argument | None:
        properties = {each["name"]: each["schema"] for each in parameters}
        required = [each["name"] for each in parameters if each.get("required")]
        schema = {"properties": properties, "required": required}
        return self._argument("query", schema, place) if parameters else None

    def _argument(self, member: str, schema: Schema, place: Place) -> Argument:
        found = self.types.read(schema, place.inner(member))
        record = self.types.definitions.get(found.name) if isinstance(found, Named) else None
        optional = isinstance(record, Record) and not any(field.required for field in record.fields)
        return Argument(member, found, may_be_empty=optional or isinstance(found, Map))

    def _stream(self, union: Schema, place: Place) -> Stream:
        component = component_in(union) or place.name
        if component not in self.streams:
            flat = self.types.shapes.flat
            stem = pascal_case(re.sub(r"StreamEvent(\d*)$", r"\1", component))
            arms = (flat(arm)["properties"] for arm in flat(union).get("oneOf", ()))
            data = {flat(arm["event"])["enum"][0]: arm["data"] for arm in arms}
            keys = flat(data.get("tool_call", {})).get("discriminator", {}).get("mapping", ())
            own = [event for event in data if event not in TOOL_EVENTS]
            members = members_for(own, ["unknown", *map(camel_case, TOOL_EVENTS)])
            events = (
                Field(event, member, self._data(data[event], Place(stem).inner(f"{member} data")))
                for event, member in zip(own, members, strict=True)
            )
            name = self.types.names.claim(f"{stem}Event")
            self.streams[component] = Stream(name, tuple(events), tuple(keys))
        return self.streams[component]

    def _data(self, schema: Schema, place: Place) -> Type:
        """Name an event's data with `Data` at the end, since Kotlin's event class has the bare name."""
        if component := component_in(schema):
            return self.types.component(component, Place(f"{type_name(component).removesuffix('Data')}Data"))
        return self.types.read(schema, place)


def _path(path: str, parameters: list[Schema]) -> tuple[str | Argument, ...]:
    parts: list[Any] = re.split(r"\{([^}]*)\}", path)
    kinds = {each["name"]: each["schema"].get("type") for each in parameters if each["in"] == "path"}
    parts[1::2] = [
        Argument(member, Scalar("integer") if kinds.get(name) == "integer" else STRING)
        for name, member in zip(parts[1::2], members_for(parts[1::2], _PARAMETERS), strict=True)
    ]
    return tuple(part for part in parts if part)
