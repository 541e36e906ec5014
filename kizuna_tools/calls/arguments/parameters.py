"""The path's values, the query string and the headers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from rest_framework.settings import api_settings

from kizuna_tools.calls.arguments import keys
from kizuna_tools.calls.arguments.values import as_text, converted, to_json
from kizuna_tools.catalog.names import folded
from kizuna_tools.catalog.schemas.parameters import Parameter, Parameters
from kizuna_tools.catalog.schemas.shapes import ANYTHING, Document
from kizuna_tools.targets.routes import not_found
from kizuna_tools.values.problems import Refusal

MAX_HEADER_CHARS = 4096

_ANY = Document().shape(ANYTHING)


def path(
    given: dict[str, Any], takes: Parameters, pinned: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The cleaned values by alias, and their text by the URL pattern's names."""
    given = _by_alias(given, takes, "params")
    if strays := [key for key in given if key not in takes.by_alias]:
        free = (alias for alias, each in takes.by_alias.items() if each.name not in pinned)
        raise keys.unknown("path parameter", ("params",), strays, free)
    cleaned, texts = {}, {}
    for alias, parameter in takes.by_alias.items():
        value = given.get(alias)
        if isinstance(value, dict | list):
            raise Refusal(400, f"params.{alias} must be one string or number.")
        if (fixed := pinned.get(parameter.name)) is not None:
            if value not in (None, "") and as_text(value) != fixed:
                raise Refusal(400, f"params.{alias} is “{fixed}” here, and cannot be changed. Leave it out.")
            value = fixed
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
    for key, value in _by_alias(given, takes, "query").items():
        alias, parameter = _filter_for(key, takes)
        value = _clean_filter(alias, value, parameter)
        if value is not None and value != []:
            if alias in cleaned:
                raise keys.given_twice(("query",), alias)
            cleaned[alias] = value
            pairs += _pairs(alias, value, parameter)
    return cleaned, urlencode(pairs) if pairs else ""


def headers(given: dict[str, Any], takes: Parameters) -> dict[str, str]:
    found = _by_alias({key.lower(): value for key, value in given.items()}, takes, "headers")
    if strays := [key for key in found if key not in takes.by_alias]:
        raise keys.unknown("header", ("headers",), strays, takes.by_alias)
    texts = {name: as_text(value).strip() for name, value in found.items() if value != ""}
    for name, text in texts.items():
        is_plain = text.isascii() and text.isprintable() and not isinstance(found[name], dict | list)
        if not is_plain or len(text) > MAX_HEADER_CHARS:
            limit = f"at most {MAX_HEADER_CHARS} characters"
            raise Refusal(400, f"headers.{name} must be one line of ASCII text, of {limit}.")
    return texts


def _filter_for(key: str, takes: Parameters) -> tuple[str, Parameter]:
    if key in takes.by_alias:
        return key, takes.by_alias[key]
    # Middleware may know `isActive` for `is_active`. It is sent as it was written, and the call is watched.
    alike = [alias for alias in takes.by_alias if folded(alias) == folded(key)]
    if len(alike) == 1:
        return alike[0], replace(takes.by_alias[alike[0]], name=key)
    return key, Parameter(key, _ANY, declared=False)


def _by_alias(given: dict[str, Any], takes: Parameters, part: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in given.items():
        alias = key if key in takes.by_alias else takes.aliases.get(key, key)
        if value is None:
            continue
        if found.setdefault(alias, value) != value:
            raise keys.given_twice((part,), alias)
    return found


def _clean_filter(alias: str, value: Any, parameter: Parameter) -> Any:
    shape = parameter.shape
    value = converted(value, shape, 2, exact="boolean" not in shape.types)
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
    if len(values) > 1 and not parameter.declared:
        return values
    if len(values) > 1:
        # Django would use the last and say nothing.
        raise Refusal(400, keys.ONE_VALUE.format(alias))
    return _clean_filter(alias, values[0], parameter)


def _pairs(alias: str, value: Any, parameter: Parameter) -> Iterator[tuple[str, str]]:
    name, separator = parameter.name, parameter.separator
    if isinstance(value, dict) and parameter.style == "deepObject":
        for key, inner in value.items():
            if inner is not None:
                yield from _pairs(alias, inner, Parameter(f"{name}[{key}]", _ANY, style="deepObject"))
        return
    if isinstance(value, dict) and "object" not in parameter.shape.types and parameter.declared:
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
