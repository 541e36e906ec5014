"""Read a workbook, a Word document, a picture or a PDF. This file runs as a script, with its memory capped.

A few kilobytes in these formats can ask for more memory than the machine has, and the libraries then end
the whole process. So each file gets a process of its own, which imports nothing of Django.
"""

import gc
import html
import pickle
import re
import sys
import traceback
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

MAX_MEMORY_BYTES = 2**30
MAX_UNPACKED_BYTES = 200_000_000
MAX_CELLS = 5_000_000
MAX_PIXELS = 120_000_000
# A larger Word document than this could not be read in the time allowed.
MAX_DOCUMENT_BYTES = 20_000_000
MAX_DOCUMENT_ELEMENTS = 500_000

# Anthropic takes no longer side in a request with many pictures, and Bedrock no picture over 3.75 MB.
MAX_SIDE = 2000
MAX_PICTURE_BYTES = 3_000_000
PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
PICTURE_LEFT_OUT = "[picture, not shown]"
"""Stands for each picture in a document."""

EXIT_CODES = {"not-installed": 1, "corrupt": 3, "locked": 4, "too-large": 5}
"""Python itself ends with 1 if a library cannot be imported."""

_ORIENTATION = 0x0112
_TEXT_FOR_TAGS = (
    (r"(</p>)?</t[dh]>(?=<t[dh])", "\t"),
    (r"(</p>)?</t[dh]></tr>|<br />|</(p|h\d)>|(?<!</[uo]l>)</li>|(?<=[^>])<[uo]l>", "\n"),
    (r"<li\b[^>]*>", "- "),
    (r"<[^>]*>", ""),
)


def main() -> int:
    """Read a job from standard input, and write its result to standard output or return an exit code."""
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The process already has a lower limit.
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # A reader makes millions of objects and keeps them, so collecting only takes time.
    sys.path[:], kind, data = pickle.load(sys.stdin.buffer)
    readers = {"workbook": read_workbook, "document": read_document, "picture": read_picture, "PDF": open_pdf}
    try:
        result = pickle.dumps(readers[kind](data))
        _check(len(result), MAX_UNPACKED_BYTES)
    except ImportError:
        raise
    except BaseException as error:  # A panic in Rust is no `Exception`.
        traceback.print_exc(limit=0)
        name = type(error).__name__
        if name in ("MemoryError", "DecompressionBombError") or "limit exceeded" in str(error):
            return EXIT_CODES["too-large"]
        is_office_file = kind in ("workbook", "document")
        is_locked = _is_locked(data) if is_office_file else "Incorrect password" in str(error)
        return EXIT_CODES["locked" if is_locked else "corrupt"]
    sys.stdout.buffer.write(result)
    return 0


