"""A conversation's rows: its messages, its events, and the lease under which both are written."""

import json
import threading
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby
from typing import Any, NamedTuple, TypeVar
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet, Value
from django.utils import timezone

from kizuna_tools import runtime
from kizuna_tools.assistant.models import (
    AtCapacity,
    Conversation,
    EventBatch,
    HandedOver,
    LeaseLost,
    Message,
    ShareUsed,
    Stopped,
    TurnState,
)
from kizuna_tools.assistant.providers import Block, text_block
from kizuna_tools.calls import output, store
from kizuna_tools.calls.fields import dump_json
from kizuna_tools.conf import conf
from kizuna_tools.events import Event
from kizuna_tools.models import ToolCall
from kizuna_tools.runtime import notifications
from kizuna_tools.types import Result, State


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


def read_messages(conversation: Conversation) -> list[Piece]:
    """The pieces that no summary covers."""
    rows = Message.objects.filter(conversation=conversation, pk__gt=conversation.summarized_to)
    return list(map(Piece._make, rows.order_by("pk").values_list(*Piece._fields)))


def latest_message(conversation: Conversation, **filters: str) -> Message:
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


# The right to write to a conversation, and what is written under it.
#
# One process at a time holds a conversation's lease, and every write checks that it still does. Events are
# numbered and shown to this process's followers at once, and stored in batches.


T = TypeVar("T")

DURATION = timedelta(seconds=10)

# A process that dies may have shown events that it never stored, so its successor skips their numbers.
_SKIPPED_AFTER_A_DEATH = 10**8

held: dict[UUID, "Lease"] = {}
"""This process's leases, by conversation."""
_lock = threading.Lock()


def topic(conversation_id: UUID) -> str:
    return f"thread:{conversation_id}"


def take(conversation: Conversation, *, ignore_limit: bool = False) -> "Lease | None":
    """None if somebody holds the lease, or the conversation is gone."""
    lease, taken = Lease(conversation), False
    with _lock:
        if lease.id in held:
            return None
        if not ignore_limit:
            _check_room(lease.person)
        held[lease.id] = lease
    try:
        taken = lease._claim()
    finally:
        if not taken:
            lease.forget()
    return lease if taken else None


def _check_room(person: Hashable) -> None:
    """A turn needs no stream, so it has its own rule: a tenth of `MAX_TURNS` is left to other people."""
    if len(held) >= conf.MAX_TURNS:
        raise AtCapacity
    if is_share_used(person):
        raise ShareUsed


def is_share_used(person: Hashable) -> bool:
    running = sum(lease.person == person for lease in list(held.values()))
    return running >= conf.MAX_TURNS - conf.MAX_TURNS // 10


def person_of(conversation: Conversation) -> Hashable:
    owner = conversation.owner_id, conversation.external_id
    return runtime.database_key(Conversation), conversation.tenant, owner


