"""Fold a conversation's events into turns, and tell a protocol of each change."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from hashlib import sha256
from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools import runtime
from kizuna_tools.api.base import BoundedJSONParser
from kizuna_tools.assistant import following
from kizuna_tools.assistant.following import Follower
from kizuna_tools.assistant.models import Conversation, TurnState
from kizuna_tools.assistant.serializers import ConversationSerializer
from kizuna_tools.assistant.views import ConversationStreamView
from kizuna_tools.calls.approvals import Conflict
from kizuna_tools.conf import conf
from kizuna_tools.events import LAST_EVENTS, TOOL_EVENTS, Event
from kizuna_tools.streams.feeds import Events, Frame
from kizuna_tools.types import Refusal

Json = dict[str, Any]
Chunks = Iterable[Json]

_CARD_FIELDS = ("allowAlways", "approved", "confirm", "needsApprover", "preview", "recordId")


class Stage(Enum):
    RUNNING = auto()
    APPROVAL = auto()
    CARD = auto()
    HANDLER = auto()
    DONE = auto()
    FAILED = auto()
    DECLINED = auto()


@dataclass(eq=False)
class Text:
    seq: int
    is_thinking: bool
    pieces: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{'thinking' if self.is_thinking else 'text'}-{self.seq}"


@dataclass(eq=False)
class TranslatedCall:
    id: str
    name: str
    title: str = ""
    input: Any = None
    record_id: str | None = None
    stage: Stage = Stage.RUNNING
    data: Mapping[str, Any] = field(default_factory=dict)
    """Of its latest event."""
    approval_id: str | None = None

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
        return self.pick(*_CARD_FIELDS)

    def take(self, event: Event) -> None:
        data = self.data = event.data
        self.title, self.input = data.get("title", self.title), data.get("input", self.input)
        self.record_id = data.get("recordId", self.record_id)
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
    seq: int
    prompt: Mapping[str, Any]
    id: str = ""
    """What the client called its message."""
    parts: list[Text | TranslatedCall] = field(default_factory=list)

    @property
    def calls(self) -> list[TranslatedCall]:
        return [part for part in self.parts if isinstance(part, TranslatedCall)]


class Translator(ABC):
    """One response's chunks. `catch_up` takes what the client has already, and `translate` the rest."""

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
                yield from self.note("progress", {"toolCallId": call.id, **call.pick("message", "fraction")})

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
        """News that is no part of the transcript."""

    @abstractmethod
    def finish(self, event: Event) -> Chunks: ...

    @abstractmethod
    def messages(self) -> list[Json]:
        """All turns so far, as the protocol's messages."""


# What the protocols share: read the one thing that is new in a request, and do it.
#
# These clients send their whole history with each request. It is never trusted: the server has its own.


MAX_THREAD_ID_CHARS = 200
_MAX_ID_CHARS = 50

_dump = JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Prompt:
    id: str
    """The client's name for its message."""
    text: str
    attachments: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class ClientAnswer:
    """An answer to a question, or the result of a call that waits for the client."""

    question_id: str
    answer: Mapping[str, Any]


class Thread:
    """A conversation with its stored events, which say what a client's message or answer refers to."""

    def __init__(self, conversation: Conversation | None, translator: Translator, *, whole: bool) -> None:
        self.conversation, self.events = conversation, list[Event]()
        self.state = ConversationSerializer().get_state(conversation) if conversation else TurnState.IDLE
        self.seq = 0 if whole or not conversation else following.turn_start(conversation)
        while conversation and (page := following.stored_events(conversation.pk, self.seq)[0]):
            self.events += page
            self.seq = page[-1].seq or 0
        self._asked_at: dict[str, int] = {}
        for event in self.events:
            translator.catch_up([event])
            if event.name == "prompt":
                self._asked_at.clear()
            elif event.name == "turn" and event.data["state"] != TurnState.RUNNING:
                for call in translator.turn.calls:
                    self._asked_at.setdefault(call.question_id, event.seq or 0)
        self.turn: TranslatedTurn = translator.turn

    def has(self, prompt: Prompt) -> bool:
        """Whether this is the latest turn's own prompt."""
        return (_short(prompt.id), prompt.text.strip()) == (self.turn.id, self.turn.prompt.get("text"))

    def waiting(self, *stages: Stage) -> Iterator[TranslatedCall]:
        return (call for call in self.turn.calls if call.stage in stages)

    def call_for(self, reply: ClientAnswer) -> TranslatedCall | None:
        record_id = reply.question_id.partition(".")[0]
        return next((call for call in self.turn.calls if call.record_id == record_id), None)

    def seen_by(self, reply: ClientAnswer) -> int:
        """The client has the events up to the pause at which it was asked. Others may have answered since."""
        return self._asked_at.get(reply.question_id, self.seq)


