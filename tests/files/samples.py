"""Files as people's programs save them."""

import csv
import zipfile
from html import escape
from io import BytesIO, StringIO

from PIL import Image
from pypdf import PdfWriter

RED, BLUE = (255, 0, 0), (0, 0, 255)


def saved(save, *args, **options):
    save(file := BytesIO(), *args, **options)
    return file.getvalue()


def drawing(size=(64, 32)):
    """Red on the left and blue on the right."""
    image = Image.new("RGB", size, BLUE)
    image.paste(RED, (0, 0, size[0] // 2, size[1]))
    return image


def picture(format, image=None, orientation=None, **options):
    if orientation:
        options["exif"] = exif = Image.Exif()
        exif[0x0112] = orientation
    return saved((image or drawing()).save, format, **options)


def pdf(title="", size=0, **encryption):
    (writer := PdfWriter()).add_blank_page(100, 100)
    writer.add_metadata({"/Title": title})
    writer.add_attachment("filling", bytes(size))
    if encryption:
        writer.encrypt(algorithm="AES-128", **encryption)
    return saved(writer.write)


def csv_text(rows, **dialect):
    csv.writer(text := StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def xlsx(rows=(), **sheets):
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    for name, each in (sheets or {"Sheet1": rows}).items():
        sheet = workbook.create_sheet(name)
        for row in each:
            sheet.append(row)
    return saved(workbook.save)


def xls(rows):
    import xlwt

    sheet = (workbook := xlwt.Workbook()).add_sheet("Sheet1")
    day = xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            sheet.write(y, x, cell, *([day] if hasattr(cell, "year") else []))
    return saved(workbook.save)


def ods(rows):
    from odf import opendocument, table, text

    workbook = opendocument.OpenDocumentSpreadsheet()
    workbook.spreadsheet.addElement(sheet := table.Table(name="Sheet1"))
    for row in rows:
        sheet.addElement(line := table.TableRow())
        for value in row:
            if isinstance(value, str):
                cell = table.TableCell(valuetype="string")
            elif hasattr(value, "year"):
                cell = table.TableCell(valuetype="date", datevalue=str(value))
            else:
                cell = table.TableCell(valuetype="float", value=value)
            cell.addElement(text.P(text=str(value)))
            line.addElement(cell)
    return saved(workbook.save)


def paragraph(text):
    runs = "<w:br/>".join(f"<w:t>{escape(line)}</w:t>" for line in text.split("\n"))
    return f"<w:p><w:r>{runs}</w:r></w:p>"


PICTURE = (
    '<w:p><w:r><w:pict><v:imagedata xmlns:v="urn:schemas-microsoft-com:vml" r:id="a" '
    'xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"/></w:pict></w:r></w:p>'
)
RELATIONSHIPS = (
    '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    '<Relationship Id="a" Type="image" Target="a.png"/></Relationships>'
)


def docx(body):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    document = f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'
    return zipped({"word/document.xml": document, "word/_rels/document.xml.rels": RELATIONSHIPS})


def zipped(parts):
    with zipfile.ZipFile(file := BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def rewritten(data, part, change):
    """An archive with one of its parts changed."""
    archive = zipfile.ZipFile(BytesIO(data))
    parts = {name: archive.read(name) for name in archive.namelist()}
    return zipped({**parts, part: change(parts[part])})
