"""However a file was saved, the model gets the same content, as an attachment and as a view's response."""

import csv
import json
import random
from base64 import b64decode
from datetime import date, timedelta
from hashlib import sha256
from io import BytesIO
from pathlib import Path

import pytest
from django.http import FileResponse, HttpResponse
from PIL import Image

from kizuna_tools import Toolset, files
from kizuna_tools.assistant.models import AttachmentReading
from tests.assistant.chat import sent
from tests.assistant.test_attachments import keep, upload
from tests.files import samples
from tests.files.samples import BLUE, RED
from tests.mcp.wire import text

OCTETS, EXCEL = "application/octet-stream", "application/vnd.ms-excel"

LETTER = "Sehr geehrte Frau Müller,\n\nanbei die Rechnung für März über 4,50 €.\nViele Grüße <3\n"
JAPANESE = "ガス代①の領収書です。\n合計は4,500円です。\n"
RECEIPT = JAPANESE.replace("①", "")
POLISH = "Łukasz Żółć, Łódź\n"
TEXTS = {
    **{name: (LETTER, "a.txt", LETTER.encode(name)) for name in ("utf-8-sig", "utf-16", "utf-16-be")},
    "windows": (LETTER, "a.txt", LETTER.replace("\n", "\r\n").encode("cp1252")),
    "polish": (POLISH, "a.txt", POLISH.encode("cp1250")),
    "shift-jis": (JAPANESE, "a.txt", JAPANESE.encode("cp932")),
    **{name: (RECEIPT, "a.txt", RECEIPT.encode(name)) for name in ("iso-2022-jp", "euc-jp")},
    "docx": (LETTER, "a.docx", samples.docx("".join(map(samples.paragraph, LETTER[:-1].split("\n", 2))))),
}

ROWS = [
    ["name", "city", "price", "day"],
    ["Crème brûlée", "Köln", 4.5, date(2026, 3, 1)],
    ["Müller, Jürgen", "007", 1200, date(2026, 3, 2)],
]
TABLE = 'name,city,price,day\nCrème brûlée,Köln,4.5,2026-03-01\n"Müller, Jürgen",007,1200,2026-03-02\n'
SEMICOLONS = samples.csv_text(ROWS, delimiter=";")
TABLES = {
    "clean": ("a.csv", "text/csv", TABLE.encode()),
    "windows": ("a.csv", EXCEL, SEMICOLONS.encode("cp1252")),
    "windows-as-csv": ("a.csv", "text/csv", SEMICOLONS.encode("cp1252")),
    "sep": ("a.csv", OCTETS, f"sep=;\r\n{SEMICOLONS};;;\r\n".encode("utf-8-sig")),
    "tabs": ("a.xls", EXCEL, samples.csv_text(ROWS, delimiter="\t").encode("utf-16")),
    "quoted": ("a.csv", OCTETS, samples.csv_text(ROWS, quoting=csv.QUOTE_ALL, lineterminator="\r").encode()),
    "xlsx": ("a.xlsx", OCTETS, samples.xlsx([[], *ROWS])),
    "misnamed": ("a.csv", EXCEL, samples.xlsx(ROWS)),
    "xls": ("a.xls", EXCEL, samples.xls(ROWS)),
    "ods": ("a.ods", OCTETS, samples.ods(ROWS)),
}

SIDEWAYS = samples.drawing().transpose(Image.Transpose.ROTATE_90)
PHOTOS = {
    "sideways": samples.picture("JPEG", SIDEWAYS, orientation=6),
    "with-preview": samples.picture("MPO", save_all=True, append_images=[SIDEWAYS]),
    "cmyk-tiff": samples.picture("TIFF", samples.drawing().convert("CMYK")),
    "long": samples.picture("PNG", samples.drawing((4400, 2200)).convert("P")),
    "heic": Path(__file__).with_name("sideways.heic").read_bytes(),
}


