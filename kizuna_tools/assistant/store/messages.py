"""The model's history, in the pieces in which it was stored. It only ever grows at its end."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet

from kizuna_tools.assistant.models import Conversation, Message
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


def search(conversations: QuerySet[Conversation], words: Iterable[str]) -> QuerySet[Conversation]:
    """Those that have each of the words in their title, or in what was said."""
    for word in words:
        said = Message.objects.filter(conversation=OuterRef("pk"), search_text__contains=_folded(word))
        conversations = conversations.filter(Q(title__icontains=word) | Exists(said))
    return conversations


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
