"""Store calls, and read them back as results. No other module changes a call's state.

Each change is a conditional update, so one writer wins, and the functions return whether theirs did.
A change and the history entries that tell of it are written in one transaction.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings
from django.db import connections, router, transaction
from django.db.models import F, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.dispatch import Signal
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from kizuna_tools import signals
from kizuna_tools.calls import output
from kizuna_tools.calls.running import Plan
from kizuna_tools.calls.secrets import SealBroken, unseal
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants
from kizuna_tools.models import HistoryEntry, ToolCall, account_of, external_id_of, username_of
from kizuna_tools.runtime import notifications
from kizuna_tools.types import (
    OPEN_STATES,
    WAITING_STATES,
    WITHDRAWALS,
    ActionCard,
    Call,
    EntryPoint,
    HistoryEvent,
    Presentation,
    Preview,
    Progress,
    Reason,
    Refusal,
    Result,
    State,
    problem,
)

logger = logging.getLogger("kizuna_tools")

_CHUNK_SIZE = 400

_ENDINGS: dict[Reason, tuple[State, HistoryEvent]] = {
    Reason.DECLINED: (State.DECLINED, HistoryEvent.DECLINED),
    **dict.fromkeys(WITHDRAWALS, (State.DECLINED, HistoryEvent.WITHDRAWN)),
    **dict.fromkeys((Reason.NOT_ANSWERED, Reason.SKIPPED), (State.DECLINED, HistoryEvent.SKIPPED)),
    **dict.fromkeys((Reason.CANCELLED, Reason.INTERRUPTED), (State.DECLINED, HistoryEvent.CANCELLED)),
    **dict.fromkeys(
        (Reason.EXPIRED, Reason.APPROVAL_EXPIRED, Reason.CARD_EXPIRED, Reason.NO_BROWSER, Reason.NO_WORKER),
        (State.EXPIRED, HistoryEvent.EXPIRED),
    ),
    Reason.STAYED_OFF: (State.EXPIRED, HistoryEvent.EXPIRED),
    **dict.fromkeys((Reason.NO_REPORT, Reason.SERVER_STOPPED), (State.UNKNOWN, HistoryEvent.UNKNOWN)),
    **dict.fromkeys(
        (Reason.NOT_QUEUED, Reason.KEY_CHANGED, Reason.TOOL_REMOVED, Reason.TOOL_CHANGED),
        (State.FAILED, HistoryEvent.FAILED),
    ),
    **dict.fromkeys((Reason.GONE, Reason.NO_LONGER_ALLOWED), (State.FAILED, HistoryEvent.FAILED)),
}


_CONTENT = {Reason.SKIPPED: output.SKIPPED, Reason.CANCELLED: output.CANCELLED}


@dataclass(frozen=True)
class Transition:
    """A change of a call's state that is not stored yet."""

    record: ToolCall
    columns: dict[str, Any]
    history: Sequence[HistoryEntry]


def database() -> str:
    """Return the alias of the database that holds the calls."""
    return router.db_for_write(ToolCall)


# Changing the state


def new_record(plan: Plan, request: Any, user: Any) -> ToolCall:
    """Return an unsaved row for a call."""
    return ToolCall(
        tenant=tenants.tenant_of(request),
        site=tenants.site_of(request),
        **asker_columns(user),
        client_id=_client_of(getattr(request, "auth", None)),
        key=plan.tool.key,
        urlconf=_stored_urlconf(plan.tool.urlconf),
        title=str(plan.tool.title),
        door=plan.entry_point.value,
        thread_id=plan.thread_id or "",
        call_id=plan.call.id,
        called_as=plan.call.name,
        input=plan.logged_input,
        background=bool(plan.tool.options.background),
    )


def _stored_urlconf(urlconf: Any) -> str | None:
    if urlconf == settings.ROOT_URLCONF:
        return ""
    return urlconf if isinstance(urlconf, str) else None


def asker_columns(user: Any) -> dict[str, Any]:
    """Return the columns that say who asked."""
    return {"user": account_of(user), "username": username_of(user), "external_id": external_id_of(user)}


