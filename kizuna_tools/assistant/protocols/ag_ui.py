"""Serve a conversation over AG-UI, which `@ag-ui/client` and CopilotKit speak.

The translator writes a run's events, and the view reads what is new in its input.
"""

import json
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.assistant.models import TurnState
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
from kizuna_tools.events import Event
from kizuna_tools.streams.feeds import Events

PROTOCOL_VERSION = "1.0"

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "note": {"type": "string"},
        "editedArgs": {"type": "object"},
        "always": {"type": "boolean"},
    },
    "required": ["approved"],
}

_dump = JSONEncoder(ensure_ascii=False).encode


# Writing the response


class AGUITranslator(Translator):
    """Writes a run, which goes as far as the turn can. A call that waits for the person is an interrupt."""

    run: Json = {}
    """The ids of the thread and the run, as the client gave them."""
    is_out_of_step = False
    """Whether the client's messages may differ from the server's, so that it needs a snapshot."""
    _started = False

    def translate(self, event: Event) -> Iterator[Json]:
        if not self._started:
            self._started = True
            metadata = {"conversationId": self.conversation_id}
            yield {
                "type": "RUN_STARTED",
                **self.run,
                "protocolVersion": PROTOCOL_VERSION,
                "metadata": metadata,
            }
            yield from self._snapshot()
        yield from super().translate(event)

    def before_part(self, *, continues: bool) -> Chunks:
        return self._snapshot()

    def begin_text(self, text: Text) -> Chunks:
        if text.is_thinking:
            yield {"type": "REASONING_START", "messageId": text.id}
        yield {"type": f"{_kind(text)}_START", "messageId": text.id, "role": _role(text)}

    def add_text(self, text: Text, piece: str) -> Chunks:
        return [{"type": f"{_kind(text)}_CONTENT", "messageId": text.id, "delta": piece}]

    def end_text(self, text: Text) -> Chunks:
        yield {"type": f"{_kind(text)}_END", "messageId": text.id}
        if text.is_thinking:
            yield {"type": "REASONING_END", "messageId": text.id}

    def retract(self) -> Chunks:
        self.is_out_of_step = True  # A snapshot now would lack the prompt that may come next.
        return []

    def begin_call(self, call: TranslatedCall) -> Chunks:
        id = {"toolCallId": call.id}
        parent = {"parentMessageId": _parent_id(self.turn, call), "metadata": _metadata(call)}
        yield {"type": "TOOL_CALL_START", **id, "toolCallName": call.name, **parent}
        yield {"type": "TOOL_CALL_ARGS", **id, "delta": _dump(call.input)}
        yield {"type": "TOOL_CALL_END", **id}

    def change_call(self, call: TranslatedCall, was: Stage) -> Chunks:
        if call.is_settled:
            result = _result(self.turn, call)
            yield {"type": "TOOL_CALL_RESULT", "messageId": result.pop("id"), **result}

    def note(self, name: str, data: Mapping[str, Any]) -> Chunks:
        return [{"type": "CUSTOM", "name": name, "value": data}]

    def finish(self, event: Event) -> Chunks:
        yield from self._snapshot()
        if event.name == "error":
            code = str(event.data.get("code") or event.data["status"])
            yield {"type": "RUN_ERROR", "message": event.data["message"], "code": code}
        else:
            yield {"type": "RUN_FINISHED", **self.run, "outcome": self._outcome(event.data.get("state"))}

    def messages(self) -> list[Json]:
        return [message for turn in self.turns[1:] for message in self._messages_of(turn)]

    def _snapshot(self) -> Chunks:
        """Send all messages, if the client is out of step."""
        if self.is_out_of_step:
            self.is_out_of_step = False
            yield {"type": "MESSAGES_SNAPSHOT", "messages": self.messages()}

    def _outcome(self, state: str | None) -> Json:
        """Say why the run has ended."""
        calls = self.turn.calls
        if interrupts := [_interrupt(call) for call in calls if call.stage in (Stage.APPROVAL, Stage.CARD)]:
            return {"type": "interrupt", "interrupts": interrupts}
        if state == TurnState.STOPPED:
            return {"type": "cancelled"}
        pending = [call.id for call in calls if call.stage is Stage.HANDLER]
        return {"type": "success", **({"pendingToolCallIds": pending} if pending else {})}

    def _messages_of(self, turn: TranslatedTurn) -> Iterator[Json]:
        messages = {turn.id: {"id": turn.id, "role": "user", "content": self._content(turn.prompt)}}
        for part in turn.parts:
            if isinstance(part, Text):
                messages[part.id] = {"id": part.id, "role": _role(part), "content": "".join(part.pieces)}
                continue
            id, function = _parent_id(turn, part), {"name": part.name, "arguments": _dump(part.input)}
            calls = messages.setdefault(id, {"id": id, "role": "assistant"}).setdefault("toolCalls", [])
            calls.append(
                {"id": part.id, "type": "function", "function": function, "metadata": _metadata(part)}
            )
            if part.is_settled:
                result = _result(turn, part)
                messages[result["id"]] = result
        return iter(messages.values())

    def _content(self, prompt: Mapping[str, Any]) -> Any:
        """Return a user message's content: its text, or a list of parts if it has files."""
        files = [
            {
                "type": "image" if file["contentType"].startswith("image/") else "document",
                "source": {
                    "type": "url",
                    "value": self.attachment_url(file),
                    "mimeType": file["contentType"],
                },
                "metadata": {"filename": file["name"], **({"note": file["note"]} if "note" in file else {})},
            }
            for file in prompt.get("attachments", [])
        ]
        return [{"type": "text", "text": prompt["text"]}, *files] if files else prompt["text"]


