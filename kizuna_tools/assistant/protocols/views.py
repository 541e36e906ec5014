"""The view that the protocols share: it reads the one thing that is new in a request, and does it.

These clients send their whole history with each request. It is never trusted: the server has its own.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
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
from kizuna_tools.assistant.protocols.translator import (
    Json,
    Stage,
    TranslatedCall,
    TranslatedTurn,
    Translator,
)
from kizuna_tools.assistant.serializers import ConversationSerializer
from kizuna_tools.assistant.views import ConversationStreamView
from kizuna_tools.calls.approvals import Conflict
from kizuna_tools.calls.batches import MAX_CALLS
from kizuna_tools.conf import conf
from kizuna_tools.events import Event
from kizuna_tools.streams.feeds import Events, Frame
from kizuna_tools.types import Refusal

MAX_THREAD_ID_CHARS = 200

_MAX_ID_CHARS = 50
# The address that a transcript gives for a file. A client may have made it absolute.
_ISSUED_URL = re.compile(r"/conversations/[\da-f-]{36}/attachments/([\da-f-]{36})/\Z")

_dump = JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Prompt:
    """A client's new message."""

    id: str
    """The client's name for its message."""
    text: str
    attachments: list[str | Json]
    """Its files, as `file_from` returns them."""


@dataclass(frozen=True)
class ClientAnswer:
    """An answer to a question, or the result of a call that waits for the client."""

    question_id: str
    answer: Mapping[str, Any]


class Thread:
    """A conversation as these protocols see it, with the stored events that a client's message refers to."""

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
        self._by_record = {call.record_id: call for call in self.turn.calls}

    def has(self, prompt: Prompt) -> bool:
        """Whether this is the latest turn's own prompt, with the same text and files."""
        sent = self.turn.prompt.get("attachments", [])
        return (
            (_short(prompt.id), prompt.text.strip()) == (self.turn.id, self.turn.prompt.get("text"))
            and len(prompt.attachments) == len(sent)
            and all(map(_is_same_file, prompt.attachments, sent))
        )

    def waiting(self, *stages: Stage) -> Iterator[TranslatedCall]:
        return (call for call in self.turn.calls if call.stage in stages)

    def call_for(self, reply: ClientAnswer) -> TranslatedCall | None:
        return self._by_record.get(reply.question_id.partition(".")[0])

    def seen_by(self, reply: ClientAnswer) -> int:
        """Return the number of the event at which the client was asked. Others may have answered since."""
        return self._asked_at.get(reply.question_id, self.seq)


