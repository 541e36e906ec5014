"""One client's way through a conversation's events: what it has missed, then what happens.

A turn in this process is read from memory, and any other from its rows. Between reads a follower holds
no thread and no database connection.
"""

import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from uuid import UUID

from django.utils.translation import gettext as _

from kizuna_tools import notifications, threads
from kizuna_tools.assistant import auth
from kizuna_tools.assistant.exceptions import in_current_language
from kizuna_tools.assistant.models import Conversation, TurnState
from kizuna_tools.assistant.runner import advance
from kizuna_tools.assistant.store import events as stored
from kizuna_tools.assistant.store import leases
from kizuna_tools.calls.answers import Conflict
from kizuna_tools.conf import conf
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Result
from kizuna_tools.values.events import LAST_EVENTS, Event, error_event, event_for
from kizuna_tools.values.problems import Refusal

# Notifications from other processes can be lost, and a deadline sends none.
_POLL_SECONDS = {"working": 0.5, "waiting": 3.0, "idle": 30.0}
_FOR_REPLAY = ("prompt", "turn", "retract")


@dataclass
class Follower:
    conversation_id: UUID
    seq: int
    stay_as: Caller | None = None
    """Stay after the turn ends, for as long as this caller may read the conversation."""
    brief: bool = False
    """Leave out what the sender of a message already knows."""
    answer: Future[Result] | None = None
    """The stream's own answer, which it does not end before."""

    def __post_init__(self) -> None:
        self._timeout: float | None = 0
        self._was_idle = False
        self._tool_events: list[Event] = []
        self._answer_due = time.monotonic() + conf.RUN_TIMEOUT.total_seconds()
        self._replay: list[Event] = []
        # Then the turn has run on this very thread, so there is nothing to wait for.
        while threads.is_pinned() and not (self._replay and self._replay[-1].name in LAST_EVENTS):
            self._replay += self._from_rows(waits=False)

    async def events(self) -> AsyncIterator[Event]:
        """They end with `done` or `error`."""
        with notifications.subscribe(leases.topic(self.conversation_id)) as subscription:
            while True:
                if (events := self._replay or self._from_memory()) is None:
                    # After an idle spell, the person's request is made again, which is no quick query.
                    events = await threads.off_loop(self._from_rows, quick=not self._was_idle)
                for event in events:
                    yield event
                    if event.name in LAST_EVENTS:
                        return
                if self._timeout != 0:
                    await subscription.await_notification(self._timeout)

    def _from_memory(self) -> list[Event] | None:
        lease = None if self._was_idle else leases.held.get(self.conversation_id)
        if (events := lease.events_after(self.seq) if lease else None) is None:
            return None
        self._timeout = None  # A lease in this process tells of every change, and of its end.
        return [*self._pass(events), *self._refusal()]

    def _from_rows(self, *, waits: bool = True) -> list[Event]:
        answered = self.answer is None or self.answer.done() or time.monotonic() > self._answer_due
        inactive = advance(self.conversation_id)
        if inactive is None:
            current = Conversation.objects.filter(pk=self.conversation_id).first()
            if current is None:
                return [self._error(_("This conversation has been deleted."), 404)]
            inactive = None if waits else current
        events, more = stored.after(self.conversation_id, self.seq, upto=inactive.seq if inactive else None)
        if self.stay_as and self._was_idle and (events or not inactive):
            if (status := auth.request_conversation(self.stay_as).status_code) != 200:
                return [self._error(_("You are no longer signed in."), status if status >= 400 else 401)]
            self._was_idle = False
        if not (inactive or more) and events and _ends_turn(events[-1]):
            events.pop()  # The lease is being given back, and the next read will say so.
        self._timeout = 0 if more else _timeout(inactive)
        if more or not (inactive and answered) or (waits and inactive.state == TurnState.RUNNING):
            return [*self._pass(events), *self._refusal()]
        if self.stay_as:
            self._was_idle = True
            return self._pass(events)
        return self._closing(events, inactive)

    def _closing(self, events: list[Event], conversation: Conversation) -> list[Event]:
        """The `turn` event that comes last is sent as the stream's end, under its own number."""
        last = events.pop() if events and events[-1].name == "turn" else None
        events = [*self._pass(events), *self._repeat(), *self._refusal()]
        name = "error" if conversation.state == TurnState.FAILED else "done"
        data = {"state": conversation.state, **in_current_language(conversation.failure)}
        return [*events, Event(name, data, seq=last.seq if last else self.seq)]

    def _pass(self, events: list[Event]) -> list[Event]:
        if events:
            self.seq = events[-1].seq or self.seq
        events = [replace(e, data=in_current_language(e.data)) if e.name == "turn" else e for e in events]
        if self.answer:
            self._tool_events += [event for event in events if event.name != "delta"]
        return [event for event in events if event.name not in _FOR_REPLAY] if self.brief else events

    def _refusal(self) -> Iterator[Event]:
        error = self.answer.exception() if self.answer and self.answer.done() else None
        if isinstance(error, Refusal) and not isinstance(error, Conflict):
            yield replace(error_event(error.detail, error.status, error.problem), seq=self.seq)
        elif error and not isinstance(error, Refusal):
            yield self._error(_("Something went wrong with this answer."), 500)

    def _repeat(self) -> Iterator[Event]:
        """An answer that came too late is told where its call stands, unless the stream has said so."""
        if self.answer and self.answer.done() and isinstance(conflict := self.answer.exception(), Conflict):
            event = event_for(conflict.result)
            told = ((seen.name, seen.data.get("id")) for seen in self._tool_events)
            if (event.name, event.data["id"]) not in told:
                yield replace(event, seq=self.seq)

    def _error(self, message: str, status: int) -> Event:
        return replace(error_event(message, status), seq=self.seq)


def _ends_turn(event: Event) -> bool:
    return event.name == "turn" and event.data["state"] != TurnState.RUNNING


def _timeout(inactive: Conversation | None) -> float:
    if inactive is None or inactive.state == TurnState.RUNNING:
        return _POLL_SECONDS["working"]
    return _POLL_SECONDS["waiting" if inactive.calls else "idle"]
