"""Read a conversation's stored events."""

from itertools import groupby
from uuid import UUID

from django.db.models import Max

from kizuna_tools.assistant.models import Conversation, EventBatch
from kizuna_tools.assistant.store import leases
from kizuna_tools.values.events import Event

_PAGE = 200
_LONG_REPLAY = 1000


def latest(conversation: Conversation) -> int:
    """The number of the last event that this process can know of."""
    if not conversation.lease:
        return conversation.seq
    if (lease := leases.held.get(conversation.pk)) and lease.shared:
        return lease.seq
    stored = EventBatch.objects.filter(conversation=conversation).aggregate(last=Max("last"))
    return int(stored["last"] or 0)


def turn_start(conversation: Conversation) -> int:
    """The `after` that replays the latest turn, from its prompt on."""
    rows = EventBatch.objects.filter(conversation=conversation).order_by("-last")
    for batch in rows.filter(events__contains='"prompt"').values_list("events", flat=True).iterator(10):
        if prompts := [seq for seq, name, _data in batch if name == "prompt"]:
            return int(prompts[-1] - 1)
    return 0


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
    """Pieces of text in a row as one, under the number of the last."""
    joined = []
    for name, group in groupby(events, lambda event: event.name):
        run = list(group)
        if name in ("delta", "thinking"):
            run = [Event(name, {"text": "".join(event.data["text"] for event in run)}, seq=run[-1].seq)]
        joined += run
    return joined
