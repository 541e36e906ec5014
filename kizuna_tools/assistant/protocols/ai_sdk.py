"""Serve a conversation to the AI SDK's `useChat`.

The translator writes the UI message stream, and the views read what is new in the client's request.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools.assistant.models import OPEN_TURN, TurnState
from kizuna_tools.assistant.protocols.translator import (
    Chunks,
    Json,
    Stage,
    Text,
    TranslatedCall,
    TranslatedTurn,
    Translator,
)
from kizuna_tools.assistant.protocols.views import (
    MAX_THREAD_ID_CHARS,
    ClientAnswer,
    ObjectsField,
    Prompt,
    ProtocolView,
    Thread,
    file_from,
)
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.events import LAST_EVENTS, Event
from kizuna_tools.streams.feeds import Events, Frame
from kizuna_tools.streams.views import EventStreamResponse
from kizuna_tools.types import State

_FOR_THE_CLIENT = (Stage.CARD, Stage.HANDLER)
_STATES = {
    Stage.APPROVAL: "approval-requested",
    Stage.DECLINED: "output-denied",
    Stage.DONE: "output-available",
    Stage.FAILED: "output-error",
}


# Writing the response


class AISDKTranslator(Translator):
    """Writes each turn as one assistant message, and each reply of the model as a step in it."""

    awaits_prompt = False
    """Whether to skip the events before a new prompt. A stream cannot change the message that they are of."""

    def __init__(self, conversation_id: str = "", conversation_url: str = "") -> None:
        super().__init__(conversation_id, conversation_url)
        self._started = self._in_step = False
        self._asked: set[str] = set()

    def catch_up(self, events: Iterable[Event]) -> None:
        super().catch_up(events)
        self._in_step = False
        self._asked.clear()

    def translate(self, event: Event) -> Iterator[Json]:
        if self.awaits_prompt:
            self.awaits_prompt = event.name not in ("prompt", *LAST_EVENTS)
            if event.name not in LAST_EVENTS:
                self.catch_up([event])
                event = Event("turn")
        if not (self._started or self.awaits_prompt):
            self._started = True
            yield {"type": "start", "messageId": _reply_id(self.turn), "messageMetadata": self._metadata}
        yield from super().translate(event)

    def before_part(self, *, continues: bool) -> Chunks:
        if not continues:
            yield from self._end_step()
            self._in_step = True
            yield {"type": "start-step"}

    def begin_text(self, text: Text) -> Chunks:
        return [{"type": f"{_kind(text)}-start", "id": text.id}]

    def add_text(self, text: Text, piece: str) -> Chunks:
        return [{"type": f"{_kind(text)}-delta", "id": text.id, "delta": piece}]

    def end_text(self, text: Text) -> Chunks:
        return [{"type": f"{_kind(text)}-end", "id": text.id}]

    def retract(self) -> Chunks:
        return [{"type": "reset-step"}]

    def begin_call(self, call: TranslatedCall) -> Chunks:
        yield {"type": "tool-input-start", **_named(call), "providerExecuted": True}
        yield _input(call, by_server=True)

    def change_call(self, call: TranslatedCall, was: Stage) -> Chunks:
        id = {"toolCallId": call.id}
        if was is Stage.APPROVAL and call.stage is not was and call.data.get("state") != State.EXPIRED:
            approved = call.stage is not Stage.DECLINED
            yield {"type": "tool-approval-response", "approvalId": call.approval_id, "approved": approved}
        match _stage(call):
            case Stage.RUNNING if was is not Stage.RUNNING:
                yield _input(call, by_server=True)
            case Stage.APPROVAL:
                yield self._ask(call)
            case Stage.DONE:
                shown = {"output": _output(call), "toolMetadata": _tool_metadata(call)}
                yield {"type": "tool-output-available", **id, **shown, "providerExecuted": True}
            case Stage.FAILED:
                failure = {"errorText": call.data["message"], "toolMetadata": _tool_metadata(call)}
                yield {"type": "tool-output-error", **id, **failure, "providerExecuted": True}
            case Stage.DECLINED:
                yield {"type": "tool-output-denied", **id}

    def note(self, name: str, data: Mapping[str, Any]) -> Chunks:
        return [{"type": f"data-{name}", "data": data, "transient": True}]

    def finish(self, event: Event) -> Chunks:
        for call in self.turn.calls:
            if call.stage in _FOR_THE_CLIENT:  # Only now, or a replay would run its handler again.
                yield _input(call, by_server=False)
            elif call.stage is Stage.APPROVAL and call.question_id not in self._asked:
                yield self._ask(call)  # The client takes it for answered, even if its answer was refused.
        yield from self._end_step()
        if event.name == "error":
            yield from self.note("error", event.data)
            yield {"type": "error", "errorText": event.data["message"]}
        elif event.data.get("state") == TurnState.STOPPED:
            yield {"type": "abort"}
        else:
            waits = event.data.get("state") in OPEN_TURN
            yield {"type": "finish", "finishReason": "tool-calls" if waits else "stop"}

    def messages(self) -> list[Json]:
        messages: list[Json] = []
        for turn in self.turns[1:]:
            messages.append({"id": turn.id, "role": "user", "parts": list(self._prompt_parts(turn))})
            if parts := list(_reply_parts(turn)):
                reply = {"id": _reply_id(turn), "role": "assistant", "metadata": self._metadata}
                messages.append({**reply, "parts": parts})
        return messages

    @property
    def _metadata(self) -> Json:
        return {"conversationId": self.conversation_id}

    def _ask(self, call: TranslatedCall) -> Json:
        """Return the chunk that asks for approval, and remember that this stream has asked."""
        self._asked.add(call.question_id)
        asked = {"approvalId": call.approval_id, "toolCallId": call.id}
        return {"type": "tool-approval-request", **asked, "approvalDescriptor": call.approval_card}

    def _end_step(self) -> Chunks:
        if self._in_step:
            self._in_step = False
            yield {"type": "finish-step"}

    def _prompt_parts(self, turn: TranslatedTurn) -> Iterator[Json]:
        for file in turn.prompt.get("attachments", []):
            named = {"filename": file["name"], "mediaType": file["contentType"]}
            if "note" in file:
                named["providerMetadata"] = {"kizuna": {"note": file["note"]}}
            yield {"type": "file", **named, "url": self.attachment_url(file)}
        yield {"type": "text", "text": turn.prompt["text"]}


def _kind(text: Text) -> str:
    return "reasoning" if text.is_thinking else "text"


def _reply_id(turn: TranslatedTurn) -> str:
    return f"reply-{turn.seq}"


def _named(call: TranslatedCall) -> Json:
    return {"toolCallId": call.id, "toolName": call.name, "title": call.title or call.name}


def _input(call: TranslatedCall, *, by_server: bool) -> Json:
    """Return the chunk with a call's input. Unless `by_server`, the client is to supply the output."""
    given = {"input": call.input, "providerExecuted": by_server, "toolMetadata": _tool_metadata(call)}
    return {"type": "tool-input-available", **_named(call), **given}


