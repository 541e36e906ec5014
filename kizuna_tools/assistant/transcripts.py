"""Read a conversation's stored events as turns, for admin, the `transcript` command and `run_turn`.

A transcript holds what its owner was shown, and so neither the system text nor the page's context.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from operator import sub
from textwrap import indent
from typing import Any, ClassVar

from django.db.models import QuerySet

from kizuna_tools.assistant.exceptions import in_current_language
from kizuna_tools.assistant.following import prompt_numbers
from kizuna_tools.assistant.models import Conversation, EventBatch, Feedback, TurnState
from kizuna_tools.assistant.providers import Usage, text_of
from kizuna_tools.calls.output.file_bodies import is_file
from kizuna_tools.calls.secrets import HIDDEN, Secrets
from kizuna_tools.events import TOOL_EVENTS, Event, fold_tool_event

# A terminal would obey these, the last two reverse what follows, and a lone surrogate has no encoding.
_CONTROL_CHARS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202d\u202e]")


@dataclass
class TextPart:
    """A stretch of a reply's text or thinking, a notice, or the reason why a turn broke off."""

    kind: str
    """One of "text", "thinking", "notice", "error" and "stopped"."""
    text: str


@dataclass
class CallPart:
    """A call, as a row of `read_tool_calls`."""

    kind: ClassVar[str] = "call"

    row: dict[str, Any]
    latest: Mapping[str, Any] = field(default_factory=dict)
    """The data of its last event."""
    markdown: str = ""
    """What the person was shown of a rich result."""

    @property
    def outcome(self) -> str:
        """Its state, which tells a call that was declined from one that failed, and a failure's status."""
        state, status = self.latest.get("state") or self.row["state"], self.latest.get("status")
        return f"{state}, {status}" if status else str(state)

    @property
    def input(self) -> str:
        return _as_json(self.row["input"])

    @property
    def output(self) -> str:
        """Its output, without a file's content or an embedded page's address, which may be signed."""
        output = self.row["output"]
        left_out = {"base64"} if is_file(output) else self.latest.keys() & {"markdown", "embedUrl"}
        if isinstance(output, Mapping):
            output = {key: value for key, value in output.items() if key not in left_out}
        return _as_json(output)


@dataclass
class TranscriptTurn:
    """A prompt, and all that came of it before the next one."""

    seq: int
    """The number of its prompt's event."""
    prompt: str
    files: list[str]
    parts: list[TextPart | CallPart] = field(default_factory=list)
    usage: Usage | None = None
    """None for a turn from release 0.2, which counted only the whole conversation's tokens."""
    feedback: Feedback | None = None


def read_turns(conversation: Conversation) -> list[TranscriptTurn]:
    """Return the conversation's turns as its owner has them."""
    return _fold(conversation, _events(conversation))


def read_transcript(
    conversation: Conversation, feedback: QuerySet[Feedback], *, upto: int | None = None
) -> list[TranscriptTurn]:
    """Return the turns up to an event for somebody other than the owner to read, each with its feedback."""
    events = _events(conversation)
    turns = _fold(conversation, [event for event in events if upto is None or (event.seq or 0) <= upto])
    given = {each.seq: each for each in feedback.filter(conversation=conversation)}
    secrets = _secrets(conversation, events)
    for turn in turns:
        turn.prompt, turn.feedback = _printable(secrets.scrub(turn.prompt)), given.get(turn.seq)
        turn.files = [_printable(name) for name in turn.files]
        for part in turn.parts:
            if isinstance(part, TextPart):
                part.text = _printable(secrets.scrub(part.text))
                continue
            part.markdown = _printable(secrets.scrub(part.markdown))
            for key in ("name", "title", "input", "output", "message", "confirm"):
                value = (
                    secrets.hide_output(part.row[key], is_error=True) if secrets.has_values else part.row[key]
                )
                part.row[key] = _printable(value) if isinstance(value, str) else value
    return turns


def _events(conversation: Conversation) -> list[Event]:
    """Return the stored events, without the text that was taken back."""
    events: list[Event] = []
    batches = EventBatch.objects.filter(conversation=conversation).values_list("events", flat=True)
    # By number, since batches overlap if one was stored again after a connection was lost.
    numbered = {seq: (name, data) for batch in batches for seq, name, data in batch}
    for seq, (name, data) in sorted(numbered.items()):
        if name == "retract":
            events = [
                e for e in events if e.name not in ("delta", "thinking") or (e.seq or 0) <= data["after"]
            ]
        else:
            events.append(Event(name, data, seq=seq))
    return events


def _fold(conversation: Conversation, events: Iterable[Event]) -> list[TranscriptTurn]:
    turns: list[TranscriptTurn] = []
    rows: list[dict[str, Any]] = []
    calls: dict[int, CallPart] = {}
    for event in events:
        if event.name == "prompt":
            files = [file["name"] for file in event.data.get("attachments", ())]
            turns.append(TranscriptTurn(event.seq or 0, event.data["text"], files))
        elif event.name not in TOOL_EVENTS:
            _add_text(turns[-1].parts, event)
        elif row := fold_tool_event(rows, event.name, event.data):
            if id(row) not in calls:
                calls[id(row)] = CallPart(row)
                turns[-1].parts.append(calls[id(row)])
            calls[id(row)].latest, calls[id(row)].markdown = event.data, event.data.get("markdown", "")
    _add_usage(conversation, turns)
    return turns