class ProtocolView(ConversationStreamView):
    """Sends a client's prompt, retry or answers to a conversation, and streams the translated events."""

    schema = None
    parser_classes = [BoundedJSONParser]
    translator_class: type[Translator]
    translator: Translator

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self._over_socket:
            raise Refusal(400, _("This route is served over HTTP, and not over the WebSocket."))

    def open_thread(self, thread_id: str, *, whole: bool = False) -> Thread:
        self._thread_id, conversation = thread_id, None
        try:
            conversation = self.get_thread(thread_id)
        except Refusal as refusal:
            if refusal.status != 404:  # Its first prompt will make it.
                raise
        return Thread(conversation, self.translator_class(), whole=whole)

    def prompt(self, thread: Thread, prompt: Prompt, page: Json, *, again: bool = False) -> Events:
        """Send a prompt. One that is sent twice joins or retries its turn, unless `again` asks anew."""
        files = prompt.attachments
        if thread.has(prompt):
            if thread.state in (TurnState.FAILED, TurnState.STOPPED):
                return self.retry(thread, page)
            if not again:
                return self.replay(thread, thread.turn.seq)
            files = [file["id"] for file in thread.turn.prompt.get("attachments", [])]  # They are stored.
        id = _short(prompt.id)
        if id and id == thread.turn.id:  # It was edited, or is asked anew.
            id = f"{id}~{thread.seq}"
        message = {"prompt": prompt.text, "promptId": id, "attachments": files}
        data = self.validate_message({**page, **message, "after": thread.seq})
        thread.conversation = thread.conversation or self.get_thread(self._thread_id, create=True)
        return self._translated(thread, self.send(thread.conversation, data), thread.seq, new_turn=True)

    def retry(self, thread: Thread, page: Json) -> Events:
        data = self.validate_message({**page, "retry": True, "after": thread.turn.seq})
        return self._translated(thread, self.send(self._existing(thread), data), thread.turn.seq)

    def answer(self, thread: Thread, replies: Sequence[ClientAnswer], page: Json) -> Events:
        """Give the answers in order, since the calls are writes. One that is refused ends the stream."""
        conversation, after = self._existing(thread), min(map(thread.seen_by, replies))
        messages = _as_messages([self._answer_for(thread, reply) for reply in replies])
        *earlier, last = [self.validate_message({**page, **each, "after": after}) for each in messages]
        for data in earlier:
            follower = self.send(conversation, data)
            if not _is_taken(follower):
                return self._translated(thread, follower, after)
        return self._translated(thread, self.send(conversation, last), after)

    def replay(self, thread: Thread, after: int) -> Events:
        return self._translated(thread, Follower(self._existing(thread).pk, after), after)

    def render_frame(self, frame: Frame) -> str:
        return "".join(f"data: {_dump(chunk)}\n\n" for chunk in self.translator.translate(frame.event))

    def prepare(self, thread: Thread, after: int, *, new_turn: bool) -> None:
        """Set up `translator` for a client that has the events up to `after`."""
        if conversation := thread.conversation:
            url = self.path_to(conversation, self.request.path)
            self.translator = self.translator_class(str(conversation.pk), url)
        else:
            self.translator = self.translator_class()
        self.translator.catch_up(event for event in thread.events if (event.seq or 0) <= after)

    def _translated(
        self, thread: Thread, follower: Follower, after: int, *, new_turn: bool = False
    ) -> Events:
        self.prepare(thread, after, new_turn=new_turn)
        return follower.events()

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


def file_from(url: str, name: str | None) -> str | Json:
    """Return an attachment's id, or a new file with its content. The server never fetches an address."""
    if url.startswith("attachment:"):
        return url.removeprefix("attachment:")
    if not url.startswith("data:") and (issued := _ISSUED_URL.search(url)):
        return issued[1]
    head, base64, data = url.partition(";base64,")
    if not (head.startswith("data:") and base64):
        detail = _("Send a file as a base64 data: URL, or upload it and send attachment:ID.")
        raise serializers.ValidationError({"messages": [detail]})
    return {"name": name or "file", "contentType": head.removeprefix("data:"), "data": data}


def _is_same_file(given: str | Json, sent: Json) -> bool:
    """Compare a client's file with an attachment: by its id, or by the size that its base64 decodes to."""
    if isinstance(given, str):
        return bool(given == sent["id"])
    return bool(len("".join(given["data"].split()).rstrip("=")) * 3 // 4 == sent["size"])


def _short(id: str) -> str:
    """Shorten a client's id so that a prompt's id has room for it, a tilde and a number."""
    fits = len(id) <= _MAX_ID_CHARS and "~" not in id and id.isprintable()
    return id if fits else sha256(id.encode(errors="replace")).hexdigest()[:_MAX_ID_CHARS]


def _as_messages(answers: list[Json]) -> Iterator[Json]:
    """Join each run of yeses and noes into one message. A card's or a handler's answer goes by itself."""
    for is_yes_or_no, run in groupby(answers, lambda each: "version" in each and "approved" in each):
        alike, size = list(run), MAX_CALLS if is_yes_or_no else 1
        for start in range(0, len(alike), size):
            joined = alike[start : start + size]
            yield {"answers": joined} if len(joined) > 1 else {"answer": joined[0]}


def _is_taken(follower: Follower) -> bool:
    """Wait for an answer, and say whether its call took it or had been answered already."""
    runtime.release_connections()
    try:
        error = follower.answer and follower.answer.exception(conf.RUN_TIMEOUT.total_seconds())
    except TimeoutError:
        return False
    return error is None or isinstance(error, Conflict)
