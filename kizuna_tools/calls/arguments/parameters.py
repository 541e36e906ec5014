"""The path's values and the query string."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from rest_framework.settings import api_settings

from kizuna_tools.calls.arguments import keys
from kizuna_tools.calls.arguments.limits import to_json
from kizuna_tools.calls.arguments.scalars import as_text, converted
from kizuna_tools.catalog.schemas.parameters import Parameter, Parameters
from kizuna_tools.catalog.schemas.shapes import ANYTHING, Document
from kizuna_tools.targets.routes import not_found
from kizuna_tools.values.problems import Refusal

_ANY = Document().shape(ANYTHING)


def path(given: dict[str, Any], takes: Parameters) -> tuple[dict[str, Any], dict[str, str]]:
    """The cleaned values by alias, and their text by the URL pattern's names."""
    given = _by_alias(given, takes, "params", "path parameter")
    cleaned, texts = {}, {}
    for alias, parameter in takes.by_alias.items():
        value = given.get(alias)
        if isinstance(value, dict | list):
            raise Refusal(400, f"params.{alias} must be one string or number.")
        if value is not None and value != "":
            cleaned[alias] = converted(value, parameter.shape, 2)
            texts[parameter.name] = as_text(cleaned[alias])
        elif parameter.required:
            raise Refusal(400, f"The path parameter “{alias}” is missing. Send it in “params”.")
        elif parameter.default:
            texts[parameter.name] = parameter.default
    if any("\0" in text for text in texts.values()):
        raise not_found({name: text.replace("\0", r"\0") for name, text in texts.items()})
    return cleaned, texts


def query(given: dict[str, Any], takes: Parameters) -> tuple[dict[str, Any], str]:
    """The cleaned filters by alias, and the query string."""
    cleaned: dict[str, Any] = {}
    pairs: list[tuple[str, str]] = []
    for alias, value in _by_alias(given, takes, "query", "filter").items():
        parameter = takes.by_alias.get(alias) or Parameter(alias, _ANY)
        value = _clean_filter(alias, value, parameter)
        if value is not None and value != []:
            cleaned[alias] = value
            pairs += _pairs(alias, value, parameter)
    return cleaned, urlencode(pairs) if pairs else ""


def _by_alias(given: dict[str, Any], takes: Parameters, part: str, kind: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in given.items():
        alias = key if key in takes.by_alias else takes.aliases.get(key, key)
        if value is None:
            continue
        if found.setdefault(alias, value) != value:
            raise keys.given_twice((part,), alias)
    if not takes.is_open and (strays := [key for key in found if key not in takes.by_alias]):
        known = sorted(takes.by_alias, key=lambda alias: not takes.by_alias[alias].offered)
        raise keys.unknown(kind, (part,), strays, known)
    return found


def _clean_filter(alias: str, value: Any, parameter: Parameter) -> Any:
    shape = parameter.shape
    value = converted(value, shape, 2)
    if value is None:
        return None
    if shape.types - {"null"} == {"array"} and not isinstance(value, list):
        splits = parameter.separator and isinstance(value, str)
        value = [] if value == "" else value.split(parameter.separator) if splits else [value]
    if not isinstance(value, list):
        return value
    values = [each for item in value if (each := converted(item, shape.items, 3)) is not None]
    if "array" in shape.types or not values:
        return values
    if parameter.name == api_settings.ORDERING_PARAM:
        return ",".join(map(as_text, values))
    if len(values) > 1:
        # Django would use the last and say nothing.
        raise Refusal(400, f"The filter “{alias}” takes one value, not a list. Make one call for each.")
    return _clean_filter(alias, values[0], parameter)


def _pairs(alias: str, value: Any, parameter: Parameter) -> Iterator[tuple[str, str]]:
    name, separator = parameter.name, parameter.separator
    if isinstance(value, dict) and parameter.style == "deepObject":
        for key, inner in value.items():
            if inner is not None:
                yield from _pairs(alias, inner, Parameter(f"{name}[{key}]", _ANY, style="deepObject"))
        return
    if isinstance(value, dict) and "object" not in parameter.shape.types:
        raise Refusal(400, f"The filter “{alias}” takes a plain value, not an object.")
    values = value if isinstance(value, list) else [value]
    texts = [to_json(each).decode() if isinstance(each, dict | list) else as_text(each) for each in values]
    if separator and isinstance(value, list):
        if any(separator in text for text in texts):
            raise Refusal(
                400, f"A value of the filter “{alias}” has “{separator}”, which separates its values."
            )
        texts = [separator.join(texts)]
    yield from ((name, text) for text in texts)
