"""What the model gets when a call returns a file or CSV, once hidden fields have been taken out of it."""

import json
import threading
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from django.utils.translation import override

from kizuna_tools import files
from kizuna_tools.calls.hiding import WITHHELD, Hiding
from kizuna_tools.conf import conf
from kizuna_tools.types import Result

MAX_FILE_CHARS = 5_000_000
"""The most base64 that goes to an MCP client."""

_CHECKED_BYTES = 6000
_MAX_TABLES_NAMED = 20
_MAX_PICTURES_KEPT = 8

_KEYS = {"contentType", "filename", "size", "base64"}
# Text of any other type is in a format of its own, in which hidden fields cannot be found by name.
_PLAIN = ("/octet-stream", "/vnd.ms-excel", ".document")
_OFFERED = "A binary file. Its bytes are not in this text."
_WITHHELD = "A binary file that cannot be shown to the model."
_READ = "The body is what was read of this file."
_READ_AND_OFFERED = "The body is the content of this file."

# A picture is read when its result is written, and is asked for again when that result is sent.
_pictures: dict[bytes, files.Media] = {}
_pictures_lock = threading.Lock()


@dataclass(frozen=True)
class File:
    media_type: str
    filename: str | None
    base64: str
    is_picture: bool
    """Whether it is of a type that models take as a picture. They refuse the whole request for any other."""


def is_file(body: Any) -> bool:
    return isinstance(body, Mapping) and body.keys() == _KEYS and isinstance(body["base64"], str)


def of_file(file: Mapping[str, Any], hiding: Hiding) -> tuple[Any, dict[str, Any]]:
    """Return the body that the model reads in place of a file, and the keys that go beside it."""
    try:
        data = b64decode(file["base64"], validate=True)
    except ValueError:
        return withheld(file), {}
    # Only a picture can be passed on whole from a tool that is known to have hidden fields.
    may_offer = len(file["base64"]) <= MAX_FILE_CHARS and not hiding.fields.is_declared
    content, remarks = None, {}
    try:
        content = _read(data, file)
    except files.Unreadable as error:
        with override(None):
            remarks["unreadable"] = str(files.REASONS[error.problem])
    if (
        isinstance(content, str)
        and hiding.fields.is_declared
        and not str(file["contentType"]).endswith(_PLAIN)
    ):
        return hiding.remove(withheld(file)), {}
    if isinstance(content, str | list):
        text, beside, is_whole = _of_text(content, hiding)
        return text, {
            **beside,
            "file": _described(file, _READ_AND_OFFERED if may_offer and is_whole else _READ),
        }
    if content and content.media_type != files.PDF:
        may_offer = not hiding.fields.covers(("base64",))
        if content.frames > 1:
            remarks["shown"] = f"The first of its {content.frames} pages or frames."
    elif hiding.withholds(data[:_CHECKED_BYTES].decode(errors="replace")):
        may_offer = False
    return hiding.remove({**_described(file, _OFFERED if may_offer else _WITHHELD), **remarks}), {}


def of_csv(text: str, hiding: Hiding) -> tuple[str, dict[str, Any]]:
    """Return the body that the model reads in place of CSV, and the keys that go beside it."""
    try:
        return _of_text(files.read_csv(text), hiding)[:2]
    except files.Unreadable:  # The log names the library that is missing.
        return hiding.remove(text), {}


def withheld(file: Mapping[str, Any]) -> dict[str, Any]:
    return _described(file, _WITHHELD)


def file_in(result: Result) -> File | None:
    """Return the file that a call returned, if the model may have it. A picture is upright and scaled."""
    if not is_file(result.body):
        return None
    try:
        message = json.loads(result.content)
        described = message.get("file") or message["body"]
        if described["note"] not in (_OFFERED, _READ_AND_OFFERED):
            return None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None  # `present=` has written something else for the model
    name, media_type = described.get("filename"), str(described.get("contentType") or "")
    if described["note"] == _OFFERED and "unreadable" not in described:
        with suppress(files.Unreadable):
            content = _read(b64decode(result.body["base64"]), result.body)
            if isinstance(content, files.Media) and content.media_type != files.PDF:
                return File(content.media_type, name, b64encode(content.data).decode(), is_picture=True)
    # A client would show the model anything that is said to be one of these.
    if media_type in ("", "image/png", "image/jpeg", "image/gif", "image/webp"):
        media_type = "application/octet-stream"
    return File(media_type, name, result.body["base64"], is_picture=False)


def _read(data: bytes, file: Mapping[str, Any]) -> files.Content:
    digest = sha256(data).digest()
    if picture := _pictures.get(digest):
        return picture
    content = files.read(data, str(file["contentType"] or ""), str(file["filename"] or ""))
    if isinstance(content, files.Media) and content.media_type != files.PDF:
        with _pictures_lock:
            _pictures[digest] = content
            if len(_pictures) > _MAX_PICTURES_KEPT:
                del _pictures[next(iter(_pictures))]
    return content


def _of_text(content: str | list[files.Table], hiding: Hiding) -> tuple[str, dict[str, Any], bool]:
    """Return text without hidden fields, the keys that go beside it, and whether nothing was taken out."""
    if isinstance(content, str):
        text = hiding.remove(content)
        return text, {}, text == content
    tables = [hiding.without_columns(table) for table in content]
    # With these line endings, what a view wrote with `csv.writer` stays as it is.
    written = ["".join(table.lines("\r\n")) for table in tables]
    # A hidden field may also be in a row, or within a cell.
    checked = [hiding.remove(text) for text in written]
    text = "".join(
        hiding.scrub(files.heading(table, tables)) + each for table, each in zip(tables, checked, strict=True)
    )
    sizes = [
        {"columns": " | ".join(table.columns)[:1000], "rows": len(table.rows)}
        for table, each in zip(tables, checked, strict=True)
        if each != WITHHELD
    ]
    # Writing the text as JSON makes it longer, so a table is counted well before it is cut.
    is_long = 2 * len(text) > conf.MAX_CONTENT_CHARS
    beside = {"tables": sizes[:_MAX_TABLES_NAMED]} if is_long else {}
    return text, beside, tables == content and checked == written


def _described(file: Mapping[str, Any], note: str) -> dict[str, Any]:
    return {**{name: value for name, value in file.items() if name != "base64"}, "note": note}
