"""Turn a file into what a model can read: text, tables, a picture or a PDF.

Attachments and views' responses both come through `read`. It blocks, so call it off the event loop.
"""

import csv
import logging
import mimetypes
import pickle
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from io import StringIO
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

from django.utils.translation import gettext_lazy as _

from kizuna_tools.extras import MissingExtra, lazy_module, require
from kizuna_tools.files import unpacking

logger = logging.getLogger("kizuna_tools")

chardet = lazy_module("chardet")
clevercsv = lazy_module("clevercsv")

PDF = "application/pdf"
MAX_SECONDS = 30

_XLS = "application/vnd.ms-excel"
_OFFICE = "application/vnd.openxmlformats-officedocument"
_PACKED = {
    f"{_OFFICE}.spreadsheetml.sheet": "workbook",
    "application/vnd.oasis.opendocument.spreadsheet": "workbook",
    f"{_OFFICE}.wordprocessingml.document": "document",
    **{
        f"image/{name}": "picture"
        for name in ["png", "jpeg", "gif", "webp", "heic", "heif", "avif", "tiff", "bmp"]
    },
}
_SUFFIXES = {".xlsx": "workbook", ".xls": "workbook", ".ods": "workbook", ".docx": "document"}
_LIBRARIES = {
    "workbook": ["python_calamine"],
    "document": ["mammoth", "python_calamine"],
    "picture": ["PIL", "pi_heif"],
    "PDF": ["pypdfium2"],
}
_CSV_TYPES = ("csv", "separated-values", _XLS)
_SAMPLE_CHARS = 10_000
_HEADER_ROWS = 10

# No text has these control characters, so they show that it was read in the wrong encoding.
# The last begins a run of characters in ISO 2022, whose bytes are also valid as UTF-8.
_MISREAD = re.compile(r"[\0\x80-\x9f]|\x1b\$")
# Django encodes each row of a response by itself, so in `utf-8-sig` or `utf-16` each has a byte order mark.
_BYTE_ORDER_MARKS = re.compile("^\ufeff+", re.MULTILINE)
_EXCEL_DELIMITER = re.compile(r'"?sep=([^"\r\n])"?[\r\n]+')
# Where the comma is the decimal mark, Excel saves one column of amounts with no quotes and no delimiter.
_ONE_COLUMN_OF_DECIMALS = re.compile(r"[^,\n]*\n(?!.*(\D,|,\D|,\d+,)).*,", re.DOTALL)

_processes = threading.BoundedSemaphore(4)


class Problem(StrEnum):
    """Why a file cannot be read."""

    UNKNOWN_FORMAT = "unknown-format"
    NOT_INSTALLED = "not-installed"
    LOCKED = "locked"
    CORRUPT = "corrupt"
    TOO_LARGE = "too-large"


REASONS = {
    Problem.UNKNOWN_FORMAT: _(
        "The formats that can be read are text, CSV, .xlsx, .xls, .ods, .docx, pictures and PDF."
    ),
    Problem.NOT_INSTALLED: _("The server does not have kizuna-tools[files] installed."),
    Problem.LOCKED: _("It is protected by a password."),
    Problem.CORRUPT: _("It is damaged, or is not the kind of file that its name says."),
    Problem.TOO_LARGE: _(
        "It is too large once unpacked. The limits are 200 MB, 5 million cells, 120 megapixels, "
        "20 MB or 500,000 elements of XML in a Word document, and 30 seconds and 1 GB of memory to read it."
    ),
}


class Unreadable(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


@dataclass(frozen=True)
class Table:
    """One sheet, without its empty rows.

    A cell is text, or in a workbook also a number, a truth value, a date, a time or a duration. An empty
    cell is "", and a row ends with its last filled cell.
    """

    name: str
    titles: Sequence[Sequence[Any]]
    """The rows above the header."""
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    numbers: Sequence[int]
    """The number that a spreadsheet shows beside each of `rows`."""

    @classmethod
    def from_rows(cls, name: str, by_number: Mapping[int, Sequence[Any]]) -> "Table":
        """Take as the header the first row that fills more than half as many cells as the fullest."""
        numbers, rows = list(by_number), list(by_number.values())
        filled = [sum(cell != "" for cell in row) for row in rows[:_HEADER_ROWS]]
        at = next(index for index, count in enumerate(filled) if 2 * count > max(filled))
        return cls(name, rows[:at], [cell_text(cell) for cell in rows[at]], rows[at + 1 :], numbers[at + 1 :])

    def lines(self, ending: str = "\n") -> Iterator[str]:
        """Yield each row as a line of CSV with commas, whatever the table was saved as."""
        writer = csv.writer(_Echo())
        for part in (self.titles, [self.columns], self.rows):
            for row in part:
                cells = [*map(cell_text, row)]
                if part is self.rows:
                    cells += [""] * (len(self.columns) - len(cells))
                yield _plain_lines(writer.writerow(cells)[:-2]) + ending


@dataclass(frozen=True)
class Media:
    """A picture or a PDF, in a form that providers take."""

    media_type: str
    data: bytes
    frames: int = 1
    """How many frames or pages the original picture has. Only the first is here."""


Content = str | list[Table] | Media


def read(data: bytes, media_type: str = "", name: str = "") -> Content:
    """Read a file, or raise `Unreadable`. Its bytes say what it is, and where they cannot, its name."""
    _require("chardet")
    found = chardet.detect(data[:_SAMPLE_CHARS])["mime_type"]
    suffix = Path(name).suffix.lower() or mimetypes.guess_extension(media_type) or ""
    # Viewers skip up to a kilobyte before the header, such as the blank lines that a web page adds.
    if (found == PDF or suffix == ".pdf") and (start := data.find(b"%PDF-", 0, 1024)) >= 0:
        return Media(PDF, data[start:])
    if not (kind := _PACKED.get(found)):
        if (text := decode(data)) is not None:
            return read_csv(text) if is_csv(media_type, name) else _plain_lines(text)
        kind = _SUFFIXES.get(suffix) or _PACKED.get(media_type)
    if not kind:
        raise Unreadable(Problem.CORRUPT if suffix == ".pdf" else Problem.UNKNOWN_FORMAT)
    value = _unpack(kind, data)
    if kind == "workbook":
        return [Table.from_rows(*sheet) for sheet in value]
    return Media(*value) if kind == "picture" else str(value)


def check_pdf(data: bytes) -> None:
    """Raise `Unreadable` for a PDF that does not open. `read` passes a PDF on without opening it."""
    _unpack("PDF", data)


def decode(data: bytes, charset: str = "") -> str | None:
    """Return the text that these bytes hold, or None if they are not text.

    The encoding is detected only if the bytes are not in the declared charset, which is UTF-8 by default.
    """
    with suppress(UnicodeError, LookupError):
        if not _MISREAD.search(text := data.decode(charset or "utf-8")):
            return _BYTE_ORDER_MARKS.sub("", text)
    _require("chardet")
    guesses = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data), prefer_superset=True, no_match_encoding=None
    )
    best = max(guesses, key=lambda guess: guess["confidence"] * _likelihood(guess["encoding"] or ""))
    return _BYTE_ORDER_MARKS.sub("", data.decode(best["encoding"], "replace")) if best["encoding"] else None


