"""Describe what a tool takes: its parameters, and its body with the way in which the view wants it sent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rest_framework.parsers import FileUploadParser, JSONParser

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import Options
from kizuna_tools.catalog.names import aliases_for, listing
from kizuna_tools.catalog.schemas import formats, inspection
from kizuna_tools.catalog.schemas.cache import Described
from kizuna_tools.catalog.schemas.parameters import (
    Parameters,
    header_parameters,
    path_parameters,
    query_parameters,
)
from kizuna_tools.catalog.schemas.rendering import Renderer, joined
from kizuna_tools.catalog.schemas.shapes import ACCEPTS, ANYTHING, Document, Shape, field_names
from kizuna_tools.dispatch.request import Route

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_FILE = {"type": "string", "format": "binary"}
_TEXT = {"type": "string"}

_JSON = "application/json"
_NO_PARAMETERS = Parameters({}, {})
_FIELDS = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Return only these fields (of each row), such as id or owner.name.",
}


@dataclass(frozen=True, kw_only=True)
class Input(Described):
    """All that a tool takes, with the JSON Schema that a model is given for it."""

    params: Parameters = _NO_PARAMETERS
    query: Parameters = _NO_PARAMETERS
    headers: Parameters = _NO_PARAMETERS
    body: Body | None = None
    schema: dict[str, Any] = field(default_factory=dict)
    has_parts: bool = True
    """False for a declared tool, whose input is its body."""

    def schema_without(self, pinned: frozenset[str]) -> dict[str, Any]:
        """Return the schema without these path parameters, named as in the URL pattern."""
        free = {alias: each for alias, each in self.params.by_alias.items() if each.name not in pinned}
        if len(free) == len(self.params.by_alias):
            return self.schema
        return _joined({**self.schema["properties"], "params": replace(self.params, by_alias=free).schema()})


@dataclass(frozen=True)
class Body:
    """A tool's body: its shape, how certain that is, and the formats in which the view reads it."""

    shape: Shape
    media_types: tuple[str, ...]
    json_type: str | None
    """The one among them that is read as JSON."""
    certain: bool = False
    """Whether the shape is that of the serializer which reads the body. If not, it is only a suggestion."""
    described: bool = True
    """Whether the shape is meant for this action at all. If not, it only helps to send files and forms."""
    closed: bool = False
    """Whether the schema rules out other fields."""
    partial: bool = False
    whole: bool = False
    """Whether a serializer reads it as a whole object, as in a create or a PUT."""
    advice: str = "Not declared. Leave it out unless you know what the view takes."
    """What the schema says if nothing is known."""
    offered: bool = True
    """Whether the schema has a body. One is accepted either way, if the view may read it."""
    renaming_parser: Any = None
    """The JSON parser, if it gives the view other names than a client sends."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    parsed_shape: Shape | None = None
    """The view's fields, if its parser takes them out of some document that `shape` leaves open."""
    writer: Any = None
    """The view's renderer that writes fields as its parser reads them, if that is neither JSON nor a form."""

    @property
    def is_raw(self) -> bool:
        """Whether the body is one file or one text, and not JSON or a form."""
        return not self.json_type and not {FORM, MULTIPART}.intersection(self.media_types)

    def parsed_name(self, key: str) -> str:
        """Return the name that the view gets for a key."""
        names = self.renaming_parser and formats.parsed_names(self.renaming_parser, [key])
        return names.get(key, key) if names else key

    def schema(self) -> dict[str, Any] | None:
        if not self.offered:
            return None
        if self.writer:
            schema = replace(self, writer=None).schema() or {}
            note = joined(schema.get("description"), f"Or send {self.writer.media_type} as text.")
            return {**schema, "type": ["object", "array", "string"], "items": {}, "description": note}
        if self.parsed_shape:
            return self._document_schema(self.parsed_shape)
        if self.certain:
            renderer = Renderer(strict=self.closed, partial=self.partial, spellings=self.spellings)
            return renderer.render(self.shape)
        # The handler may complete or correct the data first, so a guess demands nothing.
        shape, takes = self.shape, "object" if "object" in self.shape.types else "array"
        if len(shape.branches) == 2 and shape.branches[1].items.flat == shape.branches[0].flat:
            shape, takes = shape.branches[0], "either"
        renderer = Renderer(strict=False, partial=True, limits=False, spellings=self.spellings)
        schema = renderer.render(shape) if self.described else {}
        if not schema:
            return {"type": ["object", "array"], "items": {}, "description": self.advice}
        notes = [schema.get("description"), "Or send a list of these." if takes == "either" else ""]
        if required := self._required(shape):
            notes.append(f"Probably requires: {listing(required)}.")
        if "anyOf" in schema:
            schema["anyOf"].append({"type": "object"})
        else:
            types = ["array", "object"] if takes == "array" else ["object", "array"]
            schema |= {"type": types, "items": schema.get("items", {})}
        return {**schema, "description": joined(*notes)} if any(notes) else schema

    def _document_schema(self, parsed: Shape) -> dict[str, Any]:
        names = _writable_names(parsed)
        note = f"A whole {self.json_type} document, not bare fields."
        if names and self.described:
            note += f" Its fields: {listing(names, 60)}."
            note += f" Required: {listing(required)}." if (required := self._required(parsed)) else ""
        return {"type": "object", "description": note}

    def _required(self, shape: Shape) -> list[str]:
        shape = shape.items if shape.own_types == ("array",) else shape.leaves[0]
        names = () if self.partial else shape.flat.get("required", ())
        writable = (
            name for name in names if name in shape.fields and not shape.fields[name].flag("readOnly")
        )
        return [self.spellings.get(name, name) for name in writable]