class ProtocolView(ConversationStreamView):
    schema = None
    parser_classes = [BoundedJSONParser]
    translator: Translator

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self._over_socket:
            raise Refusal(400, _("This route is served over HTTP, and not over the WebSocket."))

    def make_translator(self, *names: str) -> Translator:
        raise NotImplementedError

    def open_thread(self, thread_id: str, *, whole: bool = False) -> Thread:
        self._thread_id, conversation = thread_id, None
        try:
            conversation = self.get_thread(thread_id)
        except Refusal as refusal:
            if refusal.status != 404:  # Its first prompt will make it.
                raise
        return Thread(conversation, self.make_translator(), whole=whole)

    def prompt(self, thread: Thread, prompt: Prompt, page: Json, *, again: bool = False) -> Events:
        """A prompt that is sent twice joins its turn, or retries it. With `again`, it is asked anew."""
        if thread.has(prompt):
            if thread.state in (TurnState.FAILED, TurnState.STOPPED):
                return self.retry(thread, page)
            if not again:
                return self.replay(thread, thread.turn.seq)
        id = _short(prompt.id)
        if id and id == thread.turn.id:  # It was edited, or is asked anew.
            id = f"{id}~{thread.seq}"
        message = {"prompt": prompt.text, "promptId": id, "attachments": prompt.attachments}
        data = self.validate_message({**page, **message, "after": thread.seq})
        thread.conversation = thread.conversation or self.get_thread(self._thread_id, create=True)
        return self._translated(thread, self.send(thread.conversation, data), thread.seq, new_turn=True)

    def retry(self, thread: Thread, page: Json) -> Events:
        data = self.validate_message({**page, "retry": True, "after": thread.turn.seq})
        return self._translated(thread, self.send(self._existing(thread), data), thread.turn.seq)

    def answer(self, thread: Thread, replies: Sequence[ClientAnswer], page: Json) -> Events:
        """In order, since the calls are writes. An answer that is refused ends the stream."""
        conversation, after = self._existing(thread), min(map(thread.seen_by, replies))
        answers = [self._answer_for(thread, reply) for reply in replies]
        *earlier, last = [self.validate_message({**page, "answer": each, "after": after}) for each in answers]
        for data in earlier:
            follower = self.send(conversation, data)
            if not _is_taken(follower):
                return self._translated(thread, follower, after)
        return self._translated(thread, self.send(conversation, last), after)

    def replay(self, thread: Thread, after: int) -> Events:
        return self._translated(thread, Follower(self._existing(thread).pk, after), after)

    def render_frame(self, frame: Frame) -> str:
        return "".join(f"data: {_dump(chunk)}\n\n" for chunk in self.translator.translate(frame.event))

    def new_translator(self, thread: Thread) -> Translator:
        if thread.conversation is None:
            return self.make_translator()
        base = self.request.path.removesuffix(self._own_path())
        return self.make_translator(str(pk := thread.conversation.pk), f"{base}conversations/{pk}/")

    def prepare(self, thread: Thread, after: int, *, new_turn: bool) -> None:
        """Set up `translator` for a client that has the events up to `after`."""
        self.translator = self.new_translator(thread)
        self.translator.catch_up(event for event in thread.events if (event.seq or 0) <= after)

    def _translated(
        self, thread: Thread, follower: Follower, after: int, *, new_turn: bool = False
    ) -> Events:
        self.prepare(thread, after, new_turn=new_turn)
        return follower.events()

    def _own_path(self) -> str:
        return self.route.replace("<str:thread_id>", self.kwargs.get("thread_id", ""))

    def _existing(self, thread: Thread) -> Conversation:
        return thread.conversation or self.get_thread(self._thread_id)

    def _answer_for(self, thread: Thread, reply: ClientAnswer) -> Json:
        if (call := thread.call_for(reply)) is None:
            raise Refusal(404, _("No such call."))
        shown = reply.question_id.partition(".")[2] or None
        is_card = reply.answer.get("button") is not None or call.stage is Stage.CARD
        return {
            **reply.answer,
            "cardId" if is_card else "version": shown,
            "call": {"recordId": call.record_id},
        }


class ObjectsField(serializers.ListField):
    child = serializers.DictField()


def file_from(url: str, name: str | None) -> Any:
    """An attachment as a prompt takes it. The server never fetches an address that a client gives."""
    if url.startswith("attachment:"):
        return url.removeprefix("attachment:")
    head, base64, data = url.partition(";base64,")
    if not (head.startswith("data:") and base64):
        detail = _("Send a file as a base64 data: URL, or upload it and send attachment:ID.")
        raise serializers.ValidationError({"messages": [detail]})
    return {"name": name or "file", "contentType": head.removeprefix("data:"), "data": data}


def _short(id: str) -> str:
    """A prompt's id has room for this, a tilde and a number."""
    fits = len(id) <= _MAX_ID_CHARS and "~" not in id and id.isprintable()
    return id if fits else sha256(id.encode(errors="replace")).hexdigest()[:_MAX_ID_CHARS]


def _is_taken(follower: Follower) -> bool:
    runtime.release_connections()
    try:
        error = follower.answer and follower.answer.exception(conf.RUN_TIMEOUT.total_seconds())
    except TimeoutError:
        return False
    return error is None or isinstance(error, Conflict)
