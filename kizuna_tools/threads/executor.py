"""Threads that are started as they are needed, up to a limit, and end when they have been idle."""

import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from django.db import DatabaseError, InterfaceError, connections

T = TypeVar("T")
Job = tuple[Future[Any], Callable[[], Any]]

_KEEP_CONNECTIONS_SECONDS = 0.25
_KEEP_THREAD_SECONDS = 60


class Executor:
    """Unlike `ThreadPoolExecutor`, it follows a setting, shrinks, and closes idle database connections."""

    def __init__(self, name: str, limit: Callable[[], float]) -> None:
        self._name, self._limit = name, limit
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._idle: list[SimpleQueue[Job]] = []
        self._busy = 0

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Run `work` in an empty context. Cancelling the future drops it, unless it has begun."""
        future: Future[T] = Future()
        limit = self._limit()
        with self._lock:
            if self._busy >= limit:
                self._waiting.append((future, work))
                return future
            self._busy += 1
            # The thread that went idle last, so that the others can end.
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = self._start_thread()
        inbox.put((future, work))
        return future

    def _start_thread(self) -> SimpleQueue[Job]:
        inbox: SimpleQueue[Job] = SimpleQueue()
        try:
            threading.Thread(target=self._serve, args=[inbox], name=self._name, daemon=True).start()
        except RuntimeError:
            with self._lock:
                self._busy -= 1
            raise
        return inbox

    def _serve(self, inbox: SimpleQueue[Job]) -> None:
        while job := self._receive(inbox):
            report = perform(job)
            # Before the report, so that whoever waits for it finds this thread free.
            with self._lock:
                if self._waiting:
                    inbox.put(self._waiting.popleft())
                else:
                    self._busy -= 1
                    self._idle.append(inbox)
            report()
            del job, report

    def _receive(self, inbox: SimpleQueue[Job]) -> Job | None:
        try:
            return inbox.get(timeout=_KEEP_CONNECTIONS_SECONDS)
        except Empty:
            with suppress(DatabaseError, InterfaceError):
                connections.close_all()
        try:
            return inbox.get(timeout=_KEEP_THREAD_SECONDS)
        except Empty:
            with self._lock:
                if inbox in self._idle:
                    self._idle.remove(inbox)
                    return None
        return inbox.get()


def perform(job: Job, run: Callable[[Callable[[], Any]], Any] | None = None) -> Callable[[], None]:
    """Do a job's work, and return the function that tells its future."""
    future, work = job
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return partial(future.set_result, (run or Context().run)(work))
    except BaseException as error:
        return partial(future.set_exception, error)
