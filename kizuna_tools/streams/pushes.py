"""Tell a socket of changes to its person's waiting and background calls."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple, Self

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
from kizuna_tools.types import OPEN_STATES

logger = logging.getLogger("kizuna_tools")

_POLL_SECONDS = {"running": 2.0, "waiting": 10.0}
_GATHER_SECONDS = 0.1
# Covers a commit that comes after its timestamp, and clocks that differ between machines.
_OVERLAP = timedelta(seconds=30)
_MAX_WATCHED = 5000
"""How many of a person's latest calls are watched. One answer may change a whole batch of 1,000."""
_READ_AT_ONCE = 200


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


class _Stamp(NamedTuple):
    """As much of a call's row as tells whether it has to be read."""

    id: str
    updated_at: datetime
    expires_at: datetime | None
    waiting: bool


class Pusher:
    """Pushes changes to one socket. It reads rows when it is notified, and polls while some are open.

    In between it holds no thread and no connection.
    """

    def __init__(self, push: Callable[[Event], Awaitable[None]]) -> None:
        self._push = push
        self._opened_at = timezone.now()
        self._task: asyncio.Task[None] | None = None
        self._listener: Listener | None = None
        self._subscription: notifications.Subscription | None = None
        self._told: dict[str, Event] = {}
        """The last event that the socket has had of each call."""
        self._read: dict[str, datetime] = {}
        """The `updated_at` of each row when it was last compared with that event."""
        self._carried: dict[tuple[Any, str, str], str] = {}
        """The calls that the socket's own streams are telling of."""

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
                self._read.pop(record_id, None)

    def ended(self, stream: Any) -> None:
        """Take over the calls of a stream that has ended."""
        before = len(self._carried)
        self._carried = {call: record for call, record in self._carried.items() if call[0] != stream}
        if self._subscription and len(self._carried) < before:
            self._subscription.notify()

    async def _watch(self, listener: Listener) -> None:
        with notifications.subscribe(f"person:{listener.person}") as self._subscription:
            since = self._opened_at
            while True:
                # Gathers a burst of notifications, and lets a stream of this socket tell its own news first.
                await asyncio.sleep(_GATHER_SECONDS)
                try:
                    now = timezone.now()
                    read = partial(_stamps, listener, since - _OVERLAP)
                    stamps = await runtime.off_loop(read, state=listener.state)
                    if not await self._tell(self._changed(stamps)):
                        return
                    self._forget_all_but(stamps)
                    since, patience = now, _seconds_to_wait(stamps)
                except Exception:
                    logger.exception("A socket's calls could not be read.")
                    patience = _POLL_SECONDS["waiting"]
                stamps = []
                await self._subscription.await_notification(patience)

    def _changed(self, stamps: list[_Stamp]) -> list[_Stamp]:
        """Return the calls that have changed and that no stream is telling of, and any that are overdue."""
        now, carried = timezone.now(), set(self._carried.values())

        def is_due(stamp: _Stamp) -> bool:
            if stamp.expires_at and stamp.expires_at <= now:
                return True
            is_news = stamp.updated_at >= self._opened_at and stamp.updated_at != self._read.get(stamp.id)
            return is_news and stamp.id not in carried

        return list(filter(is_due, stamps))

    async def _tell(self, stamps: list[_Stamp]) -> bool:
        """Push what is new in these calls. Return False if the credentials no longer name this person."""
        assert self._listener
        for start in range(0, len(stamps), _READ_AT_ONCE):
            some = stamps[start : start + _READ_AT_ONCE]
            events = await runtime.off_loop(partial(_events, some), state=self._listener.state)
            if self._news(events) and not await runtime.off_loop(self._listener.is_current):
                return False
            carried = set(self._carried.values())
            self._read.update((stamp.id, stamp.updated_at) for stamp in some if stamp.id not in carried)
            for record_id in self._news(events):
                self._told[record_id] = events[record_id]
                await self._push(events[record_id])
        return True

    def _news(self, events: dict[str, Event]) -> list[str]:
        carried = set(self._carried.values())
        return [id for id, event in events.items() if id not in carried and self._told.get(id) != event]

    def _forget_all_but(self, stamps: list[_Stamp]) -> None:
        kept = {stamp.id for stamp in stamps}.union(self._carried.values())
        self._told = {id: event for id, event in self._told.items() if id in kept}
        self._read = {id: at for id, at in self._read.items() if id in kept}


def _stamps(listener: Listener, since: datetime) -> list[_Stamp]:
    """Return the person's calls that are open or have changed lately, the latest change last."""
    rows = ToolCall.objects.filter(
        (listener.calls & Q(updated_at__gte=since)) | (listener.calls & Q(state__in=OPEN_STATES)),
        Q(gated=True) | Q(background=True) | Q(card__isnull=False) | ~Q(handler=""),
    )
    latest = rows.order_by("-updated_at").values_list(*_Stamp._fields)[:_MAX_WATCHED]
    return [_Stamp(str(pk), *columns) for pk, *columns in latest][::-1]


def _events(stamps: list[_Stamp]) -> dict[str, Event]:
    """Return the event that says where each of these calls stands, by its id."""
    records = store.find_records(stamp.id for stamp in stamps)
    return {
        stamp.id: _with_record(event_for(store.result_of(records[stamp.id], whole=False)), stamp.id)
        for stamp in stamps
        if stamp.id in records
    }


def _seconds_to_wait(stamps: list[_Stamp]) -> float | None:
    """Return when to read again without a notification, since those can be lost and a deadline sends none."""
    now = timezone.now()
    waits = [
        min((each.expires_at - now).total_seconds(), _POLL_SECONDS["waiting" if each.waiting else "running"])
        for each in stamps
        if each.expires_at
    ]
    return max(min(waits), 0) if waits else None


def _with_record(event: Event, record_id: str) -> Event:
    return Event(event.name, {**event.data, "recordId": record_id})
