"""Read a conversation's events for one client: first what it has missed, then what happens.

A turn in this process is read from memory, and any other from its rows. Between reads a follower holds
no thread and no database connection.
"""

import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import groupby
from uuid import UUID

from django.db.models import Max
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.assistant import config, leases
from kizuna_tools.assistant.exceptions import in_current_language
from kizuna_tools.assistant.models import Conversation, EventBatch, TurnState
from kizuna_tools.assistant.turn import advance
from kizuna_tools.calls.approvals import Conflict
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.events import LAST_EVENTS, Event, error_event, event_for
from kizuna_tools.runtime import notifications
from kizuna_tools.types import Refusal, Result

# Notifications from other processes can be lost, and a deadline sends none.
_POLL_SECONDS = {"working": 0.5, "waiting": 3.0, "idle": 30.0}
_TRANSLATED = ("turn", "notice")
_PAGE = 200
_LONG_REPLAY = 1000


@dataclass
class Follower:
    """Yields the events of a conversation that come after number `seq`."""

    conversation_id: UUID
    seq: int
    stay_as: Caller | None = None
    """Stay after the turn ends, for as long as this caller may read the conversation."""
    brief: bool = False
    """Leave out what the sender of a message already knows."""
    answer: Future[Result] | Future[list[Conflict]] | None = None
    """The stream's own answer, which it does not end before."""

    def __post_init__(self) -> None:
        self._timeout: float | None = 0
        self._began_after = self.seq
        self._was_idle = False
        self._tool_events: list[Event] = []
        self._answer_due = time.monotonic() + conf.RUN_TIMEOUT.total_seconds()
        self._replay: list[Event] = []
        # Then the turn has run on this very thread, so there is nothing to wait for.
        while runtime.is_pinned() and not (self._replay and self._replay[-1].name in LAST_EVENTS):
            self._replay += self._from_rows(waits=False)

    async def events(self) -> AsyncIterator[Event]:
        """Yield events up to and including a `done` or an `error`."""
        with notifications.subscribe(leases.topic(self.conversation_id)) as subscription:
            while True:
                if (events := self._replay or self._from_memory()) is None:
                    # After an idle spell, the person's request is made again, which is no quick query.
                    events = await runtime.off_loop(self._from_rows, quick=not self._was_idle)
                for event in events:
                    yield event
                    if event.name in LAST_EVENTS:
                        return
                if self._timeout != 0:
                    await subscription.await_notification(self._timeout)

    def _from_memory(self) -> list[Event] | None:
        """Return the new events if this process runs the turn, and otherwise None."""
        lease = None if self._was_idle else leases.held.get(self.conversation_id)
        if (events := lease.events_after(self.seq) if lease else None) is None:
            return None
        self._timeout = None  # A lease in this process tells of every change, and of its end.
        return [*self._pass(events), *self._refusal()]

    def _from_rows(self, *, waits: bool = True) -> list[Event]:
        """Return the new events from the database, and advance the turn if it is due."""
        answered = self.answer is None or self.answer.done() or time.monotonic() > self._answer_due
        inactive = advance(self.conversation_id)
        if inactive is None:
            current = Conversation.objects.filter(pk=self.conversation_id).defer("calls").first()
            if current is None:
                return [self._error(_("This conversation has been deleted."), 404)]
            inactive = None if waits else current
        events, more = stored_events(self.conversation_id, self.seq, upto=inactive.seq if inactive else None)
        if self.stay_as and self._was_idle and (events or not inactive):
            if (status := config.request_conversation(self.stay_as).status_code) != 200:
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
        """End the stream. A last `turn` event is sent as that end, under its own number."""
        last = events.pop() if events and events[-1].name == "turn" else None
        events = [*self._pass(events), *self._repeat(), *self._refusal()]
        name = "error" if conversation.state == TurnState.FAILED else "done"
        data = {"state": conversation.state, **in_current_language(conversation.failure)}
        return [*events, Event(name, data, seq=last.seq if last else self.seq)]

    def _pass(self, events: list[Event]) -> list[Event]:
        """Move past these events, and return those that the client gets, in its language."""
        if events:
            self.seq = events[-1].seq or self.seq
        events = [
            replace(e, data=in_current_language(e.data)) if e.name in _TRANSLATED else e for e in events
        ]
        if self.answer:
            self._tool_events += [event for event in events if event.name != "delta"]
        return [event for event in events if not self._is_known(event)] if self.brief else events

    def _is_known(self, event: Event) -> bool:
        """Say whether the sender of a message can do without this event."""
        if event.name == "retract":
            return bool(event.data["after"] < self._began_after)
        return event.name in ("prompt", "turn")

    def _refusal(self) -> Iterator[Event]:
        """Yield an error if the stream's own answer was refused or failed."""
        error = self.answer.exception() if self.answer and self.answer.done() else None
        if isinstance(error, Refusal) and not isinstance(error, Conflict):
            yield replace(error_event(error.detail, error.status, error.problem), seq=self.seq)
        elif error and not isinstance(error, Refusal):
            yield self._error(_("Something went wrong with this answer."), 500)

    def _repeat(self) -> Iterator[Event]:
        """Tell an answer that came too late where its call stands, unless the stream has said so."""
        if not (self.answer and self.answer.done()):
            return
        outcome = self.answer.exception() or self.answer.result()
        outcomes = outcome if isinstance(outcome, list) else [outcome]
        late = [each.result for each in outcomes if isinstance(each, Conflict)]
        told = {(seen.name, seen.data.get("id")) for seen in self._tool_events}
        for event in map(event_for, late):
            # The call may have ended since the answer found it running.
            if told.isdisjoint(
                (name, event.data["id"]) for name in (event.name, "tool_result", "tool_error")
            ):
                yield replace(event, seq=self.seq)

    def _error(self, message: str, status: int) -> Event:
        return replace(error_event(message, status), seq=self.seq)


