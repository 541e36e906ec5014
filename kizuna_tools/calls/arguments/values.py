"""JSON values as a model sends them: bounded in size and depth, and read in the type that a schema asks for.

Each is read as DRF would read it, so an approval rule and a person see what the view will act on.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from rest_framework.fields import BooleanField

from kizuna_tools.catalog.schemas.shapes import JSON_TYPES, Shape
from kizuna_tools.conf import conf
from kizuna_tools.values.problems import Refusal

MAX_NUMBER_CHARS = 1000


class _Encoder(DjangoJSONEncoder):
    def default(self, o: Any) -> Any:
        return dict(o) if isinstance(o, Mapping) else super().default(o)


_encode = _Encoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def to_json(value: Any) -> bytes:
    return _encode(value).encode()


def bounded(value: Any, depth: int = 0) -> Any:
    """A copy of a value that lies `depth` levels down in the input, made of JSON's own types."""
    try:
        data = to_json(value)
    except RecursionError:
        raise _too_deep() from None
    except UnicodeEncodeError:
        raise Refusal(400, "The input holds half of a surrogate pair, which is not valid Unicode.") from None
    except (TypeError, ValueError) as error:
        raise Refusal(400, f"The input is not JSON: {error}.") from None
    if len(data) > (limit := conf.MAX_INPUT_BYTES):
        raise Refusal(
            413, f"The input is {len(data):,} bytes, and the limit is {limit:,}. Send less at a time."
        )
    room = conf.MAX_INPUT_DEPTH - depth
    if data.count(b"{") + data.count(b"[") > room and is_deeper(value, room):
        raise _too_deep()
    return json.loads(data)


def decoded(text: str, depth: int) -> Any:
    """The value in JSON text. Raises `ValueError` if it is not JSON."""
    try:
        return bounded(json.loads(text), depth)
    except RecursionError:
        raise _too_deep() from None


def as_object(value: Any, label: str) -> dict[str, Any]:
    """An object, given as one, as JSON text, or as any kind of nothing."""
    if isinstance(value, str) and value.strip():
        try:
            value = decoded(value, 1)
        except ValueError as error:
            raise not_json(label, error) from None
    elif isinstance(value, str):
        return {}
    if isinstance(value, dict):
        return value
    if value is None or value == []:
        return {}
    raise Refusal(400, f"{label} must be a JSON object, not a value of type {JSON_TYPES[type(value)]}.")


def not_json(label: str, error: ValueError) -> Refusal:
    return Refusal(400, f"{label} must be a JSON object, but is text that is not valid JSON: {error}.")


def converted(value: Any, shape: Shape, depth: int, *, exact: bool = False) -> Any:
    """The value in a type that the shape allows, or as it came if there is none, for the view to judge.

    `exact` is for a value that the project's own code reads, to which "007" or "yes" may mean something else.
    """
    types = shape.types
    if JSON_TYPES[type(value)] in types:
        return value
    if isinstance(value, str):
        read = _from_text(value, types, depth)
        is_respelled = isinstance(read, int) and as_text(read) != value.strip().lower().removesuffix(".0")
        return value if exact and is_respelled else read
    if isinstance(value, float) and value.is_integer() and "integer" in types:
        return int(value)
    if isinstance(value, int | float) and value in (0, 1) and "boolean" in types:
        return bool(value)
    return value


def as_text(value: Any) -> str:
    """A number, a boolean or a string as it is written in a URL or a form."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _from_text(text: str, types: frozenset[str], depth: int) -> Any:
    word = text.strip()
    if len(word) <= MAX_NUMBER_CHARS:
        if "integer" in types:
            with suppress(ValueError):
                return int(word if "number" in types else re.sub(r"\.0*$", "", word))
        if "number" in types:
            with suppress(ValueError):
                # A decimal field keeps more digits than a float has.
                is_exact = math.isfinite(number := float(word)) and Decimal(repr(number)) == Decimal(word)
                return number if is_exact else text
        if "boolean" in types and word.lower() in BooleanField.TRUE_VALUES | BooleanField.FALSE_VALUES:
            return word.lower() in BooleanField.TRUE_VALUES
    if word.startswith(("{", "[", "null")):
        with suppress(ValueError):
            value = decoded(word, depth)
            return value if JSON_TYPES[type(value)] in types else text
    return text


def is_deeper(value: Any, room: int) -> bool:
    """Whether lists and objects are nested more than `room` levels deep. It does not recurse."""
    level = [value]
    for _ in range(room + 1):
        level = [each for each in level if isinstance(each, dict | list | tuple)]
        if not level:
            return False
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return True


def _too_deep() -> Refusal:
    return Refusal(400, f"The input is nested more than {conf.MAX_INPUT_DEPTH} levels deep. Flatten it.")
