"""All that a tool takes: its path parameters, its query and its body."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kizuna_tools.catalog.declarations import Declared
from kizuna_tools.catalog.options import Options
from kizuna_tools.catalog.schemas.bodies import Body, body_of
from kizuna_tools.catalog.schemas.inspector import Operation, inspect_route
from kizuna_tools.catalog.schemas.parameters import (
    Parameters,
    more_filters,
    path_parameters,
    query_parameters,
)
from kizuna_tools.catalog.schemas.shapes import Document
from kizuna_tools.catalog.schemas.standins import PERSONAL, default_version
from kizuna_tools.catalog.schemas.variants import Described
from kizuna_tools.targets.routes import Route

logger = logging.getLogger("kizuna_tools")

_JSON = "application/json"
_NO_PARAMETERS = Parameters({}, {})


@dataclass(frozen=True, kw_only=True)
class Input(Described):
    params: Parameters = _NO_PARAMETERS
    query: Parameters = _NO_PARAMETERS
    body: Body | None = None
    schema: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    """The operation's summary and description."""

    @cached_property
    def outline(self) -> Any:
        """The names and types in the schema, and nothing that is there to be read."""
        return _outline(self.schema)


def read_input(route: Route, options: Options, declared: Declared | None, request: Any) -> Input:
    """Never raises: a tool that cannot be described takes anything, and its view is the judge."""
    build = _declared_input if declared else _view_input
    try:
        return build(route, options, inspect_route(route, declared, "request", request), request)
    except Exception as error:
        # These are what `request.user.profile` and its like raise when nobody is signed in.
        personal = request is None and isinstance(error, AttributeError | TypeError)
        logger.warning("The input of %s.%s is left open: %r", route.view.__name__, route.action, error)
        return replace(build(route, options, None, request), error=error, personal=personal)


def _declared_input(route: Route, options: Options, operation: Operation | None, request: Any) -> Input:
    raw: Any = {"type": "object", "properties": {}, "additionalProperties": operation is None}
    if operation:
        content = operation.openapi.get("requestBody", {}).get("content", {})
        raw = next((each["schema"] for each in content.values()), raw)
    shape = (operation.document if operation else Document()).shape(raw)
    body = Body(shape, (_JSON,), _JSON, certain=True, strict=not options.allow_unknown)
    schema = {"properties": {}, **body.schema(), "type": "object"}
    personal = bool(operation and operation.reads & PERSONAL)
    return Input(body=body, description=schema.pop("description", ""), schema=schema, personal=personal)


def _view_input(route: Route, options: Options, operation: Operation | None, request: Any) -> Input:
    openapi = operation.openapi if operation else {}
    document = operation.document if operation else Document()
    described = openapi.get("parameters", ())
    params = path_parameters(route, described, document)
    query = query_parameters(route, options, described, document, operation.paging if operation else ())
    if operation is None and route.is_safe:
        query = replace(query, is_open=True)
    body = body_of(route, options, operation)

    reads = (operation.reads if operation and body else frozenset()) & PERSONAL
    reads -= set() if default_version(route) else {"version"}
    if body and reads and (request is None or "version" in reads):
        # The view may know the caller, or the version, better than this does, and take more fields.
        body = replace(body, strict=False)

    parts = {"params": params.schema(), "query": query.schema(), "body": body.schema() if body else None}
    if parts["query"] and options.query is None and not all(each.offered for each in query.by_alias.values()):
        parts["query"]["description"] = more_filters(query)
    properties = {name: part for name, part in parts.items() if part}
    schema: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [name for name, part in properties.items() if _is_required(part)]:
        schema["required"] = required
    texts = dict.fromkeys(str(openapi.get(key) or "").strip() for key in ("summary", "description"))
    description = "\n\n".join(filter(None, texts))
    return Input(
        params=params, query=query, body=body, schema=schema, description=description, personal=bool(reads)
    )


def _is_required(part: dict[str, Any]) -> bool:
    if "anyOf" in part:
        return all(map(_is_required, part["anyOf"]))
    return bool(part.get("required")) or part.get("type") in ("array", "string")


def _outline(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return None
    return [
        # A field's type follows its choices, where it has any.
        "choice" if "enum" in schema else schema.get("type"),
        [[name, _outline(each)] for name, each in sorted(schema.get("properties", {}).items())],
        _outline(schema.get("items")),
        [_outline(each) for each in schema.get("anyOf", ())],
    ]
