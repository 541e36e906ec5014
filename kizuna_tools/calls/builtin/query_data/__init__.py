"""`query_data`: answer SQL over whole lists and attached tables, so that their rows never reach the model."""

import json
import logging
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools import extras, files
from kizuna_tools.calls.builtin.base import BuiltIn, Context, from_text
from kizuna_tools.calls.builtin.query_data import engine
from kizuna_tools.calls.builtin.query_data.engine import quoted
from kizuna_tools.calls.builtin.query_data.pages import MAX_ROWS
from kizuna_tools.calls.builtin.query_data.tables import ROW, Loader, Table, can_read
from kizuna_tools.conf import conf
from kizuna_tools.events import Event
from kizuna_tools.types import Call, Refusal, Result

logger = logging.getLogger("kizuna_tools")

READ_SECONDS = 120
SQL_SECONDS = 15
MAX_TABLES = 10
MAX_SQL_CHARS = 50_000

_TICK_SECONDS = 0.1
_PROGRESS_SECONDS = 1
_MAX_NOTES = 20
_MAX_TOLD_CHARS = 3000
_ENVIRONMENT = ("LD_LIBRARY_PATH", "SYSTEMROOT")

_starting_early = threading.BoundedSemaphore(4)
_running = threading.BoundedSemaphore(2)

PROPERTIES = {
    "tables": {
        "type": "object",
        "description": 'Each table’s name, and {"name": a tool that reads, "input": its input} '
        'or "attachment:<id>". Add #Name for another sheet than the first.',
        "additionalProperties": True,
    },
    "sql": {"type": "string", "description": 'One DuckDB SELECT. Nested fields are columns: "owner.name".'},
}


@dataclass(frozen=True)
class Selection:
    """What a query gave. `rows` are fewer than `count` if they did not all fit."""

    columns: list[str]
    types: list[str]
    scales: list[int]
    rows: list[list[Any]]
    count: int
    notes: list[str]
    attached: dict[str, Table]


def select(
    call: Call,
    context: Context,
    tables: Any,
    sql: Any,
    *,
    max_rows: int = MAX_ROWS,
    if_attached: Callable[[str], str] = str,
) -> Selection:
    """Load the tables that a model has named, and run its SQL over them. Raises `Refusal`.

    If a table is an attached one, the SQL is first passed through `if_attached`.
    """
    sources = from_text(tables) or {}
    if not isinstance(sources, Mapping) or len(sources) > MAX_TABLES:
        raise Refusal(400, f"“tables” must be an object with a name for each of at most {MAX_TABLES} tables.")
    if not (isinstance(sql, str) and sql.strip() and len(sql) <= MAX_SQL_CHARS):
        raise Refusal(400, f"“sql” must be one SELECT of at most {MAX_SQL_CHARS:,} characters.")
    try:
        extras.require("duckdb", extra="files")
    except extras.MissingExtra as error:
        logger.warning("A query could not run. %s", error)
        raise Refusal(501, "The server does not have kizuna-tools[files] installed.") from None
    query = _Query(call, context)
    with ExitStack() as stack:
        # DuckDB takes as long to start as many pages take to read, so it starts while they are read.
        process = None
        if _starting_early.acquire(blocking=False):
            stack.callback(_starting_early.release)
            process = stack.enter_context(_engine())
        loaded = {name: query.load(name, source) for name, source in sources.items()}
        attached = {name: table for name, table in loaded.items() if table.numbers}
        if attached and re.search(rf"\b{ROW}\b", sql := if_attached(sql), re.IGNORECASE):
            loaded = {name: table.with_numbers() for name, table in loaded.items()}
        while not _running.acquire(timeout=_TICK_SECONDS):
            query.pause(0)
        stack.callback(_running.release)
        reply = query.run(process or stack.enter_context(_engine()), loaded, sql, max_rows)
    used = " ".join([sql, *reply.get("columns", ())]).lower()
    notes = _notes(loaded, used)
    if "error" in reply:
        described = [_described(name, table) for name, table in loaded.items()]
        raise Refusal(400, "\n".join([reply["error"][:1000].strip(), *notes, *described]))
    return Selection(**reply, notes=notes, attached=attached)