class Lease:
    conversation: Conversation
    """Read anew once the lease is taken."""
    inherited: bool
    """Whether it was taken from a process that died."""

    def __init__(self, conversation: Conversation) -> None:
        self.id, self.token, self.person = conversation.pk, uuid4(), person_of(conversation)
        self.changed = notifications.Subscription()
        """Wakes the turn to look at the flags below, and at the work that it waits for."""
        self.stopping = self.handing_over = False
        self.shared = False
        """Whether followers may read its events."""
        self._topics = [topic(self.id)]
        self._adding, self._saving = threading.Lock(), threading.Lock()
        self._events: list[str] = []
        """As JSON. Objects that pile up set off garbage collections, for which every chat waits."""
        self._messages: list[Message] = []
        self._fields: dict[str, Any] = {}
        self._first = self._saved = 0

    def _claim(self) -> bool:
        row, now = Conversation.objects.filter(pk=self.id), timezone.now()
        ours = {"lease": self.token, "lease_until": now + DURATION}
        self.inherited = not row.filter(lease=None).update(**ours)
        skipped = F("seq") + _SKIPPED_AFTER_A_DEATH
        if self.inherited and not row.filter(lease_until__lt=now).update(**ours, seq=skipped):
            return False
        if (conversation := row.first()) is None:
            return False
        self.conversation, self.stopping = conversation, conversation.stop_requested
        self._first = self._saved = conversation.seq
        return True

    @property
    def seq(self) -> int:
        return self._first + len(self._events)

    @property
    def has_events(self) -> bool:
        return bool(self._events)

    @property
    def has_changes(self) -> bool:
        return bool(self._fields)

    def emit(self, name: str, data: Mapping[str, Any]) -> None:
        """Touches no database, so it is quick and safe on the event loop or inside a view's transaction."""
        with self._adding:
            self._events.append(dump_json([self.seq + 1, name, data]))
        notifications.notify_local(self._topics)

    def add_message(self, role: str, content: list[Block], kind: str = Message.Kind.SAID) -> None:
        """Add to the model's history at the next `save`."""
        self._messages.append(new(self.id, role, content, kind, self.seq))

    def change(self, **fields: Any) -> None:
        """Change the conversation at the next `save`."""
        self._fields.update(fields)
        for name, value in fields.items():
            setattr(self.conversation, name, value)

    def events_after(self, seq: int) -> list[Event] | None:
        """None if they have to be read from the database."""
        rows = map(json.loads, self._events[max(seq - self._first, 0) :])
        events = [Event(name, data, seq=number) for number, name, data in rows]
        # Asked last, since the event that ends a turn must not be seen until the lease is given back.
        return events if self.shared and seq >= self._first else None

    def share(self) -> None:
        self.shared = True
        notifications.notify_local(self._topics)

    def stop(self) -> None:
        self.stopping = True
        self.changed.notify()

    def hand_over(self) -> None:
        self.handing_over = True
        self.changed.notify()

    def check(self) -> None:
        if self.stopping:
            raise Stopped
        if self.handing_over:
            raise HandedOver

    async def in_pool(self, work: Callable[[], T]) -> T:
        """Run work that may have to queue behind slow views, without making Stop wait for its turn."""
        future = runtime.submit(work)
        future.add_done_callback(lambda _future: self.changed.notify())
        while not future.done():
            if (self.stopping or self.handing_over) and future.cancel():
                self.check()
            await self.changed.await_notification(None)
        return future.result()

    def mark_running(self) -> None:
        """Say that a turn that was waiting is running again."""
        if self.conversation.state == TurnState.WAITING:
            self.emit("turn", {"state": TurnState.RUNNING.value})
            self.change(state=TurnState.RUNNING)

    def save(self, **fields: Any) -> None:
        """Store the new events, messages and fields, all or none."""
        row = Conversation.objects.filter(pk=self.id, lease=self.token)
        self.change(**fields)
        with self._saving:
            batch = self._unsaved()
            seq = batch.last if batch else self._saved
            # The write comes first: SQLite cannot wait for its lock in a transaction that has read.
            with transaction.atomic(using=row.db):
                if not row.update(seq=seq, **self._fields):
                    raise LeaseLost
                Message.objects.bulk_create(self._messages)
                EventBatch.objects.bulk_create([batch] if batch else [])
            self._messages, self._fields, self._saved = [], {}, seq
        notifications.notify(*self._topics)

    def release(self, last: Event | None, **fields: Any) -> None:
        self.shared = False
        if last:
            self.emit(last.name, last.data)
        self.save(**fields, lease=None, lease_until=None)
        self.forget()

    def forget(self) -> None:
        """Stop renewing the lease. If it is still held, it runs out."""
        self.shared = False
        with _lock:
            if held.get(self.id) is self:
                del held[self.id]
        notifications.notify_local(self._topics)

    def _unsaved(self) -> EventBatch | None:
        if not (rows := self._events[self._saved - self._first :]):
            return None
        events = Value(f"[{', '.join(rows)}]")
        return EventBatch(conversation_id=self.id, last=self._saved + len(rows), events=events)


