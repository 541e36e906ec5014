"""Refuse input that would get at a hidden field: by filtering on it, or by overwriting it unseen.

A view's declarations show most filters on hidden fields beforehand. One that is written as code shows
only in the view's SQL, so that is watched.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode
from uuid import uuid4

from django.core.exceptions import PermissionDenied

from kizuna_tools.calls.secrets import HIDDEN, SealBroken, seal, unseal
from kizuna_tools.catalog.hidden import HiddenFields, HiddenFilters, looks_secret
from kizuna_tools.catalog.names import Path, dotted
from kizuna_tools.catalog.schemas.shapes import Shape
from kizuna_tools.dispatch.request import Parts
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.runtime import wrapping_queries
from kizuna_tools.types import Refusal

_COLUMN = r"""(?:["`]\w+["`]|\w+)\.["`]\w+["`]"""
_ONLY_FETCHED = re.compile(
    rf"(?:SELECT|DISTINCT|GROUP BY|,) {_COLUMN}(?=,| FROM | AS | HAVING | ORDER | LIMIT |$)"
)
_CONDITION_BREAK = re.compile(r"(?<!BETWEEN %s) AND | (?:OR|FROM|WHERE|HAVING|ORDER BY) ")
_USE = re.compile(r"""(["`]?\w+["`]?)\.["`](\w+)["`] ?([^\s,]*)""")
_ALIAS = re.compile(r"[a-z]\d+")
_EXACT = ("=", "IS")
_MAX_USUAL_USES = 1000
# DRF's cursor is a query in base64, which begins with `o=`, `r=1` or `p=`.
_CURSOR = re.compile(r'(?<=[="])(?:bz0|cj0x|cD[01])[\w+/=%]+')

T = TypeVar("T")


def check_query(query: str, hidden: HiddenFilters) -> None:
    """Raise `Refusal` for a name or a value that is known to use a hidden field."""
    for name, value in parse_qsl(query, keep_blank_values=True):
        if field := hidden.behind_name(name) or hidden.behind_value(name, value):
            raise _refusal(f"query.{name[:200]}", field)


def check_copied_marks(body: Any, hidden: HiddenFields, *, is_update: bool) -> None:
    """Raise `Refusal` for `[hidden]` that was copied from a result, and would replace what it stands for."""
    for path, value in _leaves(body, ("body",)):
        if not (isinstance(value, str) and HIDDEN in value):
            continue
        if is_update or any(isinstance(key, str) and hidden.may_cover(key) for key in path):
            raise Refusal(
                400,
                f"{dotted(path)} has “{HIDDEN}”, which would overwrite a secret that you cannot "
                "read. Leave the field out, with a partial update if need be.",
            )


def check_chosen_keys(body: Any, shape: Shape, hidden: HiddenFields) -> None:
    """Raise `Refusal` for a key that looks secret in a field that takes any keys, such as a `JSONField`.

    The card hides a secret, so whoever chooses such a key could have a person approve text unseen.
    """
    for path, value in _leaves(body, ()):
        here, keys = shape, [key for key in path if isinstance(key, str)]
        for index, key in enumerate(keys):
            here = here.items if "array" in here.types and not here.fields else here
            if key in here.fields and not hidden.covers((key,)):
                here = here.fields[key]
                continue
            chosen = keys[index:] if index and not here.fields else []
            secret = next((each for each in chosen if looks_secret(each, value)), None)
            if secret and not any(map(hidden.names, chosen)):
                raise Refusal(
                    400,
                    f"{dotted(('body', *path))} would be hidden from the person who approves, since "
                    f"“{secret[:200]}” is named like a secret. This tool takes such a key only if it is in "
                    "`redact`. Leave it out.",
                )
            break


def read_guarded(
    parts: Parts,
    hidden: HiddenFilters,
    send: Callable[[Parts], RawResponse],
    send_unfiltered: Callable[[Parts], Any],
) -> RawResponse:
    """Make a read with `send_guarded`. A cursor that holds a hidden value is sealed, and opened again."""
    if not hidden.cursor:
        return send_guarded(parts, hidden, send, send_unfiltered)
    query = parse_qsl(parts.query, keep_blank_values=True)
    try:
        cursors = [
            (name, unseal(f"{text}==", purpose="cursor"))
            for name, text in query
            if name == hidden.cursor and text
        ]
    except (SealBroken, ValueError):
        raise Refusal(400, f"query.{hidden.cursor} is not from a link that this tool gave.") from None
    others = [(name, text) for name, text in query if name != hidden.cursor]
    opened = replace(parts, query=urlencode(others + cursors))
    reply = send_guarded(opened, hidden, send, send_unfiltered, trusted=urlencode(cursors))
    return replace(reply, body=_seal_cursors(reply.body), headers=_seal_cursors(dict(reply.headers)))


def send_guarded(
    parts: Parts,
    hidden: HiddenFilters,
    send: Callable[[Parts], T],
    send_unfiltered: Callable[[Parts], Any],
    trusted: str = "",
) -> T:
    """Send a request, and refuse it at the first SELECT in which its input reaches a hidden column.

    That is a use which the view does not make, with the same values, without the query and the body.
    It is also any but an exact comparison with a value of the path. `trusted` is a part of the query
    that the library wrote.
    """
    is_filtered, path = bool(parts.query or parts.body), set(parts.params.values())

    def tests_path(use: Use) -> bool:
        values = {each.strip("%") for each in use.values}
        return use.operator not in _EXACT and not path.isdisjoint(values)

    def attempt(usual: Counter[Use]) -> tuple[T, list[Use]]:
        refused: list[Use] = []

        def check(uses: Counter[Use]) -> None:
            refused.extend(filter(tests_path, uses))
            if is_filtered:
                refused.extend(uses - usual)
            if refused:
                raise PermissionDenied

        with _watching(hidden, check):
            return send(parts), refused

    reply, refused = attempt(hidden.usual_uses)
    if refused and not any(map(tests_path, refused)):
        usual: Counter[Use] = Counter()
        with _watching(hidden, usual.__ior__):
            # No cache has a response for a new query.
            send_unfiltered(replace(parts, query=f"_={uuid4().hex}&{trusted}", body=b""))
        if not trusted:
            known: Counter[Use] = hidden.usual_uses if len(hidden.usual_uses) < _MAX_USUAL_USES else Counter()
            hidden.usual_uses = known | Counter([use for use in usual.elements() if not tests_path(use)])
        reply, refused = attempt(usual)
    if refused:
        raise _refusal("This input", refused[0].field)
    return reply


class Use(NamedTuple):
    """One place where a SELECT compares, orders by or computes with a hidden column."""

    field: str
    operator: str
    values: tuple[str, ...]


def _watching(hidden: HiddenFilters, check: Callable[[Counter[Use]], Any]) -> AbstractContextManager[None]:
    """Pass the uses of hidden columns in each statement to `check`, before the statement runs."""

    def watch(execute: Any, sql: Any, params: Any, *args: Any) -> Any:
        if uses := Counter(_uses(str(sql), params, hidden)):
            check(uses)
        return execute(sql, params, *args)

    return wrapping_queries(watch)


def _uses(sql: str, params: Any, hidden: HiddenFilters) -> Iterator[Use]:
    if not sql.lstrip("( \n").startswith(("SELECT", "WITH")):
        return
    # A statement with thousands of parameters is too large to keep.
    parse = _columns_in if len(sql) < 10_000 else _columns_in.__wrapped__
    for table, column, operator, bound in parse(sql):
        tables = hidden.columns.get(column, {})
        # In a subquery or a second join, Django calls a table `U0` or `T3`.
        field = next(iter(tables.values()), None) if _ALIAS.fullmatch(table) else tables.get(table)
        # Nobody finds a token by guessing it whole, as they could a salary or a PIN.
        if field and not (operator in _EXACT and not hidden.named.names(field.rpartition(".")[2])):
            values = params[bound] if isinstance(params, list | tuple) else ()
            yield Use(field, operator, tuple(map(_comparable, values)))


@lru_cache(maxsize=256)
def _columns_in(sql: str) -> list[tuple[str, str, str, slice]]:
    """List each column that is not only fetched: its table, its operator and its condition's parameters."""
    found, start = [], 0
    for condition in _CONDITION_BREAK.split(_ONLY_FETCHED.sub("", sql)):
        end = start + condition.replace("%%", "").count("%s")
        for table, column, operator in _USE.findall(condition):
            found.append((table.strip('"`').lower(), column.lower(), operator, slice(start, end)))
        start = end
    return found


def _comparable(value: Any) -> str:
    """Write a parameter as text. A time that was read from the clock is written as minutes from now."""
    text = str(value)
    with suppress(ValueError, OverflowError):
        if (moment := datetime.fromisoformat(text)).microsecond:
            return f"now + {round((moment.timestamp() - time.time()) / 60)} minutes"
    return text


def _seal_cursors(value: Any) -> Any:
    text = _CURSOR.sub(lambda found: seal(unquote(found[0]), purpose="cursor").rstrip("="), json.dumps(value))
    return json.loads(text)


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def _refusal(what: str, field: str) -> Refusal:
    return Refusal(
        400,
        f"{what} uses the field “{field[:200]}”, which is hidden from the model. "
        "A hidden field cannot be filtered, ordered or searched by. Leave that out.",
    )
