"""Give each column of a table its SQL type, from values as APIs send them and as people write them.

A value has a reading under each convention that fits it: `1.234` has two, and `12,50` has one. The values
that fit only one convention decide for the others. Where nothing decides, the column stays text.
"""

import json
import re
from calendar import month_abbr
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from itertools import islice
from typing import Any

from django.utils.translation import gettext as _

from kizuna_tools import files

TEXT, DECIMAL, UNKNOWN = "VARCHAR", "DECIMAL(38,2)", '"NULL"'

_MAX_DIGITS = 15
"""A spreadsheet keeps no more, so a longer run of digits is a code."""
_MAX_FLOAT_SCALE = 9
_SAMPLE = 20

_UNIT = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪₫₴฿%円元]|zł|Kč|kr\.?|Ft|Fr\.|lei|"
    r"USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|BRL|MXN|ZAR|AED"
)
_AMOUNT = re.compile(
    rf"(?P<sign>[-+(]?) ?(?P<before>{_UNIT})? ?(?P<inner>[-(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]{0,60}\d)?(?:[eE][-+]\d{1,2})?)"
    rf"(?P<minus>-?) ?(?P<after>{_UNIT})?(?P<close>\)?)",
    re.ASCII,
)
_NUMBERS = {
    mark: re.compile(
        rf"(0?|[1-9]\d*|[1-9]\d{{0,2}}(?P<gap>[{group} '])(\d{{2,3}}(?P=gap))*\d{{3}})([{mark}]\d+)?([eE].*)?"
    )
    for mark, group in (".,", ",.")
}
_ORDINARY_SIGNS = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys("\xa0\u2009\u202f\u3000", " ")
    | {"−": "-", "–": "-", "’": "'", "￥": "¥"}
)
_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,19})\.[0-9]{1,18}")
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_DATE = re.compile(
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<gap>\. ?|[-/年 ])(?P<b>\d\d?|[a-z]{3,9})"
    r"(?:[.,] ?|[-/月 ])(?P<c>\d{1,4})日?"
    r"(?:,? (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?)?",
    re.ASCII | re.IGNORECASE,
)
_MONTHS = {name.lower(): number for number, name in enumerate(month_abbr)}

Readings = Mapping[str, Any]
"""What a value means under each convention that fits it. The key "" stands for every convention."""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    values: Sequence[Any]
    note: str = ""
    """What the person and the model have to know of how the values were read."""
    cells: Sequence[Any] = ()
    """The values as a file has them."""

    def encoded(self) -> tuple[str, str, bytes]:
        """Return the column as the engine takes it."""
        text = json.dumps(self.values, ensure_ascii=False, default=str)
        return self.name, self.type, text.encode(errors="replace")


def of_json(name: str, values: list[Any], declared: str | None) -> list[Column]:
    """Type a field of an API's rows. `declared` is its type by the tool's output schema."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return [Column(name, declared or UNKNOWN, values)]
    if kinds == {int} and max(map(abs, filter(None, values)), default=0) < 2**63:
        return [Column(name, "BIGINT", values)]
    if kinds == {list}:
        items = {type(item) for value in values for item in value or ()}
        kind = TEXT if items <= {str} else "BIGINT" if items == {int} else "JSON"
        return [Column(name, f"{kind}[]", values)]
    if kinds & {list, dict}:
        return [Column(name, "JSON", [None if each is None else json.dumps(each) for each in values])]
    if kinds == {str} and declared != DECIMAL and _are_codes(values, is_declared=declared == TEXT):
        return [Column(name, TEXT, values)]
    if kinds == {str} and (plain := _plain_type(values)):
        return [Column(name, plain, values)]
    # A program writes a decimal with a point, so here `1.234` is not in doubt.
    return _typed(name, values, kinds, range(1, len(values) + 1), usual=".")


def of_sheet(table: files.Table) -> list[Column]:
    """Type the columns of a table that people may have written."""
    columns = []
    for index in range(max([len(table.columns), *map(len, table.rows)])):
        name = " ".join(table.columns[index].split()) if index < len(table.columns) else ""
        values = [_cell(row[index]) if index < len(row) else None for row in table.rows]
        kinds = set(map(type, values)) - {type(None)}
        if name or kinds:
            typed = _typed(name or f"column_{index + 1}", values, kinds, table.numbers, usual=None)
            columns += [replace(column, cells=values) for column in typed]
    return columns


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace("\N{NO-BREAK SPACE}", " ").rstrip("\0").strip() or None
    # A spreadsheet shows 15 digits, and so 0.3 for the sum of 0.1 and 0.2.
    return float(files.cell_text(value)) if isinstance(value, float) else value


def _plain_type(values: list[Any]) -> str | None:
    """Return the type of decimals or times that are all as DRF writes them. SQL reads those as they are."""
    texts = set(values) - {None}
    if all(map(_PLAIN_DECIMAL.fullmatch, texts)):
        return f"DECIMAL(38,{max(len(text.partition('.')[2]) for text in texts)})"
    with suppress(ValueError):
        if all(map(_PLAIN_TIME.fullmatch, texts)) and all(map(datetime.fromisoformat, texts)):
            return "TIMESTAMPTZ"
    return None


def _are_codes(values: list[Any], *, is_declared: bool) -> bool:
    """Say whether a program's digits are text, such as postcodes, or versions in a field of text."""
    texts = set(filter(None, values))
    if not all(text.replace(".", "").isdecimal() for text in texts):
        return False
    scales = {len(text.partition(".")[2]) for text in texts}
    return scales <= {0} or (is_declared and len(scales) > 1)


