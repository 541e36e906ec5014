"""Find the rows of a sheet that are totals of its other rows, which a sum would count twice."""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from kizuna_tools import files
from kizuna_tools.calls.builtin.query_data.columns import as_number

_WORD = (
    r"(grand |sub[- ]?|sous-)?total(e|es|s)?|(sub|eind)?totaal|(zwischen|gesamt)?(summe|ergebnis)|"
    r"gesamt(betrag)?|итого|[合総總总小集][計计]"
)
_LETTER = re.compile(r"[^\W\d_]")
_ONLY_WORD = re.compile(rf"\W*({_WORD}|sum)\W*", re.IGNORECASE)
_WITH_WORD = re.compile(rf"^\W*({_WORD})(?![a-z])|(?<![a-z])({_WORD})\W*$", re.IGNORECASE)
_PLACES = 6
"""A workbook adds floating-point numbers, so its sums are exact only to some decimals."""


class _Label(Enum):
    WORD = auto()
    """A cell says only "Total", or the like."""
    PHRASE = auto()
    """Its first text is like "North Total", but so is "Total Gym"."""
    NONE = auto()
    """It has only numbers, and fewer cells than the row above."""


def find(sheet: files.Table) -> tuple[list[int], list[int]]:
    """Return the numbers of the rows that are totals, and of those that may or may not be.

    A total's numbers are the sums of the rows above it, from the top or from an earlier total.
    """
    labels = list(map(_label, sheet.rows, [(), *sheet.rows]))
    labelled = (row for row, label in zip(sheet.rows, labels, strict=True) if label)
    summed = {index for row in labelled for index, cell in enumerate(row) if _readings(cell)}
    if not summed:
        return [], []
    # Each column is added up twice, once for each decimal mark.
    sums: dict[tuple[int, str], Decimal] = defaultdict(Decimal)
    starts: dict[tuple[int, str], set[float]] = defaultdict(lambda: {0})
    totals, unclear = [], []
    for number, row, label in zip(sheet.numbers, sheet.rows, labels, strict=True):
        cells = {index: _readings(row[index]) for index in summed if index < len(row)}
        adds_up = [
            any(_rounded(sums[index, mark] - each) in starts[index, mark] for mark, each in cell.items())
            for index, cell in cells.items()
            if label and any(cell.values())
        ]
        # Beside its sums, a total may have an average or a year.
        is_sum = bool(adds_up) and (any(adds_up) if label is _Label.WORD else all(adds_up))
        if is_sum and (label is not _Label.NONE or number == sheet.numbers[-1]):
            totals.append(number)
        elif is_sum or (label in (_Label.WORD, _Label.PHRASE) and any(cells.values())):
            unclear.append(number)
        else:
            for index, cell in cells.items():
                for mark, each in cell.items():
                    sums[index, mark] += each
            continue
        for key, total in sums.items():
            starts[key].add(_rounded(total))
    return totals, unclear


def _label(row: Sequence[Any], above: Sequence[Any]) -> _Label | None:
    """Return what suggests that a row is a total, if anything does."""
    texts = [cell for cell in row if isinstance(cell, str) and _LETTER.search(cell)]
    if any(map(_ONLY_WORD.fullmatch, texts)):
        return _Label.WORD
    if texts and _WITH_WORD.search(texts[0][:200]):
        return _Label.PHRASE
    is_shorter = len(row) - row.count("") < len(above) - above.count("")
    return _Label.NONE if is_shorter and all(_readings(cell) for cell in row if cell != "") else None


def _readings(cell: Any) -> dict[str, Decimal]:
    """Return a cell's number under each decimal mark that fits it."""
    readings, _unit = as_number(cell)
    return {".": readings[""], ",": readings[""]} if "" in readings else dict(readings)


def _rounded(number: Decimal) -> float:
    return round(float(number), _PLACES)
