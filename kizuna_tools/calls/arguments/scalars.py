"""Values that were sent as another type than the schema asks for.

Each is read as DRF would read it, so an approval rule and a person see what the view will act on.
"""

import math
import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from rest_framework.fields import BooleanField

from kizuna_tools.calls.arguments.limits import decoded
from kizuna_tools.catalog.schemas.shapes import Shape, type_of

MAX_NUMBER_CHARS = 1000


def converted(value: Any, shape: Shape, depth: int, *, exact: bool = False) -> Any:
    """The value in a type that the shape allows, or as it came if there is none, for the view to judge.

    `exact` is for a value that the project's own code reads, to which "007" or "yes" may mean something else.
    """
    types = shape.types
    if type_of(value) in types:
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
            return value if type_of(value := decoded(word, depth)) in types else text
    return text