def begin(
    record: ToolCall, state: State, *history: HistoryEntry, lasts: timedelta | None = None, **fields: Any
) -> ToolCall:
    """Store a new row."""
    _assign(record, _entering(state, lasts) | fields)
    asked = new_entry(HistoryEvent.ASKED, at=record.created_at, through=record.door)
    asked.user, asked.username = record.user, record.username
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
    """Change the state of a row, if it is still as it was read and its deadline has not passed."""
    return _update(record, _unchanged(record), _entering(state, lasts) | fields, history)


def end(
    record: ToolCall, reason: Reason, *history: HistoryEntry, by: HistoryEntry | None = None, **fields: Any
) -> bool:
    """End a call for one of the library's reasons, as `move` would. `by` says who ended it."""
    return _end(_unchanged(record), ending(record, reason, *history, by=by, **fields))


def finish(record: ToolCall, state: State, *, lasts: timedelta | None = None, **fields: Any) -> bool:
    """Record what came of a run. An outcome that comes late replaces `unknown`."""
    event = HistoryEvent.RAN if state.is_settled else HistoryEvent.PROMPTED
    history = [entry_by_asker(record, event, status=fields.get("status"))]
    columns = _entering(state, lasts) | {"reason": "", "reason_code": ""} | fields
    return _update(record, _still_running(or_given_up=state.is_settled), columns, history)


def finish_cancelled(record: ToolCall, **fields: Any) -> bool:
    """Record that a view stopped because it was asked to."""
    return _end(_still_running(or_given_up=True), ending(record, Reason.INTERRUPTED, **fields))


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
    if not _end(overdue, ending(record, _why_overdue(record), by=HistoryEntry(at=record.expires_at))):
        reload(record)
    return record


def withdraw(
    record_id: Any, reason: Reason = Reason.WITHDRAWN, through: EntryPoint | None = EntryPoint.CHAT
) -> Result:
    """Close a waiting call. One that no longer waits is left as it is.

    `through` is where the asker did this. With None, the history does not say that they did.
    """
    while (record := find_record(record_id)) and record.waiting:
        if end(record, reason, by=_entry_through(record, HistoryEvent.WITHDRAWN, through)):
            return result_of(record)
    return current_result(record_id)


def cancel(record: ToolCall, through: EntryPoint | None, reason: Reason = Reason.CANCELLED) -> None:
    """End a background call that no worker has taken, or else ask its view to stop."""
    if not record.started_at:
        if end(record, reason, by=_entry_through(record, HistoryEvent.CANCELLED, through)):
            return
        reload(record)
    running = Q(state=State.RUNNING, started_at__isnull=False, cancel_requested=False)
    amend(
        record, running, _entry_through(record, HistoryEvent.CANCEL_REQUESTED, through), cancel_requested=True
    )


def _client_of(token: Any) -> str:
    """Return the key of the OAuth client that has a token of django-oauth-toolkit or django-allauth."""
    return str(getattr(token, "application_id", None) or getattr(token, "client_id", None) or "")[:255]


def withdraw_all(rows: Q, reason: Reason, through: EntryPoint | None = None) -> None:
    """Close those of these calls that wait, and cancel those that are in the background."""
    still_open = ToolCall.objects.filter(rows, state__in=OPEN_STATES)
    # All at once, so that a queue cannot run ahead of it.
    apply(
        ending(record, reason, by=_entry_through(record, HistoryEvent.WITHDRAWN, through))
        for record in still_open.filter(waiting=True).select_related("user")
    )
    for pk in list(still_open.values_list("pk", flat=True)):
        withdraw(pk, reason, through)
        if (record := find_record(pk)) and record.is_cancellable:
            cancel(record, through, reason)


def on_account_deleted(instance: Any, **kwargs: Any) -> None:
    """Close the waiting calls of a user who is being deleted. It receives `pre_delete`."""
    for record in ToolCall.objects.filter(user=instance.pk, state__in=WAITING_STATES):
        end(record, Reason.ACCOUNT_DELETED)


# Changing the state of many calls


