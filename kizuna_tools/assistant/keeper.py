"""One thread that does the regular database work of all this process's turns.

It stores their deltas, renews their leases and tells them to stop, so a turn needs no connection of its
own while the model streams. It runs only while there are turns.
"""

import logging
import threading
import time
from contextlib import ExitStack

from django.db import connections, transaction
from django.db.models import QuerySet
from django.utils import timezone

from kizuna_tools import notifications
from kizuna_tools.assistant.journal import LEASE, Journal, all_open_here, topic
from kizuna_tools.assistant.models import Conversation, EventBatch

logger = logging.getLogger("kizuna_tools")

_ROUND_SECONDS = 0.5

_lock = threading.Lock()
_thread: threading.Thread | None = None


def start() -> None:
    global _thread
    with _lock:
        # A thread does not survive a fork.
        if _thread is None or not _thread.is_alive():
            _thread = threading.Thread(target=_run, name="kizuna-keeper", daemon=True)
            _thread.start()


def _run() -> None:
    global _thread
    while True:
        time.sleep(_ROUND_SECONDS)
        with _lock:
            if not (journals := all_open_here()):
                _thread = None
                break
        try:
            _keep([journal for journal in journals if journal.shared])
        except Exception:
            logger.warning("The running turns could not be saved, and will be tried again.", exc_info=True)
            connections.close_all()
    connections.close_all()


def _keep(journals: list[Journal]) -> None:
    held = _held(journals)
    for journal in journals:
        if held.get(journal.lease, True):
            journal.stop()
    _store([journal for journal in journals if journal.lease in held])


def _held(journals: list[Journal]) -> dict[object, bool]:
    """Renew the leases that are due. For each that is still held, say whether Stop was pressed."""
    ours = {journal.lease for journal in journals}
    found = Conversation.objects.filter(pk__in=[journal.id for journal in journals])
    rows = [row for row in found.values_list("lease", "stop_requested", "lease_until") if row[0] in ours]
    now = timezone.now()
    if any(until and until - now < LEASE * 0.8 for *_, until in rows):
        _rows(journals).update(lease_until=now + LEASE)
    return {lease: stop for lease, stop, _ in rows}


def _store(journals: list[Journal]) -> None:
    with ExitStack() as locks:
        batches = {}
        for journal in journals:
            # One that is saving for itself is left to it.
            if journal.saving.acquire(blocking=False):
                locks.callback(journal.saving.release)
                if (batch := journal.unsaved()) and journal.shared:
                    batches[journal] = batch
        if not batches:
            return
        rows = _rows(list(batches))
        with transaction.atomic(using=rows.db):
            # The update locks the rows, so no lease changes hands before the events are in.
            held = {journal.lease for journal in batches}
            if rows.update(lease_until=timezone.now() + LEASE) != len(batches):
                held.intersection_update(rows.values_list("lease", flat=True))
            EventBatch.objects.bulk_create(
                batch for journal, batch in batches.items() if journal.lease in held
            )
        for journal, batch in batches.items():
            journal.mark_saved(batch)
    # Followers in this process have had these events from memory.
    notifications.notify_remote([topic(journal.id) for journal in batches])


def _rows(journals: list[Journal]) -> QuerySet[Conversation]:
    ids, leases = [journal.id for journal in journals], [journal.lease for journal in journals]
    return Conversation.objects.filter(pk__in=ids, lease__in=leases)
