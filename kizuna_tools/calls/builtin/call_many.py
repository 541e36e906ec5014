"""`call_many`: call one tool for each of many inputs, which are listed or come from a query.

Every input is checked first. Those that pass become a batch of ordinary calls, and the model reads a summary
that is made from their rows.
"""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, pairwise
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools.calls import approvals, batches, preflight, queues, recording, running, store
from kizuna_tools.calls.builtin import query_data
from kizuna_tools.calls.builtin.base import BuiltIn, Context, from_text
from kizuna_tools.calls.previews import builder, inspection
from kizuna_tools.calls.running import Plan
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.events import Event
from kizuna_tools.models import ToolCall
from kizuna_tools.types import Call, Presentation, Refusal, Result, State, message_in

_REFUSED = "refused"
_PROGRESS_SECONDS = 0.5
_MAX_ERROR_CHARS = 600
_MAX_FAILURES_CHARS = 3000
_MAX_ROWS_NAMED = 100
_MAX_NOTES = 10
_INPUTS_OF_FULL_SIZE = 10
"""All inputs together, with their files, may be this many times `MAX_INPUT_BYTES`."""


@dataclass(frozen=True)
class _Failure:
    """An input that did not lead to a call that is done."""

    row: int
    message: str
    """For people."""
    content: str
    """For the model."""
    state: str = _REFUSED
    query_notes: Sequence[str] = ()
    """On the first refused input: how the query read its tables, which may be the cause."""


@dataclass(frozen=True)
class _Checked:
    plan: Plan
    user: Any
    gated: bool


class _AllRefused(Refusal):
    def __init__(self, refused: list[_Failure]) -> None:
        detail = _("Every input was refused, so nothing ran. Row %(row)d: %(message)s") % vars(refused[0])
        super().__init__(400, detail)
        self.refused = refused


def _run(call: Call, context: Context) -> Result:
    try:
        _start(call, context, context.batch_id or uuid4())
    except _AllRefused as error:
        shown = Presentation(TOOL.key, str(TOOL.title), None, message=error.detail)
        body = _summary([], error.refused, for_model=True)
        return Result(call, State.FAILED, lambda: shown, 400, body, _as_text(400, body))
    return Result(call, State.RUNNING, lambda: TOOL.shown(call, context))


def _start(call: Call, context: Context, batch_id: UUID) -> None:
    """Check every input, store the calls that pass as a batch, and start those that need no yes.

    Raises `Refusal` if there are none.
    """
    given, tools = TOOL.input(call), context.tools
    tool = tools.find(given["name"].strip())
    inputs, notes = _inputs(call, context, given)
    checked, refused = _check_all(call, context, tool, inputs, batch_id)
    if refused:
        refused[0] = replace(refused[0], query_notes=notes)
    if not checked:
        raise _AllRefused(refused)
    with queues.filling(queue := uuid4()):
        records = [
            approvals.hold(each.plan, tools.request, each.user, gated=each.gated, queue=queue)
            for each in checked
        ]
        store.forget(Q(batch_id=batch_id), made_by=TOOL.key)
        if refused or context.repeat_key:
            kept = list(map(asdict, refused)) or None
            store.amend(records[0], Q(), batch_refused=kept, repeat_key=context.repeat_key)
    if context.after_each:
        queues.run(queue, tools.requester, context.after_each)
    else:
        queues.start(queue, tools.requester)


# The inputs


def _inputs(call: Call, context: Context, given: Mapping[str, Any]) -> tuple[list[Any], list[str]]:
    """Return the inputs, and what the query has to say of how it read its tables."""
    listed, has_query = from_text(given.get("inputs")), bool(given.get("sql") or given.get("tables"))
    if bool(listed) == has_query:
        raise Refusal(400, "call_many needs either “inputs”, not empty, or “tables” and “sql”.")
    if has_query:
        tables, sql = given.get("tables"), given.get("sql")
        found = query_data.select(call, context, tables, sql, max_rows=batches.MAX_CALLS)
        _check_count(found.count)
        if found.count > len(found.rows):
            raise Refusal(400, "The query’s rows are too large for one call_many. Take fewer at a time.")
        paths = _paths(found.columns)
        return [_nested(paths, row) for row in found.rows], found.notes
    if not isinstance(listed, list):
        raise Refusal(400, "“inputs” must be a list, with the tool’s input for each call.")
    _check_count(len(listed))
    return listed, []


