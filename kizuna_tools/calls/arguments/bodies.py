"""Clean a body against its shape, at every depth."""

from typing import Any

from kizuna_tools.calls.arguments import keys, limits
from kizuna_tools.calls.arguments.keys import Path
from kizuna_tools.calls.arguments.scalars import converted
from kizuna_tools.catalog.schemas.bodies import Body
from kizuna_tools.catalog.schemas.shapes import Shape

# In a list these say which row is meant, and views that update in bulk read them from the raw data.
_IDENTIFIERS = ("id", "pk")


def clean_body(value: Any, body: Body, path: Path) -> Any:
    wants_text = body.certain and ("string" in body.shape.types or body.shape.is_file)
    if isinstance(value, str) and not wants_text:
        value = _from_text(value, body)
    return _clean(value, body.shape, path, body, root=True) if body.certain else value


def _from_text(text: str, body: Body) -> Any:
    try:
        value = limits.decoded(text, 1)
    except ValueError as error:
        if body.certain or text.lstrip().startswith(("{", "[")):
            raise limits.not_json("“body”", error) from None
        return text
    return value if isinstance(value, dict | list) else text


def _clean(value: Any, shape: Shape, path: Path, body: Body, *, root: bool = False) -> Any:
    if not shape.flat or shape.is_file:
        return value
    value = converted(value, shape, len(path))
    if isinstance(value, list) and "array" in shape.types:
        return [
            _clean(item, shape.items, (*path, index), body, root=root) for index, item in enumerate(value)
        ]
    if isinstance(value, dict) and "object" in shape.types:
        # A nested serializer with its own `to_internal_value` often looks a row up by other keys.
        return _clean_object(value, shape, path, body, judged=root or not shape.is_custom)
    return value


def _clean_object(
    value: dict[str, Any], shape: Shape, path: Path, body: Body, *, judged: bool
) -> dict[str, Any]:
    if (
        judged
        and body.strict
        and shape.is_closed
        and (strays := [key for key in value if key not in shape.names])
    ):
        writable = (shape.aliases[name] for name, each in shape.fields.items() if not each.flag("readOnly"))
        raise keys.unknown("field", path, strays, writable)
    in_list = bool(path) and isinstance(path[-1], int)
    cleaned = {}
    for key, item in value.items():
        name = shape.names.get(key, key)
        alias, field = shape.aliases.get(name, key), shape.fields.get(name, shape.extras)
        if alias in cleaned:
            raise keys.given_twice(path, alias)
        if not (judged and body.strict and field.flag("readOnly")) or (in_list and name in _IDENTIFIERS):
            cleaned[alias] = _clean(item, field, (*path, alias), body)
    return cleaned
