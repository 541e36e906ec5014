"""What a view's code reads from a request without declaring it."""

import dis
from collections.abc import Iterable, Iterator
from inspect import getattr_static, isfunction
from itertools import pairwise
from types import CodeType
from typing import Any

from kizuna_tools.catalog.handlers import own_code
from kizuna_tools.targets.routes import Route

_ACTIONS = ("get", "post", "put", "patch", "delete", "list", "create", "update")
_QUERY = ("query_params", "GET")
_QUERY_HOOKS = (
    *("initialize_request", "initial", "get_queryset", "filter_queryset", "get_object"),
    *("get_serializer", "get_serializer_class", "get_serializer_context"),
)
_WRITE_HOOKS = ("perform_create", "perform_update", "perform_acreate", "perform_aupdate")
_FIELD_HOOKS = ("__init__", "get_fields", "get_field_names", "get_extra_kwargs")
_VALIDATION_HOOKS = ("to_internal_value", "validate", "create", "update", "save")


def query_reads(route: Route) -> tuple[list[str], bool]:
    """The names in `request.query_params.get("name")` and its like, and whether any read has no such name."""
    codes = list(_reachable(route.view, (route.action, *_QUERY_HOOKS)))
    backends = route.initkwargs.get("filter_backends", getattr(route.view, "filter_backends", ()))
    for backend in backends if isinstance(backends, list | tuple) else ():
        if isinstance(backend, type) and not _describes_itself(backend):
            codes += _reachable(backend, ["filter_queryset"])
    found = [name for code in codes for name in _query_names(code)]
    return list(dict.fromkeys(filter(None, found))), None in found


def saves_raw_data(route: Route) -> bool:
    """Whether a hook of DRF's own create or update goes past the serializer to the body."""
    return any(map(_reads_raw_data, _reachable(route.view, _WRITE_HOOKS)))


def takes_more(serializer: type, *, updates: bool) -> bool:
    """Whether a serializer may take fields that a blank instance of it does not have."""
    if updates and any("instance" in code.co_names for code in _reachable(serializer, _FIELD_HOOKS)):
        return True
    return any(map(_reads_raw_data, _reachable(serializer, _VALIDATION_HOOKS)))


def _describes_itself(backend: type) -> bool:
    return hasattr(backend, "get_filterset_class") or any(
        own_code(backend, "get_schema_operation_parameters")
    )


def _reachable(owner: type, names: Iterable[str]) -> Iterator[CodeType]:
    """The project's own code for these methods, and for the class's other methods that they mention."""
    todo = list(dict.fromkeys(names))
    for name in todo:
        for code in own_code(owner, name):
            yield code
            todo += [each for each in code.co_names if each not in todo and _is_own_method(owner, each)]


def _is_own_method(owner: type, name: str) -> bool:
    """An action that shares its name with a mere attribute, such as `objects.create`, is not followed."""
    return name not in _ACTIONS and isfunction(getattr_static(owner, name, None))


def _reads_raw_data(code: CodeType) -> bool:
    if "data" not in code.co_names:
        return "initial_data" in code.co_names
    values = [value for opname, value in _steps(code) if opname.startswith("LOAD")]
    return "initial_data" in values or ("request", "data") in pairwise(values)


def _query_names(code: CodeType) -> Iterator[str | None]:
    if set(_QUERY).isdisjoint(code.co_names):
        return
    steps, aliases = _steps(code), set()
    for at, (opname, value) in enumerate(steps[:-1]):
        if not ((opname == "LOAD_ATTR" and value in _QUERY) or (opname == "LOAD_FAST" and value in aliases)):
            continue
        after, given = steps[at + 1]
        if after == "STORE_FAST":
            aliases.add(given)
        elif after == "CONTAINS_OP":
            yield next(
                (each for name, each in steps[at::-1] if name == "LOAD_CONST" and _is_text(each)), None
            )
        else:
            yield given if after == "LOAD_CONST" and _is_text(given) else None


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _steps(code: CodeType) -> list[tuple[str, Any]]:
    """Instructions and their values, with those that newer Pythons fuse taken apart."""
    steps = []
    for step in dis.get_instructions(code):
        if "FAST" in step.opname:
            names = step.argval if isinstance(step.argval, tuple) else [step.argval]
            verbs = [word for word in step.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
            steps += [(f"{verb}_FAST", name) for verb, name in zip(verbs, names, strict=False)]
        elif step.argval not in ("get", "getlist") and step.opname != "EXTENDED_ARG":
            steps.append((step.opname, step.argval))
    return steps
