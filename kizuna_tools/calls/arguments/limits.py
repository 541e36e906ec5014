"""Input is plain JSON of a bounded size and depth before anything else looks at it."""

import json
from collections.abc import Mapping
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder

from kizuna_tools.catalog.schemas.shapes import type_of
from kizuna_tools.conf import conf
from kizuna_tools.values.problems import Refusal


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
    if data.count(b"{") + data.count(b"[") > room and _is_deeper(value, room):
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
    raise Refusal(400, f"{label} must be a JSON object, not a value of type {type_of(value)}.")


def not_json(label: str, error: ValueError) -> Refusal:
    return Refusal(400, f"{label} must be a JSON object, but is text that is not valid JSON: {error}.")


def _is_deeper(value: Any, room: int) -> bool:
    level = [value]
    for _ in range(room + 1):
        level = [each for each in level if isinstance(each, dict | list | tuple)]
        if not level:
            return False
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return True


def _too_deep() -> Refusal:
    return Refusal(400, f"The input is nested more than {conf.MAX_INPUT_DEPTH} levels deep. Flatten it.")
