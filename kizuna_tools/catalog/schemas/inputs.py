"""All that a tool takes: its path parameters, its query, its headers and its body."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kizuna_tools.catalog.options import Options
from kizuna_tools.catalog.schemas import inspection
from kizuna_tools.catalog.schemas.bodies import Body, body_of
from kizuna_tools.catalog.schemas.parameters import (
    Parameters,
    header_parameters,
    path_parameters,
    query_parameters,
)
from kizuna_tools.catalog.schemas.shapes import Document
from kizuna_tools.catalog.schemas.variants import Described
from kizuna_tools.targets.routes import Route

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

_JSON = "application/json"
_NO_PARAMETERS = Parameters({}, {})
_FIELDS = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Return only these fields (of each row), such as id or owner.name.",
}


@dataclass(frozen=True, kw_only=True)
class Input(Described):
    params: Parameters = _NO_PARAMETERS
    query: Parameters = _NO_PARAMETERS
    headers: Parameters = _NO_PARAMETERS
    body: Body | None = None
    schema: dict[str, Any] = field(default_factory=dict)
    has_parts: bool = True
    """False for a declared tool, whose input is its body."""

    def schema_without(self, pinned: frozenset[str]) -> dict[str, Any]:
        """The schema, less the path parameters that the URL pattern knows by these names."""
        free = {alias: each for alias, each in self.params.by_alias.items() if each.name not in pinned}
        if len(free) == len(self.params.by_alias):
            return self.schema
        return _joined({**self.schema["properties"], "params": replace(self.params, by_alias=free).schema()})


def read_input(route: Route, options: Options, inspector: Inspector | None) -> Input:
    """Never raises: what cannot be described takes anything, and the view is the judge."""
    build = _view_input if route.patterns else _declared_input
    nothing = inspection.Operation({}, Document(), ())
    if inspector is None:
        return build(route, options, None, nothing)
    try:
        return replace(build(route, options, inspector, inspector.operation()), error=inspector.error)
    except Exception as error:
        return replace(build(route, options, None, nothing), error=error)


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
