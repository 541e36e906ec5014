"""Make a query's tables from a tool's pages or an attached file, with only what the model may read."""

import json
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import override

from kizuna_tools import files
from kizuna_tools.calls import running
from kizuna_tools.calls.builtin.base import Context, from_text, name_rows
from kizuna_tools.calls.builtin.query_data import columns, pages, totals
from kizuna_tools.calls.builtin.query_data.columns import Column
from kizuna_tools.calls.builtin.query_data.pages import Page, Pages
from kizuna_tools.calls.hiding import Hiding
from kizuna_tools.calls.input import hidden_in
from kizuna_tools.calls.output.file_bodies import is_file
from kizuna_tools.calls.output.narrowing import FieldSelection
from kizuna_tools.calls.output.shortening import dump
from kizuna_tools.calls.running import Plan
from kizuna_tools.calls.secrets import HIDDEN
from kizuna_tools.catalog.hidden import ANY_TEXT
from kizuna_tools.catalog.names import listing
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.types import Call, Refusal

MAX_COLUMNS = 1000
MAX_CELLS = 5_000_000
MAX_CHARS = 100_000_000
"""These two hold for all the tables of one query together."""
ROW = "_row"
"""The column of an attached table that has its row numbers. It is there only if the SQL names it."""

_MAX_DEPTH = 5
_LARGE = (str, list, dict)
_TYPES = {
    "integer": "BIGINT",
    "number": columns.DECIMAL,
    "decimal": columns.DECIMAL,
    "boolean": "BOOLEAN",
    "date": "DATE",
    "date-time": "TIMESTAMPTZ",
    "array": "JSON[]",
    "string": columns.TEXT,
}
_SOURCE = 'It must be "attachment:<id>", or {"name": a tool, "input": its input}.'
_UNCLEAR = (
    "Their labels and sums do not settle it, and a total must not be counted. Ask the person if you cannot "
    'tell. Then give the table as {"name": …, "totals": [the numbers of those that are totals, if any]}.'
)


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    chars: int = 0
    numbers: Sequence[int] = ()
    """For an attached table, the number that the person sees beside each row."""

    @property
    def cells(self) -> int:
        return sum(len(column.values) for column in self.columns)

    def with_numbers(self) -> "Table":
        """Return an attached table with its row numbers as a column, and any other as it is."""
        numbers = [Column(ROW, "BIGINT", list(self.numbers))] if self.numbers else []
        return replace(self, columns=list(_named_apart([*numbers, *self.columns])))


