"""Values that were sent as another type than the schema asks for.

Each is read as DRF would read it, so an approval rule and a person see what the view will act on.
"""

import math
import re
from contextlib import suppress
from typing import Any

from rest_framework.fields import BooleanField

from kizuna_tools.calls.arguments.limits import decoded
from kizuna_tools.catalog.schemas.shapes import Shape, type_of

MAX_NUMBER_CHARS = 1000


def converted(value: Any, shape: Shape, depth: int) -> Any:
    """The value in a type that the shape allows, or as it came if there is none, for the view to judge."""
    types = shape.types
    if type_of(value) in types:
        return value
    if isinstance(value, str):
        return _from_text(value, types, depth)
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
                return number if math.isfinite(number := float(word)) else text
        if "boolean" in types and word.lower() in BooleanField.TRUE_VALUES | BooleanField.FALSE_VALUES:
            return word.lower() in BooleanField.TRUE_VALUES
    if word.startswith(("{", "[", "null")):
        with suppress(ValueError):
            return value if type_of(value := decoded(word, depth)) in types else text
    return text
