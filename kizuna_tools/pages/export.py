"""The history of some calls, as CSV."""

import csv
import json
import re
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.pages.context import readable, state_now
from kizuna_tools.types import HistoryEvent, Refusal

MAX_CALLS = 20_000
MAX_CELL_CHARS = 32_000
"""Spreadsheets hold no more in one cell."""
COLUMNS = (
    *("call", "tool", "title", "requested_by", "state"),
    *("event", "by", "at", "through", "note", "reason", "status", "input"),
)

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_CHUNK_SIZE = 500


def history_csv(records: QuerySet) -> HttpResponse:
    """Write a line for each step of each call, without anything that only its asker may read."""
    keys = list(records.values_list("pk", flat=True)[: MAX_CALLS + 1])
    if len(keys) > MAX_CALLS:
        detail = _("An export holds up to %(count)d calls. Narrow the list first, for example by date.")
        raise Refusal(400, detail % {"count": MAX_CALLS})
    disposition = f'attachment; filename="call-history-{timezone.now():%Y-%m-%d}.csv"'
    response = HttpResponse(
        content_type="text/csv; charset=utf-8", headers={"Content-Disposition": disposition}
    )
    # Without the mark, Excel reads the file in the system's own encoding.
    response.write("\N{BYTE ORDER MARK}")
    writer = csv.writer(response)
    writer.writerow(COLUMNS)
    calls = ToolCall.objects.defer(
        "sealed", "sealed_outcome", "outcome", "preview", "answered_preview", "card"
    )
    calls = calls.select_related("user").prefetch_related("history__user")
    for start in range(0, len(keys), _CHUNK_SIZE):
        chunk = calls.in_bulk(keys[start : start + _CHUNK_SIZE])
        for record in filter(None, map(chunk.get, keys[start : start + _CHUNK_SIZE])):
            writer.writerows(map(_cell, _line(record, entry)) for entry in record.history.all())
    return response


def _line(record: ToolCall, entry: HistoryEntry) -> tuple[Any, ...]:
    inputs: dict[str, Any] = {HistoryEvent.ASKED: record.input, HistoryEvent.EDITED: record.edited_input}
    input = inputs.get(entry.event)
    state = "withdrawn" if record.is_withdrawn else state_now(record).value
    return (
        *(record.pk, record.key, record.title, record.requested_by, state),
        *(entry.event, entry.by, entry.at.isoformat(), entry.through, entry.note),
        *(entry.reason_text, entry.status, None if input is None else json.dumps(input, ensure_ascii=False)),
    )


def _cell(value: Any) -> str:
    text = "" if value is None else readable(value)
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[:MAX_CELL_CHARS]}… {_('(cut: the call’s page has the rest)')}"
    # A spreadsheet runs a cell that starts like a formula, and reads one that starts with a quote as text.
    return f"'{text}" if _FORMULA.match(text) else text
