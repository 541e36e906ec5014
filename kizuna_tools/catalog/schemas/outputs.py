"""Describe what a tool returns, where its view says so for certain."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kizuna_tools.catalog.schemas import formats
from kizuna_tools.catalog.schemas.cache import Described
from kizuna_tools.catalog.schemas.rendering import Renderer
from kizuna_tools.catalog.schemas.shapes import field_names

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

_NOTHING = {"type": "null"}


@dataclass(frozen=True, kw_only=True)
class Output(Described):
    """The JSON Schema of a tool's result, if it is known."""

    schema: dict[str, Any] | None = None


def read_output(inspector: Inspector | None) -> Output:
    # A client may reject a result that misses the schema, so a guess or a part is worse than none.
    if inspector is None or not inspector.needs_serializer:
        return Output()
    try:
        schema = _schema(inspector, inspector.operation())
    except Exception as error:
        return Output(error=error)
    return Output(error=inspector.error) if inspector.error else Output(schema=schema)


def _schema(inspector: Inspector, operation: Operation) -> dict[str, Any] | None:
    bodies = []
    for status, response in operation.openapi.get("responses", {}).items():
        if str(status).startswith("2"):
            content = response.get("content") or {}
            found = [each.get("schema") for media_type, each in content.items() if "json" in media_type]
            if content and not (found and found[0]):
                return None
            bodies.append(found[0] if found else _NOTHING)
    if all(body is _NOTHING for body in bodies):
        return None
    shape = operation.document.shape(*bodies)
    spellings = formats.rendered_names(inspector.view, [*field_names(shape)] or ["name"])
    if shape.is_file or (spellings is None and inspector.guessed):
        return None
    # A serializer that reads the query may leave out any field.
    varies = bool(inspector.watched.query.names)
    return Renderer(output=True, strict=False, partial=varies, spellings=spellings or {}).render(shape)
