"""The calls that the model asked for in one reply, from being asked to being reported back."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.assistant.history import Block
from kizuna_tools.assistant.models import Conversation
from kizuna_tools.calls import answers, content, records, states
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.events import Event, call_event, event_for

_STILL_RUNNING = "This call was still running when the turn ended. It may take effect, so do not repeat it."


@dataclass(eq=False)
class Slot:
    """One call, and what the chat has shown of it."""

    id: str
    name: str
    input: Any
    key: str = ""
    started_at: str | None = None
    in_hand: bool = False
    """The holder of the lease is carrying it out."""
    record_id: str | None = None
    state: str | None = None
    detail: Any = None
    content: str = ""
    cancelled: bool = False
    reported: bool = False
    """The model has had a result for it. It is kept only while it runs on, for the chat to show its end."""

    @property
    def is_open(self) -> bool:
        return self.state is not None and not State(self.state).is_settled

    def start(self, key: str) -> None:
        self.key, self.started_at, self.in_hand = key, timezone.now().isoformat(), True

    def differs_from(self, result: Result) -> bool:
        return (self.state, self.detail) != (result.state, _detail(result))

    def take(self, result: Result) -> None:
        self.record_id, self.state, self.detail = result.record_id, result.state.value, _detail(result)
        self.content, self.cancelled = result.content, result.cancelled

    def end(self, state: State, message: str, content: str) -> Event:
        """Settle a call that has no row to say how it ended."""
        self.state, self.content = state.value, content
        data = {"id": self.id, "name": self.key, "message": message, "status": None, "state": state.value}
        return Event("tool_error", data)

    def result_block(self) -> Block:
        text = _STILL_RUNNING if self.is_open else self.content.encode(errors="replace").decode()
        failed = {} if self.state == State.DONE else {"is_error": True}
        return {"type": "tool_result", "tool_use_id": self.id, "content": text, **failed}


def _detail(result: Result) -> Any:
    progress = result.shown.progress if result.state is State.RUNNING else None
    return result.card.id if result.card else progress and vars(progress)


def _give_up(record: ToolCall) -> None:
    """Spares the person the wait for `RUN_TIMEOUT`. If the call does report back, its row will say so."""
    if record.state == State.RUNNING and not record.background:
        reason = _("Outcome unknown: the server stopped during this call. It may have run.")
        states.move(record, State.UNKNOWN, reason=reason)


class Step:
    def __init__(self, conversation: Conversation) -> None:
        self._thread_id = str(conversation.pk)
        self._slots = [Slot(**slot) for slot in conversation.calls]

    def to_json(self) -> list[dict[str, Any]]:
        return [dict(vars(slot)) for slot in self._slots]

    @property
    def owed(self) -> list[Slot]:
        """The calls whose results the model is waiting for."""
        return [slot for slot in self._slots if not slot.reported]

    @property
    def unstarted(self) -> list[Slot]:
        return [slot for slot in self.owed if slot.state is None and not slot.in_hand]

    @property
    def open(self) -> list[Slot]:
        return [slot for slot in self.owed if slot.is_open]

    def begin(self, blocks: Iterable[Block]) -> None:
        self._slots += [Slot(block["id"], block["name"], block["input"]) for block in blocks]

    def is_behind(self) -> bool:
        """Whether a row has changed since the chat last showed it."""
        return any(True for _change in self._changes())

    def catch_up(self) -> Iterator[Event]:
        for slot, result in self._changes():
            if result is None:
                yield slot.end(State.UNKNOWN, _("The record of this call is gone."), content.UNKNOWN)
                continue
            slot.take(result)
            event = event_for(result)
            # By now a later call may have the same id.
            yield Event(event.name, {**event.data, "recordId": slot.record_id}) if slot.reported else event
        self._let_go()

    def recover(self, *, after_a_death: bool) -> Iterator[Event]:
        """Find the rows of the calls that the last holder had in hand. One without a row changed nothing."""
        for slot in self._slots:
            if slot.in_hand and (record := self._row_of(slot)):
                if slot.state is None:
                    slot.record_id, slot.state = str(record.pk), State.RUNNING.value
                    yield call_event(records.result_of(record))
                if after_a_death:
                    _give_up(record)
            slot.in_hand = False

    def call_off(self, message: str, told: str) -> Iterator[Event]:
        """Close every call that has not run. `message` is for the person, and `told` for the model."""
        for slot in self.owed:
            if slot.state is None:
                event = slot.end(State.DECLINED, message, told)
                if slot.started_at:
                    yield event
            elif slot.is_open and records.find(slot.record_id):
                result = answers.withdraw(slot.record_id, message)
                if slot.differs_from(result):
                    slot.take(result)
                    yield event_for(result)
                if result.content == message:
                    slot.content = told

    def report(self) -> list[Block]:
        """A result for each call, in the order asked."""
        blocks = [slot.result_block() for slot in self.owed]
        for slot in self._slots:
            slot.reported = True
        self._let_go()
        return blocks

    def _let_go(self) -> None:
        self._slots = [slot for slot in self._slots if slot.is_open or not slot.reported]

    def _changes(self) -> Iterator[tuple[Slot, Result | None]]:
        for slot in self._slots:
            if slot.is_open and not slot.in_hand:
                record = records.find(slot.record_id)
                result = records.result_of(record) if record else None
                if result is None or slot.differs_from(result):
                    yield slot, result

    def _row_of(self, slot: Slot) -> ToolCall | None:
        if slot.record_id:
            return records.find(slot.record_id)
        rows = ToolCall.objects.latest_state().filter(
            thread_id=self._thread_id, created_at__gte=slot.started_at
        )
        return next((row for row in rows if row.call_id == slot.id), None)
