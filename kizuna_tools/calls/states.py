"""The only module that writes `ToolCall` rows. Each change is a conditional update, so one writer wins."""

import logging
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import router, transaction
from django.db.models import F, Q
from django.dispatch import Signal
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import notifications, signals
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Progress, State

logger = logging.getLogger("kizuna_tools")


def database() -> str:
    return router.db_for_write(ToolCall)


def begin(record: ToolCall, state: State, *, lasts: timedelta | None = None, **fields: Any) -> ToolCall:
    """Store a new row."""
    _assign(record, _entering(state, lasts) | fields)
    record.save(force_insert=True)
    _announce(record)
    return record


def claim(record: ToolCall, **fields: Any) -> bool:
    """Win the one right to run or queue a call. It is committed before this returns."""
    with transaction.atomic(using=database(), durable=True):
        return move(record, State.RUNNING, **fields)


def move(record: ToolCall, state: State, *, lasts: timedelta | None = None, **fields: Any) -> bool:
    """Change a row that is still as it was read, and in time."""
    unchanged = Q(revision=record.revision, expires_at__gt=timezone.now())
    return _update(record, unchanged, _entering(state, lasts) | fields)


def finish(record: ToolCall, state: State, *, lasts: timedelta | None = None, **fields: Any) -> bool:
    """Record what came of a run. An outcome that comes late replaces `unknown`."""
    ours = Q(state=State.RUNNING) | Q(state=State.UNKNOWN) if state.is_settled else Q(state=State.RUNNING)
    return _update(record, ours, _entering(state, lasts) | {"reason": ""} | fields)


def apply_deadline(record: ToolCall) -> ToolCall:
    """End a row that is past its deadline. Every reader does this, so nothing depends on `sweep`."""
    now = timezone.now()
    if record.expires_at is None or record.expires_at > now:
        return record
    state, reason = _overdue(record)
    overdue = Q(revision=record.revision, expires_at__lte=now)
    if not _update(record, overdue, _entering(state, None) | {"reason": reason}):
        reload(record)
    return record


def note_progress(record: ToolCall, progress: Progress) -> None:
    """Progress also shows that the process is alive, so it moves the deadline."""
    now = timezone.now()
    row = ToolCall.objects.filter(pk=record.pk, state=State.RUNNING)
    if row.update(progress=vars(progress), updated_at=now, expires_at=now + conf.RUN_TIMEOUT):
        _notify(record)


def forget(rows: Q, **blanks: Any) -> int:
    """Blank out columns that have served their purpose."""
    return ToolCall.objects.filter(rows).update(**blanks)


def reload(record: ToolCall) -> ToolCall:
    record.refresh_from_db(using=database())
    return record


def _overdue(record: ToolCall) -> tuple[State, str]:
    if record.state == State.RUNNING and record.started_at:
        return State.UNKNOWN, _("Outcome unknown: the call started and never reported back. It may have run.")
    if record.state == State.RUNNING:
        return State.EXPIRED, _("No worker took this call in time, so nothing ran.")
    if record.state == State.ACTION_REQUIRED and record.handler:
        return State.EXPIRED, _("No browser answered in time.")
    if record.state == State.ACTION_REQUIRED:
        return State.EXPIRED, _("Nobody answered in time, so nothing more ran.")
    return State.EXPIRED, _("Nobody answered in time, so nothing ran.")


def _entering(state: State, lasts: timedelta | None) -> dict[str, Any]:
    now = timezone.now()
    fields = {"state": state.value, "waiting": state.is_waiting, "updated_at": now, "progress": None}
    if state.is_settled:
        return {**fields, "ended_at": now, "expires_at": None, "sealed": ""}
    if lasts is None:
        lasts = conf.RUN_TIMEOUT if state is State.RUNNING else conf.EXPIRES_IN
    return {**fields, "expires_at": now + lasts}


def _update(record: ToolCall, condition: Q, fields: dict[str, Any]) -> bool:
    if not ToolCall.objects.filter(condition, pk=record.pk).update(**fields, revision=F("revision") + 1):
        return False
    _assign(record, {**fields, "revision": record.revision + 1})
    _announce(record, answered="answered_at" in fields)
    return True


def _assign(record: ToolCall, fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        setattr(record, name, value)


def _announce(record: ToolCall, *, answered: bool = False) -> None:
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
        notifications.notify(f"call:{record.pk}", f"person:{record.user_id}", f"thread:{record.thread_id}")
