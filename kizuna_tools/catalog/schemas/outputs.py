"""What a tool's successful response holds."""

from dataclasses import dataclass
from typing import Any

from kizuna_tools.catalog import handlers
from kizuna_tools.catalog.declarations import Declared
from kizuna_tools.catalog.schemas.inspector import Operation, inspect_route
from kizuna_tools.catalog.schemas.rendering import Renderer
from kizuna_tools.catalog.schemas.standins import PERSONAL
from kizuna_tools.catalog.schemas.variants import Described
from kizuna_tools.targets.routes import Route

_NOTHING = {"type": "null"}


@dataclass(frozen=True, kw_only=True)
class Output(Described):
    schema: dict[str, Any] | None = None


def read_output(route: Route, declared: Declared | None, request: Any) -> Output:
    if declared and declared.output is None:
        return Output()
    try:
        operation = inspect_route(route, declared, "response", request)
        # A client may reject a result that misses the schema, so a guess is worse than none.
        if operation.guessed and not handlers.is_standard(route):
            return Output()
        return Output(schema=_schema(operation), personal=bool(operation.reads & PERSONAL))
    except Exception as error:
        return Output(error=error, personal=request is None and isinstance(error, AttributeError | TypeError))


def _schema(operation: Operation) -> dict[str, Any] | None:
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
    return None if shape.is_file else Renderer(output=True, strict=False).render(shape)