@pytest.fixture(params=["attachment", "response"])
def shown(request):
    """Give the model a file. Return the text of it that the model reads, and the picture that it sees."""

    def attach(name, content_type, data):
        chat, model = map(request.getfixturevalue, ("chat", "model"))
        file = upload(chat, name, data, content_type).json()
        model.add("Seen.")
        chat.say("Look", attachments=[file["id"]])
        assert "note" not in file
        assert chat.api.get(f"{chat.url}attachments/{file['id']}/").getvalue() == data
        described, after = sent(model)[:2]
        read = described["text"].partition("as data:\n")[2].removesuffix("\n</attachment>")
        return read, after.get("source", {}).get("data")

    def respond(name, content_type, data):
        client = request.getfixturevalue("client")
        result = client(lambda: FileResponse(BytesIO(data), filename=name, content_type=content_type)).call(
            "it"
        )
        return str(json.loads(text(result))["body"]).replace("\r\n", "\n"), result["content"][-1].get("data")

    return attach if request.param == "attachment" else respond


def read(mcp, **input):
    return json.loads(text(mcp.call("it", input)))


def download(data, name="a.xlsx"):
    return lambda: FileResponse(BytesIO(data), filename=name)


@pytest.mark.parametrize("form", TEXTS)
def test_text_is_the_same_however_it_was_saved(shown, form):
    clean, name, data = TEXTS[form]
    assert shown(name, "text/plain" if form == "windows" else OCTETS, data)[0] == clean


@pytest.mark.parametrize("form", TABLES)
def test_a_table_is_the_same_however_it_was_saved(shown, form):
    assert shown(*TABLES[form])[0] == TABLE


@pytest.mark.parametrize("form", PHOTOS)
def test_a_photo_is_upright_and_small_enough_however_it_was_saved(shown, form):
    seen = Image.open(BytesIO(b64decode(shown("photo", OCTETS, PHOTOS[form])[1])))

    assert seen.format in ("JPEG", "PNG")
    assert (seen.width == 2 * seen.height <= 2000, seen.getexif().get(0x0112)) == (True, None)
    assert seen.getpixel((2, 2)) == pytest.approx(RED, abs=12)
    assert seen.getpixel((seen.width - 2, 2)) == pytest.approx(BLUE, abs=12)


@pytest.mark.slow
@pytest.mark.parametrize("size", [7_000_000, 4_300_000])
def test_a_phones_photo_is_seen(shown, size):
    height = size // 2255
    grain = Image.frombytes("L", (4032, height), random.Random(1).randbytes(4032 * height))
    photo = samples.picture("JPEG", grain.convert("RGB"))
    assert len(photo) == pytest.approx(size, rel=0.05)

    seen = shown("IMG_0001.JPG", "image/jpeg", photo)[1]

    assert (Image.open(BytesIO(b64decode(seen))).width, len(seen) < 5_000_000) == (2000, True)


@pytest.mark.parametrize("charset", ["utf-8-sig", "utf-16", "cp1252"])
def test_csv_that_a_view_writes_row_by_row_for_excel_is_the_same_table(client, charset):
    def export():
        response = HttpResponse(content_type=f"text/csv; charset={charset}")
        csv.writer(response, delimiter=";").writerows(ROWS)
        return response

    assert read(client(export))["body"] == TABLE.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ('a, b\n1, "x, y"\n   \n', 'a,b\r\n1,"x, y"\r\n'),
        ("a;b\nCrème;4,50 €\n", 'a,b\r\nCrème,"4,50 €"\r\n'),
        ("Betrag\n4,50\n3\n1.200,75 €\n", 'Betrag\r\n"4,50"\r\n3\r\n"1.200,75 €"\r\n'),
        ("Report\na,b\n4,50\n", "Report\r\na,b\r\n4,50\r\n"),
        ("a,b\n1,x\0y\n", "a,b\r\n1,x\0y\r\n"),
        ('a,b\n1,"never closed\n2,x\n', 'a,b\n1,"never closed\n2,x\n'),
    ],
)
def test_untidy_csv_loses_no_value(client, given, expected):
    assert read(client(lambda: HttpResponse(given, content_type="text/csv")))["body"] == expected