def _check_count(count: int) -> None:
    if count == 0:
        raise Refusal(400, "The query gave no rows, so there is nothing to call.")
    if count > batches.MAX_CALLS:
        limit = batches.MAX_CALLS
        raise Refusal(400, f"That is {count} calls, and call_many takes up to {limit}. Nothing ran.")


def _paths(columns: Sequence[str]) -> list[list[str]]:
    """Split each column's name into a path, or raise `Refusal` if two lead to the same place."""
    paths = [column.split(".") for column in columns]
    for first, second in pairwise(sorted(paths)):
        if second[: len(first)] == first:
            names = f"“{'.'.join(first)}” and “{'.'.join(second)}”"
            raise Refusal(400, f"The columns {names} name the same part of the input.")
    return paths


def _nested(paths: list[list[str]], row: Sequence[Any]) -> Any:
    input: dict[str, Any] = {}
    for path, value in zip(paths, row, strict=True):
        place = input
        for name in path[:-1]:
            place = place.setdefault(name, {})
        place[path[-1]] = value
    return input


# Checking


def _check_all(
    call: Call, context: Context, tool: Tool, inputs: list[Any], batch_id: UUID
) -> tuple[list[_Checked], list[_Failure]]:
    outcomes: list[_Checked | _Failure] = []
    refused: dict[str, _Failure] = {}
    size, reported_at = 0, time.monotonic()
    for row, input in enumerate(inputs, 1):
        inner = Call.of({"id": f"{call.id}:{row}", "name": tool.name, "input": input})
        # Checked again, a row that repeats a refused one would count as the model's second try.
        text = json.dumps(input, sort_keys=True, default=str)
        outcome = refused.get(text) or _check(context, tool, inner, (batch_id, row))
        if isinstance(outcome, _Failure):
            refused[text] = outcome = replace(outcome, row=row)
        else:
            size += len(json.dumps(outcome.plan.call.input, default=str))
        outcomes.append(outcome)
        if context.is_stopped():
            raise Refusal(409, _("Stopped."))
        if size > (limit := _INPUTS_OF_FULL_SIZE * conf.MAX_INPUT_BYTES):
            raise Refusal(413, f"The inputs and their files are over {limit} bytes. Take fewer at a time.")
        if time.monotonic() - reported_at > _PROGRESS_SECONDS:
            context.send(_progress(call.id, row, len(inputs)))
            reported_at = time.monotonic()
    checked = [each for each in outcomes if isinstance(each, _Checked)]
    return checked, [each for each in outcomes if isinstance(each, _Failure)]


def _check(context: Context, tool: Tool, call: Call, place: tuple[UUID, int]) -> _Checked | _Failure:
    """Check one input as a call that is going to wait is checked."""
    tools, plan = context.tools, None
    try:
        plan = tools.plan(tool, context.put_attachments(call), place)
        gated, checked = approvals.is_needed(plan, tools.request), preflight.check(plan)
        # Even a call that needs no yes waits its turn, and so needs somebody to run as.
        return _Checked(checked, approvals.asker_of(checked, tools.requester, gated=True), gated)
    except Refusal as refusal:
        reply = RawResponse(refusal.status, refusal.problem)
        if isinstance(refusal, preflight.BoundToFail):
            reply = refusal.reply
        failed = running.result_of(plan, reply) if plan else running.refused(call, tool, refusal)
    message, errors = failed.shown.message, failed.shown.output
    if reply.status == 400 and isinstance(errors, Mapping):
        labels = dict(inspection.labels_in(errors, reply.serializer, ""))
        message = message_in(builder.with_labels(errors, labels, "")) or message
    content = recording.content_to_store(plan, failed) if plan else failed.content
    return _Failure(place[1], _cut(message), _cut(content))


def _progress(call_id: str, checked: int, total: int) -> Event:
    message = _("Checked %(checked)d of %(total)d") % {"checked": checked, "total": total}
    return Event(
        "tool_progress", {"id": call_id, "name": TOOL.key, "message": message, "fraction": checked / total}
    )


def checked_event(call_id: str, records: Sequence[ToolCall]) -> Event:
    """Return the event that names a `call_many`'s batch, and the inputs that were refused."""
    refused = [{"row": each["row"], "message": each["message"]} for each in batches.refused(records)]
    event = _progress(call_id, total := len(records) + len(refused), total)
    batch = {"id": str(records[0].batch_id), "refused": refused}
    return replace(event, data={**event.data, "fraction": None, "batch": batch})


# The summary


