"""Remove stored data: `sweep` removes what is old, and `erase` what one person said, sent and got.

Erasing keeps the bare fact of each approval.
"""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.dispatch import Signal
from django.utils import timezone

from kizuna_tools.calls import queues, repeats, store
from kizuna_tools.conf import conf
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.types import OPEN_STATES, HistoryEvent, Reason, State

swept = Signal()
"""Sent after a sweep, so that the layers above can tidy up too."""


erasing = Signal()
"""Sent with `user`, `username` and `dry_run`, so that the layers above erase their rows too.

`user` is None for a person with no account. A receiver returns how many it found of each kind, by the
kind's name in the plural.
"""

_CHUNK_SIZE = 500

# All that came from the person, their model, their client or the view.
_EMPTIED = {
    **dict.fromkeys(("input", "edited_input", "preview", "answered_preview", "card", "progress")),
    **dict.fromkeys(("outcome", "repeat_key", "batch_refused")),
    **dict.fromkeys(("confirm", "note", "sealed", "sealed_outcome", "thread_id", "call_id", "version"), ""),
    "always": False,
}


@dataclass(frozen=True)
class Swept:
    """How many calls a sweep ended, wiped and deleted."""

    expired: int
    unknown: int
    wiped: int
    pruned: int


def sweep() -> Swept:
    """End overdue calls, wipe outcomes that nobody collected, and delete calls older than `RETENTION`."""
    queues.resume(wait=True)  # in case the process that switched something on died before it could
    queues.run_abandoned()
    now = timezone.now()
    ended: Counter[str] = Counter()
    overdue = ToolCall.objects.filter(state__in=OPEN_STATES, expires_at__lte=now)
    while chunk := list(overdue[:_CHUNK_SIZE]):
        ended.update(store.apply_deadline(record).state for record in chunk)

    # A row's credentials go when it ends. Its unredacted outcome is kept a while, for a model to collect.
    old, has_outcome = Q(ended_at__lt=now - conf.EXPIRES_IN), ~Q(sealed_outcome="")
    keeps_key = Q(pk__in=repeats.still_asked_for())
    uncollected = old & ~keeps_key & (has_outcome | Q(repeat_key__isnull=False))
    wiped = store.forget(uncollected, sealed_outcome="", repeat_key=None)
    wiped += store.forget(old & keeps_key & has_outcome, sealed_outcome="")

    pruned = 0
    if conf.RETENTION is not None:
        cutoff = now - conf.RETENTION
        pruned = store.delete(ToolCall.objects.filter(created_at__lt=cutoff, ended_at__lt=cutoff))

    swept.send_robust(ToolCall)
    return Swept(ended[State.EXPIRED], ended[State.UNKNOWN], wiped, pruned)


@dataclass(frozen=True)
class Person:
    """Somebody whose data is to be erased. Without an account, their rows are found by their username."""

    account: Any
    username: str

    @property
    def rows(self) -> Q:
        """The condition that selects their calls, and also their history entries."""
        return Q(user=self.account) if self.account else Q(user=None, username=self.username)

    def is_known(self) -> bool:
        if self.account or not self.username:
            return bool(self.account)
        return HistoryEntry.objects.filter(self.rows).exists() or any(_send(self, dry_run=True).values())

    def running_calls(self) -> int:
        return ToolCall.objects.filter(self.rows, state=State.RUNNING).count()


def erase(person: Person, *, dry_run: bool) -> Counter[str]:
    """Erase a person's data, and return how many there were of each kind."""
    found = _send(person, dry_run=dry_run)
    calls, entries = ToolCall.objects.filter(person.rows), HistoryEntry.objects.filter(person.rows)
    approvals = calls.filter(gated=True).filter(Q(input__isnull=False) | Q(outcome__isnull=False))
    noted = entries.exclude(note="").exclude(call__in=calls)
    found["calls that needed no approval"] = calls.filter(gated=False).count()
    found["approvals, of which the bare fact stays"] = approvals.count()
    found["notes on other people’s calls"] = noted.count()
    if not dry_run:
        store.withdraw_all(person.rows, Reason.ERASED)
        _erase_approvals(approvals)
        for entry in list(noted.select_related("call")):
            _erase_note(entry)
        _erase_yeses(entries.exclude(call__approvals=None))
        store.delete(calls.filter(gated=False))
        if person.account:
            store.forget(Q(answered_by=person.account), answered_preview=None)
        # Names then come from the account, and go when it does.
        entries.update(username="")
        store.forget(person.rows & ~Q(state=State.RUNNING), username="", external_id="")
    return found


def _send(person: Person, *, dry_run: bool) -> Counter[str]:
    """Have the layers above erase their rows, and add up what they found."""
    found: Counter[str] = Counter()
    replies = erasing.send(ToolCall, user=person.account, username=person.username, dry_run=dry_run)
    for _receiver, counts in replies:
        found.update(counts or {})
    return found


def _erase_approvals(approvals: QuerySet) -> None:
    while chunk := list(approvals.only("pk")[:_CHUNK_SIZE]):
        with transaction.atomic(store.database()):
            # An approver's note may well quote what was asked.
            HistoryEntry.objects.filter(call__in=chunk).update(note="")
            HistoryEntry.objects.bulk_create(
                HistoryEntry(call=call, event=HistoryEvent.ERASED) for call in chunk
            )
            store.forget(Q(pk__in=[call.pk for call in chunk]), **_EMPTIED)


def _erase_yeses(entries: QuerySet) -> None:
    """Take a person's yes, which holds their name, off the calls that needed several."""
    for entry in entries.select_related("call"):
        others = [each for each in entry.call.approvals or () if each["name"] != entry.username]
        store.amend(entry.call, Q(), approvals=others)


def _erase_note(entry: HistoryEntry) -> None:
    """Remove a note from its entry, from the call's row, and from what the asker's model was to read."""
    call, outcome = entry.call, dict(entry.call.outcome or {})
    if call.reason:
        outcome = {"cancelled": outcome.get("cancelled", False)}
    with suppress(KeyError, ValueError):
        told = json.loads(outcome["content"])
        if isinstance(told, dict) and told.pop("note", None):
            outcome["content"] = json.dumps(told)
    with transaction.atomic(store.database()):
        store.forget(Q(pk=call.pk), note="", sealed_outcome="", outcome=call.outcome and outcome)
        HistoryEntry.objects.filter(pk=entry.pk).update(note="")
