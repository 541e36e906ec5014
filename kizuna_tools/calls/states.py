"""The only module that changes a call's state. Each change is a conditional update, so one writer wins.

A change and the history entries that tell of it are written in one transaction.
"""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import router, transaction
from django.db.models import F, Q, QuerySet, Subquery
from django.dispatch import Signal
from django.utils import timezone, translation

from kizuna_tools import notifications, signals
from kizuna_tools.calls.accounts import account_of, username_of
from kizuna_tools.conf import conf
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.values.calls import WAITING_STATES, Progress, State
from kizuna_tools.values.history import WITHDRAWALS, Happening, Reason

logger = logging.getLogger("kizuna_tools")

_BATCH_SIZE = 500

_ENDINGS: dict[Reason, tuple[State, Happening]] = {
    Reason.DECLINED: (State.DECLINED, Happening.DECLINED),
    **dict.fromkeys(WITHDRAWALS, (State.DECLINED, Happening.WITHDRAWN)),
    **dict.fromkeys((Reason.NOT_ANSWERED, Reason.SKIPPED), (State.DECLINED, Happening.SKIPPED)),
    **dict.fromkeys((Reason.CANCELLED, Reason.INTERRUPTED), (State.DECLINED, Happening.CANCELLED)),
    **dict.fromkeys(
        (Reason.EXPIRED, Reason.APPROVAL_EXPIRED, Reason.CARD_EXPIRED, Reason.NO_BROWSER, Reason.NO_WORKER),
        (State.EXPIRED, Happening.EXPIRED),
    ),
    **dict.fromkeys((Reason.NO_REPORT, Reason.SERVER_STOPPED), (State.UNKNOWN, Happening.UNKNOWN)),
    **dict.fromkeys(
        (Reason.NOT_QUEUED, Reason.KEY_CHANGED, Reason.TOOL_REMOVED, Reason.TOOL_CHANGED),
        (State.FAILED, Happening.FAILED),
    ),
    **dict.fromkeys((Reason.GONE, Reason.NO_LONGER_ALLOWED), (State.FAILED, Happening.FAILED)),
}


def database() -> str:
    return router.db_for_write(ToolCall)


def entry(event: Happening, user: Any = None, **details: Any) -> HistoryEntry:
    """An unsaved history entry."""
    return HistoryEntry(event=event.value, user=account_of(user), username=username_of(user), **details)


def entry_by_asker(record: ToolCall, event: Happening, **details: Any) -> HistoryEntry:
    # The row says whether the account still exists. The call may just have deleted it.
    asker = Subquery(ToolCall.objects.filter(pk=record.pk).values("user"))
    return HistoryEntry(event=event.value, user_id=asker, username=record.requested_by or "", **details)


def begin(
    record: ToolCall, state: State, *history: HistoryEntry, lasts: timedelta | None = None, **fields: Any
) -> ToolCall:
    """Store a new row."""
    _assign(record, _entering(state, lasts) | fields)
    asked = HistoryEntry(
        event=Happening.ASKED.value,
        at=record.created_at,
        user=record.user,
        username=record.username,
        through=record.door,
    )
    with transaction.atomic(database(), savepoint=False):
        record.save(force_insert=True)
        _append(record, [asked, *history])
    _announce(record, answered=record.answered_at is not None)
    return record


def claim(record: ToolCall, *history: HistoryEntry, **fields: Any) -> bool:
    """Win the one right to run or queue a call. It is committed before this returns."""
    with transaction.atomic(using=database(), durable=True):
        return move(record, State.RUNNING, *history, **fields)


def move(
    record: ToolCall, state: State, *history: HistoryEntry, lasts: timedelta | None = None, **fields: Any
) -> bool:
    """Change a row that is still as it was read, and in time."""
    return _update(record, _unchanged(record), _entering(state, lasts) | fields, history)


def end(
    record: ToolCall, reason: Reason, *history: HistoryEntry, by: HistoryEntry | None = None, **fields: Any
) -> bool:
    """Like `move`, for a call that the library ends. `by` is an entry that says who made it, and how."""
    return _end(record, _unchanged(record), reason, history, by, fields)


def finish(record: ToolCall, state: State, *, lasts: timedelta | None = None, **fields: Any) -> bool:
    """Record what came of a run. An outcome that comes late replaces `unknown`."""
    event = Happening.RAN if state.is_settled else Happening.PROMPTED
    history = [entry_by_asker(record, event, status=fields.get("status"))]
    columns = _entering(state, lasts) | {"reason": "", "reason_code": ""} | fields
    return _update(record, _still_running(or_given_up=state.is_settled), columns, history)


def finish_cancelled(record: ToolCall, **fields: Any) -> bool:
    """Record that a view stopped because it was asked to."""
    return _end(record, _still_running(or_given_up=True), Reason.INTERRUPTED, (), None, fields)


def apply_deadline(record: ToolCall) -> ToolCall:
    """End a row that is past its deadline. Every reader does this, so nothing depends on `sweep`."""
    now = timezone.now()
    if record.waiting and record.user_id is None and not record.external_id:
        # The account was deleted in a way that sent no signal.
        if end(record, Reason.ACCOUNT_DELETED):
            return record
        reload(record)
    if record.expires_at is None or record.expires_at > now:
        return record
    overdue = Q(revision=record.revision, expires_at__lte=now)
    if not _end(record, overdue, _why_overdue(record), (), HistoryEntry(at=record.expires_at), {}):
        reload(record)
    return record


def on_account_deleted(instance: Any, **kwargs: Any) -> None:
    """For `pre_delete` of the user model: nobody is left for a waiting call to run as."""
    for record in ToolCall.objects.filter(user=instance.pk, state__in=WAITING_STATES):
        end(record, Reason.ACCOUNT_DELETED)