def result(call: Call, records: Iterable[ToolCall]) -> Result:
    """Return what came of a `call_many`, from all the rows of its batch: counts, and what went wrong."""
    records = list(records)
    failures = [_Failure(**each) for each in batches.refused(records)]
    failures += [_failure(record) for record in records if record.state != State.DONE]
    body, output = (_summary(records, failures, for_model=for_model) for for_model in (True, False))
    shown = Presentation(TOOL.key, str(TOOL.title), None, output)
    return Result(call, State.DONE, lambda: shown, 200, body, _as_text(200, body))


def _failure(record: ToolCall) -> _Failure:
    told = store.result_of(record)
    is_declined = record.state == State.DECLINED
    message, content = (
        (record.reason_text, record.reason) if is_declined else (told.shown.message, told.content)
    )
    if isinstance(data := from_text(content), dict) and data.pop("note", None):  # `_notes` gives it.
        content = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return _Failure(record.batch_row or 0, _cut(message), _cut(content), record.state)


def _notes(records: list[ToolCall]) -> list[dict[str, Any]]:
    """List what people said with a yes or a no, each note once."""
    rows_by_note = defaultdict(list)
    for record in records:
        if note := (record.outcome or {}).get("note") or record.note:
            rows_by_note[note].append(record.batch_row or 0)
    notes = [{"rows": _in_ranges(rows), "note": note} for note, rows in rows_by_note.items()]
    return notes if len(notes) <= _MAX_NOTES else [*notes[:_MAX_NOTES], {"notesInAll": len(notes)}]


def _summary(records: list[ToolCall], failures: list[_Failure], *, for_model: bool) -> dict[str, Any]:
    """Count the inputs by what came of them, and list the failures, with those that are alike as one."""
    counts = Counter(record.state for record in records)
    counts.update(each.state for each in failures if each.state == _REFUSED)
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for each in sorted(failures, key=lambda each: each.row):
        alike[each.state, each.content if for_model else each.message].append(each.row)
    listed: list[dict[str, Any]] = []
    unlisted: list[int] = []
    size = 0
    for (state, error), rows in alike.items():
        failure = {"rows": _in_ranges(rows), "state": state, "error": from_text(error)}
        size += len(_as_text(0, failure))
        if size > _MAX_FAILURES_CHARS and listed:
            unlisted += rows
        else:
            listed.append(failure)
    edited = [record.batch_row or 0 for record in records if record.edited_input is not None]
    optional = {"otherFailedRows": _in_ranges(sorted(unlisted)), "rowsEditedByThePerson": _in_ranges(edited)}
    said = _notes(records) if for_model else []
    notes = [note for each in failures for note in each.query_notes if for_model]
    summary = {"total": counts.total(), "counts": dict(counts), "failures": listed}
    extras = {**optional, "notesFromThePerson": said, "notes": notes}
    return summary | {name: value for name, value in extras.items() if value}


def _in_ranges(rows: list[int]) -> list[int | str]:
    """Write a long run of numbers as one range, as in `[3, 7, "12-40"]`."""
    named: list[int | str] = []
    for _gap, pairs in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
        run = [row for _index, row in pairs]
        named += [f"{run[0]}-{run[-1]}"] if len(run) > 5 else run
    return named if len(named) <= _MAX_ROWS_NAMED else [*named[:_MAX_ROWS_NAMED], f"{len(rows)} in all"]


def _cut(text: str) -> str:
    return Truncator(text).chars(_MAX_ERROR_CHARS)


def _as_text(status: int, body: Any) -> str:
    return json.dumps({"status": status, "body": body}, ensure_ascii=False, separators=(",", ":"))


TOOL = BuiltIn(
    "call_many",
    gettext_lazy("Make many changes"),  # type: ignore[arg-type]
    "Call one tool up to 1,000 times, which the person approves at once. Use it for any change to several "
    "records, and to import a table. Give “inputs”, or else “tables” and “sql” as for query_data: each row "
    'is then one input, and a column’s name is a dotted path into it, as in: select id as "params.id", '
    'price * 2 as "body.price" from t. Inputs that the tool would refuse are left out and the rest go ahead. '
    "You get counts, and the failures by row number, from 1.",
    {
        "name": {"type": "string", "description": "The tool to call."},
        "inputs": {
            "type": "array",
            "items": {"type": "object", "additionalProperties": True},
            "description": "The tool’s input, for each call.",
        },
        **query_data.PROPERTIES,
    },
    required=("name",),
    run=_run,
    can_use=lambda tool: tool.writes,
    writes=True,
)
