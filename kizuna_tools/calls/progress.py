"""Carry a view's progress to the stream that is watching and to the call's row."""

import asyncio
import logging
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Self

from django.db import DatabaseError

from kizuna_tools import threads
from kizuna_tools.calls import states
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.running import pending
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Progress
from kizuna_tools.values.events import Emit, progress_event

logger = logging.getLogger("kizuna_tools")

MAX_MESSAGE_CHARS = 500
_SECONDS_BETWEEN_WRITES = 0.1


class Reporter:
    """Writes from another thread, because the view may be inside a transaction that nobody sees yet."""

    def __init__(self, plan: Plan, record: ToolCall | None, emit: Emit | None) -> None:
        self._plan, self._emit = plan, emit
        self._record = None if record is None or threads.in_transaction() else record
        self._state = threads.RequestState() if self._record else None
        self._latest: Progress | None = None
        self._writer: Future[None] | None = None

    def __call__(self, progress: Progress) -> None:
        message = self._plan.secrets.scrub(progress.message)[:MAX_MESSAGE_CHARS]
        self._latest = replace(progress, message=message)
        if self._emit:
            self._emit(progress_event(pending(self._plan), self._latest))
        if self._record and self._writer is None:
            self._writer = threads.start(self._write(self._record), daemon=True, state=self._state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._record = self._emit = None
        if self._writer:
            self._writer.cancel()

    async def _write(self, record: ToolCall) -> None:
        written = None
        while True:
            if (latest := self._latest) and latest is not written:
                try:
                    await threads.off_loop(partial(states.note_progress, record, latest), quick=True)
                except DatabaseError as error:
                    logger.warning("The progress of call %s was not stored: %s", record.pk, error)
                written = latest
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)
