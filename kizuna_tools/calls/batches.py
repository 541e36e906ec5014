"""Find the calls that were asked for together, and take one person's answers to many calls at once.

All the answers are checked, and then stored in one transaction. `queues` runs the calls that got a yes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from kizuna_tools.calls import approvals, permissions, queues, store
from kizuna_tools.calls.running import Requester
from kizuna_tools.models import ToolCall
from kizuna_tools.types import Answer, HistoryEvent, Reason, Refusal, Result, State

MAX_CALLS = 1000

Answers = Sequence[tuple[ToolCall, Answer]]


@dataclass(frozen=True)
class Answered:
    """Where a call stands after an answer to many."""

    record: ToolCall
    result: Result
    """As the person who answered may know it."""
    conflict: str = ""
    """Why the answer came to nothing: the call had changed, was already answered, or had expired."""


# Finding


def rows_of(batch_id: Any) -> QuerySet[ToolCall]:
    """Return a batch's rows in the order asked. To check who is asking, use `find`."""
    pk = store.parse_id(batch_id)
    return ToolCall.objects.filter(batch_id__in=[pk] if pk else []).order_by("batch_row")


def find(request: Any, batch_id: Any) -> list[ToolCall]:
    """Return the calls of a batch that this person may see, or raise a 404 `Refusal` if there are none."""
    records = map(store.apply_deadline, rows_of(batch_id).select_related("user"))
    found = [record for record in records if permissions.rights(request, record).see]
    if not found:
        raise Refusal(404, _("No such call."))
    queues.carry_on(found)
    return found


def find_calls(request: Any, record_ids: Sequence[Any]) -> list[ToolCall]:
    """Return these calls, or raise a 404 `Refusal` that names the first which this person may not see."""
    rows, found = store.find_records(record_ids), []
    for record_id in record_ids:
        record = rows.get(str(store.parse_id(record_id)))
        if record is None or not permissions.rights(request, record).see:
            raise Refusal(404, _("No such call."), recordId=str(record_id)[:100])
        found.append(record)
    return found


def refused(records: Iterable[ToolCall]) -> list[dict[str, Any]]:
    """Return the `row` and the `message` of each input of a batch that was refused. They are the asker's."""
    return [each for record in records for each in record.batch_refused or () if "row" in each]


def notes(records: Iterable[ToolCall]) -> list[str]:
    """Return the notes of the query that made a batch, as on rows that it left out. They are the asker's."""
    return [each["note"] for record in records for each in record.batch_refused or () if "note" in each]


# Answering


def answer(answers: Answers, by: Requester, *, wait: bool = True) -> list[Answered]:
    """Take a yes or a no to each of these rows from `find` or `find_calls`, and run the approved calls.

    Without `wait`, they run in the background. Raises `Refusal`, and takes none of the answers, if this
    person may not give one of them.
    """
    late = take(answers, by, wait=wait)
    current = store.find_records(record.pk for record, _said in answers)
    return [_answered(current.get(str(record.pk), record), record in late, by) for record, _said in answers]


def take(
    answers: Answers, by: Requester, *, wait: bool = True, after_each: queues.AfterEach | None = None
) -> set[ToolCall]:
    """Do as `answer` does, but return only the rows for which the answer came too late."""
    said_to, queue = _without_repeats(answers), uuid4()
    queues.carry_on(said_to)
    decisions = {record.pk: _decide(record, said, by, queue) for record, said in said_to.items()}
    with queues.filling(queue):
        # Counting a yes locks its row. In one order for everybody, two approvers cannot deadlock.
        changes = [decisions[pk]() for pk in sorted(decisions)]
        taken = store.apply(filter(None, changes))
        for granted in {(each.batch_id, each.key): each for each in taken if each.always}.values():
            approvals.allow_the_rest(granted, by, queue)
    if wait:
        queues.run(queue, by, after_each)
    else:
        queues.start(queue, by)
    counted = (record for record in said_to if record.has_yes_of(by.request.user))
    return set(said_to).difference(taken, counted)


def stop(records: Iterable[ToolCall], by: Requester) -> None:
    """End those of these calls that wait their turn, and that this person asked for or approved."""
    permissions.require_write_scope(by.request)
    queued = [each for each in records if each.is_queued and permissions.rights(by.request, each).decline]
    entry = partial(store.new_entry, HistoryEvent.WITHDRAWN, by.request.user, through=by.entry_point.value)
    store.apply(store.ending(record, Reason.STOPPED, by=entry()) for record in queued)


def _without_repeats(answers: Answers) -> dict[ToolCall, Answer]:
    """Return each call's one answer."""
    said_to: dict[ToolCall, Answer] = {}
    for record, said in answers:
        if said.approved is None:
            raise Refusal(400, _("This call waits for “approved”: true or false."), recordId=str(record.pk))
        if said_to.setdefault(record, said) != said:
            raise Refusal(400, _("One call was given two different answers."), recordId=str(record.pk))
    return said_to


def _decide(record: ToolCall, said: Answer, by: Requester, queue: UUID) -> approvals.Decision:
    try:
        return approvals.decide(record, said, by, queue)
    except Refusal as refusal:
        refusal.problem["recordId"] = str(record.pk)
        raise


def _answered(record: ToolCall, is_late: bool, by: Requester) -> Answered:
    if not is_late and (record.state != State.NEEDS_APPROVAL or record.has_yes_of(by.request.user)):
        return Answered(record, permissions.result_for(by.request, record, store.result_of(record)))
    conflict = approvals.conflict(record, by)
    return Answered(record, conflict.result, conflict.detail)
