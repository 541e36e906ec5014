"""The body part of a tool's input: how sure its schema is, and how the view wants it sent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rest_framework.parsers import FileUploadParser, JSONParser

from kizuna_tools.catalog import handlers, undeclared
from kizuna_tools.catalog.options import Options
from kizuna_tools.catalog.schemas.inspector import TAKES_MORE, Operation
from kizuna_tools.catalog.schemas.rendering import Renderer
from kizuna_tools.catalog.schemas.shapes import ANYTHING, Document, Shape
from kizuna_tools.catalog.schemas.standins import SITUATIONAL
from kizuna_tools.targets.routes import Route

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_FILE = {"type": "string", "format": "binary"}
_TEXT = {"type": "string"}
_READS_BODY = {"data", "POST", "FILES", "body", "stream", "get_serializer"}


@dataclass(frozen=True)
class Body:
    shape: Shape
    media_types: tuple[str, ...]
    json_type: str | None
    """The one among them that is read as JSON."""
    certain: bool = False
    """Whether the shape is known to be what the view reads. If not, it is only a suggestion."""
    strict: bool = False
    """Whether an unknown field is refused, and a read-only one dropped."""
    partial: bool = False
    whole: bool = False
    """Whether a serializer reads it as a whole object, as in a create or a PUT."""

    @property
    def is_raw(self) -> bool:
        """Whether the body is one file or one text, and not fields."""
        return not self.json_type and not {FORM, MULTIPART}.intersection(self.media_types)

    def schema(self) -> dict[str, Any]:
        schema = Renderer(strict=self.strict, partial=self.partial or not self.certain).render(self.shape)
        if self.certain:
            return schema
        note = "The view does not declare its body"
        note += "; these fields are a guess." if schema else ". Leave it out unless you know what it takes."
        if "anyOf" in schema or schema.get("type") == "array":
            schema = {"anyOf": [schema, {"type": "object"}]}
        else:
            schema |= {"type": ["object", "array"], "items": {}}
        return {**schema, "description": note}


def body_of(route: Route, options: Options, operation: Operation | None) -> Body | None:
    """With no operation, as when drf-spectacular fails, the body is open."""
    standard = handlers.is_standard(route)
    if route.is_safe or (route.method == "DELETE" and standard and not (operation and not operation.guessed)):
        return None
    document = operation.document if operation else Document()
    content = operation.openapi.get("requestBody", {}).get("content", {}) if operation else {}
    parsers = list(route.initkwargs.get("parser_classes", _parsers(route, operation)))
    media_types = tuple(parser.media_type for parser in parsers)
    json_type = _json_type(parsers, content)
    raw = next((content[each].get("schema") for each in (json_type, *content) if each in content), None)

    declared = operation is not None and not operation.guessed
    if declared and raw is None:
        return Body(document.shape(ANYTHING), media_types, json_type) if options.allow_unknown else None
    certain = declared or (standard and raw is not None and not (operation and operation.reads & SITUATIONAL))
    if not certain and not _may_use_serializer(route):
        raw = None
    body = Body(document.shape(raw), media_types, json_type)
    if body.is_raw and parsers:
        upload = body.shape.is_file or issubclass(parsers[0], FileUploadParser)
        return Body(document.shape(_FILE if upload else _TEXT), media_types, None, certain=True)
    takes_more = (operation and TAKES_MORE in operation.reads) or undeclared.saves_raw_data(route)
    strict = certain and not options.allow_unknown and not takes_more
    partial = route.method == "PATCH" and not declared
    whole = not declared and handlers.standard_action(route) in ("create", "update")
    return Body(body.shape, media_types, json_type, certain, strict, partial, whole)


def _parsers(route: Route, operation: Operation | None) -> Iterable[Any]:
    if operation:
        return [type(parser) for parser in operation.view.get_parsers()]
    return route.view.parser_classes if isinstance(route.view.parser_classes, Iterable) else [JSONParser]


def _json_type(parsers: list[Any], content: Any) -> str | None:
    found = [each.media_type for each in parsers if issubclass(each, JSONParser) or "json" in each.media_type]
    # `@extend_schema(request={media_type: …})` may name fewer types than the view has parsers for.
    named = [each.media_type for each in parsers if each.media_type in content]
    return next((each for each in found if not named or each in named), None)


def _may_use_serializer(route: Route) -> bool:
    """An extra action such as `pin` inherits a `serializer_class` that has nothing to do with it."""
    if "serializer_class" in route.initkwargs or not route.actions:
        return True
    action, names = handlers.standard_action(route), handlers.names_in(route)
    if action == "destroy":
        # What else a delete reads from its body, such as a reason, is not the object's fields.
        return "get_serializer" in names
    return action is not None or not _READS_BODY.isdisjoint(names)
