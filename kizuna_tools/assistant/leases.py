"""The lease: the right to write to a conversation, and what is written under it.

One process at a time holds a conversation's lease, and every write checks that it still does. Events are
numbered and shown to this process's followers at once, and stored in batches.
"""

import asyncio
import json
import logging
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import F, QuerySet, Value
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.assistant.exceptions import (
    AtCapacity,
    HandedOver,
    LeaseLost,
    ShareUsed,
    Stopped,
    SwitchedOff,
)
from kizuna_tools.assistant.models import Conversation, EventBatch, Message, TurnState
from kizuna_tools.assistant.providers import Block
from kizuna_tools.calls import switches
from kizuna_tools.calls.fields import dump_json
from kizuna_tools.calls.output import shortening
from kizuna_tools.calls.output.file_bodies import MAX_FILE_CHARS, is_file
from kizuna_tools.conf import conf
from kizuna_tools.events import Event
from kizuna_tools.runtime import LEASE, notifications

logger = logging.getLogger("kizuna_tools")

T = TypeVar("T")

# A process that dies may have shown events that it never stored, so its successor skips their numbers.
_SKIPPED_AFTER_A_DEATH = 10**8

held: dict[UUID, "Lease"] = {}
"""This process's leases, by conversation."""
_lock = threading.Lock()
_renewed_lock = threading.Lock()

_RENEW_SECONDS = 0.5
_RENEW_AT_ONCE = 20
_OVERDUE_SECONDS = LEASE.total_seconds() / 3

_renewed: dict[Hashable, dict["Lease", float]] = {}
"""When each running turn's lease was last renewed, by the table that holds it and the loop that renews it."""


