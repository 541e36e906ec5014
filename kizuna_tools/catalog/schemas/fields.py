"""What a serializer's fields show that drf-spectacular's schemas of them do not."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from drf_spectacular.drainage import get_override
from drf_spectacular.extensions import OpenApiSerializerExtension, OpenApiSerializerFieldExtension
from drf_spectacular.utils import OpenApiRequest, OpenApiResponse
from rest_framework import serializers

from kizuna_tools.catalog.observation import WatchedDict

_DRF_MODULES = {
    each.__module__ for each in (serializers.Field, serializers.RelatedField, serializers.Serializer)
}


def signature(field: Any, depth: int = 4) -> tuple[Any, ...]:
    """All that a serializer's schema is made from, at a fraction of the cost of making it."""
    if isinstance(field, dict):
        return tuple((str(key), signature(each, depth)) for key, each in field.items())
    if isinstance(field, OpenApiRequest | OpenApiResponse):
        return signature(getattr(field, "request", None) or getattr(field, "response", None), depth)
    if not isinstance(field, serializers.Field):
        return ()
    names = ("max_length", "min_length", "min_value", "max_value", "decimal_places", "help_text", "label")
    own = [getattr(field, name, None) for name in names]
    own += [field.field_name, field.read_only, field.write_only, field.required, field.allow_null]
    own += [None if callable(field.default) else field.default]
    if not isinstance(field, serializers.RelatedField | serializers.ManyRelatedField):
        own.append(getattr(field, "choices", None))
    is_proxy = isinstance(field, serializers.Serializer) and OpenApiSerializerExtension.get_match(field)
    inner: Any = ()
    if depth and isinstance(field, serializers.Serializer):
        with suppress(Exception if is_proxy else ()):  # type: ignore[arg-type]
            inner = field.fields.values()
    elif depth and hasattr(field, "child"):
        inner = [field.child]
    return type(field).__qualname__, str(own), *(signature(each, depth - 1) for each in inner)


def also_read(fields: Mapping[str, Any]) -> list[str]:
    """The names that fields look up besides their own, as an amount of money looks up its currency."""
    data = WatchedDict()
    for field in fields.values():
        if not field.read_only and type(field).get_value.__module__ not in _DRF_MODULES:
            with suppress(Exception):
                field.get_value(data)
    names = (name for name in data.lookups.names if isinstance(name, str))
    return [name for name in names if name not in fields or fields[name].read_only]


def is_guessed_text(field: Any, schema: Mapping[str, Any]) -> bool:
    """drf-spectacular says "string" of a field that it does not know, which may as well hold an object."""
    base = next((each for each in type(field).__mro__ if each.__module__ in _DRF_MODULES), None)
    return (
        base in (serializers.Field, serializers.RelatedField)
        and schema.get("type") == "string"
        and not schema.keys() & {"format", "enum", "pattern"}
        and not (get_override(field, "field") or OpenApiSerializerFieldExtension.get_match(field))
    )


def reads_in_own_way(field: Any) -> bool:
    return getattr(inspect.getmodule(type(field).to_internal_value), "__name__", "") not in _DRF_MODULES


def may_be_skipped(field: Any) -> bool:
    """DRF leaves a read-only field out when its source is missing: a null relation, or an annotation."""
    if not field.read_only or field.allow_null or field.default is not serializers.empty:
        return False
    model = getattr(getattr(field.parent, "Meta", None), "model", None)
    return len(field.source_attrs) > 1 or bool(
        model and any(not hasattr(model, name) for name in field.source_attrs)
    )
