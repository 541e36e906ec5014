"""Fold a conversation's events into turns, and tell a protocol of each change."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from kizuna_tools.events import LAST_EVENTS, TOOL_EVENTS, Event

Json = dict[str, Any]
Chunks = Iterable[Json]

_CARD_FIELDS = ("allowAlways", "approved", "confirm", "needsApprover", "preview", "recordId")
_COUNT_FIELDS = ("approvedBy", "minApprovals")
_BATCH_FIELDS = ("batch", "batchId", "batchRow")


class Stage(Enum):
    """Where a call stands, as far as a protocol needs to know."""

    RUNNING = auto()
    APPROVAL = auto()
    CARD = auto()
    HANDLER = auto()
    DONE = auto()
    FAILED = auto()
    DECLINED = auto()


@dataclass(eq=False)
class Text:
    """One stretch of reply or thinking, which began at event number `seq`."""

    seq: int
    is_thinking: bool
    pieces: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{'thinking' if self.is_thinking else 'text'}-{self.seq}"


@dataclass(eq=False)
class TranslatedCall:
    """A call as its events have described it so far."""

    id: str
    name: str
    title: str = ""
    input: Any = None
    record_id: str | None = None
    stage: Stage = Stage.RUNNING
    data: Mapping[str, Any] = field(default_factory=dict)
    """Of its latest event."""
    approval_id: str | None = None
    batch_fields: Json = field(default_factory=dict)
    """Its `batchId` and `batchRow`, or for a `call_many`, the `batch` that it has made."""

    @property
    def is_settled(self) -> bool:
        return self.stage in (Stage.DONE, Stage.FAILED, Stage.DECLINED)

    @property
    def question_id(self) -> str:
        """Names the question as it was shown, so that an answer covers no later version of it."""
        shown = self.data["card"]["id"] if self.stage is Stage.CARD else self.data.get("version")
        return f"{self.record_id}.{shown or ''}"

    def is_meant_by(self, event: Event) -> bool:
        record_id = event.data.get("recordId")
        return not self.is_settled and (not record_id or self.record_id in (None, record_id))

    def pick(self, *names: str) -> Json:
        return {name: self.data[name] for name in names if self.data.get(name) is not None}

    @property
    def approval_card(self) -> Json:
        return self.pick(*_CARD_FIELDS, *_COUNT_FIELDS) | self.batch_fields

    def take(self, event: Event) -> None:
        data = self.data = event.data
        self.title, self.input = data.get("title", self.title), data.get("input", self.input)
        self.record_id = data.get("recordId", self.record_id)
        self.batch_fields = self.batch_fields | self.pick(*_BATCH_FIELDS)
        match event.name:
            case "tool_call" if data.get("needsApproval"):
                self.stage = Stage.APPROVAL
                self.approval_id = self.question_id
            case "tool_action":
                self.stage = Stage.CARD if data.get("card") else Stage.HANDLER
            case "tool_result":
                self.stage = Stage.DONE
            case "tool_error":
                declined = self.stage is Stage.APPROVAL and data.get("state") == "declined"
                self.stage = Stage.DECLINED if declined else Stage.FAILED
            case _:
                self.stage = Stage.RUNNING


@dataclass
class TranslatedTurn:
    """A prompt, and the text and calls that followed it."""

    seq: int
    prompt: Mapping[str, Any]
    id: str = ""
    """What the client called its message."""
    parts: list[Text | TranslatedCall] = field(default_factory=list)

    @property
    def calls(self) -> list[TranslatedCall]:
        return [part for part in self.parts if isinstance(part, TranslatedCall)]


class Translator(ABC):
    """Turns a conversation's events into the chunks of one response, in a subclass's protocol.

    `catch_up` takes the events that the client has already, and `translate` the rest.
    """

    def __init__(self, conversation_id: str = "", conversation_url: str = "") -> None:
        self.conversation_id, self.conversation_url = conversation_id, conversation_url
        self.turns = [TranslatedTurn(0, {})]
        self._turns_by_id: dict[str, TranslatedTurn] = {}
        self._calls: dict[str, TranslatedCall] = {}
        self._text: Text | None = None
        self._text_is_open = False

    @property
    def turn(self) -> TranslatedTurn:
        return self.turns[-1]

    def catch_up(self, events: Iterable[Event]) -> None:
        for event in events:
            for _chunk in self._changes(event):
                pass
        self._text_is_open = False

    def translate(self, event: Event) -> Iterator[Json]:
        return self._changes(event)

    def attachment_url(self, attachment: Mapping[str, Any]) -> str:
        return f"{self.conversation_url}attachments/{attachment['id']}/"

    def _changes(self, event: Event) -> Iterator[Json]:
        if event.name in ("delta", "thinking"):
            yield from self._write(event)
        elif event.name == "notice":
            yield from self.note("notice", event.data)
        else:
            if self._text and self._text_is_open:
                yield from self.end_text(self._text)
            self._text, self._text_is_open = None, False
            yield from self._other(event)

    def _write(self, event: Event) -> Iterator[Json]:
        is_thinking = event.name == "thinking"
        if self._text is None or self._text.is_thinking != is_thinking:
            if self._text and self._text_is_open:
                yield from self.end_text(self._text)
            yield from self.before_part(continues=self._text is not None)
            self._text, self._text_is_open = Text(event.seq or 0, is_thinking), False
            self.turn.parts.append(self._text)
        if not self._text_is_open:
            self._text_is_open = True
            yield from self.begin_text(self._text)
        self._text.pieces.append(event.data["text"])
        yield from self.add_text(self._text, event.data["text"])

    def _other(self, event: Event) -> Iterator[Json]:
        if event.name in TOOL_EVENTS:
            yield from self._call_event(event)
        elif event.name == "prompt":
            self._begin_turn(event)
        elif event.name == "retract":
            parts, after = self.turn.parts, event.data["after"]
            self.turn.parts = [
                part for part in parts if isinstance(part, TranslatedCall) or part.seq <= after
            ]
            if len(self.turn.parts) < len(parts):
                yield from self.retract()
        elif event.name in LAST_EVENTS:
            yield from self.finish(event)

    def _begin_turn(self, event: Event) -> None:
        id = event.data.get("id", "").partition("~")[0] or f"prompt-{event.seq}"
        if earlier := self._turns_by_id.get(id):  # The client has edited it, or asked again.
            earlier.id = f"prompt-{earlier.seq}"
        self.turns.append(TranslatedTurn(event.seq or 0, event.data, id))
        self._turns_by_id[id] = self.turn
        self._calls.clear()

    def _call_event(self, event: Event) -> Iterator[Json]:
        id, call = event.data["id"], self._calls.get(event.data["id"])
        if event.name == "tool_call" and (call is None or call.is_settled):
            yield from self.before_part(continues=bool(self.turn.parts))
            # A model may use an id again, but to a client it means one call.
            call = self._calls[id] = TranslatedCall(f"{id}-{event.seq}" if call else id, event.data["name"])
            call.take(event)
            self.turn.parts.append(call)
            yield from self.begin_call(call)
            yield from self.change_call(call, Stage.RUNNING)
        elif call and call.is_meant_by(event):  # and not one that an earlier turn left running
            was = call.stage
            call.take(event)
            yield from self.change_call(call, was)
            if event.name == "tool_progress":
                progress = call.pick("message", "fraction", "batch")
                yield from self.note("progress", {"toolCallId": call.id, **progress})

    @abstractmethod
    def before_part(self, *, continues: bool) -> Chunks:
        """Text or a call is about to be added. Unless it `continues` a reply, it begins the next."""

    @abstractmethod
    def begin_text(self, text: Text) -> Chunks: ...

    @abstractmethod
    def add_text(self, text: Text, piece: str) -> Chunks: ...

    @abstractmethod
    def end_text(self, text: Text) -> Chunks: ...

    @abstractmethod
    def retract(self) -> Chunks:
        """The text of the latest reply has been taken back."""

    @abstractmethod
    def begin_call(self, call: TranslatedCall) -> Chunks: ...

    @abstractmethod
    def change_call(self, call: TranslatedCall, was: Stage) -> Chunks: ...

    @abstractmethod
    def note(self, name: str, data: Mapping[str, Any]) -> Chunks:
        """Return chunks for news that is no part of the transcript."""

    @abstractmethod
    def finish(self, event: Event) -> Chunks: ...

    @abstractmethod
    def messages(self) -> list[Json]:
        """Return all turns so far, as the protocol's messages."""