def _likelihood(encoding: str) -> float:
    """Say how common an encoding is. A few accented letters fit several code pages about equally."""
    return 2 if encoding == "Windows-1252" else 0.25 if re.match("cp[478]", encoding) else 1


def is_csv(media_type: str, name: str) -> bool:
    """Say whether text of this type and name is a table. Windows gives CSV the type of an Excel file."""
    return media_type.endswith(_CSV_TYPES) or name.lower().endswith((".csv", ".tsv"))


def read_csv(text: str) -> str | list[Table]:
    """Read CSV as a table. It stays text if it is one line, has broken quotes or has too many cells."""
    if "\n" not in text and "\r" not in text:
        return text
    _require("clevercsv")
    body = text
    if declared := _EXCEL_DELIMITER.match(text):
        delimiter, body = declared[1], text[declared.end() :]
    else:
        sample = "".join(islice(StringIO(text[:_SAMPLE_CHARS].replace("\0", ""), newline=None), 50))
        dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
        delimiter = (dialect and dialect.delimiter) or ","
        if delimiter == "," and _ONE_COLUMN_OF_DECIMALS.match(sample):
            delimiter = ";"
    if body.count(delimiter) + max(body.count("\n"), body.count("\r")) <= unpacking.MAX_CELLS:
        with suppress(csv.Error):
            lines = StringIO(body, newline="")
            rows = unpacking.filled(
                csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
            )
            return [Table.from_rows("", rows)] if rows else []
    return _plain_lines(text)


def heading(table: Table, tables: Sequence[Table]) -> str:
    """Return the line that names a sheet, if the workbook has several."""
    return f"Sheet “{table.name}”:\n" if len(tables) > 1 else ""


def command_for(script: ModuleType) -> list[str]:
    """Return the command that runs a module's file in a Python of its own."""
    # Under uWSGI and mod_wsgi, `sys.executable` is the server.
    is_python = Path(sys.executable).name.lower().startswith("python")
    python = sys.executable if is_python else str(Path(sys.exec_prefix, "bin", "python3"))
    return [python, "-I", str(script.__file__)]


def _unpack(kind: str, data: bytes) -> Any:
    """Run one of the readers in `unpacking`, in a process of its own."""
    _require(*_LIBRARIES[kind])
    job = pickle.dumps((sys.path, kind, data))
    try:
        with _processes:
            command = command_for(unpacking)
            ended = subprocess.run(command, input=job, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise Unreadable(Problem.TOO_LARGE) from None
    if ended.returncode == 0:
        return pickle.loads(ended.stdout)
    said = ended.stderr[-2000:].decode(errors="replace")
    # A library that is not written in Python ends the process when it is refused memory.
    problems = {code: Problem(name) for name, code in unpacking.EXIT_CODES.items()}
    problem = problems.get(ended.returncode, Problem.TOO_LARGE)
    level = logging.ERROR if problem is Problem.NOT_INSTALLED else logging.INFO
    logger.log(level, "A %s could not be read (%s): %s", kind, problem, said)
    raise Unreadable(problem)


def _require(*modules: str) -> None:
    try:
        for module in modules:
            require(module, extra="files")
    except MissingExtra as error:
        logger.warning("A file could not be read. %s", error)
        raise Unreadable(Problem.NOT_INSTALLED) from None


def _plain_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def cell_text(cell: Any) -> str:
    """Write a cell as a spreadsheet shows it."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        # A spreadsheet shows 15 digits, and so 0.3 for the sum of 0.1 and 0.2.
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else f"{cell:.15g}"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(cell)


class _Echo:
    """Makes a CSV writer return each line."""

    def write(self, line: str) -> str:
        return line
