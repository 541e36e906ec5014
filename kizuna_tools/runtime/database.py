"""Wait for a database that is full or away, in place of failing, and allow for that in leases."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache, partial
from itertools import count
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections
from django.db.models import Model, QuerySet
from django.utils import timezone

from kizuna_tools.runtime.state import in_transaction, release_connections

logger = logging.getLogger("kizuna_tools")

T = TypeVar("T")
M = TypeVar("M", bound=Model)

WAIT_SECONDS = 60
"""How long work waits for the database, unless it holds something that would be lost."""

_LONGEST_PAUSE_SECONDS = 0.5
_RETRIES_WHILE_CONNECTED = 3
"""For an error such as a deadlock, or SQLite's lock."""
_SLOW_CONNECTION_SECONDS = 2
_LOG_SECONDS = 10

LEASE = timedelta(seconds=10)
"""How long a process keeps a conversation or a queue without renewing its lease."""
_GRACE_SECONDS = 2

_away_at = _logged_at = float("-inf")


def abandoned(rows: QuerySet[M], *, wait: bool) -> QuerySet[M]:
    """Return the rows whose lease has run out, once their holders have had the chance to renew it.

    A lease also runs out in an outage of the database, which this process may not have noticed. So a holder
    gets a moment from when this process first sees that. Without `wait`, ask again after that moment.
    """
    lapsed = rows.filter(lease_until__lt=timezone.now())
    leases = list(lapsed.values_list("lease", "lease_until"))
    if not leases or time.monotonic() - _away_at < LEASE.total_seconds():
        return rows.none()
    left = max(_grace_ends(token, until) if token else 0 for token, until in leases) - time.monotonic()
    if wait and left > 0:
        time.sleep(left)
    return lapsed if wait or left <= 0 else rows.none()


@lru_cache(maxsize=4096)
def _grace_ends(token: object, until: object) -> float:
    return time.monotonic() + _GRACE_SECONDS


@contextmanager
def waiting_to_connect() -> Iterator[None]:
    """Have this thread wait for the default database whenever it connects. That repeats no query."""
    connection: Any = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "sqlite" or "get_new_connection" in vars(connection):
        yield
        return
    connection.get_new_connection = partial(_connect, connection)
    try:
        yield
    finally:
        del connection.get_new_connection


def _connect(connection: Any, parameters: Any) -> Any:
    began, attempts = time.monotonic(), count()
    while True:
        try:
            return type(connection).get_new_connection(connection, parameters)
        except connection.Database.OperationalError as error:
            if time.monotonic() - began > WAIT_SECONDS:
                raise
            _pause(next(attempts), error)
        finally:
            # Django's pool waits for the database without raising anything.
            if time.monotonic() - began > _SLOW_CONNECTION_SECONDS:
                _note_outage()


def retrying(work: Callable[[], T], seconds: float = WAIT_SECONDS) -> T:
    """Call `work`, and again if the database fails under it. It must be safe to repeat, so never a view."""
    deadline, attempts, retries_left = time.monotonic() + seconds, count(), _RETRIES_WHILE_CONNECTED
    while True:
        try:
            return work()
        except (InterfaceError, OperationalError) as error:
            if in_transaction() or time.monotonic() > deadline:  # The caller's transaction is lost.
                raise
            if _drop_lost_connections():
                _note_outage()
            elif (retries_left := retries_left - 1) < 0:
                raise
            _pause(next(attempts), error)


def _drop_lost_connections() -> bool:
    """Give back this thread's connections, and return whether any of them was lost."""
    opened: Any = connections.all(initialized_only=True)
    failed = [each for each in opened if each.errors_occurred and each.vendor != "sqlite"]
    lost = [each for each in failed if each.connection is None or not each.is_usable()]
    release_connections()
    for connection in lost:
        # The others in Django's pool are lost too, and each would fail a query before it was replaced.
        if pool := getattr(connection, "pool", None):
            pool.check()
    return bool(lost)


def _note_outage() -> None:
    global _away_at
    _away_at = time.monotonic()


def _pause(attempt: int, error: Exception) -> None:
    global _logged_at
    if time.monotonic() - _logged_at > _LOG_SECONDS:
        _logged_at = time.monotonic()
        logger.warning("Work is waiting for the database: %s", error)
    time.sleep(min(0.05 * (attempt + 1), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1))
