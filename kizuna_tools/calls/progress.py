"""Carry a view's progress to the stream that is watching and to the call's row."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from django.db import DatabaseError

from kizuna_tools import threads
from kizuna_tools.calls import states
from kizuna_tools.calls.outcomes import pending
from kizuna_tools.calls.plans import Plan
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Progress
from kizuna_tools.values.events import Event, progress_event

logger = logging.getLogger("kizuna_tools")

Emit = Callable[[Event], object]

MAX_MESSAGE_CHARS = 500
_SECONDS_BETWEEN_WRITES = 0.1


class Reporter:
    """Writes from a thread of its own, because the view may be inside a transaction that nobody sees yet."""

    def __init__(self, plan: Plan, record: ToolCall | None, emit: Emit | None) -> None:
        self._plan, self._emit = plan, emit
        self._record = None if record is None or threads.in_transaction() else record
        self._latest: Progress | None = None
        self._closed: threading.Event | None = None

    def __call__(self, progress: Progress) -> None:
        message = self._plan.secrets.scrub(progress.message)[:MAX_MESSAGE_CHARS]
        self._latest = replace(progress, message=message)
        if self._emit:
            self._emit(progress_event(pending(self._plan), self._latest))
        if (record := self._record) and self._closed is None:
            self._closed = closed = threading.Event()
            threads.spawn(lambda: self._write(record, closed), name="kizuna-progress")

    def close(self) -> None:
        self._record = self._emit = None
        if self._closed:
            self._closed.set()

    def _write(self, record: ToolCall, closed: threading.Event) -> None:
        written = None
        while not closed.is_set():
            if (latest := self._latest) and latest is not written:
                try:
                    states.note_progress(record, written := latest)
                except DatabaseError as error:
                    logger.warning("The progress of call %s was not stored: %s", record.pk, error)
            closed.wait(_SECONDS_BETWEEN_WRITES)