def _typed(
    name: str, values: list[Any], kinds: set[type], numbers: Sequence[int], usual: str | None
) -> list[Column]:
    """Read the values as truth values, numbers or dates. Otherwise they stay text."""
    if not kinds:
        return [Column(name, UNKNOWN, values)]
    if kinds == {bool}:
        return [Column(name, "BOOLEAN", values)]
    if kinds <= {bool, str} and all(
        each is None or str(each).lower() in ("true", "false") for each in values
    ):
        return [Column(name, "BOOLEAN", [each and str(each).lower() == "true" for each in values])]
    written = _as_text(values) if bool in kinds else values  # To a dict, True is 1.
    distinct = [each for each in dict.fromkeys(written) if each not in (None, "")]
    for noun, read in (("number", as_number), ("date", _as_date)):
        if any(read(each)[0] for each in islice(distinct, _SAMPLE)):
            found = _read_all(name, noun, read, written, distinct, numbers, usual)
            if found:
                return found
    return [Column(name, TEXT, values if kinds == {str} else _as_text(values))]


def _read_all(
    name: str,
    noun: str,
    read: Callable[[Any], tuple[Readings, str]],
    values: list[Any],
    distinct: list[Any],
    numbers: Sequence[int],
    usual: str | None,
) -> list[Column]:
    """Read a column as numbers or dates, or keep it as text and say why. Plain text gives nothing."""

    def text(reason: str) -> Column:
        note = _("The column “%(name)s” is read as text.") % {"name": name[:200]}
        return Column(name, TEXT, _as_text(values), f"{note} {reason}")

    def example(value: Any) -> dict[str, Any]:
        return {"cell": str(value)[:50], "row": numbers[values.index(value)]}

    results = dict(zip(distinct, map(read, distinct), strict=True))
    readings = {value: found for value, (found, _unit) in results.items() if found}
    unread = [value for value in distinct if value not in readings]
    if len(unread) > len(readings) or any(re.fullmatch(r"0\d+", str(value)) for value in unread):
        return []
    if len(units := sorted({unit for _found, unit in results.values() if unit})) > 1:
        return [text(_("It mixes these units: %(units)s.") % {"units": ", ".join(units)})]
    decided = {next(iter(found)) for found in readings.values() if len(found) == 1} - {""}
    convention = decided.pop() if len(decided) == 1 else None if decided else usual
    meanings = {}
    for value, found in readings.items():
        if len(found) > 1 and convention not in found:
            reason = _("“%(cell)s” in row %(row)d may be %(one)s or %(other)s. Which is meant?")
            return [
                text(reason % (example(value) | dict(zip(("one", "other"), found.values(), strict=True))))
            ]
        meanings[value] = found.get(convention or "", next(iter(found.values())))
    if not (kind := _type_of(list(meanings.values()), has_floats=float in set(map(type, distinct)))):
        return [text(_("Only some of its times have a time zone."))]
    note = (
        _("The column “%(name)s” is in %(unit)s.") % {"name": name[:200], "unit": units[0]} if units else ""
    )
    column = Column(name, kind, list(map(meanings.get, values)), note)
    if not unread:
        return [column]
    count = sum(map(set(unread).__contains__, values))
    reason = _("“%(cell)s” in row %(row)d is not a date. Cells like it: %(count)d.")
    if noun == "number":
        reason = _("“%(cell)s” in row %(row)d is not a number. Cells like it: %(count)d.")
    reason %= example(unread[0]) | {"count": count}
    if all(str(meaning) == files.cell_text(value) for value, meaning in meanings.items()):
        return [text(reason)]
    # `try_cast` would lose the values that SQL does not write so.
    others = _("The column “%(name)s” has only the other cells.") % {"name": f"{name[:200]}.{noun}"}
    return [text(f"{reason} {others}"), replace(column, name=f"{name}.{noun}")]