def read_input(route: Route, options: Options, inspector: Inspector | None) -> Input:
    """Describe a route's input. If that fails, the tool takes anything, and the view judges it."""
    build = _view_input if route.patterns else _declared_input
    nothing = inspection.Operation({}, Document(), ())
    if inspector is None:
        return build(route, options, None, nothing)
    try:
        return replace(build(route, options, inspector, inspector.operation()), error=inspector.error)
    except Exception as error:
        return replace(build(route, options, None, nothing), error=error)


def _view_input(route: Route, options: Options, inspector: Inspector | None, operation: Operation) -> Input:
    described = operation.openapi.get("parameters", ())
    params = path_parameters(route, described, operation.document)
    query = query_parameters(route, options, inspector, operation)
    headers = header_parameters(options, described, operation.document)
    body = body_of(route, options, inspector, operation)
    only_reads = route.is_safe if options.read_only_hint is None else options.read_only_hint
    parts = {
        "params": params.schema(),
        "query": query.schema(),
        "headers": headers.schema(),
        "body": body and body.schema(),
        "fields": _FIELDS if only_reads else None,
    }
    return Input(params=params, query=query, headers=headers, body=body, schema=_joined(parts))


def _declared_input(
    route: Route, options: Options, inspector: Inspector | None, operation: Operation
) -> Input:
    is_whole = inspector is not None and not inspector.error
    content = operation.openapi.get("requestBody", {}).get("content", {})
    nothing = {"type": "object", "properties": {}, "additionalProperties": not is_whole}
    shape = operation.document.shape(next((each["schema"] for each in content.values()), nothing))
    body = Body(shape, (_JSON,), _JSON, certain=True, closed=is_whole and not options.allow_unknown)
    schema = {"properties": {}, **(body.schema() or {}), "type": "object"}
    schema.pop("description", None)
    return Input(body=body, schema=schema, has_parts=False)


