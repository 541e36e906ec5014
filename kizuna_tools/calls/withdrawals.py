"""Take calls back on their asker's behalf: close one that waits, and stop one that is in the background."""

from typing import Any

from django.db.models import Q

from kizuna_tools.calls import records, states
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.values.calls import OPEN_STATES, Result, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.history import Happening, Reason


def withdraw(
    record_id: Any, reason: Reason = Reason.WITHDRAWN, through: EntryPoint | None = EntryPoint.CHAT
) -> Result:
    """Close a waiting call. One that no longer waits is left as it is.

    `through` is where the asker did this. With None, the history does not say that they did.
    """
    while (record := records.find(record_id)) and record.waiting:
        if states.end(record, reason, by=_entry(record, Happening.WITHDRAWN, through)):
            return records.result_of(record)
    return records.current(record_id)


def cancel(record: ToolCall, through: EntryPoint | None, reason: Reason = Reason.CANCELLED) -> None:
    """End a background call that no worker has taken, or else ask its view to stop."""
    if not record.started_at:
        if states.end(record, reason, by=_entry(record, Happening.CANCELLED, through)):
            return
        states.reload(record)
    running = Q(state=State.RUNNING, started_at__isnull=False, cancel_requested=False)
    states.amend(record, running, _entry(record, Happening.CANCEL_REQUESTED, through), cancel_requested=True)


def withdraw_all(rows: Q, reason: Reason, through: EntryPoint | None = None) -> None:
    """Close those of these calls that wait, and cancel those that are in the background."""
    for pk in list(ToolCall.objects.filter(rows, state__in=OPEN_STATES).values_list("pk", flat=True)):
        withdraw(pk, reason, through)
        if (record := records.find(pk)) and record.is_cancellable:
            cancel(record, through, reason)


def _entry(record: ToolCall, event: Happening, through: EntryPoint | None) -> HistoryEntry:
    return states.entry_by_asker(record, event, through=through.value) if through else states.entry(event)