def lining_up(
    record: ToolCall, queue: UUID, *history: HistoryEntry, lasts: timedelta | None = None, **fields: Any
) -> Transition:
    """Return the change that stores a yes, and puts the call in a queue."""
    return Transition(record, _entering(State.APPROVED, lasts) | {"queue": queue} | fields, history)


def pausing(record: ToolCall, lasts: timedelta | None = None) -> Transition:
    """Return the change that pauses a queued call. One that a worker has taken gets a queue of its own."""
    held = new_entry(HistoryEvent.HELD, reason_code=Reason.SWITCHED_OFF.value)
    if record.is_queued:
        return Transition(record, {"queue": record.queue, "paused": True}, [held])
    return lining_up(record, uuid4(), held, lasts=lasts, paused=True)


def resuming(record: ToolCall, queue: UUID) -> Transition:
    return Transition(record, {"queue": queue, "paused": False}, [new_entry(HistoryEvent.RESUMED)])


def ending(
    record: ToolCall, reason: Reason, *history: HistoryEntry, by: HistoryEntry | None = None, **fields: Any
) -> Transition:
    """Return the change that `end` makes."""
    state, event = _ENDINGS[reason]
    last = by or HistoryEntry()
    last.event, last.reason_code = event.value, reason.value
    with translation.override(None):
        why = {"reason": str(reason.label), "reason_code": reason.value, "outcome": None}
    return Transition(record, _entering(state, None) | why | fields, [*history, last])


def apply(changes: Iterable[Transition]) -> list[ToolCall]:
    """Make these changes in one transaction, each as `move` would, and return the rows that changed.

    Changes that differ by less than a second in their times share a statement. A yes is stored only if the
    card too is still as it was read.
    """
    alike = defaultdict(list)
    for change in changes:
        columns = [
            (name, int(value.timestamp()) if isinstance(value, datetime) else getattr(value, "pk", value))
            for name, value in change.columns.items()
        ]
        alike[change.record.key, change.record.revision, repr(columns)].append(change)
    made = []
    with transaction.atomic(database(), savepoint=False):
        for group in alike.values():
            for start in range(0, len(group), _CHUNK_SIZE):
                made += _apply_alike(group[start : start + _CHUNK_SIZE])
    return made


def _apply_alike(changes: list[Transition]) -> list[ToolCall]:
    first, now = changes[0], timezone.now()
    columns = {**first.columns, "updated_at": now, "revision": first.record.revision + 1}
    rows = ToolCall.objects.filter(pk__in=[change.record.pk for change in changes])
    cards = Q(version__in=[change.record.version for change in changes]) if columns["queue"] else Q()
    if rows.filter(_unchanged(first.record), cards).update(**columns) < len(changes):
        ours = set(rows.filter(revision=columns["revision"], updated_at=now).values_list("pk", flat=True))
        changes = [change for change in changes if change.record.pk in ours]
    for change in changes:
        for each in change.history:
            each.call = change.record
    HistoryEntry.objects.bulk_create(each for change in changes for each in change.history)
    for change in changes:
        _assign(change.record, columns)
        _announce(change.record, answered=columns.get("answered_at") is not None)
    return [change.record for change in changes]


# Changing other columns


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
    """Store progress. It shows that the process is alive, so it also moves the deadline."""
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
    """Delete calls with their history, a chunk at a time."""
    deleted = 0
    while ids := list(rows.values_list("pk", flat=True)[:_CHUNK_SIZE]):
        ToolCall.objects.filter(pk__in=ids).only("pk").delete()
        deleted += len(ids)
    return deleted


# Reading


def find_record(record_id: Any) -> ToolCall | None:
    """Return a row with its deadline applied, or None. To check who is asking, use `permissions.find`."""
    if (pk := parse_id(record_id)) is None:
        return None
    record = ToolCall.objects.select_related("user").filter(pk=pk).first()
    return record and apply_deadline(record)


def find_records(record_ids: Iterable[Any]) -> dict[str, ToolCall]:
    """Do as `find_record` does for many rows at once, and return those that exist by their ids."""
    rows = ToolCall.objects.prefetch_related("user").in_bulk(list(filter(None, map(parse_id, record_ids))))
    return {str(pk): apply_deadline(record) for pk, record in rows.items()}