def test_a_table_in_a_word_document_keeps_its_rows():
    rows = ("".join(f"<w:tc>{samples.paragraph(cell)}</w:tc>" for cell in row) for row in ("ab", "cd"))
    document = samples.docx(f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in rows)}</w:tbl>")
    assert files.read(document, name="a.docx") == "a\tb\nc\td\n"


def test_a_workbook_gives_its_sheets_and_rows_as_values():
    orders, sums = files.read(
        samples.xlsx(
            Orders=[["March"], [], *ROWS], Empty=[], Sums=[["sum"], [0.1 + 0.2], [timedelta(hours=30.5)]]
        )
    )

    assert (orders.name, orders.titles, orders.columns) == ("Orders", [("March",)], ROWS[0])
    assert orders.rows == [tuple(row) for row in ROWS[1:]]
    assert (sums.name, "".join(sums.lines())) == ("Sums", "sum\n0.3\n30:30:00\n")


def test_without_queries_the_person_is_told_how_much_of_a_long_table_is_read(chat, model, helper, settings):
    helper.toolset = Toolset("memos", exclude=["query_data"])
    settings.KIZUNA_TOOLS = {"MAX_CONTENT_CHARS": 200}
    data = samples.xlsx(Long=[["id", "name"], *([n, "x"] for n in range(100, 600))], Short=[["a"], [1]])
    file = upload(chat, "a.xlsx", data, "").json()
    model.add("Seen.")

    chat.say("Look", attachments=[file["id"]])

    assert file["note"] == "The assistant reads only 27 of its 501 rows."
    assert chat.replay()[0].data["attachments"] == [file]
    assert "Sheet “Long”:\nid,name\n100,x\n" in (told := sent(model)[0]["text"])
    assert "125,x\n[This table has 500 rows. Only the first 26 are shown.]\nSheet “Short”:\na\n1\n" in told


def test_a_long_table_from_a_view_has_its_count_and_a_way_to_the_rest(client, settings):
    settings.KIZUNA_TOOLS = {"MAX_CONTENT_CHARS": 3000}
    mcp = client(download(samples.xlsx([["id", "name"], *([n, "x"] for n in range(400))])))

    first = read(mcp)

    assert first["tables"] == [{"columns": "id | name", "rows": 400}]
    assert first["body"].startswith("id,name\r\n0,x\r\n")
    assert read(mcp, **first["truncated"]["rest"])["body"].endswith("399,x\r\n")


class TestHiddenFields:
    TOKEN = "k24fiuwvu8kxz3y1"

    @pytest.mark.parametrize(
        ("name", "save"),
        [("a.xlsx", samples.xlsx), ("a.csv", lambda rows: samples.csv_text(rows).encode("utf-16"))],
    )
    def test_their_columns_are_dropped_and_the_file_is_not_sent(self, client, name, save):
        rows = [["name", "Salary (EUR)", "API key", "link"], ["Ann", 91000, self.TOKEN, f"/a/{self.TOKEN}"]]
        result = client(download(save(rows), name), hide=["salary"]).call("it")

        assert json.loads(text(result))["body"] == "name,link\r\nAnn,/a/[hidden]\r\n"
        assert [block["type"] for block in result["content"]] == ["text"]

    @pytest.mark.parametrize(
        "rows",
        [
            [["salary", "high"], ["name", "Ann"]],
            [["name", "Ann"], ["salary", "high"]],
            [["name", "salary", "city"], ["Lee", "Ann", "high", "Köln"]],
            [["name", "salary", "", "city"], ["Ann", "base", "high", "Köln"]],
            [["name", "more"], ["Ann", '{"salary": "high"}']],
        ],
    )
    def test_a_table_is_withheld_if_they_are_not_in_a_column_of_their_own(self, client, rows):
        mcp = client(download(samples.csv_text(rows).encode(), "a.csv"), hide=["salary"])
        assert read(mcp)["body"].startswith("[withheld")

    def test_a_document_that_names_one_is_withheld(self, client):
        mcp = client(download(samples.docx(samples.paragraph("Salary: 91000")), "a.docx"), hide=["salary"])
        assert "91000" not in json.dumps(mcp.call("it"))

    @pytest.mark.parametrize(("column", "is_sent"), [("city", True), ("password", False)])
    def test_an_mcp_client_also_gets_the_original_if_it_has_none(self, client, column, is_sent):
        data = samples.xlsx([["name", column], ["Ann", "x"]])
        blocks = client(download(data)).call("it")["content"][1:]
        assert [b64decode(block["resource"]["blob"]) for block in blocks] == ([data] if is_sent else [])


