"""Find what a view's parser and renderer do to data, by passing samples through them."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import product
from typing import Any

from django.utils.encoding import force_bytes
from rest_framework.exceptions import APIException
from rest_framework.parsers import JSONParser
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response

Renames = Mapping[str, str]


def parsed_names(parser: Any, names: Iterable[str]) -> Renames | None:
    """Return the name that the view gets for each key, or None if the parser wants a whole document."""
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
    """Return the key that a client gets for each field, or None if the renderer reshapes the data."""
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


def writer_for(parsers: Iterable[Any], view: Any) -> Any:
    """Find a renderer of the view whose output one of its parsers reads back unchanged."""
    sample = {"name": "value", "rows": [{"name": "value"}]}
    for parser, renderer in product(parsers, view.get_renderers()):
        if parser.media_type == renderer.media_type:
            with suppress(Exception):
                stream = BytesIO(written(renderer, sample))
                if parser.parse(stream, parser.media_type, {"encoding": "utf-8"}) == sample:
                    return renderer
    return None


def written(renderer: Any, data: Any) -> bytes:
    return force_bytes(renderer.render(data, renderer.media_type, {}))


def _sample(names: Iterable[str]) -> dict[str, str]:
    return {name: f"value {index}" for index, name in enumerate(dict.fromkeys(names))}


def _renames(sample: Mapping[str, str], result: Any) -> Renames | None:
    if not isinstance(result, Mapping):
        return None
    keys = {value: key for key, value in result.items() if isinstance(value, str)}
    # Two spellings of one name come out as one key.
    found = {name: keys[value] for name, value in sample.items() if value in keys}
    return found if len(keys) == len(result) == len(set(found.values())) and (found or not sample) else None
