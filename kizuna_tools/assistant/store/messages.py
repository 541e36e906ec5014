"""The model's history, in the pieces in which it was stored. It only ever grows at its end."""

import json
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Exists, Max, OuterRef, Q, QuerySet

from kizuna_tools.assistant.models import Conversation, EventBatch, Message
from kizuna_tools.assistant.providers import Block


class Piece(NamedTuple):
    pk: int
    role: str
    kind: str
    content: list[Block]
    refused: bool


def text_of(content: Iterable[Block]) -> str:
    return "\n\n".join(block["text"] for block in content if block["type"] == "text")


def new(conversation_id: UUID, role: str, content: list[Block], kind: str, seq: int = 0) -> Message:
    """An unsaved row."""
    text = _folded(text_of(content)) if kind == Message.Kind.SAID else ""
    return Message(
        conversation_id=conversation_id, role=role, content=content, kind=kind, seq=seq, search_text=text
    )


def read(conversation: Conversation) -> list[Piece]:
    """The pieces that no summary covers."""
    rows = Message.objects.filter(conversation=conversation, pk__gt=conversation.summarized_to)
    return list(map(Piece._make, rows.order_by("pk").values_list(*Piece._fields)))


def latest(conversation: Conversation, **filters: str) -> Message:
    """The last prompt, nudge, reply or result."""
    said = Message.objects.filter(conversation=conversation, kind__in=[Message.Kind.SAID, Message.Kind.NUDGE])
    message: Message = said.filter(**filters).latest("pk")
    return message


def mark_refused(conversation: Conversation) -> None:
    """Mark all that came after the model's last reply."""
    rows = Message.objects.filter(conversation=conversation)
    replied = rows.filter(role="assistant").order_by("pk").values_list("pk", flat=True).last() or 0
    rows.filter(pk__gt=replied).exclude(kind=Message.Kind.RECAP).update(refused=True)


def remove_note(conversation_id: UUID, call_id: str, note: str) -> None:
    """Take an approver's note out of a call's result and events, and drop all that was made from them."""
    forms = {note, json.dumps(note)[1:-1], json.dumps(note, ensure_ascii=False)[1:-1]}

    def remove(holder: dict[str, Any], key: str) -> None:
        for form in forms:
            if isinstance(holder.get(key), str):
                holder[key] = "".join(holder[key].rsplit(form, 1))

    rows, named = Message.objects.filter(conversation=conversation_id), json.dumps(call_id)[1:-1]
    for message in rows.filter(role="user", content__contains=named):
        for block in message.content:
            if block.get("tool_use_id") == call_id:
                remove(block, "content")
        message.save(update_fields=["content"])
    for batch in EventBatch.objects.filter(conversation=conversation_id, events__contains=named):
        for _seq, _name, data in batch.events:
            if data.get("id") == call_id:
                remove(data, "message")
        batch.save(update_fields=["events"])
    Conversation.objects.filter(pk=conversation_id).update(
        summary="", summarized_to=0, thinking_dropped_to=rows.aggregate(last=Max("pk", default=0))["last"]
    )


def search(conversations: QuerySet[Conversation], words: Iterable[str]) -> QuerySet[Conversation]:
    """Those that have each of the words in their title, or in what was said."""
    for word in words:
        said = Message.objects.filter(conversation=OuterRef("pk"), search_text__contains=_folded(word))
        conversations = conversations.filter(Q(title__icontains=word) | Exists(said))
    return conversations


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
