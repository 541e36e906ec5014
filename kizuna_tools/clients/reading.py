"""Read the description into the model of a client."""

import re
from dataclasses import replace
from typing import Any

from kizuna_tools.api.openapi.endpoints import RUN_TOOL
from kizuna_tools.api.openapi.schema import OPERATION_NAME
from kizuna_tools.clients.description import TOOLS
from kizuna_tools.clients.model import (
    FILE,
    PER_TOOL,
    STRING,
    Argument,
    Client,
    Field,
    Map,
    Named,
    Operation,
    Record,
    Scalar,
    Stream,
    Tool,
    Type,
)
from kizuna_tools.clients.naming import camel_case, members_for, pascal_case
from kizuna_tools.clients.schemas import OURS, Place, TypeReader, type_name
from kizuna_tools.clients.shapes import Schema, component_in
from kizuna_tools.streams.openapi.schema import EVENT_STREAM
from kizuna_tools.values.events import TOOL_EVENTS

_JSON, _FORM = "application/json", "multipart/form-data"
# What the clients' own code calls its members and parameters.
_CLIENT_MEMBERS = (
    *("baseUrl", "configuration", "constructor", "device", "headers", "options", "then", "timeoutMillis"),
    *("askJson", "askStream", "chunks", "lines", "prepared", "queryString", "request", "segment"),
)
_PARAMETERS = ("body", "options", "query", "segment")


def read_client(document: dict[str, Any]) -> Client:
    return _Reader(document).client()


class _Reader:
    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self.types = TypeReader(document["components"]["schemas"])
        self.streams: dict[str, Stream] = {}

    def client(self) -> Client:
        # The order decides who keeps a contested name: the library, then the tools, then the project.
        for component in self.types.shapes.components:
            if component.startswith(OURS):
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

    def _tool(self, key: str, member: str) -> Tool:
        tool, types = self.document[TOOLS][key], {}
        for part in PER_TOOL:
            place = Place(pascal_case(member) + part.title(), editable=part == "input")
            types[part] = self.types.read(self.types.shapes.flat(tool[part]), place)
            self.types.alias(place.name, types[part])
        return Tool(key, member, tool["description"], **types)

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
        """The name of a form's only part, if that is a file."""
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
        """A serializer is usually named after its event, and in Kotlin the event's class has that name."""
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