def parse_id(text: Any) -> UUID | None:
    with suppress(ValueError):
        return UUID(str(text))
    return None


def current_result(record_id: Any) -> Result:
    """Return where a call stands now, as the person who asked and their model may know it."""
    if (record := find_record(record_id)) is None:
        raise Refusal(404, "No such call.")
    return result_of(record)


def reload(record: ToolCall) -> ToolCall:
    record.refresh_from_db(using=database())
    return record


def result_of(record: ToolCall, *, whole: bool = True) -> Result:
    """Turn a row into a result. With `whole`, it has the unredacted outcome while the row keeps that."""
    state = State(record.state)
    outcome = record.outcome or {}
    body = outcome.get("body")
    if record.reason and record.status:
        body = problem(record.status, record.reason_text)
    message = outcome.get("message") or f"{record.reason_text} {outcome.get('note', '')}".strip()
    if state is State.DONE and record.cancel_requested:
        message = _("It was too late to cancel this call, so it ran to its end.")
    if record.waiting:
        message = str(Reason.SWITCHED_OFF.label) if record.paused else record.count_text
    shown = Presentation(
        key=record.key,
        title=record.title,
        input=outcome.get("handlerInput", record.input_as_run),
        output=body,
        message=message,
        confirm=record.confirm,
        preview=record.preview and Preview.from_json(record.preview),
        needs_approver=bool(record.approvers),
        progress=record.progress and Progress(**record.progress),
        version=(record.version or None) if state in (State.NEEDS_APPROVAL, State.APPROVED) else None,
        offers_always=record.offers_always and state is State.NEEDS_APPROVAL,
        always=record.always,
        withdrawn=record.is_withdrawn,
        cancelled=outcome.get("cancelled") or record.reason_code in (Reason.CANCELLED, Reason.INTERRUPTED),
        cancellable=record.is_cancellable,
        batch_id=str(record.batch_id) if record.batch_id else None,
        batch_row=record.batch_row,
        queued=record.is_queued,
        min_approvals=record.min_approvals,
        approved_by=record.approved_so_far,
        paused=record.paused,
    )
    real: dict[str, Any] = {"body": body, "content": outcome.get("content") or _content(record, body)}
    asked = record.input
    with suppress(SealBroken):
        if whole and record.sealed_outcome:
            real = unseal(record.sealed_outcome, purpose=f"outcome:{record.pk}")
        if whole and record.sealed:
            asked = unseal(record.sealed, purpose=f"plan:{record.pk}")["asked"]
    asking = state is State.ACTION_REQUIRED
    return Result(
        call=Call(record.call_id, record.called_as, asked),
        state=state,
        _show=lambda: shown,
        status=record.status,
        **real,
        record_id=str(record.pk),
        markdown=outcome.get("markdown"),
        embed_url=outcome.get("embedUrl"),
        card=ActionCard.from_json(record.card) if asking and record.card else None,
        handler=record.handler if asking and record.handler else None,
        cancelled=outcome.get("cancelled", False),
    )


def content_for(reason: Reason) -> str:
    """Return what the model reads of a call that ended for this reason."""
    with translation.override(None):
        return _CONTENT.get(reason) or str(reason.label)


def _content(record: ToolCall, body: Any) -> str:
    """Return what the model reads of a call whose view gave no outcome."""
    state = State(record.state)
    if not state.is_settled:
        return output.WHILE_OPEN[State.RUNNING if record.is_queued else state]
    if state is State.UNKNOWN:
        return output.UNKNOWN
    if record.status:
        return output.of_body(None, record.status, body)
    return f"Expired. {record.reason}" if state is State.EXPIRED else record.reason


# History entries


def new_entry(event: HistoryEvent, user: Any = None, **details: Any) -> HistoryEntry:
    """Return an unsaved history entry."""
    return HistoryEntry(event=event.value, user=account_of(user), username=username_of(user), **details)