def _ends_turn(event: Event) -> bool:
    return event.name == "turn" and event.data["state"] != TurnState.RUNNING


def _timeout(inactive: Conversation | None) -> float:
    if inactive is None or inactive.state == TurnState.RUNNING:
        return _POLL_SECONDS["working"]
    return _POLL_SECONDS["waiting" if inactive.calls else "idle"]


def latest_seq(conversation: Conversation) -> int:
    """Return the number of the last event that this process can know of."""
    if not conversation.lease:
        return conversation.seq
    if (lease := leases.held.get(conversation.pk)) and lease.shared:
        return lease.seq
    stored = EventBatch.objects.filter(conversation=conversation).aggregate(last=Max("last"))
    return int(stored["last"] or 0)


def turn_start(conversation: Conversation) -> int:
    """Return the number after which the latest turn begins, with its prompt."""
    return next(prompt_numbers(conversation), 1) - 1


def reply_holding(conversation: Conversation, seq: int) -> tuple[int, int]:
    """Return the numbers of the prompt that this event answers, and of that reply's last event so far."""
    last = latest_seq(conversation)
    for prompt in prompt_numbers(conversation) if seq <= last else ():
        if prompt <= seq:
            return prompt, last
        last = prompt - 1
    raise Refusal(400, _("No reply in this conversation holds event %(seq)d.") % {"seq": seq})


def prompt_numbers(conversation: Conversation) -> Iterator[int]:
    """Yield the number of each prompt's event, the latest first."""
    rows = EventBatch.objects.filter(conversation=conversation).order_by("-last")
    for batch in rows.filter(events__contains='"prompt"').values_list("events", flat=True).iterator(10):
        yield from (seq for seq, name, _data in reversed(batch) if name == "prompt")


def stored_events(conversation_id: UUID, seq: int, *, upto: int | None = None) -> tuple[list[Event], bool]:
    """Return a page of the events after number `seq`, and whether there are more."""
    if upto is not None and upto <= seq:
        return [], False
    rows = EventBatch.objects.filter(conversation_id=conversation_id, last__gt=seq).order_by("last")
    if upto is not None:
        rows = rows.filter(last__lte=upto)
    batches = list(rows.values_list("events", flat=True)[: _PAGE + 1])
    # By number, since batches overlap if one was stored again after a connection was lost.
    numbered = {n: Event(name, data, seq=n) for batch in batches[:_PAGE] for n, name, data in batch}
    events = [event for n, event in numbered.items() if n > seq]
    return _joined(events) if len(events) > _LONG_REPLAY else events, len(batches) > _PAGE


def _joined(events: list[Event]) -> list[Event]:
    """Join pieces of text that come in a row into one event, under the number of the last."""
    joined = []
    for name, group in groupby(events, lambda event: event.name):
        run = list(group)
        if name in ("delta", "thinking"):
            run = [Event(name, {"text": "".join(event.data["text"] for event in run)}, seq=run[-1].seq)]
        joined += run
    return joined
