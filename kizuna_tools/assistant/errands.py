"""Work that runs beside the thread that started it, wherever the database allows that."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from django.db import connections, router

from kizuna_tools import notifications, threads
from kizuna_tools.assistant.models import Conversation

T = TypeVar("T")

desks = threading.Semaphore(16)
"""A turn holds one except while it waits, so a burst of turns cannot use up the database's connections."""


def must_stay() -> bool:
    """Whether other threads could not share this one's rows, as in a `TestCase`."""
    connection = connections[router.db_for_write(Conversation)]
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()  # type: ignore[attr-defined]
    return bool(in_memory) or threads.in_transaction()


def send(work: Callable[[], object]) -> None:
    """If it `must_stay`, the work is over when this returns."""
    if must_stay():
        work()
    else:
        threads.spawn(work, name="kizuna-turn")


def wait(subscription: notifications.Subscription, timeout: float | None) -> None:
    """For a turn: give up its connection and its desk until the subscription rings."""
    threads.release_connections()
    desks.release()
    try:
        subscription.wait(timeout)
    finally:
        desks.acquire()


def start(work: Callable[[], T], *, then: Callable[[], object]) -> Future[T]:
    """`then` is called once the future has its result."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        then()

    send(run)
    return future
