"""`Conversation.calls`: the calls that have not settled, and what the chat has shown of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.utils import timezone

from kizuna_tools.assistant.models import Conversation, TurnState
from kizuna_tools.assistant.providers import text_block
from kizuna_tools.calls import content, records
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result, State

# A call's input is in the history alone, and its result goes there as it settles.
_STORED = {
    **{key: key for key in ("id", "key", "started_at", "record_id", "seen_at", "state", "detail", "offers")},
    "reported": "reported",
    "in_hand": "executing",
}
"""Each stored key, and the field of `Slot` that it holds."""
# Release 0.1.0 kept results here until all were in.
_READ = {**_STORED, "content": "content", "cancelled": "cancelled"}


@dataclass(eq=False)
class Slot:
    """One call of the model's, from when it is asked for until the chat has shown its end."""

    id: str
    key: str = ""
    started_at: str | None = None
    executing: bool = False
    """The holder of the lease is carrying it out."""
    record_id: str | None = None
    seen_at: str | None = None
    """The `updated_at` of its row, when that was last read."""
    state: str | None = None
    detail: Any = None
    offers: dict[str, Any] | None = None
    """The version of its question, and what else a client may do about it."""
    reported: bool = False
    """The model has had a result for it. It is kept only while `is_followed`."""
    content: Any = ""
    cancelled: bool = False

    @property
    def is_open(self) -> bool:
        return self.state is not None and not State(self.state).is_settled

    @property
    def is_followed(self) -> bool:
        """Whether the chat may yet have to show a change: its end, or that its "always" is revoked."""
        return self.is_open or bool(self.offers and self.offers["always"])

    def differs_from(self, result: Result) -> bool:
        same_offers = self.offers is None or self.offers == _offers(result)
        return (self.state, self.detail) != (result.state, _detail(result)) or not same_offers

    def take(self, result: Result) -> None:
        self.record_id, self.state, self.detail = result.record_id, result.state.value, _detail(result)
        self.offers, self.content, self.cancelled = _offers(result), result.content, result.cancelled
        if (file := content.file_in(result)) and file.is_picture:
            source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
            self.content = [text_block(result.content), {"type": "image", "source": source}]

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _STORED.items()}


def read(conversation: Conversation) -> list[Slot]:
    return [Slot(**{_READ[key]: slot[key] for key in _READ.keys() & slot}) for slot in conversation.calls]


def changes(slots: list[Slot]) -> Iterator[tuple[Slot, Result | None]]:
    """The calls whose rows differ from what was shown, or are gone. The others cost one query in all."""
    followed = [slot for slot in slots if slot.is_followed and not slot.executing]
    rows = ToolCall.objects.filter(pk__in=[slot.record_id for slot in followed if slot.record_id])
    in_time = rows.exclude(expires_at__lte=timezone.now()).values_list("pk", "updated_at")
    unchanged = {(str(pk), updated_at.isoformat()) for pk, updated_at in in_time}
    for slot in followed:
        if (slot.record_id, slot.seen_at) in unchanged:
            continue
        if (record := records.find(slot.record_id)) is None:
            yield slot, None
            continue
        slot.seen_at = record.updated_at.isoformat()
        if slot.differs_from(result := records.result_of(record)):
            yield slot, result


def are_due(conversation: Conversation) -> bool:
    """Whether a conversation that nobody holds has something to show, or a turn to go on with."""
    slots = read(conversation)
    started = [slot.state for slot in slots if not slot.reported]
    handed_over = not (started and all(started)) and conversation.state == TurnState.RUNNING
    return handed_over or any(changes(slots))


def row_of(slot: Slot, conversation: Conversation) -> ToolCall | None:
    if slot.record_id or not slot.started_at:
        return records.find(slot.record_id)
    rows = ToolCall.objects.filter(thread_id=str(conversation.pk))
    return next((row for row in rows.filter(created_at__gte=slot.started_at) if row.call_id == slot.id), None)


def _offers(result: Result) -> dict[str, Any]:
    return {name: getattr(result.shown, name) for name in ("version", "always", "cancellable")}


def _detail(result: Result) -> Any:
    progress = result.shown.progress if result.state is State.RUNNING else None
    return result.card.id if result.card else progress and vars(progress)