def body_of(route: Route, options: Options, inspector: Inspector | None, operation: Operation) -> Body | None:
    """Describe a route's body. With no inspector, as when the view fails to start, it takes anything."""
    if route.is_safe:
        return None
    document = operation.document
    content = operation.openapi.get("requestBody", {}).get("content", {})
    parsers = inspector.view.get_parsers() if inspector else [JSONParser()]
    parser = _json_parser(parsers, content)
    json_type = parser and parser.media_type
    raw = next((content[each].get("schema") for each in (json_type, *content) if each in content), None)
    body = Body(document.shape(raw or ANYTHING), tuple(each.media_type for each in parsers), json_type)

    standard = routes.is_standard(route)
    declared = inspector is not None and not inspector.guessed
    is_whole = inspector is not None and not inspector.error
    if raw is None and is_whole and (declared or (standard and route.method == "DELETE")):
        nothing = document.shape({"type": "object", "properties": {}, "additionalProperties": False})
        return body if options.allow_unknown else replace(body, shape=nothing, offered=False)
    if body.is_raw and inspector and not body.shape.is_file and body.shape.fields:
        body = replace(body, writer=formats.writer_for(parsers, inspector.view))
    if body.is_raw and parsers and not body.writer:
        upload = body.shape.is_file or isinstance(parsers[0], FileUploadParser)
        names = _writable_names(body.shape) if inspector and inspector.needs_serializer else []
        about = joined(f"Text of type {parsers[0].media_type}", f"Its fields: {listing(names, 60)}.")
        text = {**_TEXT, "description": about} if names else _TEXT
        return replace(body, shape=document.shape(_FILE if upload else text), certain=True)
    if inspector is None:
        return body
    if route.method == "DELETE" and routes.bulk_action(route):
        body = replace(body, advice='Not declared. Probably a list such as [{"id": 1}, {"id": 2}].')
    # A serializer that is chosen by the data may differ from one call to the next.
    by_data = not inspector.serializer_reads.isdisjoint(("data", "POST", "FILES"))
    serializes = standard or routes.overrides_write(route)
    certain = is_whole and raw is not None and (declared or (serializes and not by_data))
    takes_more = options.allow_unknown or not (
        declared or routes.only_drf_follows(route, inspector.serializer)
    )
    body = replace(
        body,
        certain=certain,
        described=inspector.needs_serializer,
        closed=certain and not takes_more,
        partial=route.method == "PATCH" and not declared,
        whole=not declared and routes.standard_action(route) in ("create", "update"),
    )
    return _for_parser(body, parser, inspector.view) if parser else body


def _writable_names(shape: Shape) -> list[str]:
    return [name for name, each in shape.fields.items() if not each.flag("readOnly")]


def _for_parser(body: Body, parser: Any, view: Any) -> Body:
    """Adapt a body to a parser that renames its fields, or takes them out of a larger document."""
    if type(parser).parse is JSONParser.parse:
        return body
    names = list(field_names(body.shape))
    if formats.parsed_names(parser, names or ["name"]) is None:
        if not any(ACCEPTS in leaf.flat for leaf in body.shape.leaves):
            # The schema is of the document itself.
            return body
        return replace(
            body, shape=body.shape.document.shape(ANYTHING), parsed_shape=body.shape, certain=False
        )
    # Clients send a field under the name that they get it by, if the parser knows that name.
    rendered = formats.rendered_names(view, names) or {}
    parsed = formats.parsed_names(parser, rendered.values()) or {}
    legal = aliases_for(rendered.values())
    spellings = {name: key for name, key in rendered.items() if parsed.get(key) == name != key == legal[key]}
    return replace(body, renaming_parser=parser, spellings=spellings)


def _json_parser(parsers: Iterable[Any], content: Any) -> Any:
    found = [each for each in parsers if isinstance(each, JSONParser) or "json" in each.media_type]
    # `@extend_schema(request={media_type: …})` may name fewer types than the view has parsers for.
    named = [each for each in parsers if each.media_type in content]
    return next((each for each in found if not named or each in named), None)


def _joined(parts: dict[str, Any]) -> dict[str, Any]:
    properties = {name: part for name, part in parts.items() if part}
    schema: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [name for name, part in properties.items() if name != "fields" and _is_required(part)]:
        schema["required"] = required
    return schema


def _is_required(part: dict[str, Any]) -> bool:
    if "anyOf" in part:
        return all(map(_is_required, part["anyOf"]))
    return bool(part.get("required")) or part.get("type") in ("array", "string")
