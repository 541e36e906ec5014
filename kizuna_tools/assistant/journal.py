"""The right to write to a conversation, and the events written under it.

One process at a time holds a conversation's lease, and every write checks that it still does. Events are
numbered and shown to this process's followers at once, and stored in batches.
"""

import threading
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from kizuna_tools import notifications
from kizuna_tools.assistant.history import Block
from kizuna_tools.assistant.models import Conversation, EventBatch, Message
from kizuna_tools.conf import conf
from kizuna_tools.values.events import Event

LEASE = timedelta(seconds=10)

# A process that dies may have shown events that it never stored, so its successor skips their numbers.
_SKIPPED_AFTER_A_DEATH = 10**8

_open: dict[UUID, "Journal"] = {}
_lock = threading.Lock()


class Full(Exception):
    """This process is running `MAX_TURNS` turns."""


class LeaseLost(Exception):
    """The conversation was deleted, or another process took this one for dead."""


def topic(conversation_id: UUID) -> str:
    return f"thread:{conversation_id}"


def open_here(conversation_id: UUID) -> "Journal | None":
    return _open.get(conversation_id)


def all_open_here() -> list["Journal"]:
    with _lock:
        return list(_open.values())


def is_full() -> bool:
    return len(_open) >= conf.MAX_TURNS


class Journal:
    conversation: Conversation
    inherited: bool
    """Whether the lease was taken from a process that died."""

    def __init__(self, conversation_id: UUID) -> None:
        self.id = conversation_id
        self.lease = uuid4()
        self.subscription = notifications.Subscription()
        """Wakes the turn when it should look at `stopping`, or at the work that it waits for."""
        self.stopping = False
        self.shared = False
        """Whether followers and the keeper may read it."""
        self.saving = threading.Lock()
        self._topics = [topic(conversation_id)]
        self._adding = threading.Lock()
        self._events: list[Event] = []
        self._messages: list[Message] = []
        self._fields: dict[str, Any] = {}
        self._base = self._saved = 0

    @classmethod
    def open(cls, conversation_id: UUID, *, even_if_full: bool = False) -> "Journal | None":
        """Take the lease, unless somebody holds it."""
        journal = cls(conversation_id)
        with _lock:
            if conversation_id in _open:
                return None
            if is_full() and not even_if_full:
                raise Full
            _open[conversation_id] = journal
        taken = False
        try:
            taken = journal._take_lease()
        finally:
            if not taken:
                journal.forget()
        return journal if taken else None

    def _take_lease(self) -> bool:
        row, now = Conversation.objects.filter(pk=self.id), timezone.now()
        lease = {"lease": self.lease, "lease_until": now + LEASE}
        self.inherited = not row.filter(lease=None).update(**lease)
        skipped = F("seq") + _SKIPPED_AFTER_A_DEATH
        if self.inherited and not row.filter(lease_until__lt=now).update(**lease, seq=skipped):
            return False
        if (conversation := row.first()) is None:
            return False
        self.conversation = conversation
        self._base, self.stopping = self.conversation.seq, self.conversation.stop_requested
        return True

    @property
    def seq(self) -> int:
        return self._base + len(self._events)

    @property
    def is_blank(self) -> bool:
        return not self._events

    def add(self, name: str, data: Mapping[str, Any]) -> None:
        """Touches no database, so it is quick and safe inside a view's transaction."""
        with self._adding:
            self._events.append(Event(name, data, seq=self.seq + 1))
        notifications.notify_local(self._topics)

    def remember(self, role: str, content: list[Block]) -> None:
        """Add to the model's history at the next `save`."""
        self._messages.append(Message(conversation_id=self.id, role=role, content=content, seq=self.seq))

    def change(self, **fields: Any) -> None:
        """Change the conversation at the next `save`."""
        self._fields.update(fields)
        for name, value in fields.items():
            setattr(self.conversation, name, value)

    def since(self, seq: int) -> list[Event] | None:
        """The events after `seq`, or None if they have to be read from the database."""
        events = self._events[max(seq - self._base, 0) :]
        # Asked last, since the event that ends a turn must not be seen until the lease is given back.
        return events if self.shared and seq >= self._base else None

    def share(self) -> None:
        self.shared = True
        notifications.notify_local(self._topics)

    def stop(self) -> None:
        self.stopping = True
        self.subscription.notify()

    def unsaved(self) -> EventBatch | None:
        """Hold `saving` from here until `mark_saved`."""
        if not (events := self._events[self._saved :]):
            return None
        rows = [(event.seq, event.name, event.data) for event in events]
        return EventBatch(conversation_id=self.id, last=self._base + self._saved + len(events), events=rows)

    def mark_saved(self, batch: EventBatch) -> None:
        self._saved = batch.last - self._base

    def save(self, **fields: Any) -> None:
        """Store the new events and messages and these fields of the conversation, all or none."""
        row = Conversation.objects.filter(pk=self.id, lease=self.lease)
        fields = self._fields | fields
        with self.saving:
            batch = self.unsaved()
            # The write comes first: SQLite cannot wait for its lock in a transaction that has read.
            with transaction.atomic(using=row.db):
                if not row.update(seq=batch.last if batch else self._base + self._saved, **fields):
                    raise LeaseLost
                Message.objects.bulk_create(self._messages)
                EventBatch.objects.bulk_create([batch] if batch else [])
            self._messages.clear()
            if batch:
                self.mark_saved(batch)
        self.change(**fields)
        self._fields.clear()
        notifications.notify(*self._topics)

    def close(self, last: Event | None = None, **fields: Any) -> None:
        """Save, and give the lease back."""
        self.shared = False
        try:
            if last:
                self.add(last.name, last.data)
            self.save(**fields, lease=None, lease_until=None)
        finally:
            self.forget()

    def forget(self) -> None:
        """Stop renewing the lease. If it is still held, it runs out."""
        self.shared = False
        with _lock:
            if _open.get(self.id) is self:
                del _open[self.id]
        notifications.notify_local(self._topics)