def _kind(text: Text) -> str:
    return "REASONING_MESSAGE" if text.is_thinking else "TEXT_MESSAGE"


def _role(text: Text) -> str:
    return "reasoning" if text.is_thinking else "assistant"


def _metadata(call: TranslatedCall) -> Json:
    return {"title": call.title, **call.batch_fields}


def _parent_id(turn: TranslatedTurn, call: TranslatedCall) -> str:
    """Return the id of a call's message: that of the text before it, or else one for calls alone."""
    first = turn.parts.index(call)
    while first and isinstance(turn.parts[first - 1], TranslatedCall):
        first -= 1
    before = turn.parts[first - 1] if first else None
    return before.id if isinstance(before, Text) and not before.is_thinking else f"calls-{turn.seq}-{first}"


def _result(turn: TranslatedTurn, call: TranslatedCall) -> Json:
    """Return the tool message for a call that has ended."""
    failure = {"error": call.data.get("message"), **call.pick("state", "status")}
    return {
        "id": f"result-{turn.seq}-{call.id}",
        "role": "tool",
        "toolCallId": call.id,
        "content": _dump(call.data["output"] if call.stage is Stage.DONE else failure),
        "metadata": call.pick("embedUrl", "markdown", "state"),
    }


def _interrupt(call: TranslatedCall) -> Json:
    """Describe the approval or the card that a call waits for."""
    named = {"id": call.question_id, "toolCallId": call.id}
    if call.stage is Stage.APPROVAL:
        asked = {"message": call.data.get("confirm") or call.title, "metadata": call.approval_card}
        return {**named, "reason": "tool_call", **asked, "responseSchema": _APPROVAL_SCHEMA}
    card = call.data["card"]
    button = {"enum": [button["id"] for button in card["buttons"]]}
    schema = {"type": "object", "properties": {"button": button}, "required": ["button"]}
    asked = {"message": card["title"], "metadata": {"card": card}}
    return {**named, "reason": "input_required", **asked, "responseSchema": schema}


# Reading the request


class ResumeEntrySerializer(serializers.Serializer):
    interruptId = serializers.CharField()
    status = serializers.ChoiceField(["resolved", "cancelled"])
    payload = serializers.JSONField(default=None, allow_null=True)


class ContextSerializer(serializers.Serializer):
    description = serializers.CharField(allow_blank=True)
    value = serializers.JSONField()


class RunInputSerializer(serializers.Serializer):
    """The body that an AG-UI client posts."""

    threadId = serializers.CharField(max_length=MAX_THREAD_ID_CHARS, trim_whitespace=False)
    runId = serializers.CharField(max_length=MAX_THREAD_ID_CHARS, default="run", trim_whitespace=False)
    messages = ObjectsField(default=list)
    resume = ResumeEntrySerializer(many=True, default=list, allow_null=True)
    forwardedProps = serializers.DictField(default=dict, allow_null=True)

    def get_fields(self) -> dict[str, serializers.Field]:
        # As an attribute it would hide the serializer's own `context`.
        return {
            **super().get_fields(),
            "context": ContextSerializer(many=True, default=list, allow_null=True),
        }


