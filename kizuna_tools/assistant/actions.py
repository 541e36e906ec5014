"""What the owner of a conversation can do to it: prompt, retry, answer, stop and delete."""

import logging
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.assistant import attachments, config, store
from kizuna_tools.assistant import store as stored
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.history import tagged
from kizuna_tools.assistant.models import (
    OPEN_TURN,
    Conversation,
    LeaseLost,
    Message,
    TurnState,
    in_current_language,
)
from kizuna_tools.assistant.providers import text_block
from kizuna_tools.assistant.turn import Turn, advance, starting
from kizuna_tools.calls import store as call_store
from kizuna_tools.calls.approvals import Conflict
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.events import LAST_EVENTS, Event, error_event, event_for
from kizuna_tools.runtime import notifications
from kizuna_tools.types import Answer, EntryPoint, Reason, Refusal, Result

logger = logging.getLogger("kizuna_tools")

_TITLE_CHARS = 60
_WAIT_SECONDS = 4  # Another process hears of Stop when it renews the lease, within a third of its duration.
_TOLD_OF_NEW_MESSAGE = "This call did not run: the person sent a new message instead of answering."
_GO_ON = "Your last reply was cut short. Continue from where it ended."
# Asked the very same thing, a model tends to fail in the very same way.
_TOLD_ON_RETRY = {
    "cut-off": (
        "Your last reply reached the length limit, and no call in it ran. Go on in smaller pieces. You are "
        "in a new paragraph, so begin again any sentence or code block that was left unfinished."
    ),
    "empty": "Your last reply was empty. Please continue.",
}


def prompt(principal: Principal, text: str, prompt_id: str, files: Sequence[Any] = ()) -> None:
    """A prompt that is sent again under its id starts nothing."""
    conversation = principal.conversation
    if prompt_id and prompt_id == conversation.prompt_id:
        return
    files = attachments.gather(files, conversation, principal.assistant.max_attachment_bytes)
    try:
        with _new_turn(principal) as turn:
            if not (prompt_id and prompt_id == turn.conversation.prompt_id):
                _prompt(turn, text, prompt_id, files)
    except Refusal:
        if not (prompt_id and Conversation.objects.filter(pk=conversation.pk, prompt_id=prompt_id).exists()):
            raise


def _prompt(turn: Turn, text: str, prompt_id: str, files: Sequence[attachments.File]) -> None:
    conversation, lease, principal = turn.conversation, turn.lease, turn.get_principal()
    params = principal.tools.params
    config.count_message(principal)
    attached = attachments.send(files, conversation)
    described = attachments.blocks(attached)
    if conversation.state in (TurnState.FAILED, TurnState.RUNNING):
        _retract_what_broke_off(turn)
    if conversation.failure.get("code") == "refused":
        store.mark_refused(conversation)
    turn.calls.close_pending(Reason.NOT_ANSWERED, _TOLD_OF_NEW_MESSAGE)
    given = {"id": prompt_id, "attachments": [attachments.to_json(file) for file in attached]}
    lease.emit("prompt", {"text": text, **{name: value for name, value in given.items() if value}})
    names = ", ".join(file.name for file in attached)
    lease.add_message("user", [text_block(text) if text else tagged("note", f"The person sent {names}.")])
    if attached:
        lease.add_message("user", described, Message.Kind.FILES)
    if not conversation.title:
        title = Truncator(" ".join((text or names).split())).chars(_TITLE_CHARS)
        lease.change(title=title[: 3 * _TITLE_CHARS])
    turn.begin(prompt_id=prompt_id, params=params, page_context=principal.request.page_context)


def retry(principal: Principal) -> None:
    with _new_turn(principal) as turn:
        conversation, code = turn.conversation, turn.conversation.failure.get("code")
        if conversation.state in (TurnState.IDLE, TurnState.WAITING):
            raise Refusal(409, _("There is nothing to retry."))
        config.count_message(principal)
        latest = _retract_what_broke_off(turn)
        broke_off = latest.role == "assistant" and not turn.calls.unreported
        if broke_off and code == "cut-off":
            in_code = store.text_of(latest.content).count("```") % 2
            turn.lease.emit("delta", {"text": "\n```\n\n" if in_code else "\n\n"})
        if nudge := _TOLD_ON_RETRY.get(code, _GO_ON if broke_off else ""):
            turn.lease.add_message("user", [tagged("note", nudge)], Message.Kind.NUDGE)
        turn.begin(page_context=principal.request.page_context)


