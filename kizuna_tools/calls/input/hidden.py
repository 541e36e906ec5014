"""Refuse a query that filters, orders or searches by a hidden field, which would give its values away.

Declarations show most of them beforehand. A filter that is written as code shows only in the view's SQL.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl
from uuid import uuid4

from django.core.exceptions import PermissionDenied
from django.db import connections

from kizuna_tools.calls.input import encoding
from kizuna_tools.catalog.hidden import HiddenFields
from kizuna_tools.catalog.schemas.filters import HiddenFilters
from kizuna_tools.dispatch.request import Parts
from kizuna_tools.targets.templates import HIDDEN
from kizuna_tools.types import Refusal

_COLUMN = r"""(?:["`]\w+["`]|\w+)\.["`]\w+["`]"""
_ONLY_FETCHED = re.compile(
    rf"(?:SELECT|DISTINCT|GROUP BY|,) {_COLUMN}(?=,| FROM | AS | HAVING | ORDER | LIMIT |$)"
)
_USE = re.compile(r"""(["`]?\w+["`]?)\.["`](\w+)["`] ?([^\s,]*)""")
_ALIAS = re.compile(r"[a-z]\d+")

T = TypeVar("T")
Use = tuple[str, ...]
"""A table, a column, and the operator or the direction that follows them in a statement."""


def check_query(query: str, hidden: HiddenFilters) -> None:
    """Raises `Refusal` for a name or a value that is known to use a hidden field."""
    for name, value in parse_qsl(query, keep_blank_values=True):
        if field := hidden.behind_name(name) or hidden.behind_value(name, value):
            raise _refusal(f"query.{name[:200]}", field)


def check_body(value: Any, hidden: HiddenFields, path: encoding.Path = ("body",)) -> None:
    """Raises `Refusal` for `[hidden]` copied from a result, which would overwrite the secret behind it."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            check_body(item, hidden, (*path, key))
    elif value == HIDDEN and any(isinstance(key, str) and hidden.may_cover(key) for key in path):
        raise Refusal(
            400,
            f"{encoding.dotted(path)} is “{HIDDEN}”, which would overwrite a secret that you cannot read. "
            "Leave the field out, with a partial update if need be.",
        )


def send_guarded(
    parts: Parts, hidden: HiddenFilters, send: Callable[[], T], send_other: Callable[[Parts], T]
) -> T:
    """Make a read, and stop it at any SQL that uses a hidden column as the unfiltered read does not."""
    with _watching(hidden, stop=True) as stopped_at:
        reply = send()
    if not stopped_at:
        return reply
    # The view may always use that column, as authentication does. No cache has a response for a new query.
    with _watching(hidden, stop=False) as usual:
        send_other(replace(parts, query=f"_={uuid4().hex}", body=b""))
    hidden.usual_uses = usual
    with _watching(hidden, stop=True) as stopped_at:
        reply = send()
    if stopped_at:
        raise _refusal("This input", next(filter(None, (_field(use, hidden) for use in stopped_at))))
    return reply


@contextmanager
def _watching(hidden: HiddenFilters, *, stop: bool) -> Iterator[Counter[Use]]:
    """Count the uses of hidden columns. With `stop`, only unusual ones count, and their SQL does not run."""
    seen: Counter[Use] = Counter()

    def watch(execute: Any, sql: Any, *args: Any) -> Any:
        nonlocal seen
        if uses := Counter(use for use in _uses(str(sql)) if _field(use, hidden)):
            seen |= uses - hidden.usual_uses if stop else uses
            if stop and seen:
                raise PermissionDenied
        return execute(sql, *args)

    with ExitStack() as stack:
        for connection in connections.all():
            stack.enter_context(connection.execute_wrapper(watch))
        yield seen


def _uses(sql: str) -> tuple[Use, ...]:
    """The columns that a SELECT compares, orders by or computes with."""
    if not sql.lstrip("( \n").startswith(("SELECT", "WITH")):
        return ()
    # A statement with thousands of parameters is too large to keep.
    return (_parsed if len(sql) < 10_000 else _parsed.__wrapped__)(sql)


@lru_cache(maxsize=256)
def _parsed(sql: str) -> tuple[Use, ...]:
    found = _USE.findall(_ONLY_FETCHED.sub("", sql))
    return tuple((table.strip('"`').lower(), column.lower(), then) for table, column, then in found)


def _field(use: Use, hidden: HiddenFilters) -> str | None:
    table, column, _then = use
    tables = hidden.columns.get(column, {})
    # In a subquery or a second join, Django calls a table `U0` or `T3`.
    return next(iter(tables.values()), None) if _ALIAS.fullmatch(table) else tables.get(table)


def _refusal(what: str, field: str) -> Refusal:
    return Refusal(
        400,
        f"{what} uses the field “{field[:200]}”, which is hidden from the model. "
        "A hidden field cannot be filtered, ordered or searched by. Leave that out.",
    )
