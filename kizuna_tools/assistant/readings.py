"""What the model gets of an attached file, and what the person is told if that is not all of it."""

from itertools import islice

from django.utils.translation import gettext as _
from django.utils.translation import override

from kizuna_tools import files
from kizuna_tools.assistant.models import AttachmentReading
from kizuna_tools.calls.builtin.query_data.pages import MAX_ROWS
from kizuna_tools.conf import conf
from kizuna_tools.files import Problem
from kizuna_tools.files.unpacking import PICTURE_LEFT_OUT
from kizuna_tools.types import Refusal

MAX_BYTES_SHOWN = 15_000_000
"""How many bytes of pictures and PDFs one request can carry."""
FOR_QUERIES = "table"
"""The code of a reading whose rows `query_data` reads."""

_PREVIEW_CHARS = 800
_MIN_PREVIEW_ROWS = 3
_REFUSED = {Problem.CORRUPT: 400, Problem.TOO_LARGE: 413}


def read(
    data: bytes, content_type: str, name: str, *, refuse: bool = True, can_query: bool = False
) -> AttachmentReading:
    """Return an unsaved reading. With `refuse`, a file that is corrupt or too large raises `Refusal`.

    `can_query` says that the model has `query_data`, and so needs only the first rows of a table.
    """
    try:
        content = files.read(data, content_type, name)
        if isinstance(content, files.Media):
            return _of_media(content, data)
    except files.Unreadable as error:
        reason = files.REASONS[error.problem]
        if refuse and error.problem in _REFUSED:
            detail = _("“%(name)s” cannot be attached. %(reason)s") % {"name": name, "reason": reason}
            raise Refusal(_REFUSED[error.problem], detail) from None
        with override(None):
            return AttachmentReading(text=f"You cannot read it. {reason}", note={"code": error.problem})
    if isinstance(content, str):
        return _of_text(content)
    if can_query and content and all(len(table.rows) <= MAX_ROWS for table in content):
        return _for_queries(content)
    return _of_tables(content)


def note_for_person(reading: AttachmentReading) -> str:
    """Say, in the active language, what the model cannot read of a file. Return "" if it reads all."""
    notes = {
        "": "",
        FOR_QUERIES: "",
        "characters": _("The assistant reads only the first %(shown)d of its %(total)d characters."),
        "rows": _("The assistant reads only %(shown)d of its %(total)d rows."),
        "frames": _("The assistant sees only the first of its %(total)d pages or frames."),
        "pictures": _("The assistant reads its text, but does not see its pictures."),
        "size": _("The assistant cannot read a PDF of more than 15 MB."),
    }
    if (code := reading.note.get("code", "")) in notes:
        return str(notes[code] % reading.note)
    return _("The assistant cannot read this file. %(reason)s") % {"reason": files.REASONS[Problem(code)]}


def _of_media(media: files.Media, original: bytes) -> AttachmentReading:
    if len(media.data) > MAX_BYTES_SHOWN:
        return AttachmentReading(text="You cannot read it. It is too large.", note={"code": "size"})
    if media.media_type == files.PDF:
        files.check_pdf(media.data)
    picture = None if media.data == original else media.data
    reading = AttachmentReading(media_type=media.media_type, picture=picture)
    if media.frames > 1:
        reading.text = f"You see only the first of its {media.frames} pages or frames."
        reading.note = {"code": "frames", "total": media.frames}
    return reading


def _of_text(text: str) -> AttachmentReading:
    if len(text) <= (limit := conf.MAX_CONTENT_CHARS):
        note = {"code": "pictures"} if PICTURE_LEFT_OUT in text else {}
        return AttachmentReading(text=f"Its content, as data:\n{text}", note=note)
    return AttachmentReading(
        text=f"The first {limit} of its {len(text)} characters, as data:\n{text[:limit]}",
        note={"code": "characters", "shown": limit, "total": len(text)},
    )


def _for_queries(tables: list[files.Table]) -> AttachmentReading:
    heads = (islice(table.lines(), len(table.titles) + 1 + _MIN_PREVIEW_ROWS) for table in tables)
    least = len(tables) * max(len("".join(head)) + 100 for head in heads)
    limit = conf.MAX_CONTENT_CHARS
    text, _shown = _first_rows(tables, min(max(_PREVIEW_CHARS, least), limit))
    told = "query_data reads all of its rows by that reference. Its content, as data:"
    return AttachmentReading(text=f"{told}\n{text[: 2 * limit]}", note={"code": FOR_QUERIES})


def _of_tables(tables: list[files.Table]) -> AttachmentReading:
    text, shown = _first_rows(tables, conf.MAX_CONTENT_CHARS)
    total = sum(len(table.rows) for table in tables)
    if shown == total or len(text) > 2 * conf.MAX_CONTENT_CHARS:  # Thousands of sheets leave no room.
        return _of_text(text)
    return AttachmentReading(
        text=f"Its first rows, as data. Tell the person if you need the others:\n{text}",
        note={"code": "rows", "shown": shown, "total": total},
    )


def _first_rows(tables: list[files.Table], room: int) -> tuple[str, int]:
    """Write as many first rows of each sheet as fit, and count them. Short sheets leave room to long ones."""
    parts, shown = {}, 0
    for done, index in enumerate(sorted(range(len(tables)), key=lambda index: len(tables[index].rows))):
        table, share = tables[index], room // (len(tables) - done)
        text, rows = files.heading(table, tables), -len(table.titles) - 1
        for line in table.lines():
            if len(text) + len(line) > share:
                break
            text, rows = text + line, rows + 1
        if rows < len(table.rows):
            text += f"[This table has {len(table.rows)} rows. Only the first {max(rows, 0)} are shown.]\n"
        parts[index], room, shown = text, room - len(text), shown + max(rows, 0)
    return "".join(parts[index] for index in sorted(parts)), shown
