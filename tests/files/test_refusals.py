"""Files that are corrupt, or that would unpack past a limit."""

import json
import struct
import subprocess
import sys
import zlib
from io import BytesIO

import pytest
from django.http import FileResponse

from kizuna_tools import files
from kizuna_tools.assistant.models import Attachment
from tests.assistant.test_attachments import upload
from tests.files import samples
from tests.mcp.wire import text
from tests.support.programs import ROOT

SHEET = "xl/worksheets/sheet1.xml"
WORKBOOK = samples.xlsx([["a"], ["b"]])

UNDER_A_CAP = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (600_000_000, 600_000_000))
from kizuna_tools import files
data, began = sys.stdin.buffer.read(), time.monotonic()
try:
    files.read(data, name=sys.argv[1])
except files.Unreadable as error:
    print(error.problem, time.monotonic() - began)
"""


def far_corner(row=b"1048576", column=b"XFD"):
    def move(sheet):
        return sheet.replace(b'r="2"', b'r="%s"' % row).replace(b'r="A2"', b'r="%s%s"' % (column, row))

    return samples.rewritten(WORKBOOK, SHEET, move)


def zip_bomb():
    return samples.docx(" " * 201_000_000)


def many_cells():
    """The sheet has no end, so a reader that parsed it before counting would call it corrupt."""
    cells = b"<sheetData>" + (b"<row>" + b"<c><v>1</v></c>" * 10 + b"</row>") * 500_001
    return samples.rewritten(WORKBOOK, SHEET, lambda sheet: sheet.split(b"<sheetData>")[0] + cells)


def pixel_bomb():
    png = samples.picture("PNG")
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + png[24:29]
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def repeated_cells():
    def repeat(content):
        content = content.replace(
            b"<table:table-row", b'<table:table-row table:number-rows-repeated="999999"'
        )
        return content.replace(b"<table:table-cell", b'<table:table-cell table:number-columns-repeated="99"')

    return samples.rewritten(samples.ods([["a"]]), "content.xml", repeat)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a limit on address space.")
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.xlsx", far_corner),
        ("a.xlsx", lambda: far_corner(b"1000000", b"F")),
        ("a.ods", repeated_cells),
        ("a.png", pixel_bomb),
        ("a.docx", lambda: samples.docx("<w:p/>" * 2_000_000)),
        pytest.param("a.docx", lambda: samples.docx(samples.paragraph("a" * 10**8)), marks=pytest.mark.slow),
        pytest.param("a.xlsx", many_cells, marks=pytest.mark.slow),
        pytest.param("a.docx", zip_bomb, marks=pytest.mark.slow),
    ],
)
def test_a_bomb_is_refused_quickly_under_a_cap_on_memory(name, make):
    command = [sys.executable, "-c", UNDER_A_CAP, name]
    ended = subprocess.run(command, input=make(), cwd=ROOT, stdout=subprocess.PIPE, check=True)

    problem, seconds = ended.stdout.split()
    assert (problem, float(seconds) < 10) == (b"too-large", True)


@pytest.mark.parametrize(
    ("name", "data", "status", "words"),
    [
        ("a.xlsx", WORKBOOK[:-300], 400, "damaged"),
        ("a.docx", samples.docx("<w:p>"), 400, "damaged"),
        ("a.jpg", samples.picture("JPEG", samples.drawing((900, 900)))[:2000], 400, "damaged"),
        ("a.pdf", samples.pdf()[:200], 400, "damaged"),
        ("a.pdf", bytes(range(256)), 400, "damaged"),
        ("a.xlsx", far_corner(), 413, "5 million cells"),
    ],
    ids=["workbook", "document", "photo", "cut-pdf", "no-pdf", "far-corner"],
)
def test_an_upload_is_refused_with_its_name_and_the_cause(chat, name, data, status, words):
    refused = upload(chat, name, data, "")

    assert (refused.status_code, Attachment.objects.count()) == (status, 0)
    assert refused.json()["detail"].startswith(f"“{name}” cannot be attached.")
    assert words in refused.json()["detail"]


def test_a_file_that_takes_too_long_to_read_is_refused(chat, monkeypatch):
    monkeypatch.setattr(files, "MAX_SECONDS", 0.001)
    assert upload(chat, "a.xlsx", WORKBOOK, "").status_code == 413


def test_the_model_is_told_why_a_views_file_cannot_be_read(client):
    result = client(lambda: FileResponse(BytesIO(far_corner()), filename="a.xlsx")).call("it")
    assert "too large" in json.loads(text(result))["body"]["unreadable"]