def _tool_metadata(call: TranslatedCall) -> Json:
    return call.pick("card", "embedUrl", "handler", "markdown", "state", "status") | call.batch_fields


def _stage(call: TranslatedCall) -> Stage:
    """Return a call's stage as the SDK is told it, in which a `call_many` is done once it has its batch.

    While any part of a step is open, the SDK's own rule holds back the answers to the others.
    """
    return Stage.DONE if call.stage is Stage.RUNNING and "batch" in call.batch_fields else call.stage


def _output(call: TranslatedCall) -> Any:
    return call.data["output"] if call.stage is Stage.DONE else call.batch_fields


def _reply_parts(turn: TranslatedTurn) -> Iterator[Json]:
    for previous, part in zip([None, *turn.parts], turn.parts, strict=False):
        if previous is None or (isinstance(previous, TranslatedCall) and isinstance(part, Text)):
            yield {"type": "step-start"}
        if isinstance(part, Text):
            yield {"type": _kind(part), "text": "".join(part.pieces), "state": "done"}
        else:
            yield _tool_part(part)


def _tool_part(call: TranslatedCall) -> Json:
    """Return a call as a part of a stored message."""
    part = {
        "type": f"tool-{call.name}",
        "toolCallId": call.id,
        "title": call.title or call.name,
        "state": _STATES.get(_stage(call), "input-available"),
        "input": call.input,
        "providerExecuted": call.stage not in _FOR_THE_CLIENT,
        "toolMetadata": _tool_metadata(call),
    }
    match _stage(call):
        case Stage.APPROVAL:
            part["approval"] = {"id": call.approval_id, "descriptor": call.approval_card}
        case Stage.DECLINED:
            part["approval"] = {"id": call.approval_id, "approved": False}
        case Stage.DONE:
            part["output"] = _output(call)
        case Stage.FAILED:
            part["errorText"] = call.data["message"]
    return part


# Reading the request


class ApprovalSerializer(serializers.Serializer):
    id = serializers.CharField()
    approved = serializers.BooleanField()
    reason = serializers.CharField(required=False, allow_blank=True, allow_null=True)


class AnswerDetailsSerializer(serializers.Serializer):
    """The parts of an answer that the SDK's own approval has no field for."""

    always = serializers.BooleanField(required=False)
    input = serializers.JSONField(required=False)


class UIMessageSerializer(serializers.Serializer):
    id = serializers.CharField(default="", allow_blank=True)
    role = serializers.ChoiceField(["user", "assistant"])
    parts = ObjectsField()


class PromptPartSerializer(serializers.Serializer):
    type = serializers.ChoiceField(["text", "file"])
    text = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)
    url = serializers.CharField(default="")
    filename = serializers.CharField(default="", allow_blank=True, allow_null=True)