def _add_text(parts: list[TextPart | CallPart], event: Event) -> None:
    data = event.data
    if event.name in ("delta", "thinking"):
        kind = "text" if event.name == "delta" else "thinking"
        if parts and isinstance(last := parts[-1], TextPart) and last.kind == kind:
            last.text += data["text"]
        else:
            parts.append(TextPart(kind, data["text"]))
    elif event.name == "notice" and data["code"] in ("retrying", "summarized", "left-out"):
        parts.append(TextPart("notice", in_current_language(data)["message"]))
    elif event.name == "turn" and data["state"] == TurnState.FAILED:
        parts.append(TextPart("error", "{message} ({code})".format_map(in_current_language(data))))
    elif event.name == "turn" and data["state"] == TurnState.STOPPED:
        parts.append(TextPart("stopped", str(TurnState.STOPPED.label)))


def _add_usage(conversation: Conversation, turns: list[TranscriptTurn]) -> None:
    """Give each turn the tokens that were spent between its prompt and the next."""
    before = dict(
        conversation.messages.filter(tokens_before__isnull=False).values_list("seq", "tokens_before")
    )
    marks = [(seq, before[seq]) for seq in sorted(prompt_numbers(conversation)) if seq in before]
    marks.append((0, conversation.token_counts))
    spent = {seq: Usage(*map(sub, end, start)) for (seq, start), (_next, end) in pairwise(marks)}
    for turn in turns:
        turn.usage = spent.get(turn.seq)


def _secrets(conversation: Conversation, events: list[Event]) -> Secrets:
    """Find the values that the calls hide, since the person or the model may have written them out too."""
    seen = []
    for content in conversation.messages.values_list("content", flat=True):
        for block in content:
            if block["type"] == "tool_use":
                seen.append(block["input"])
            elif block["type"] == "tool_result" and not block.get("is_error"):
                result = block["content"]
                with suppress(ValueError, RecursionError):
                    seen.append(json.loads(result if isinstance(result, str) else text_of(result)))
    names = {name for event in events if event.name in TOOL_EVENTS for name in _hidden_names(event.data)}
    return Secrets(names - {"input", "output"}, *seen)


def _hidden_names(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _hidden_names(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _hidden_names(item, name)
    elif value == HIDDEN:
        yield name


def _as_json(value: Any) -> str:
    return "" if value in (None, {}) else _printable(json.dumps(value, indent=2, ensure_ascii=False))


def _printable(text: str) -> str:
    return _CONTROL_CHARS.sub("\ufffd", text.replace("\r\n", "\n"))


def as_text(conversation: Conversation) -> str:
    """Return the whole transcript for a terminal. What people and the model wrote is indented."""
    person = conversation.owner or conversation.username or conversation.external_id
    about = [
        f"{person} with {conversation.assistant}, from {conversation.created_at:%Y-%m-%d %H:%M %Z}",
        *([f"Tenant: {conversation.tenant}"] if conversation.tenant else []),
        f"State: {conversation.state}",
        f"Tokens: {_counted(Usage(*conversation.token_counts))}",
    ]
    sections = [(f"Conversation {conversation.pk}", "\n".join(about))]
    for turn in read_transcript(conversation, Feedback.objects.all()):
        sections += _sections(turn)
    blocks = (f"{heading}\n{indent(body, '    ')}".rstrip() for heading, body in sections)
    return _printable("\n\n".join(blocks))


def _sections(turn: TranscriptTurn) -> Iterator[tuple[str, str]]:
    """Yield a heading and a body for each part of a turn."""
    yield "Prompt", "\n".join([turn.prompt, *(f"Attached: {name}" for name in turn.files)])
    for part in turn.parts:
        if isinstance(part, TextPart):
            yield "Reply" if part.kind == "text" else part.kind.title(), part.text
            continue
        row = part.row
        facts = {
            "Record": row["recordId"],
            "Input": part.input,
            "Output": part.output,
            "Shown": part.markdown,
            "Message": row["message"],
        }
        lines = [f"{label}: {value}" for label, value in facts.items() if value]
        yield "Call", "\n".join([f"{row['name']} ({part.outcome})", *lines])
    if turn.usage:
        yield "Tokens", _counted(turn.usage)
    if feedback := turn.feedback:
        yield f"Feedback: {feedback.rating}, {'shared' if feedback.share else 'not shared'}", feedback.comment


def _counted(usage: Usage) -> str:
    return ", ".join(
        f"{n} {name.removesuffix('_tokens').replace('_', ' ')}" for name, n in asdict(usage).items()
    )