@dataclass
class Loader:
    """Loads the tables of one query, within the room that they share."""

    context: Context
    pause: Callable[[float], None]
    report: Callable[[int, int | None], None]
    """Takes how many rows of a table have been read, and how many it has."""
    _cells: int = 0
    _chars: int = 0

    def load(self, source: Any) -> Table:
        """Return the table that the model has named, or raise `Refusal`."""
        source = from_text(source)
        source = {"name": source} if isinstance(source, str) else source
        is_named = isinstance(source, Mapping) and isinstance(source.get("name"), str)
        if not is_named or source.keys() - {"name", "input", "sheet", "totals"}:
            raise Refusal(400, _SOURCE)
        name, _hash, sheet = source["name"].strip().partition("#")
        of_sheets = partial(_of_sheets, str(source.get("sheet") or sheet), from_text(source.get("totals")))
        if name.lower().startswith("attachment:"):
            if self.context.read_attachment is None:
                raise Refusal(400, "There are no attachments here.")
            table = of_sheets(self.context.read_attachment(name))
        else:
            tools = self.context.tools
            if not can_read(tool := tools.find(name)):
                raise Refusal(403, f"{name} is not a read that runs at once, with no approval.")
            plan = tools.plan(tool, Call.of({"name": name, "input": source.get("input")}), None)
            table = Pages(tools, plan, self.pause).read(partial(self._of_pages, plan, of_sheets))
        self._check(len(table.columns), table.cells, table.chars)
        self._cells, self._chars = self._cells + table.cells, self._chars + table.chars
        return replace(table, columns=list(_named_apart(table.columns)))

    def _of_pages(self, plan: Plan, of_sheets: Callable[..., Table], read: Iterator[Page]) -> Table:
        hiding = Hiding(hidden_in(plan.tool, plan.arguments), plan.arguments.input)
        cells: dict[str, list[Any]] = {}
        count, chars, undeclared = 0, 0, set[str]()
        for page in read:
            rich = running.rich_result(plan.tool, page.reply)
            if not rich and (is_file(page.reply.body) or page.reply.is_csv):
                if page.envelope:
                    raise Refusal(422, "It cannot be read whole. It is a file in several pages.")
                return replace(of_sheets(_sheets_in(page.reply.body), hiding), numbers=())
            rows = _visible_rows(page, plan, hiding, rich)
            for name, values in _spread([row if isinstance(row, dict) else {"value": row} for row in rows]):
                if len(column := cells.setdefault(name, [])) > count:
                    raise Refusal(422, f"Two fields of a row are both named “{name[:200]}”.")
                column += [None] * (count - len(column)) + values
                chars += _chars(values)
                self._check(len(cells), (count + len(rows)) * len(cells), chars)
            count += len(rows)
            self.report(count, page.count)
            undeclared.update(page.reply.undeclared)
        # The schema describes the body, and so nothing that is made from it.
        declared = {} if rich else self._declared(plan, page.keys)
        if not (count and plan.arguments.input.get("fields")):
            # Where there is no row, or an object is always null, only the schema shows the fields.
            nulls = {name for name, values in cells.items() if not any(values)} - _parents(cells)
            cells |= {name: [] for name in declared if not count or name.rpartition(".")[0] in nulls}
        found, parents = [], _parents(cells)
        for name in list(cells):
            values = cells.pop(name)
            is_object = name in parents and set(map(type, values)) <= {type(None)}
            if not (is_object or _is_hidden((*page.keys, *name.split(".")), values, hiding)):
                found += columns.of_json(name, values + [None] * (count - len(values)), declared.get(name))
        if not found:
            unknown = Column("value", columns.UNKNOWN, [None] * count)
            return Table([unknown], [_("It has no columns.")] if count else [])
        return Table(found, list(self._notes(plan, count, undeclared)), chars)

    def _notes(self, plan: Plan, count: int, undeclared: set[str]) -> Iterator[str]:
        """Yield what the input asked for and may not have got."""
        if undeclared:
            yield _("The site may have ignored this input: %(names)s.") % {
                "names": listing(sorted(undeclared))
            }
        paging = plan.tool.input(self.context.tools.request).query.paging
        if names := [name for name in sorted(paging) if name in plan.arguments.input.get("query", ())]:
            note = _("All %(count)d rows were read. This input does not limit them: %(names)s.")
            yield note % {"count": count, "names": listing(names)}

    def _declared(self, plan: Plan, keys: tuple[str, ...]) -> dict[str, str]:
        """Return the type of each column that the tool's output schema describes."""
        root = self.context.tools.definition(plan.tool).output_schema or {}

        def resolved(schema: Any) -> Any:
            schema = next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
            return root.get("$defs", {}).get(schema.get("$ref", "").rpartition("/")[2], schema)

        def types(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
            kinds = schema.get("type") if isinstance(schema.get("type"), list) else [schema.get("type")]
            if kind := next(filter(None, map(_TYPES.get, [schema.get("format"), *kinds])), None):
                yield ".".join(path), kind
            for name, inner in schema.get("properties", {}).items() if len(path) < _MAX_DEPTH else ():
                yield from types(resolved(inner), (*path, name))

        rows = reduce(lambda at, key: resolved(at.get("properties", {}).get(key, {})), keys, resolved(root))
        return {name: kind for name, kind in types(resolved(rows.get("items", rows)), ()) if name}

    def _check(self, width: int, cells: int, chars: int) -> None:
        if width > MAX_COLUMNS or self._cells + cells > MAX_CELLS or self._chars + chars > MAX_CHARS:
            raise Refusal(
                413,
                f"It is too large. A query holds {MAX_COLUMNS:,} columns, {MAX_CELLS:,} cells and "
                f"{MAX_CHARS:,} characters. Filter it, or name what you need in its input’s `fields`.",
            )


def can_read(tool: Tool) -> bool:
    """Say whether a tool may be a table. A `needs_approval` function is asked for each page."""
    needs_browser = tool.target and tool.target.needs_thread
    return not (
        tool.writes or tool.options.needs_approval is True or tool.options.background or needs_browser
    )


def _visible_rows(page: Page, plan: Plan, hiding: Hiding, rich: Any) -> list[Any]:
    """Return a page's rows as the model would read them: presented, narrowed, and without hidden fields."""
    body, keys, rows = page.reply.body, page.keys, page.rows
    if rich:
        hiding.remove(body)  # The content may quote a secret of the body.
        body = json.loads(dump(rich.content), parse_constant=str)
        keys, rows = pages.rows_in(body, plan)
    if not isinstance(body, dict | list):
        raise Refusal(422, "Its result is not a list, an object or a table.")
    # A hidden field may be named by its whole path.
    body = rows
    for key in reversed(keys):
        body = {key: body}
    body = hiding.remove(body)
    rows = reduce(lambda outer, key: outer.get(key) if isinstance(outer, dict) else None, keys, body)
    if not isinstance(rows, list):
        raise Refusal(422, "Its rows are hidden from the model.")
    if not (fields := () if plan.tool.declared else plan.arguments.input.get("fields")):
        return rows
    prefix = "".join(f"{key}." for key in keys)
    narrowed, notes = FieldSelection(
        [path.removeprefix(prefix) for path in fields], rows, is_list=True
    ).apply()
    if rows and (notes or len(narrowed) != len(rows)):
        raise Refusal(400, f"Here `fields` takes only the names of a row’s fields. {notes or ''}".strip())
    return list(narrowed)


def _spread(rows: list[dict[str, Any]], path: tuple[str, ...] = ()) -> Iterator[tuple[str, list[Any]]]:
    """Yield each column of some rows: its dotted name, and its value in every row."""
    for key in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(key) for row in rows]
        if dict in set(map(type, values)) and len(path) < _MAX_DEPTH:
            yield from _spread([each if type(each) is dict else {} for each in values], (*path, key))
            values = [None if type(each) is dict else each for each in values]
        yield ".".join((*path, key)), values