class RunView(ProtocolView):
    """Starts a run. It retries, sends a prompt, gives answers, or else restores the client's messages."""

    serializer_class = RunInputSerializer
    translator_class = AGUITranslator
    translator: AGUITranslator

    def prepare(self, thread: Thread, after: int, *, new_turn: bool) -> None:
        super().prepare(thread, after, new_turn=new_turn)
        self.translator.run = self._run
        self.translator.is_out_of_step = after < thread.seq or self._is_reload

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        self._run, self._is_reload = {"threadId": data["threadId"], "runId": data["runId"]}, False
        thread, page = self.open_thread(data["threadId"], whole=True), _page_of(data)
        if (data["forwardedProps"] or {}).get("retry") is True:
            return self.retry(thread, page)
        entries, messages = data["resume"] or [], data["messages"]
        prompt = _prompt(messages[-1]) if messages and messages[-1].get("role") == "user" else None
        answers = [*map(_answer, entries), *_handler_results(thread, messages)]
        # To go on with a new message, a client has to cancel the interrupts that it knows of.
        resolved = (thread.call_for(_answer(entry)) for entry in entries if entry["status"] == "resolved")
        answers_first = any(call and not call.is_settled for call in resolved)
        if prompt and not answers_first and not (answers and thread.has(prompt)):
            return self.prompt(thread, prompt, page)
        if answers:
            return self.answer(thread, answers, page)
        self._is_reload = True
        if thread.conversation:
            return self.replay(thread, thread.seq)
        self.prepare(thread, 0, new_turn=False)
        return [Event("done")]


def _page_of(data: Json) -> Json:
    """Return the page's `context` and `params`, from the run's described values and its `forwardedProps`."""
    page = {
        name: value for name, value in (data["forwardedProps"] or {}).items() if name in ("context", "params")
    }
    if described := {entry["description"]: entry["value"] for entry in data["context"] or []}:
        if len(described) < len(data["context"]):
            described = {"context": data["context"]}
        given = page.get("context", {})
        page["context"] = {**described, **(given if isinstance(given, dict) else {"page": given})}
    return page


def _prompt(message: Json) -> Prompt:
    """Read the text and the files of a user message."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    texts, files = [], []
    for part in parts:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"source": {"type": str(), "value": str()}}:
                files.append(_file(part))
            case _:
                raise serializers.ValidationError({"messages": [_("A message holds text and files only.")]})
    return Prompt(str(message.get("id") or ""), "\n\n".join(texts), files)


def _file(part: Json) -> str | Json:
    source, metadata = part["source"], part.get("metadata")
    prefix = f"data:{source.get('mimeType', '')};base64," if source["type"] == "data" else ""
    return file_from(
        prefix + source["value"], metadata.get("filename") if isinstance(metadata, dict) else None
    )


def _answer(entry: Json) -> ClientAnswer:
    """Convert an entry of `resume` to an answer. A cancelled interrupt is a no."""
    match entry:
        case {"status": "cancelled"} | {"payload": False}:
            answer: Json = {"approved": False}
        case {"payload": True}:
            answer = {"approved": True}
        case {"payload": {"approved": bool()} | {"button": str()} | {"cancel": True} as payload}:
            answer = {"input": payload.get("editedArgs"), **payload}
        case _:
            detail = _("A payload needs “approved”: true or false, or a “button”.")
            raise serializers.ValidationError({"resume": [detail]})
    return ClientAnswer(entry["interruptId"], answer)


def _handler_results(thread: Thread, messages: list[Json]) -> Iterator[ClientAnswer]:
    """Yield the results in the last tool messages, for the calls that wait for the client."""
    waiting = {call.id: call for call in thread.waiting(Stage.HANDLER)}
    for message in takewhile(lambda message: message.get("role") == "tool", reversed(messages)):
        if call := waiting.pop(str(message.get("toolCallId")), None):
            failed = message.get("error") is not None
            yield ClientAnswer(
                call.question_id, {"error": message["error"]} if failed else {"output": _output(message)}
            )


def _output(message: Json) -> Any:
    """Decode a handler's output. A tool message holds only text, so JSON arrives encoded."""
    try:
        return json.loads(message["content"], parse_constant=int)
    except (KeyError, RecursionError, TypeError, ValueError):
        return message.get("content")