def _type_of(values: list[Any], *, has_floats: bool) -> str | None:
    """Return the SQL type that holds these numbers or dates exactly, if there is one."""
    if isinstance(values[0], date):
        zones = {value.tzinfo is not None for value in values if isinstance(value, datetime)}
        return None if len(zones) > 1 else "TIMESTAMPTZ" if any(zones) else "TIMESTAMP" if zones else "DATE"
    scale = max(0, *(-value.as_tuple().exponent for value in values))
    digits = max(value.adjusted() for value in values) + 1
    if digits + scale > 38 or (has_floats and scale > _MAX_FLOAT_SCALE):
        return "DOUBLE"
    return "BIGINT" if scale == 0 and digits <= 18 else f"DECIMAL(38,{scale})"


def _as_text(values: list[Any]) -> list[str | None]:
    return [each if each is None or type(each) is str else files.cell_text(each) for each in values]


def as_number(value: Any) -> tuple[Readings, str]:
    """Return a value's readings as a number, by decimal mark, and its currency or percent sign."""
    if type(value) in (int, float):
        number = Decimal(repr(value).removesuffix(".0"))
        return ({"": number} if number.is_finite() else {}), ""
    found = isinstance(value, str) and _AMOUNT.fullmatch(value.translate(_ORDINARY_SIGNS).strip())
    if not found:
        return {}, ""
    digits, signs = found["digits"], found["sign"] + found["inner"] + found["minus"] + found["close"]
    # A long run of digits is a code, and after a plus it is a telephone number.
    is_code = digits.isdigit() and len(digits) > (7 if signs == "+" else _MAX_DIGITS)
    if is_code or signs not in ("", "+", "-", "()") or (found["before"] and found["after"]):
        return {}, ""
    sign, readings = "" if signs in ("", "+") else "-", {}
    for mark, pattern in _NUMBERS.items():
        if number_found := pattern.fullmatch(digits):
            plain = digits.replace(number_found["gap"] or " ", "").replace(",", ".")
            readings[mark] = Decimal(sign + plain)
    return _merged(readings), (found["before"] or found["after"] or "") if readings else ""


def _as_date(value: Any) -> tuple[Readings, str]:
    """Return a value's readings as a date, with any time of day, by the order of day and month."""
    if not isinstance(value, str):
        return ({"": value} if isinstance(value, date) else {}), ""
    if iso := _ISO_DATE.fullmatch(value):
        with suppress(ValueError):
            return {"": (datetime if iso[1] else date).fromisoformat(value)}, ""
    if not (found := _DATE.fullmatch(value.translate(_ORDINARY_SIGNS))):
        return {}, ""
    a, b, c = found["a"], found["b"], found["c"]
    if a.isalpha() or b.isalpha():
        month = str(_MONTHS.get((a if a.isalpha() else b)[:3].lower(), 0))
        orders = {"": (c, month, b if a.isalpha() else a)}
    elif len(a) == 4:
        orders = {"": (a, b, c)}
    elif found["gap"] == " " or (len(c) != 4 and found["gap"] != "/" and len(a + b) != 4):
        orders = {}  # It is a version, such as 1.2.10.
    else:
        orders = {"day": (c, b, a), **({} if "." in found["gap"] else {"month": (c, a, b)})}
    readings = {}
    for order, (year, month_number, day) in orders.items():
        with suppress(ValueError):
            full_year = datetime.strptime(year, "%Y" if len(year) > 2 else "%y").year
            readings[order] = _with_time(date(full_year, int(month_number), int(day)), found)
    return _merged(readings), ""


def _with_time(day: date, found: re.Match[str]) -> date:
    if not found["hour"]:
        return day
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "pm" else 0)
    return datetime.combine(day, time(hour, int(found["minute"]), int(found["second"] or 0)))


def _merged(readings: Readings) -> Readings:
    """Return one reading for all conventions, if they agree."""
    meanings = list(readings.values())
    return {"": meanings[0]} if len(meanings) == 2 and meanings[0] == meanings[1] else readings