def _parents(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[0] for name in names}


def _is_hidden(path: tuple[str, ...], values: list[Any], hiding: Hiding) -> bool:
    """Say whether a column holds only the marks of secrets, or is a hidden one that the schema named."""
    if any(values):
        return hiding.fields.may_cover(path[-1]) and HIDDEN in values
    sample = next((each for each in values if each not in (None, "")), ANY_TEXT)
    return any(hiding.fields.covers(path[: end + 1], sample) for end in range(len(path)))


def _chars(values: Iterable[Any]) -> int:
    """Measure values by their text. In memory, a list or an object takes several times that."""
    return sum(
        [len(each) if type(each) is str else 4 * len(repr(each)) for each in values if type(each) in _LARGE]
    )


def read_sheets(data: bytes, media_type: str, name: str) -> list[files.Table]:
    """Return the tables in a file, or raise `Refusal`. Text is read as CSV, whatever its name."""
    try:
        content = files.read(data, media_type, name)
        content = files.read_csv(content) if isinstance(content, str) else content
    except files.Unreadable as error:
        with override(None):
            raise Refusal(422, f"The file cannot be read. {files.REASONS[error.problem]}") from None
    return content if isinstance(content, list) else []


def _sheets_in(body: Any) -> list[files.Table]:
    if not is_file(body):
        return read_sheets(str(body or "").encode(errors="replace"), "text/csv", "")
    return read_sheets(b64decode(body["base64"]), body["contentType"] or "", body["filename"] or "")


def _without_hidden(table: files.Table, hiding: Hiding) -> files.Table:
    table = hiding.without_columns(table)
    if hiding.withholds("".join(table.lines())):
        raise Refusal(422, "Its file may hold fields that are hidden from the model.")
    return replace(table, columns=hiding.scrub(table.columns), rows=hiding.scrub(table.rows))


def _of_sheets(
    name: str, given_totals: Any, sheets: list[files.Table], hiding: Hiding | None = None
) -> Table:
    """Make a table of the sheet of this name, or of the first with a note that there are others."""
    names, notes = [sheet.name for sheet in sheets], []
    if not sheets:
        raise Refusal(422, "The file is not a table: a workbook, or CSV whose quotes are all closed.")
    if name and name not in names:
        raise Refusal(404, f"It has no sheet “{name[:200]}”. Its sheets are: {listing(names)}.")
    if not name and len(sheets) > 1:
        notes.append(_("Only the first of these sheets is read: %(names)s.") % {"names": listing(names)})
    sheet = sheets[names.index(name) if name else 0]
    width = max([len(sheet.columns), *map(len, sheet.rows)])
    if len(sheet.rows) > pages.MAX_ROWS or width > MAX_COLUMNS or width * len(sheet.rows) > MAX_CELLS:
        limits = f"{pages.MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        raise Refusal(413, f"It has {len(sheet.rows):,} rows and {width:,} columns. The limits are {limits}.")
    sheet = _without_hidden(sheet, hiding) if hiding else sheet
    if left_out := _totals(sheet, given_totals):
        notes.append(_("These rows are totals, and are left out: %(rows)s.") % {"rows": name_rows(left_out)})
        kept = {at: row for at, row in zip(sheet.numbers, sheet.rows, strict=True) if at not in left_out}
        sheet = replace(sheet, rows=list(kept.values()), numbers=list(kept))
    return Table(columns.of_sheet(sheet), notes, _chars(chain.from_iterable(sheet.rows)), sheet.numbers)


def _totals(sheet: files.Table, given: Any) -> set[int]:
    """Return the numbers of a sheet's totals. The model has to settle those that the sheet leaves unclear."""
    if given is False:
        return set()
    found, unclear = totals.find(sheet)
    rows = dict(zip(sheet.numbers, sheet.rows, strict=True))
    if given is None and unclear:
        shown = [f"Row {at}: {', '.join(map(files.cell_text, rows[at]))[:100]}" for at in unclear[:10]]
        raise Refusal(422, "\n".join([f"These rows may be totals: {name_rows(unclear)}.", *shown, _UNCLEAR]))
    given = [] if given is None else given
    if not (isinstance(given, list) and all(type(at) is int and at in rows for at in given)):
        raise Refusal(400, "“totals” must be a list of the numbers of its rows, or false to keep every row.")
    return {*found, *given}


def _named_apart(found: list[Column]) -> Iterator[Column]:
    """Number the columns whose names SQL would take for the same."""
    taken: set[str] = set()
    for column in found:
        base = column.name.encode(errors="replace").decode().replace("\0", "") or "column"
        name, number = base, 1
        while name.lower() in taken:
            name = f"{base}_{(number := number + 1)}"
        taken.add(name.lower())
        yield replace(column, name=name)