def _retract_what_broke_off(turn: Turn) -> Message:
    """Take back any text that the model will not remember, and return the last thing that it will."""
    latest = store.latest_message(turn.conversation)
    if latest.role == "user":
        turn.lease.emit("retract", {"after": latest.seq})
    return latest


def answer(principal: Principal, record_id: str, said: Answer) -> Future[Result]:
    """The future raises `Refusal` if the call does not take this answer."""
    pk, record = principal.conversation.pk, call_store.find(record_id)
    if record is None or record.thread_id != str(pk):
        raise Refusal(404, _("No such call."))
    Conversation.objects.filter(pk=pk, state__in=OPEN_TURN).update(
        credentials=principal.sealed(), page_context=principal.request.page_context
    )
    give = partial(principal.tools.answer, record.pk, said)
    if lease := store.take(principal.conversation):
        with starting(lease, principal) as turn:
            if turn.calls.unreported and (lease.inherited or turn.conversation.state == TurnState.FAILED):
                turn.begin()
            future = turn.calls.answer(str(record.pk), give) or runtime.submit(give)
    else:
        # The turn is busy with another call. It learns of this answer as it would of one in admin.
        future = runtime.submit(give)
    future.add_done_callback(partial(_answered, pk))
    return future


def _answered(conversation_id: UUID, future: Future[Result]) -> None:
    if (error := future.exception()) and not isinstance(error, Refusal):
        logger.error("An answer in conversation %s failed.", conversation_id, exc_info=error)
    notifications.notify_local([store.topic(conversation_id)])


def stop(conversation: Conversation) -> None:
    """Returns once the turn has ended, unless a write holds it up."""
    row = Conversation.objects.filter(pk=conversation.pk)
    if not row.filter(state__in=OPEN_TURN).update(stop_requested=True):
        return
    if lease := store.held.get(conversation.pk):
        lease.stop()
    for _attempt in _attempts(conversation):
        advance(conversation.pk)
        if not row.filter(stop_requested=True).exists():
            return


def delete(conversation: Conversation) -> None:
    if not runtime.in_transaction():  # as in admin, where the turn could not see that it is asked to stop
        stop(conversation)
    row = Conversation.objects.filter(pk=conversation.pk)
    # A turn that is still going can write no more, and so leaves no row behind.
    row.update(lease=None, lease_until=None, state=TurnState.STOPPED, calls=[], stop_requested=False)
    call_store.withdraw_all(calls := Q(thread_id=str(conversation.pk)), Reason.WITHDRAWN, EntryPoint.CHAT)
    call_store.forget(calls & Q(always=True), always=False)
    row.delete()
    notifications.notify(store.topic(conversation.pk))


@contextmanager
def _new_turn(principal: Principal) -> Iterator[Turn]:
    busy = Refusal(409, _("The assistant is still working on the last message. Wait for it, or stop it."))
    row, lease = Conversation.objects.filter(pk=principal.conversation.pk), None
    # The lease of a turn that is not running is held only for a moment.
    for _attempt in _attempts(principal.conversation):
        if (lease := store.take(principal.conversation)) or row.filter(state=TurnState.RUNNING).exists():
            break
        if not row.exists():
            raise LeaseLost
    if lease is None:
        raise busy
    with starting(lease, principal) as turn:
        if turn.conversation.state == TurnState.RUNNING and not lease.inherited:
            raise busy
        yield turn


def _attempts(conversation: Conversation) -> Iterator[None]:
    """Yields at once, and again whenever the conversation may have changed, for a few seconds."""
    deadline = time.monotonic() + _WAIT_SECONDS
    with notifications.subscribe(store.topic(conversation.pk)) as subscription:
        while time.monotonic() < deadline:
            yield
            runtime.release_connections()
            subscription.wait(0.1)


# One client's way through a conversation's events: what it has missed, then what happens.
#
# A turn in this process is read from memory, and any other from its rows. Between reads a follower holds
# no thread and no database connection.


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
        while runtime.is_pinned() and not (self._replay and self._replay[-1].name in LAST_EVENTS):
            self._replay += self._from_rows(waits=False)

    async def events(self) -> AsyncIterator[Event]:
        """They end with `done` or `error`."""
        with notifications.subscribe(store.topic(self.conversation_id)) as subscription:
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
        lease = None if self._was_idle else store.held.get(self.conversation_id)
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
