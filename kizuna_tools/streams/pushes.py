"""Tell a socket of changes to its person's waiting and background calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self

from django.db.models import Q
from django.utils import timezone
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools import runtime
from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.calls import store
from kizuna_tools.calls.permissions import asked_by
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.request import Caller, Parts, Route
from kizuna_tools.dispatch.tenants import own_rows
from kizuna_tools.events import TOOL_EVENTS, Event, event_for
from kizuna_tools.models import ToolCall, identity_of
from kizuna_tools.runtime import notifications
from kizuna_tools.types import OPEN_STATES, State

logger = logging.getLogger("kizuna_tools")

_POLL_SECONDS = {"running": 2.0, "waiting": 10.0}
_GATHER_SECONDS = 0.1
# Covers a commit that comes after its timestamp, and clocks that differ between machines.
_OVERLAP = timedelta(seconds=30)
_MAX_ROWS = 500


@dataclass(frozen=True)
class Listener:
    """A person in a tenant whom a socket pushes to. Two are equal if they hear of the same calls."""

    person: str
    calls: Q
    database: Hashable
    caller: Caller = field(compare=False)
    authentication_class: type = field(compare=False)
    state: runtime.RequestState = field(compare=False)

    @classmethod
    def of(cls, request: Request) -> Self | None:
        if not (request.successful_authenticator and (person := identity_of(request.user))):
            return None
        return cls(
            person,
            asked_by(request.user) & own_rows(request),
            runtime.database_key(ToolCall),
            Caller.of(request),
            type(request.successful_authenticator),
            runtime.RequestState(),
        )

    @staticmethod
    def signed_in(caller: Caller, **initkwargs: Any) -> "Listener | None":
        """Return whoever these credentials authenticate now."""
        found: list[Listener | None] = []
        view = _SignedIn.as_view(found=found, **initkwargs)
        send(Route(view, _SignedIn, "GET"), Parts(), caller, None)
        return next(iter(found), None)

    def is_current(self) -> bool:
        return self == self.signed_in(self.caller, authentication_classes=[self.authentication_class])


class _SignedIn(BaseAPIView):
    found: Any = None

    def get(self, request: Request) -> Response:
        self.found.append(Listener.of(request))
        return Response(status=204)


class Pusher:
    """Pushes changes to one socket. It reads rows when it is notified, and polls while some are open.

    In between it holds no thread and no connection.
    """

    def __init__(self, push: Callable[[Event], Awaitable[None]]) -> None:
        self._push = push
        self._since = timezone.now()
        self._task: asyncio.Task[None] | None = None
        self._listener: Listener | None = None
        self._subscription: notifications.Subscription | None = None
        self._told: dict[str, Event] = {}
        self._carried: dict[tuple[Any, str, str], str] = {}

    def watch(self, listener: Listener) -> None:
        earlier, self._listener = self._listener, listener
        if listener != earlier or self._task is None or self._task.done():
            self.stop()
            self._task = asyncio.create_task(self._watch(listener))

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def sent(self, stream: Any, event: Event) -> None:
        """Note an event of one of the socket's own streams, so that its call is not pushed as well."""
        if event.name in TOOL_EVENTS:
            call = (stream, event.data.get("id", ""), event.data.get("name", ""))
            if record_id := event.data.get("recordId") or self._carried.get(call):
                self._carried[call] = record_id
                self._told[record_id] = _with_record(event, record_id)

    def ended(self, stream: Any) -> None:
        """Take over the calls of a stream that has ended."""
        before = len(self._carried)
        self._carried = {call: record for call, record in self._carried.items() if call[0] != stream}
        if self._subscription and len(self._carried) < before:
            self._subscription.notify()

    async def _watch(self, listener: Listener) -> None:
        with notifications.subscribe(f"person:{listener.person}") as self._subscription:
            opened = since = self._since
            while True:
                # Gathers a burst of notifications, and lets a stream of this socket tell its own news first.
                await asyncio.sleep(_GATHER_SECONDS)
                try:
                    now = timezone.now()
                    read = partial(_changed, listener, since - _OVERLAP)
                    rows = await runtime.off_loop(read, state=listener.state)
                    if not await self._tell(rows, opened):
                        return
                    since, patience = now, _seconds_to_wait(rows)
                except Exception:
                    logger.exception("A socket's calls could not be read.")
                    patience = _POLL_SECONDS["waiting"]
                rows = []
                await self._subscription.await_notification(patience)

    async def _tell(self, rows: list[ToolCall], opened: datetime) -> bool:
        """Push what is new in these rows. Return False if the credentials no longer name this person."""
        events = {str(row.pk): _event(row) for row in rows}
        old = {str(row.pk) for row in rows if row.updated_at < opened}
        assert self._listener
        if self._news(events, old) and not await runtime.off_loop(self._listener.is_current):
            return False
        for record_id in self._news(events, old):
            self._told[record_id] = events[record_id]
            await self._push(events[record_id])
        kept = {*events, *self._carried.values()}
        self._told = {record_id: event for record_id, event in self._told.items() if record_id in kept}
        return True

    def _news(self, events: dict[str, Event], old: set[str]) -> list[str]:
        quiet = old.union(self._carried.values())
        return [id for id, event in events.items() if id not in quiet and self._told.get(id) != event]


def _changed(listener: Listener, since: datetime) -> list[ToolCall]:
    rows = ToolCall.objects.filter(
        (listener.calls & Q(updated_at__gte=since)) | (listener.calls & Q(state__in=OPEN_STATES)),
        Q(gated=True) | Q(background=True) | Q(card__isnull=False) | ~Q(handler=""),
    )
    return [store.apply_deadline(row) for row in rows.order_by("-updated_at")[:_MAX_ROWS]][::-1]


def _seconds_to_wait(rows: list[ToolCall]) -> float | None:
    """Return when to read again without a notification, since those can be lost and a deadline sends none."""
    now = timezone.now()
    waits = [
        min((row.expires_at - now).total_seconds(), _POLL_SECONDS["waiting" if row.waiting else "running"])
        for row in rows
        if row.expires_at and not State(row.state).is_settled
    ]
    return min(waits, default=None)


def _event(row: ToolCall) -> Event:
    return _with_record(event_for(store.result_of(row, whole=False)), str(row.pk))


def _with_record(event: Event, record_id: str) -> Event:
    return Event(event.name, {**event.data, "recordId": record_id})
