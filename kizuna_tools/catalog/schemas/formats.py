"""What a view's parser and renderer do to JSON, found by passing samples through them."""

import json
from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any

from rest_framework.exceptions import APIException
from rest_framework.parsers import JSONParser
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response

Renames = Mapping[str, str]


def parsed_names(parser: Any, names: Iterable[str]) -> Renames | None:
    """The name that the view gets for each of these keys. None if the parser wants more than plain fields."""
    sample = _sample(names)
    if type(parser).parse is JSONParser.parse:
        return {name: name for name in sample}
    try:
        parsed = parser.parse(BytesIO(json.dumps(sample).encode()), parser.media_type, {"encoding": "utf-8"})
    except (APIException, LookupError):
        return None
    except Exception:
        # It needs a real request, which says nothing about its format. A call's own check will tell.
        return {name: name for name in sample}
    return _renames(sample, parsed)


def rendered_names(view: Any, names: Iterable[str]) -> Renames | None:
    """The key that a client gets for each of these fields. None if the renderer reshapes the data."""
    sample = _sample(names)
    renderers = [each for each in view.get_renderers() if "json" in each.media_type]
    renderers.sort(key=lambda each: each.media_type != JSONRenderer.media_type)
    if not renderers or type(renderers[0]).render is JSONRenderer.render:
        return {name: name for name in sample}
    context = {"view": view, "request": view.request, "response": Response(sample), "args": (), "kwargs": {}}
    try:
        return _renames(sample, json.loads(renderers[0].render(dict(sample), "application/json", context)))
    except Exception:
        return None


def _sample(names: Iterable[str]) -> dict[str, str]:
    return {name: f"value {index}" for index, name in enumerate(dict.fromkeys(names))}


def _renames(sample: Mapping[str, str], result: Any) -> Renames | None:
    if not isinstance(result, Mapping):
        return None
    keys = {value: key for key, value in result.items() if isinstance(value, str)}
    # Two spellings of one name come out as one key.
    found = {name: keys[value] for name, value in sample.items() if value in keys}
    return found if len(keys) == len(result) == len(set(found.values())) and (found or not sample) else None
