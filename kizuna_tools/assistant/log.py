"""Read a conversation's stored events."""

from itertools import groupby
from uuid import UUID

from django.db.models import Max

from kizuna_tools.assistant.journal import open_here
from kizuna_tools.assistant.models import Conversation, EventBatch
from kizuna_tools.values.events import Event

_PAGE = 200
_LONG_REPLAY = 1000


def latest(conversation: Conversation) -> int:
    """The number of the last event that this process can know of."""
    if not conversation.lease:
        return conversation.seq
    if (journal := open_here(conversation.pk)) and journal.shared:
        return journal.seq
    stored = EventBatch.objects.filter(conversation=conversation).aggregate(last=Max("last"))
    return int(stored["last"] or 0)


def after(conversation_id: UUID, seq: int, *, upto: int | None = None) -> tuple[list[Event], bool]:
    """A page of events, and whether there are more."""
    if upto is not None and upto <= seq:
        return [], False
    rows = EventBatch.objects.filter(conversation_id=conversation_id, last__gt=seq).order_by("last")
    if upto is not None:
        rows = rows.filter(last__lte=upto)
    batches = list(rows.values_list("events", flat=True)[: _PAGE + 1])
    events = [Event(name, data, seq=n) for batch in batches[:_PAGE] for n, name, data in batch if n > seq]
    return _joined(events) if len(events) > _LONG_REPLAY else events, len(batches) > _PAGE


def _joined(events: list[Event]) -> list[Event]:
    """Deltas in a row as one, under the number of the last."""
    joined = []
    for is_text, group in groupby(events, lambda event: event.name == "delta"):
        run = list(group)
        text = {"text": "".join(event.data["text"] for event in run)} if is_text else None
        joined += [Event("delta", text, seq=run[-1].seq)] if text else run
    return joined
