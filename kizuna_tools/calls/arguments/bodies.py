"""Read a body against its shape, at every depth. Nothing is taken out of it."""

from typing import Any

from kizuna_tools.calls.arguments import keys
from kizuna_tools.calls.arguments.keys import Path
from kizuna_tools.calls.arguments.values import converted, decoded, not_json
from kizuna_tools.catalog.schemas.bodies import Body
from kizuna_tools.catalog.schemas.shapes import Shape


def clean_body(value: Any, body: Body, path: Path) -> Any:
    """Each field under its one key and in its own type, so that an approval rule sees what the view will."""
    wants_text = body.writer or (body.certain and ("string" in body.shape.types or body.shape.is_file))
    if isinstance(value, str) and not wants_text:
        value = _from_text(value, body)
    return _clean(value, body.shape, path, body) if body.certain or body.renaming_parser else value


def _from_text(text: str, body: Body) -> Any:
    try:
        value = decoded(text, 1)
    except ValueError as error:
        if body.certain or text.lstrip().startswith(("{", "[")):
            raise not_json("“body”", error) from None
        return text
    return value if isinstance(value, dict | list) else text


def _clean(value: Any, shape: Shape, path: Path, body: Body) -> Any:
    if not shape.flat or shape.is_file or shape.flag("readOnly"):
        return value
    if body.certain:
        value = converted(value, shape, len(path), exact=shape.is_custom)
    if isinstance(value, list) and "array" in shape.types:
        return [_clean(item, shape.items, (*path, index), body) for index, item in enumerate(value)]
    if not (isinstance(value, dict) and "object" in shape.types):
        return value
    cleaned = {}
    for key, item in value.items():
        name: str = shape.names.get(key) or (shape.fields and shape.names.get(body.parsed_name(key))) or key
        alias: str = shape.aliases.get(name) or key
        field = shape.fields.get(name, shape.extras)
        if alias in cleaned:
            raise keys.given_twice(path, alias)
        cleaned[alias] = _clean(item, field, (*path, alias), body)
    return cleaned
