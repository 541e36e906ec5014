"""Write an input's JSON Schema as one short line, for a model that reads it as text."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from django.utils import translation
from rest_framework import filters, pagination

from kizuna_tools.catalog.names import snake_case

NOTATION = "In the input, * marks what is required, and names that are joined by commas have the same type."

_MORE = "…"
_BRIEF_CHOICES = 8
_BRIEF_CHARS = 30
_LIMITS = ("min", "max", "exclusive", "pattern")
_STRUCTURE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_SHORT_TYPES = {"integer": "int", "boolean": "bool"}
_SHORT_KEYWORDS = {"minimum": "min", "maximum": "max"}
# What DRF says of these parameters is no more than their names do.
_SELF_EVIDENT = {
    "page": pagination.PageNumberPagination.page_query_description,
    "page_size": pagination.PageNumberPagination.page_size_query_description,
    "limit": pagination.LimitOffsetPagination.limit_query_description,
    "offset": pagination.LimitOffsetPagination.offset_query_description,
    "search": filters.SearchFilter.search_description,
    "ordering": filters.OrderingFilter.ordering_description,
}


def outline(schema: Mapping[str, Any], name: str = "") -> str:
    """Write a schema much as a TypeScript type, as in `{title*,note:string(maxLength 80); tags:int[]}`.

    Every name, type, choice and limit is kept. So is every description that adds to the field's `name`.
    """
    types = "|".join(dict.fromkeys(_alternatives(schema))) or "any"
    keywords = (
        f"{_SHORT_KEYWORDS.get(key, key)} {_literal(value)}"
        for key, value in schema.items()
        if key not in (*_STRUCTURE, "format", "description")
    )
    notes = ", ".join(filter(None, (*keywords, _description(schema.get("description", ""), name))))
    return f"{types}({notes})" if notes else types


def abridged(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return an input's schema without the limits, long texts and long lists of choices of optional fields.

    An ellipsis marks each text or list that is cut. A view itself names the limit that an input breaks.
    """
    parts = schema.get("properties", {})
    # The body of a partial update is optional, and what is said of it still bears on every call.
    short = {name: _abridged(part, name, is_optional=name != "body") for name, part in parts.items()}
    return {**schema, "properties": short}


def _abridged(schema: Mapping[str, Any], name: str, *, is_optional: bool) -> dict[str, Any]:
    short = {key: value for key, value in schema.items() if not (is_optional and key.startswith(_LIMITS))}
    if is_optional and len(text := _description(schema.get("description", ""), name)) > _BRIEF_CHARS:
        sentence = text.partition(". ")[0]
        short["description"] = f"{sentence}{_MORE}" if len(sentence) <= _BRIEF_CHARS else _MORE
    if is_optional and len(schema.get("enum", ())) > _BRIEF_CHOICES:
        short["enum"] = [*schema["enum"][:2], ...]
    if "items" in schema:
        short["items"] = _abridged(schema["items"], name, is_optional=is_optional)
    if "anyOf" in schema:
        short["anyOf"] = [_abridged(each, name, is_optional=is_optional) for each in schema["anyOf"]]
    if "properties" in schema:
        short["properties"] = {
            key: _abridged(each, key, is_optional=key not in schema.get("required", ()))
            for key, each in schema["properties"].items()
        }
    return short


def _alternatives(schema: Mapping[str, Any]) -> list[str]:
    if "enum" in schema or "const" in schema:
        return [_literal(each) for each in schema.get("enum", [schema.get("const")])]
    named = schema.get("type", [])
    branches = [outline(branch) for branch in schema.get("anyOf", ())]
    types = [_type(schema, each) for each in ([named] if isinstance(named, str) else named)]
    # Beside branches, a type with fields holds what they all share.
    return (
        [f"{types[0]}&({'|'.join(branches)})"] if branches and "properties" in schema else branches or types
    )


def _type(schema: Mapping[str, Any], kind: str) -> str:
    if kind == "object":
        return _object(schema)
    if kind == "array":
        items = schema.get("items", {})
        return f"({outline(items)})[]" if len(_alternatives(items)) > 1 else f"{outline(items)}[]"
    return str(schema.get("format", kind)) if kind == "string" else _SHORT_TYPES.get(kind, kind)


def _object(schema: Mapping[str, Any]) -> str:
    names_by_type: dict[str, list[str]] = defaultdict(list)
    for name, each in schema.get("properties", {}).items():
        names_by_type[outline(each, name)].append(f"{name}*" if name in schema.get("required", ()) else name)
    others = schema.get("additionalProperties", True)
    if isinstance(others, Mapping):
        names_by_type[outline(others)].append("[any key]")
    fields = "; ".join(f"{','.join(names)}:{kind}" for kind, names in names_by_type.items())
    return f"{{{fields}}}" if fields or others is False else "object"


def _description(text: str, name: str) -> str:
    """Return a description without what repeats the name: "Site (slug)" says only "slug" of `site`."""
    with translation.override(None):
        if text == _SELF_EVIDENT.get(name):
            return ""
    own = set(snake_case(name).split("_"))
    label, _bracket, remark = text.partition(" (")
    if remark.endswith(")") and "(" not in remark and own.issuperset(snake_case(label).split("_")):
        text = remark.removesuffix(")")
    return (
        "" if own.issuperset(snake_case(text).split("_")) and text[:1].isalpha() else text.removesuffix(".")
    )


def _literal(value: Any) -> str:
    if value is ...:
        return _MORE
    # A result is JSON, in which a double quote costs a backslash too.
    if isinstance(value, str) and "'" not in value:
        return f"'{value}'"
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    return json.dumps(value, ensure_ascii=False)