def entry_by_asker(record: ToolCall, event: HistoryEvent, **details: Any) -> HistoryEntry:
    """Return an unsaved history entry in the name of the person who asked."""
    # The row says whether the account still exists. The call may just have deleted it.
    # As a `Subquery`, this would take half as long to compile as all the rest of storing an outcome.
    connection = connections[database()]
    table = connection.ops.quote_name(ToolCall._meta.db_table)
    pk = ToolCall._meta.pk.get_db_prep_value(record.pk, connection)
    asker = RawSQL(f"SELECT user_id FROM {table} WHERE id = %s", [pk])
    return HistoryEntry(event=event.value, user_id=asker, username=record.requested_by or "", **details)


def _entry_through(record: ToolCall, event: HistoryEvent, through: EntryPoint | None) -> HistoryEntry:
    return entry_by_asker(record, event, through=through.value) if through else new_entry(event)


# The steps of a change


def _unchanged(record: ToolCall) -> Q:
    return Q(revision=record.revision, expires_at__gt=timezone.now())


def _still_running(*, or_given_up: bool) -> Q:
    return Q(state__in=(State.RUNNING, State.UNKNOWN) if or_given_up else (State.RUNNING,))


def _why_overdue(record: ToolCall) -> Reason:
    if record.paused:
        return Reason.STAYED_OFF
    if record.state == State.RUNNING:
        return Reason.NO_REPORT if record.started_at else Reason.NO_WORKER
    if record.state == State.ACTION_REQUIRED:
        return Reason.NO_BROWSER if record.handler else Reason.CARD_EXPIRED
    return Reason.APPROVAL_EXPIRED if record.state == State.APPROVED else Reason.EXPIRED


def _entering(state: State, lasts: timedelta | None) -> dict[str, Any]:
    """Return the columns that every row has in this state."""
    now = timezone.now()
    fields = {"state": state.value, "waiting": state.is_waiting, "updated_at": now, "progress": None}
    fields["paused"] = False
    if state is not State.RUNNING:
        fields["queue"] = None
    if state.is_settled:
        emptied = dict.fromkeys(("expires_at", "seen_versions", "approvals"))
        return {**fields, **emptied, "ended_at": now, "sealed": ""}
    if lasts is None:
        lasts = conf.RUN_TIMEOUT if state is State.RUNNING else conf.EXPIRES_IN
    return {**fields, "expires_at": now + lasts}


def _end(condition: Q, change: Transition) -> bool:
    return _update(change.record, condition, change.columns, change.history)


def _update(record: ToolCall, condition: Q, fields: dict[str, Any], history: Sequence[HistoryEntry]) -> bool:
    if not _write(record, condition, {**fields, "revision": F("revision") + 1}, history):
        return False
    in_queue = record.queue is not None and not record.paused
    _assign(record, {**fields, "revision": record.revision + 1})
    _announce(record, answered=fields.get("answered_at") is not None, in_queue=in_queue)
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


def _announce(record: ToolCall, *, answered: bool, in_queue: bool = False) -> None:
    """Log a change of state, and send its notifications and signals once it is committed."""
    state = State(record.state)
    logger.info("Call %s of %s is %s.", record.pk, record.key, state)
    news = [
        (signals.call_answered, answered),
        (signals.call_waiting, state.is_waiting and not record.is_queued),
        (signals.call_ended, state.is_settled),
    ]
    due = [signal for signal, happened in news if happened]
    transaction.on_commit(partial(_send, record, due, in_queue), using=database())


def _send(record: ToolCall, due: list[Signal], in_queue: bool) -> None:
    _notify(record, in_queue)
    for signal in due:
        signal.send_robust(ToolCall, record=record)


def _notify(record: ToolCall, in_queue: bool = False) -> None:
    # Nobody listens for a plain write: its result goes straight back to its caller.
    if record.gated or record.background or record.card or record.handler or record.batch_id:
        person = record.user_id or record.external_id
        # A turn reads the rows of a running queue at its own pace, and then tells its followers.
        thread = [] if in_queue else [f"thread:{record.thread_id}"]
        notifications.notify(f"call:{record.pk}", f"person:{person}", *thread)