class Lease:
    """Collects the events, messages and changes of a turn, and saves them while it holds the conversation."""

    conversation: Conversation
    """Read anew once the lease is taken."""
    inherited: bool
    """Whether it was taken from a process that died."""

    def __init__(self, conversation: Conversation) -> None:
        self.id, self.token, self.person = conversation.pk, uuid4(), person_of(conversation)
        self.changed = notifications.Subscription()
        """Wakes the turn to look at the flags below, and at the work that it waits for."""
        self.stopping = self.handing_over = self.switched_off = False
        self.shared = False
        """Whether followers may read its events."""
        self._topics = [topic(self.id)]
        self._adding, self._saving = threading.Lock(), threading.Lock()
        self._events: list[str] = []
        """As JSON. Objects that pile up set off garbage collections, for which every chat waits."""
        self._messages: list[Message] = []
        self._refused: list[int] = []
        self._fields: dict[str, Any] = {}
        self._first = self._saved = 0

    def _claim(self, wait: bool) -> bool:
        row = Conversation.objects.filter(pk=self.id)
        self.inherited = not self._take(row.filter(lease=None))
        skipped = F("seq") + _SKIPPED_AFTER_A_DEATH
        if self.inherited and not self._take(runtime.abandoned(row, wait=wait), seq=skipped):
            return False
        if (conversation := row.first()) is None:
            return False
        self.conversation, self.stopping = conversation, conversation.stop_requested
        self._first = self._saved = conversation.seq
        self.switched_off = switches.is_assistant_off(conversation.assistant)
        return True

    def _take(self, row: QuerySet[Conversation], **fields: Any) -> bool:
        return bool(row.update(lease=self.token, lease_until=timezone.now() + LEASE, **fields))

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
        """Add an event. This touches no database, so it is safe on the event loop or in a transaction."""
        if name == "tool_result":
            data = _within_limit(data)
        with self._adding:
            self._events.append(dump_json([self.seq + 1, name, data]))
        notifications.notify_local(self._topics)

    def add_message(self, role: str, content: list[Block], kind: str = Message.Kind.SAID) -> None:
        """Add to the model's history at the next `save`."""
        message = Message.build(self.id, role, content, kind, self.seq)
        message.tokens_before = self.conversation.token_counts
        self._messages.append(message)

    def refuse_messages(self, ids: Iterable[int]) -> None:
        """Keep these stored messages from the model, at the next `save`."""
        self._refused += ids

    def change(self, **fields: Any) -> None:
        """Change the conversation at the next `save`."""
        self._fields.update(fields)
        for name, value in fields.items():
            setattr(self.conversation, name, value)

    def events_after(self, seq: int) -> list[Event] | None:
        """Return the events after this number, or None if they have to be read from the database."""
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

    @property
    def is_leaving(self) -> bool:
        """Whether `check` would raise."""
        return self.stopping or self.handing_over or self.switched_off

    def check(self) -> None:
        """Raise if the turn has been stopped or switched off, or is to be left to another process."""
        if self.stopping:
            raise Stopped
        if self.switched_off:
            raise SwitchedOff
        if self.handing_over:
            raise HandedOver

    async def in_pool(self, work: Callable[[], T]) -> T:
        """Run a step that is safe to repeat. It may have to queue, but Stop does not wait for that."""
        future = runtime.submit(partial(runtime.retrying, work))
        future.add_done_callback(lambda _future: self.changed.notify())
        while not future.done():
            if self.is_leaving and future.cancel():
                self.check()
            await self.changed.await_notification(None)
        return future.result()

    def mark_running(self) -> None:
        """Say that a turn that was waiting is running again."""
        if self.conversation.state == TurnState.WAITING:
            self.emit("turn", {"state": TurnState.RUNNING.value})
            self.change(state=TurnState.RUNNING)

    def save(self, **fields: Any) -> None:
        """Store the new events, messages and fields, all or none, however long the database is away."""
        self.change(**fields)
        with self._saving:
            batch = self._unsaved()
            seq = batch.last if batch else self._saved
            runtime.retrying(partial(self._write, batch, seq), math.inf)
            self._messages, self._refused, self._fields, self._saved = [], [], {}, seq
        notifications.notify(*self._topics)

    def _write(self, batch: EventBatch | None, seq: int) -> None:
        row = Conversation.objects.filter(pk=self.id, lease=self.token)
        # The write comes first: SQLite cannot wait for its lock in a transaction that has read.
        with transaction.atomic(using=row.db):
            if not row.update(seq=seq, **self._fields):
                raise LeaseLost
            Message.objects.bulk_create(self._unstored_messages())
            if self._refused:
                Message.objects.filter(pk__in=self._refused).update(refused=True)
            EventBatch.objects.bulk_create([batch] if batch else [], ignore_conflicts=True)

    def _unstored_messages(self) -> list[Message]:
        """Return the new messages, unless an attempt that lost its connection was committed all the same."""
        ids = [message.pk for message in self._messages if message.pk]
        if ids and Message.objects.filter(conversation=self.id, pk__in=ids).exists():
            return []
        for message in self._messages:
            message.pk = None  # After a crash, PostgreSQL may give the same id to another row.
        return self._messages

    def release(self, last: Event | None, **fields: Any) -> None:
        """Save for the last time, and give the lease back."""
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


def _within_limit(result: Mapping[str, Any]) -> Mapping[str, Any]:
    """Shorten a result's output if it is too large to keep, and to send again at each reload."""
    output, limit = result["output"], conf.MAX_SHOWN_CHARS
    # The start of a file is of no use, so a file may be larger.
    if shortening.within(output, max(limit, MAX_FILE_CHARS) if is_file(output) else limit):
        return result
    message = _("This result is too large for the chat, so only its start is kept.")
    return {**result, **shortening.shortened({"output": output}, limit)[0], "message": message}


def take(conversation: Conversation, *, ignore_limit: bool = False, wait: bool = True) -> Lease | None:
    """Take the lease, or return None if somebody holds it or the conversation is gone.

    The holder of a lease that has run out gets a moment to renew it. Without `wait`, ask again after that.
    """
    lease, taken = Lease(conversation), False
    with _lock:
        if lease.id in held:
            return None
        if not ignore_limit:
            _check_room(lease.person)
        held[lease.id] = lease
    try:
        taken = lease._claim(wait)
    finally:
        if not taken:
            lease.forget()
    return lease if taken else None