class _Query:
    """Keeps one query to its time, ends it on Stop, and reports its progress."""

    def __init__(self, call: Call, context: Context) -> None:
        self._call, self._context = call, context
        self._deadline, self._reported_at = time.monotonic() + READ_SECONDS, time.monotonic()
        self._loader = Loader(context, self.pause, self._report_rows)

    def load(self, name: str, source: Any) -> Table:
        try:
            return self._loader.load(source)
        except Refusal as refusal:
            raise Refusal(refusal.status, f"Table “{name[:200]}”: {refusal.detail}") from None

    def pause(self, seconds: float) -> None:
        """Wait for a throttle. Raise `Refusal` on Stop, or if the time for reading would be over."""
        until = time.monotonic() + seconds
        if seconds and until > self._deadline:
            raise Refusal(429, f"It is throttled for {seconds} seconds, so it cannot be read whole now.")
        if until > self._deadline:
            raise Refusal(408, f"The tables were not read within {READ_SECONDS} seconds. Filter them.")
        if seconds:
            self._report(_("Waiting %(seconds)d s for the site’s rate limit.") % {"seconds": seconds})
        self._check_stop()
        while time.monotonic() < until:
            time.sleep(_TICK_SECONDS)
            self._check_stop()

    def run(self, process: Any, tables: Mapping[str, Table], sql: str, max_rows: int) -> dict[str, Any]:
        """Hand the tables and the SQL to the engine, and return its reply."""
        encoded = [(name, [column.encoded() for column in table.columns]) for name, table in tables.items()]
        # A table that a chat had to shorten could end in half a row.
        limits = max_rows, max(conf.MAX_SHOWN_CHARS * 9 // 10, conf.MAX_CONTENT_CHARS)
        job = encoded, sql.encode(errors="replace").decode(), timezone.get_current_timezone_name(), limits
        with suppress(BrokenPipeError):  # Its exit is reported below.
            pickle.dump(job, process.stdin)
        deadline = time.monotonic() + SQL_SECONDS
        while time.monotonic() < deadline:
            self._check_stop()
            with suppress(subprocess.TimeoutExpired):
                written, errors = process.communicate(timeout=_TICK_SECONDS)
                if process.returncode == 0:
                    return dict(json.loads(written))
                logger.error("DuckDB ended with %s: %s", process.returncode, errors[-2000:].decode("latin-1"))
                raise Refusal(500, "The query failed on the server. It may have needed too much memory.")
        raise Refusal(408, f"The SQL did not end within {SQL_SECONDS} seconds. Make it simpler.")

    def _check_stop(self) -> None:
        if self._context.is_stopped():
            raise Refusal(409, _("Stopped."))

    def _report_rows(self, rows: int, count: int | None) -> None:
        if time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._report(_("Rows read: %(rows)d") % {"rows": rows}, min(rows / count, 1) if count else None)

    def _report(self, message: str, fraction: float | None = None) -> None:
        self._reported_at = time.monotonic()
        data = {"id": self._call.id, "name": self._call.name, "message": message, "fraction": fraction}
        self._context.send(Event("tool_progress", data))


@contextmanager
def _engine() -> Iterator[Any]:
    """Start the engine's process, and kill it when the block ends."""
    environment = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*files.command_for(engine), *map(str, sys.path)]
    process = subprocess.Popen(command, env=environment, **pipes)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def _notes(tables: Mapping[str, Table], used: str) -> list[str]:
    """Return what the person and the model have to know of the tables, and of the columns that are used."""
    noted = [(name, note) for name, table in tables.items() for note in table.notes]
    for name, table in tables.items():
        noted += [(name, each.note) for each in table.columns if each.note and each.name.lower() in used]
    notes = [f"{name[:200]}: {note}" if len(tables) > 1 else note for name, note in noted]
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [_("Further notes: %(count)d.") % {"count": len(notes) - _MAX_NOTES}]
    return notes


def _described(name: str, table: Table) -> str:
    columns = ", ".join(f"{quoted(each.name)} {each.type.partition('(')[0]}" for each in table.columns)
    more = "…" if len(columns) > _MAX_TOLD_CHARS else ""
    return f"{name} has the columns {columns[:_MAX_TOLD_CHARS]}{more}"


def _run(call: Call, context: Context) -> Result:
    given = QUERY_DATA.input(call)
    found = select(call, context, given.get("tables"), given["sql"])
    notes = {"notes": found.notes} if found.notes else {}
    body: dict[str, Any] = {"columns": found.columns, "rows": [], **notes}
    room = conf.MAX_CONTENT_CHARS - len(json.dumps(body, ensure_ascii=False)) - 200
    if room < 0:
        raise Refusal(400, "The names of the result’s columns are too long. Select fewer, or name them.")
    for row in found.rows:
        if (room := room - len(json.dumps(row, ensure_ascii=False))) < 0:
            break
        body["rows"].append(row)
    if len(body["rows"]) < found.count:
        body["rowCount"] = found.count
        body["truncated"] = f"These are only the first {len(body['rows'])} rows. Aggregate or filter in SQL."
    table = {"columns": found.columns, "types": found.types, "rows": found.rows, "rowCount": found.count}
    return QUERY_DATA.done(call, context, body, table | {"scales": found.scales} | notes)


QUERY_DATA = BuiltIn(
    "query_data",
    cast(str, gettext_lazy("Query data")),
    "Count, total, group, filter or join with SQL, exactly. A table is every page of a tool’s result, or an "
    "attached table. Use it instead of paging or adding up yourself. `describe t` lists the columns. "
    f"An attached table also has {ROW}, the row numbers that the person sees.",
    PROPERTIES,
    required=("tables", "sql"),
    run=_run,
    can_use=can_read,
    reads_attachments=True,
)