class ChatRequestSerializer(serializers.Serializer):
    """The body that the SDK's transport posts. Only its last message is read."""

    id = serializers.CharField(max_length=MAX_THREAD_ID_CHARS, trim_whitespace=False)
    trigger = serializers.CharField(default="submit-message")
    messages = serializers.ListField(required=False)
    message = serializers.JSONField(required=False)  # the SDK's recipe for sending only the newest
    answers = serializers.DictField(child=AnswerDetailsSerializer(), default=dict)  # by approval id

    def validate(self, attrs: Json) -> Json:
        newest = UIMessageSerializer(data=attrs.get("message") or (attrs.get("messages") or [{}])[-1])
        if not newest.is_valid():
            raise serializers.ValidationError({"messages": newest.errors})
        return {**attrs, "message": newest.validated_data}


class AISDKView(ProtocolView):
    """The base of the three routes, which adds the header and the last line that the SDK expects."""

    translator_class = AISDKTranslator
    translator: AISDKTranslator

    def prepare(self, thread: Thread, after: int, *, new_turn: bool) -> None:
        super().prepare(thread, after, new_turn=new_turn)
        self.translator.awaits_prompt = new_turn

    def respond(self, data: Any) -> EventStreamResponse:
        response = super().respond(data)
        response["x-vercel-ai-ui-message-stream"] = "v1"
        return response

    def render_frame(self, frame: Frame) -> str:
        return super().render_frame(frame) + ("data: [DONE]\n\n" if frame.is_last else "")


class ChatView(AISDKView):
    """Takes the client's last message: a prompt, or an assistant message with answers to its calls."""

    serializer_class = ChatRequestSerializer

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        thread, message = self.open_thread(data["id"]), data["message"]
        sent: Any = self.request.data
        page = {name: sent[name] for name in ("context", "params") if name in sent}
        if message["role"] == "user":
            again = data["trigger"] == "regenerate-message"
            return self.prompt(thread, self._prompt(message), page, again=again)
        answers = list(self._answers(thread, message["parts"], data["answers"]))
        if not answers:
            detail = _("The last message is neither a prompt nor an answer to a call that waits.")
            raise serializers.ValidationError({"messages": [detail]})
        return self.answer(thread, answers, page)

    def _prompt(self, message: Json) -> Prompt:
        parts = [self.validated(PromptPartSerializer, part) for part in message["parts"]]
        files = [file_from(part["url"], part["filename"]) for part in parts if part["type"] == "file"]
        return Prompt(message["id"], "\n\n".join(part["text"] for part in parts if part["text"]), files)

    def _answers(self, thread: Thread, parts: list[Json], details: Json) -> Iterator[ClientAnswer]:
        """Yield the approvals in a message, and its results for the calls that wait for the client."""
        waiting = {call.id: call for call in thread.waiting(*_FOR_THE_CLIENT)}
        for part in parts:
            state, call = part.get("state"), waiting.get(str(part.get("toolCallId")))
            if state == "approval-responded":
                approval = self.validated(ApprovalSerializer, part.get("approval") or {})
                answer = {"approved": approval["approved"], "note": approval.get("reason")}
                yield ClientAnswer(approval["id"], answer | details.get(approval["id"], {}))
            elif call and state in ("output-available", "output-error"):
                yield _client_result(call, part)


def _client_result(call: TranslatedCall, part: Json) -> ClientAnswer:
    """Convert a part's output to a handler's result, or to the press of a card's button."""
    failed = part["state"] == "output-error"
    if call.stage is Stage.HANDLER:
        result = {"error": part.get("errorText") or ""} if failed else {"output": part.get("output")}
        return ClientAnswer(call.question_id, result)
    match part:  # The part holds the card that was shown, which may not be the latest.
        case {"toolMetadata": {"card": {"id": str(card_id)}}}:
            question_id = f"{call.record_id}.{card_id}"
        case _:
            question_id = call.question_id
    output = part.get("output")
    pressed = output if isinstance(output, dict) else {"button": output}
    return ClientAnswer(question_id, {"approved": False} if failed else pressed)


class ResumeView(AISDKView):
    """Replays a turn that is still open, for `useChat({resume: true})`."""

    http_method_names = ["get", "options"]

    def get(self, request: Request, thread_id: str, **kwargs: Any) -> HttpResponseBase:
        thread = self.open_thread(thread_id)
        return self.respond(thread) if thread.state in OPEN_TURN else HttpResponse(status=204)

    def stream(self, data: Thread, tools: BoundToolset) -> Events:
        return self.replay(data, data.turn.seq)


class TranscriptView(AISDKView):
    """Returns the stored conversation as the SDK's messages, for a page that was reloaded."""

    http_method_names = ["get", "options"]

    def get(self, request: Request, thread_id: str, **kwargs: Any) -> Response:
        thread = self.open_thread(thread_id, whole=True)
        self.prepare(thread, thread.seq, new_turn=False)
        known = {"conversationId": self.translator.conversation_id or None, "state": thread.state}
        return Response({**known, "messages": self.translator.messages()})