def read_workbook(data: bytes) -> list[tuple[str, dict[int, tuple[Any, ...]]]]:
    """Return the name and the rows of each sheet that has any."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    _check(sum(part.count(b"</c>") for part in _parts(data, r".*\.xml")), MAX_CELLS)
    workbook, sheets, cells = CalamineWorkbook.from_filelike(BytesIO(data)), [], 0
    for each in workbook.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet:
            sheet = workbook.get_sheet_by_name(each.name)
            cells += sheet.height * sheet.width
            _check(cells, MAX_CELLS)
            if rows := filled(sheet.to_python(), first=sheet.start[0] + 1 if sheet.start else 1):
                sheets.append((each.name, rows))
    return sheets


def filled(rows: Iterable[list[Any]], first: int = 1) -> dict[int, tuple[Any, ...]]:
    """Return the rows that are not empty, by their numbers, and without the empty cells at their ends."""
    kept = {}
    for number, row in enumerate(rows, first):
        while row and row[-1] == "":
            row.pop()
        if row:
            kept[number] = tuple(row)
    return kept


def read_document(data: bytes) -> str:
    """Return a line for each paragraph, and for each row of a table, whose cells have tabs between them."""
    import mammoth

    xml = b"".join(_parts(data, r"word/[^/]*\.xml"))
    _check(len(xml), MAX_DOCUMENT_BYTES)
    _check(xml.count(b"<") - xml.count(b"</"), MAX_DOCUMENT_ELEMENTS)
    picture = [mammoth.html.text(PICTURE_LEFT_OUT)]
    # mammoth's own plain text loses line breaks, footnotes and the rows of tables.
    text = mammoth.convert_to_html(
        BytesIO(data), convert_image=lambda image: picture, ignore_empty_paragraphs=False
    ).value
    for tags, replacement in _TEXT_FOR_TAGS:
        text = re.sub(tags, replacement, text)
    return html.unescape(text)


def read_picture(data: bytes) -> tuple[str, bytes, int]:
    """Return the type and bytes of the picture, upright and small enough, and how many frames it had."""
    import pi_heif
    from PIL import Image, ImageOps

    pi_heif.register_heif_opener(decode_threads=1)
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    picture: Any = Image.open(BytesIO(data), formats=[*PICTURE_FORMATS, "HEIF", "AVIF", "TIFF", "BMP"])
    _check(picture.width * picture.height, MAX_PIXELS)
    original = picture.format
    # The further frames of a phone's photo are previews and depth maps.
    frames = 1 if original == "MPO" else getattr(picture, "n_frames", 1)
    fits = max(picture.size) <= MAX_SIDE and len(data) <= MAX_PICTURE_BYTES
    picture.draft(None, (MAX_SIDE, MAX_SIDE))
    picture.load()
    if fits and original in PICTURE_FORMATS and frames == 1 and picture.getexif().get(_ORIENTATION, 1) == 1:
        return Image.MIME[original], data, frames

    if picture.mode.startswith("I;16"):
        picture = picture.point(lambda value: value / 256)
    profile = picture.info.get("icc_profile") if picture.mode.startswith("RGB") else None
    if picture.mode != (mode := "RGBA" if picture.has_transparency_data else "RGB"):
        picture = picture.convert(mode)
    picture.thumbnail((MAX_SIDE, MAX_SIDE))
    picture = ImageOps.exif_transpose(picture)
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture if mode == "RGBA" else None)
    # A screenshot or a drawing stays sharp as a PNG.
    lossless = [("PNG", 0)] if original in ("PNG", "GIF", "BMP", "TIFF") else []
    for name, quality in (*lossless, ("JPEG", 85), ("JPEG", 50)):
        flat.save(saved := BytesIO(), name, quality=quality, icc_profile=profile)
        if saved.tell() <= MAX_PICTURE_BYTES:
            return Image.MIME[name], saved.getvalue(), frames
    raise MemoryError


def open_pdf(data: bytes) -> None:
    """Raise an error unless the PDF opens without a password in PDFium, which is Chrome's viewer."""
    from pypdfium2 import PdfDocument

    PdfDocument(data).close()


def _is_locked(data: bytes) -> bool:
    """Say whether an office file has a password. Word encrypts a file as Excel does."""
    from python_calamine import CalamineWorkbook, PasswordError

    # calamine tells a password from damage only if a file's name gives it the format.
    with TemporaryDirectory() as folder:
        for name in ("a.xlsx", "a.xls", "a.ods"):
            (path := Path(folder, name)).write_bytes(data)
            try:
                CalamineWorkbook.from_path(path).close()
            except BaseException as error:
                if isinstance(error, PasswordError):
                    return True
    return False


def _parts(data: bytes, names: str) -> Iterator[bytes]:
    """Check an archive's size, and yield the parts whose names match, to be measured unparsed."""
    if zipfile.is_zipfile(BytesIO(data)):
        archive = zipfile.ZipFile(BytesIO(data))
        _check(sum(each.file_size for each in archive.infolist()), MAX_UNPACKED_BYTES)
        yield from (archive.read(name) for name in archive.namelist() if re.fullmatch(names, name))


def _check(amount: int, limit: int) -> None:
    if amount > limit:
        raise MemoryError(f"{amount} is over the limit of {limit}.")


if __name__ == "__main__":
    sys.exit(main())