def test_the_person_is_told_what_the_model_cannot_read(chat):
    pages = samples.picture("TIFF", save_all=True, append_images=[samples.drawing()])
    given = {"a.zip": samples.zipped({"a": "b"}), "a.tiff": pages, "a.pdf": b"%PDF-1.7" + bytes(15_000_000)}
    given["a.docx"] = samples.docx(samples.paragraph("The error:") + samples.PICTURE)

    assert [upload(chat, name, data, "").json()["note"] for name, data in given.items()] == [
        "The assistant cannot read this file. "
        "The formats that can be read are text, CSV, .xlsx, .xls, .ods, .docx, pictures and PDF.",
        "The assistant sees only the first of its 2 pages or frames.",
        "The assistant cannot read a PDF of more than 15 MB.",
        "The assistant reads its text, but does not see its pictures.",
    ]


@pytest.mark.parametrize("name", ["a.xlsx", "a.docx", "a.pdf"])
def test_a_file_with_a_password_is_attached_with_a_note(chat, name):
    workbook = Path(__file__).with_name("locked.xlsx").read_bytes()
    data = samples.pdf(user_password="x") if name == "a.pdf" else workbook
    assert upload(chat, name, data, "").json()["note"].endswith("It is protected by a password.")


@pytest.mark.parametrize(
    ("before", "data"),
    [
        (b"\r\n\r\n", samples.pdf()),
        (b"", samples.pdf().removesuffix(b"%%EOF\n")),
        (b"", samples.pdf(user_password="", owner_password="x")),
    ],
    ids=["blank-lines-first", "no-end-mark", "not-to-be-edited"],
)
def test_a_pdf_that_a_viewer_opens_is_shown(chat, model, before, data):
    model.add("Seen.")

    chat.say("Look", attachments=[upload(chat, "a.pdf", before + data, "").json()["id"]])

    assert b64decode(sent(model)[1]["source"]["data"]) == data


def test_a_library_that_is_missing_is_named(chat, monkeypatch, caplog):
    monkeypatch.setattr("kizuna_tools.extras.find_spec", lambda name: None if name == "mammoth" else name)

    assert "kizuna-tools[files]" in upload(chat, "a.docx", TEXTS["docx"][2], "").json()["note"]
    assert "needs mammoth" in caplog.text


def test_a_file_is_read_once_and_is_the_same_in_every_turn(chat, model, monkeypatch):
    file = upload(chat, "a.heic", PHOTOS["heic"], "").json()
    monkeypatch.delattr(files, "read")
    model.add("One.", "Two.")

    assert (chat.say("Look", attachments=[file["id"]]).text, chat.say("Again").text) == ("One.", "Two.")

    first, second = (request["messages"][0]["content"][1]["source"] for request in model.requests)
    assert (first, first["media_type"]) == (second, "image/jpeg")


def test_a_file_that_an_earlier_release_stored_is_read_when_it_is_sent(chat, model):
    file = upload(chat, "a.csv", TABLES["windows"][2], EXCEL).json()
    AttachmentReading.objects.all().delete()
    model.add("Seen.")

    chat.say("Look", attachments=[file["id"]])

    assert TABLE in sent(model)[0]["text"]


@pytest.mark.slow
def test_a_file_of_the_largest_size_reaches_a_tool(chat, model):
    data = bytes(range(250)) * 80_000
    model.add(keep(f"attachment:{upload(chat, 'a.bin', data, '').json()['id']}"), "Kept.")

    card = chat.say("Keep it").rows[0]

    row = chat.answer(card, approved=True).rows[0]
    assert row["output"] == {"name": "a.bin", "sha256": sha256(data).hexdigest()}
    assert "“a.bin” is" in upload(chat, "a.bin", data + bytes(1_000_000), "").json()["detail"]