def _check_room(person: Hashable) -> None:
    """Raise `AtCapacity` if this process may run no more turns, or no more for this person."""
    if len(held) >= conf.MAX_TURNS:
        raise AtCapacity
    if is_share_used(person):
        raise ShareUsed


def is_share_used(person: Hashable) -> bool:
    """Say whether the person runs all the turns that one may: a tenth of `MAX_TURNS` is left to others."""
    running = sum(lease.person == person for lease in list(held.values()))
    return running >= conf.MAX_TURNS - conf.MAX_TURNS // 10


def person_of(conversation: Conversation) -> Hashable:
    owner = conversation.owner_id, conversation.external_id
    return runtime.database_key(Conversation), conversation.tenant, owner


def topic(conversation_id: UUID) -> str:
    """Return the name under which a conversation's changes are announced."""
    return f"thread:{conversation_id}"


def keep_renewing(lease: Lease, state: runtime.RequestState) -> None:
    """Renew the lease in the background until it is given back."""
    key = runtime.database_key(Conversation), state.loop
    with _renewed_lock:
        if key not in _renewed:
            _renewed[key] = {}
            runtime.start(_renew_regularly(key), daemon=True, state=state)
        _renewed[key][lease] = time.monotonic()


async def _renew_regularly(key: Hashable) -> None:
    """Renew the leases of many turns in one task, so that a turn needs no connection while it streams."""
    while True:
        await asyncio.sleep(_RENEW_SECONDS / 2)
        with _renewed_lock:
            now = time.monotonic()
            times = {lease: at for lease, at in _renewed[key].items() if held.get(lease.id) is lease}
            if not times:
                del _renewed[key]
                return
            # Deltas wait while a thread has the GIL, so a busy process renews only a few that can wait.
            due = [
                lease
                for rank, lease in enumerate(sorted(times, key=times.__getitem__))
                if now - times[lease] >= (_RENEW_SECONDS if rank < _RENEW_AT_ONCE else _OVERDUE_SECONDS)
            ]
            _renewed[key] = times
        try:
            if due:
                await runtime.off_loop(partial(_renew, due, list(times)), quick=True)
        except Exception:
            logger.warning("The running turns could not be saved, and will be tried again.", exc_info=True)
        else:
            with _renewed_lock:
                times.update(dict.fromkeys(due, now))


def _renew(leases: list[Lease], running: list[Lease]) -> None:
    """Extend these leases, store their new events and pass on Stop, in a few statements for them all.

    All the `running` turns hear of the off switch, since a busy process renews each only now and then.
    """
    off = set(filter(switches.is_assistant_off, {lease.conversation.assistant for lease in running}))
    for lease in running:
        if lease.conversation.assistant in off:
            lease.switched_off = True
            lease.changed.notify()
    rows = Conversation.objects.filter(lease__in=[lease.token for lease in leases])
    batches = {}
    with ExitStack() as locks:
        with transaction.atomic(using=rows.db):
            # The update locks the rows, so no lease changes hands before the events are in.
            rows.update(lease_until=timezone.now() + LEASE)
            stopping = dict(rows.values_list("lease", "stop_requested"))
            for lease in leases:
                # One that is saving for itself is left to it.
                if lease.token in stopping and lease._saving.acquire(blocking=False):
                    locks.callback(lease._saving.release)
                    if (batch := lease._unsaved()) and lease.shared:
                        batches[lease] = batch
            EventBatch.objects.bulk_create(batches.values(), ignore_conflicts=True)
        for lease, batch in batches.items():
            lease._saved = batch.last
    for lease in leases:
        if stopping.get(lease.token, True):
            lease.stop()
    # Followers in this process have had these events from memory.
    notifications.notify_remote([topic(lease.id) for lease in batches])
