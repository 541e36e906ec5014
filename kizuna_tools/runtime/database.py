"""Wait for a database that is full or away, in place of failing."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections

from kizuna_tools.runtime.state import in_transaction, release_connections

logger = logging.getLogger("kizuna_tools")

T = TypeVar("T")

WAIT_SECONDS = 60
"""How long work waits for the database, unless it holds something that would be lost."""

_LONGEST_PAUSE_SECONDS = 0.5
_RETRIES_WHILE_CONNECTED = 3
"""For an error such as a deadlock, or SQLite's lock."""
_SLOW_CONNECTION_SECONDS = 2
_LOG_SECONDS = 10

_away_at = _logged_at = float("-inf")


def database_was_away(seconds: float) -> bool:
    """Return whether this process has had to do without a database in the last so many seconds."""
    return time.monotonic() - _away_at < seconds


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