def amend(record: ToolCall, condition: Q, *history: HistoryEntry, **fields: Any) -> bool:
    """Change columns that are no part of the state. An answer that is on its way is not lost by it."""
    fields["updated_at"] = timezone.now()
    if not _write(record, condition, fields, history):
        return False
    _assign(record, fields)
    transaction.on_commit(partial(_notify, record), using=database())
    return True


def note_seen(record: ToolCall, condition: Q, seen_versions: dict[str, str]) -> bool:
    """Store who has seen which card. Nobody is notified, since the call itself has not changed."""
    if is_written := _write(record, condition, {"seen_versions": seen_versions}, ()):
        record.seen_versions = seen_versions
    return is_written


def note_progress(record: ToolCall, progress: Progress) -> None:
    """Progress shows that the process is alive, so it moves a deadline that no heartbeat is moving."""
    deadline = {} if record.background else {"expires_at": timezone.now() + conf.RUN_TIMEOUT}
    row = ToolCall.objects.filter(pk=record.pk, state=State.RUNNING)
    if row.update(progress=vars(progress), updated_at=timezone.now(), **deadline):
        _notify(record)


def extend(record: ToolCall, deadline: datetime) -> None:
    """Move the deadline of a call that this process is running."""
    ToolCall.objects.filter(pk=record.pk, state=State.RUNNING).update(expires_at=deadline)


def forget(rows: Q, **emptied: Any) -> int:
    """Empty columns that have served their purpose."""
    return ToolCall.objects.filter(rows).update(**emptied)


def delete(rows: QuerySet) -> int:
    """Delete calls with their history, a batch at a time."""
    deleted = 0
    while ids := list(rows.values_list("pk", flat=True)[:_BATCH_SIZE]):
        ToolCall.objects.filter(pk__in=ids).only("pk").delete()
        deleted += len(ids)
    return deleted


def reload(record: ToolCall) -> ToolCall:
    record.refresh_from_db(using=database())
    return record


def _unchanged(record: ToolCall) -> Q:
    return Q(revision=record.revision, expires_at__gt=timezone.now())


def _still_running(*, or_given_up: bool) -> Q:
    return Q(state__in=(State.RUNNING, State.UNKNOWN) if or_given_up else (State.RUNNING,))


def _why_overdue(record: ToolCall) -> Reason:
    if record.state == State.RUNNING:
        return Reason.NO_REPORT if record.started_at else Reason.NO_WORKER
    if record.state == State.ACTION_REQUIRED:
        return Reason.NO_BROWSER if record.handler else Reason.CARD_EXPIRED
    return Reason.APPROVAL_EXPIRED if record.state == State.APPROVED else Reason.EXPIRED


def _entering(state: State, lasts: timedelta | None) -> dict[str, Any]:
    now = timezone.now()
    fields = {"state": state.value, "waiting": state.is_waiting, "updated_at": now, "progress": None}
    if state.is_settled:
        return {**fields, "ended_at": now, "expires_at": None, "sealed": "", "seen_versions": None}
    if lasts is None:
        lasts = conf.RUN_TIMEOUT if state is State.RUNNING else conf.EXPIRES_IN
    return {**fields, "expires_at": now + lasts}


def _end(
    record: ToolCall,
    condition: Q,
    reason: Reason,
    history: Sequence[HistoryEntry],
    last: HistoryEntry | None,
    fields: dict[str, Any],
) -> bool:
    state, event = _ENDINGS[reason]
    last = last or HistoryEntry()
    last.event, last.reason_code = event.value, reason.value
    with translation.override(None):
        why = {"reason": str(reason.label), "reason_code": reason.value, "outcome": None}
    return _update(record, condition, _entering(state, None) | why | fields, [*history, last])


def _update(record: ToolCall, condition: Q, fields: dict[str, Any], history: Sequence[HistoryEntry]) -> bool:
    if not _write(record, condition, {**fields, "revision": F("revision") + 1}, history):
        return False
    _assign(record, {**fields, "revision": record.revision + 1})
    _announce(record, answered=fields.get("answered_at") is not None)
    return True


def _write(record: ToolCall, condition: Q, fields: dict[str, Any], history: Sequence[HistoryEntry]) -> bool:
    with transaction.atomic(database(), savepoint=False):
        if changed := ToolCall.objects.filter(condition, pk=record.pk).update(**fields):
            _append(record, history)
    return bool(changed)


def _append(record: ToolCall, history: Sequence[HistoryEntry]) -> None:
    for each in history:
        each.call = record
    HistoryEntry.objects.bulk_create(history)


def _assign(record: ToolCall, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(record, name, value)


def _announce(record: ToolCall, *, answered: bool) -> None:
    state = State(record.state)
    logger.info("Call %s of %s is %s.", record.pk, record.key, state)
    news = [
        (signals.call_answered, answered),
        (signals.call_waiting, state.is_waiting),
        (signals.call_ended, state.is_settled),
    ]
    due = [signal for signal, happened in news if happened]
    transaction.on_commit(partial(_send, record, due), using=database())


def _send(record: ToolCall, due: list[Signal]) -> None:
    _notify(record)
    for signal in due:
        signal.send_robust(ToolCall, record=record)


def _notify(record: ToolCall) -> None:
    # Nobody listens for a plain write: its result goes straight back to its caller.
    if record.gated or record.background or record.card or record.handler:
        person = record.user_id or record.external_id
        notifications.notify(f"call:{record.pk}", f"person:{person}", f"thread:{record.thread_id}")
