"""Make the inputs of a `call_many` from a query. Each row is one input, and a column's name is a path."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import Any

from django.utils.translation import gettext as _

from kizuna_tools import files
from kizuna_tools.calls.batches import MAX_CALLS
from kizuna_tools.calls.builtin import query_data
from kizuna_tools.calls.builtin.base import Context, name_rows
from kizuna_tools.calls.builtin.query_data.engine import plain
from kizuna_tools.calls.builtin.query_data.tables import ROW, Table
from kizuna_tools.catalog.schemas.inputs import Input
from kizuna_tools.catalog.schemas.shapes import Shape
from kizuna_tools.types import Call, Refusal

# One more column at the start of such a query changes nothing else in it.
_PLAIN_SELECT = re.compile(
    rf"\A\s*select\b(?!.*\b({ROW}|distinct|by|union|except|intersect)\b)", re.IGNORECASE | re.DOTALL
)
_NEEDS_ROW = (
    f"Also select {ROW} from the attached table, so that the person is told of rows by the numbers that they "
    f"see. In a group, select min({ROW}) as {ROW}. If the calls are not for its rows, select null as {ROW}."
)


def read(
    call: Call, context: Context, given: Mapping[str, Any], takes: Input
) -> tuple[dict[int, Any], list[str]]:
    """Return the inputs by their row numbers, and notes on how they were made. Raises `Refusal`."""
    found = _select(call, context, given)
    names = [name for name in found.columns if name.lower() != ROW]
    _check_names(names)
    numbers, sheets, notes = _numbers(found)
    inputs: dict[int, Any] = {number: {} for number in numbers}
    for name in names:
        path, at = name.split("."), found.columns.index(name)
        values = [row[at] for row in found.rows]
        if _is_text(_field(takes, path)) and found.types[at] != "text":
            values = _as_written(values, numbers, sheets) or _with_decimals(values, found.scales[at])
        empty = _for_empty_cell(takes, path, names)
        for input, value in zip(inputs.values(), values, strict=True):
            if placed := empty if value is None else (path, value):
                keys, value = placed
                for key in keys[:-1]:
                    input = input.setdefault(key, {})
                input[keys[-1]] = value
    return inputs, [*notes, *found.notes]


def check_count(count: int) -> None:
    if count > MAX_CALLS:
        raise Refusal(400, f"That is {count} calls, and call_many takes up to {MAX_CALLS}. Nothing ran.")


def _select(call: Call, context: Context, given: Mapping[str, Any]) -> query_data.Selection:
    def with_row(sql: str) -> str:
        return _PLAIN_SELECT.sub(f"select {ROW},", sql)

    tables, sql = given.get("tables"), given.get("sql")
    try:
        found = query_data.select(call, context, tables, sql, max_rows=MAX_CALLS, if_attached=with_row)
    except Refusal as refusal:
        if f'"{ROW}"' in refusal.detail.partition("\n")[0]:
            raise Refusal(400, f"{_NEEDS_ROW}\n{refusal.detail}") from None
        raise
    check_count(found.count)
    if not found.count:
        raise Refusal(400, " ".join(["The query gave no rows, so there is nothing to call.", *found.notes]))
    if found.count > len(found.rows):
        raise Refusal(400, "The query’s rows are too large for one call_many. Take fewer at a time.")
    return found


def _check_names(names: list[str]) -> None:
    for first, second in pairwise(sorted(name.split(".") for name in names)):
        if second[: len(first)] == first:
            both = f"“{'.'.join(first)}” and “{'.'.join(second)}”"
            raise Refusal(400, f"The columns {both} name the same part of the input.")


def _numbers(found: query_data.Selection) -> tuple[Sequence[int], list[Table], list[str]]:
    """Return each row's number, the attached tables that may be the source of those, and notes."""
    from_one, names = range(1, found.count + 1), [name.lower() for name in found.columns]
    if not found.attached:
        return from_one, [], []
    if ROW not in names:
        raise Refusal(400, _NEEDS_ROW)
    numbers = [row[names.index(ROW)] for row in found.rows]
    used = {number for number in numbers if type(number) is int}
    sheets = {name: table for name, table in found.attached.items() if used and used.issubset(table.numbers)}
    notes = []
    for name, table in sheets.items():
        if left_out := set(table.numbers) - used:
            note = _("These rows of the file get no call of their own: %(rows)s.") % {
                "rows": name_rows(left_out)
            }
            notes.append(f"{name[:200]}: {note}" if len(found.attached) > 1 else note)
    if len(used) < len(numbers) or not sheets:
        note = _("The calls are not one for each row of the file, so they are numbered from 1.")
        return from_one, [], [*notes, note]
    return numbers, list(sheets.values()), notes


def _field(takes: Input, path: list[str]) -> Shape | None:
    """Return the field of the body that a path leads to, if the tool's schema has one."""
    if not (takes.body and takes.body.described) or (takes.has_parts and path[:1] != ["body"]):
        return None
    shape: Shape | None = takes.body.shape
    for key in path[takes.has_parts :]:
        shape = shape and shape.fields.get(shape.names.get(key, key))
    return shape


def _is_text(field: Shape | None) -> bool:
    return bool(field and field.types - {"null"} == {"string"} and "format" not in field.flat)


def _for_empty_cell(takes: Input, path: list[str], names: list[str]) -> tuple[list[str], Any] | None:
    """Return where an empty cell goes and as what, or None if the field's default is to apply."""
    outer = _field(takes, path[:-1])
    is_alone = sum(name.split(".")[: len(path) - 1] == path[:-1] for name in names) == 1
    if is_alone and outer and outer.types - {"null"} == {"integer", "object"}:
        path = path[:-1]  # The cell names a related object, and so there is none.
    field = _field(takes, path)
    if not field or "null" in field.types:
        return path, None
    return (path, "" if _is_text(field) else None) if takes.body and takes.body.partial else None


def _with_decimals(values: list[Any], scale: int) -> list[Any]:
    """Write a decimal column's values with all their places, which JSON's numbers do not keep."""
    return [each if each is None or not scale else f"{Decimal(str(each)):.{scale}f}" for each in values]


def _as_written(values: list[Any], numbers: Sequence[int], sheets: list[Table]) -> list[Any] | None:
    """Return the cells' own text, such as `1.10`, if these values are a column that the query left alone."""
    for sheet in sheets:
        place_of = {number: place for place, number in enumerate(sheet.numbers)}
        places = [place_of[number] for number in numbers]
        for column in sheet.columns:
            if [plain(column.values[place]) for place in places] == values:
                cells = [column.cells[place] for place in places]
                return [None if cell is None else files.cell_text(cell) for cell in cells]
    return None
