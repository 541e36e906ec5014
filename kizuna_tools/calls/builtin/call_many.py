"""`call_many`: call one tool for each of many inputs, which are listed or come from a query.

Every input is checked first. Those that pass become a batch of ordinary calls, and the model reads a summary
that is made from their rows.
"""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools.calls import approvals, batches, preflight, queues, recording, running, store
from kizuna_tools.calls.builtin import query_data, query_inputs
from kizuna_tools.calls.builtin.base import BuiltIn, Context, from_text, in_ranges
from kizuna_tools.calls.output.shortening import dump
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


@dataclass(frozen=True)
class _Checked:
    plan: Plan
    user: Any
    gated: bool


def _run(call: Call, context: Context) -> Result:
    """Check every input, store the calls that pass as a batch, and start those that need no yes."""
    given, tools, batch_id = TOOL.input(call), context.tools, context.batch_id or uuid4()
    tool = tools.find(given["name"].strip())
    inputs, notes = _inputs(call, context, given, tool)
    checked, refused = _check_all(call, context, tool, inputs, batch_id)
    if not checked:
        detail = _("Every input was refused, so nothing ran. Row %(row)d: %(message)s") % vars(refused[0])
        shown = Presentation(TOOL.key, str(TOOL.title), None, message=detail)
        body = _summary([], refused, notes, for_model=True)
        return Result(call, State.FAILED, lambda: shown, 400, body, _as_text(400, body))
    with queues.filling(queue := uuid4()):
        records = [
            approvals.hold(each.plan, tools.request, each.user, gated=each.gated, queue=queue)
            for each in checked
        ]
        store.forget(Q(batch_id=batch_id), made_by=TOOL.key)
        kept = [*map(asdict, refused), *({"note": note} for note in notes)]
        if kept or context.repeat_key:
            store.amend(records[0], Q(), batch_refused=kept or None, repeat_key=context.repeat_key)
    if context.after_each:
        queues.run(queue, tools.requester, context.after_each)
    else:
        queues.start(queue, tools.requester)
    return Result(call, State.RUNNING, lambda: TOOL.shown(call, context))


def _inputs(
    call: Call, context: Context, given: Mapping[str, Any], tool: Tool
) -> tuple[dict[int, Any], list[str]]:
    """Return the inputs by their row numbers, and the notes of a query that gave them."""
    listed, has_query = from_text(given.get("inputs")), bool(given.get("sql") or given.get("tables"))
    if bool(listed) == has_query:
        raise Refusal(400, "call_many needs either “inputs”, not empty, or “tables” and “sql”.")
    if has_query:
        return query_inputs.read(call, context, given, tool.input(context.tools.request))
    if not isinstance(listed, list):
        raise Refusal(400, "“inputs” must be a list, with the tool’s input for each call.")
    query_inputs.check_count(len(listed))
    return dict(enumerate(listed, 1)), []


# Checking


def _check_all(
    call: Call, context: Context, tool: Tool, inputs: dict[int, Any], batch_id: UUID
) -> tuple[list[_Checked], list[_Failure]]:
    outcomes: list[_Checked | _Failure] = []
    refused: dict[str, _Failure] = {}
    size, reported_at = 0, time.monotonic()
    for row, input in inputs.items():
        inner = Call.of({"id": f"{call.id}:{row}", "name": tool.name, "input": input})
        if not outcomes:
            context.admit(inner)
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
            context.send(_progress(call.id, len(outcomes), len(inputs)))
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
    """Return the event that names a `call_many`'s batch, the inputs that were refused, and any notes."""
    refused = [{"row": each["row"], "message": each["message"]} for each in batches.refused(records)]
    event = _progress(call_id, total := len(records) + len(refused), total)
    batch = {"id": str(records[0].batch_id), "refused": refused}
    if notes := batches.notes(records):
        batch["notes"] = notes
    return replace(event, data={**event.data, "fraction": None, "batch": batch})


# The summary


def result(call: Call, records: Iterable[ToolCall]) -> Result:
    """Return what came of a `call_many`, from all the rows of its batch: counts, and what went wrong."""
    records = list(records)
    failures = [_Failure(**each) for each in batches.refused(records)]
    failures += [_failure(record) for record in records if record.state != State.DONE]
    notes = batches.notes(records)
    body = _summary(records, failures, notes, for_model=True)
    output = _summary(records, failures, notes, for_model=False)
    shown = Presentation(TOOL.key, str(TOOL.title), None, output)
    return Result(call, State.DONE, lambda: shown, 200, body, _as_text(200, body))


def _failure(record: ToolCall) -> _Failure:
    told = store.result_of(record)
    is_declined = record.state == State.DECLINED
    message, content = (
        (record.reason_text, record.reason) if is_declined else (told.shown.message, told.content)
    )
    if isinstance(data := from_text(content), dict) and data.pop("note", None):  # `_said` gives it.
        content = dump(data)
    return _Failure(record.batch_row or 0, _cut(message), _cut(content), record.state)


def _said(records: list[ToolCall]) -> list[dict[str, Any]]:
    """List what people said with a yes or a no, each note once."""
    rows_by_note = defaultdict(list)
    for record in records:
        if note := (record.outcome or {}).get("note") or record.note:
            rows_by_note[note].append(record.batch_row or 0)
    notes = [{"rows": in_ranges(rows), "note": note} for note, rows in rows_by_note.items()]
    return notes if len(notes) <= _MAX_NOTES else [*notes[:_MAX_NOTES], {"notesInAll": len(notes)}]


def _summary(
    records: list[ToolCall], failures: list[_Failure], notes: list[str], *, for_model: bool
) -> dict[str, Any]:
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
        failure = {"rows": in_ranges(rows), "state": state, "error": from_text(error)}
        size += len(_as_text(0, failure))
        if size > _MAX_FAILURES_CHARS and listed:
            unlisted += rows
        else:
            listed.append(failure)
    edited = [record.batch_row or 0 for record in records if record.edited_input is not None]
    optional = {"otherFailedRows": in_ranges(unlisted), "rowsEditedByThePerson": in_ranges(edited)}
    said = _said(records) if for_model else []
    summary = {"total": counts.total(), "counts": dict(counts), "failures": listed}
    extras = {**optional, "notesFromThePerson": said, "notes": notes}
    return summary | {name: value for name, value in extras.items() if value}


def _cut(text: str) -> str:
    return Truncator(text).chars(_MAX_ERROR_CHARS)


def _as_text(status: int, body: Any) -> str:
    return dump({"status": status, "body": body})


TOOL = BuiltIn(
    "call_many",
    gettext_lazy("Make many changes"),  # type: ignore[arg-type]
    "Call one tool up to 1,000 times, which the person approves at once. Use it for any change to several "
    "records, and to import a table. Give “inputs”, or else “tables” and “sql” as for query_data: each row "
    'is then one input, and a column’s name is a dotted path into it, as in: select id as "params.id", '
    'price * 2 as "body.price" from t. Inputs that the tool would refuse are left out and the rest go ahead. '
    "From an attached table, also select _row. You get counts, and the failures by that number, or from 1.",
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
