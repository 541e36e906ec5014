"""Show that a background call's process is alive, and tell its view when the person cancels."""

import asyncio
import logging
from concurrent.futures import Future
from dataclasses import replace
from datetime import timedelta
from typing import Self

from django.db import DatabaseError, connections
from django.utils import timezone

from kizuna_tools import threads
from kizuna_tools.calls import states
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.routes import Route
from kizuna_tools.values.calls import Progress
from kizuna_tools.values.context import Cancellation, ToolContext

logger = logging.getLogger("kizuna_tools")

INTERVAL = timedelta(seconds=1)
LEASE = timedelta(seconds=45)
"""How long after its last beat a call's outcome counts as unknown."""


class Heartbeat:
    """Beats from another thread, since the view may be in a transaction that nobody sees yet.

    It does nothing for any other call, or inside the caller's transaction.
    """

    def __init__(self, record: ToolCall, route: Route) -> None:
        self.record, self._route = record, route
        self.cancellation = Cancellation()
        self._last_progress = timezone.now()
        self._deadline = self._last_progress
        self._lease = LEASE
        self._task: Future[None] | None = None

    def __enter__(self) -> Self:
        if self.record.background and not threads.in_transaction():
            if _locks_the_database(self._route):
                self._lease = conf.RUN_TIMEOUT
            self._beat()
            self._task = threads.start(self._keep_beating(), daemon=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._task:
            self._task.cancel()

    def watching(self, context: ToolContext) -> ToolContext:
        """The context with which the view reports progress and hears of a cancellation."""

        def report(progress: Progress) -> None:
            self._last_progress = timezone.now()
            if context._report:
                context._report(progress)

        return replace(context, _report=report, _cancellation=self.cancellation)

    async def _keep_beating(self) -> None:
        while True:
            await asyncio.sleep(min(INTERVAL, conf.RUN_TIMEOUT / 4).total_seconds())
            await threads.off_loop(self._beat, quick=True)

    def _beat(self) -> None:
        # A view that hangs is given up after `RUN_TIMEOUT`, although its process lives.
        deadline = min(timezone.now() + self._lease, self._last_progress + conf.RUN_TIMEOUT)
        try:
            if ToolCall.objects.filter(pk=self.record.pk, cancel_requested=True).exists():
                self.cancellation.requested = True
            if deadline - self._deadline > min(self._lease, conf.RUN_TIMEOUT) / 8:
                states.extend(self.record, deadline)
                self._deadline = deadline
        except DatabaseError as error:
            logger.warning("The heartbeat of call %s was not stored: %s", self.record.pk, error)


def _locks_the_database(route: Route) -> bool:
    """Whether the view's transaction may hold SQLite's only write lock, and so keep every beat out."""
    connection = connections[states.database()]
    is_atomic = connection.settings_dict["ATOMIC_REQUESTS"] and connection.alias not in getattr(
        route.callback, "_non_atomic_requests", ()
    )
    return connection.vendor == "sqlite" and is_atomic