def renew(leases: list[Lease]) -> None:
    """Extend these leases, store their new events and pass on Stop, in a few statements for them all."""
    rows = Conversation.objects.filter(lease__in=[lease.token for lease in leases])
    batches = {}
    with ExitStack() as locks:
        with transaction.atomic(using=rows.db):
            # The update locks the rows, so no lease changes hands before the events are in.
            rows.update(lease_until=timezone.now() + DURATION)
            stopping = dict(rows.values_list("lease", "stop_requested"))
            for lease in leases:
                # One that is saving for itself is left to it.
                if lease.token in stopping and lease._saving.acquire(blocking=False):
                    locks.callback(lease._saving.release)
                    if (batch := lease._unsaved()) and lease.shared:
                        batches[lease] = batch
            EventBatch.objects.bulk_create(batches.values())
        for lease, batch in batches.items():
            lease._saved = batch.last
    for lease in leases:
        if stopping.get(lease.token, True):
            lease.stop()
    # Followers in this process have had these events from memory.
    notifications.notify_remote([topic(lease.id) for lease in batches])


_PAGE = 200
_LONG_REPLAY = 1000


def latest_event(conversation: Conversation) -> int:
    """The number of the last event that this process can know of."""
    if not conversation.lease:
        return conversation.seq
    if (lease := held.get(conversation.pk)) and lease.shared:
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


# A call's input is in the history alone, and its result goes there as it settles.
_STORED = {
    **{key: key for key in ("id", "key", "started_at", "record_id", "seen_at", "state", "detail", "offers")},
    "reported": "reported",
    "in_hand": "executing",
}
"""Each stored key, and the field of `PendingCall` that it holds."""


@dataclass(eq=False)
class PendingCall:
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
        if (file := output.file_in(result)) and file.is_picture:
            source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
            self.content = [text_block(result.content), {"type": "image", "source": source}]

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _STORED.items()}


def read_slots(conversation: Conversation) -> list[PendingCall]:
    return [
        PendingCall(**{_STORED[key]: slot[key] for key in _STORED.keys() & slot})
        for slot in conversation.calls
    ]


def changes(slots: list[PendingCall]) -> Iterator[tuple[PendingCall, Result | None]]:
    """The calls whose rows differ from what was shown, or are gone. The others cost one query in all."""
    followed = [slot for slot in slots if slot.is_followed and not slot.executing]
    rows = ToolCall.objects.filter(pk__in=[slot.record_id for slot in followed if slot.record_id])
    in_time = rows.exclude(expires_at__lte=timezone.now()).values_list("pk", "updated_at")
    unchanged = {(str(pk), updated_at.isoformat()) for pk, updated_at in in_time}
    for slot in followed:
        if (slot.record_id, slot.seen_at) in unchanged:
            continue
        if (record := store.find(slot.record_id)) is None:
            yield slot, None
            continue
        slot.seen_at = record.updated_at.isoformat()
        if slot.differs_from(result := store.result_of(record)):
            yield slot, result


def are_due(conversation: Conversation) -> bool:
    """Whether a conversation that nobody holds has something to show, or a turn to go on with."""
    slots = read_slots(conversation)
    started = [slot.state for slot in slots if not slot.reported]
    handed_over = not (started and all(started)) and conversation.state == TurnState.RUNNING
    return handed_over or any(changes(slots))


def row_of(slot: PendingCall, conversation: Conversation) -> ToolCall | None:
    if slot.record_id or not slot.started_at:
        return store.find(slot.record_id)
    rows = ToolCall.objects.filter(thread_id=str(conversation.pk))
    return next((row for row in rows.filter(created_at__gte=slot.started_at) if row.call_id == slot.id), None)


def _offers(result: Result) -> dict[str, Any]:
    return {name: getattr(result.shown, name) for name in ("version", "always", "cancellable")}


def _detail(result: Result) -> Any:
    progress = result.shown.progress if result.state is State.RUNNING else None
    return result.card.id if result.card else progress and vars(progress)
