"""The types of columns, from APIs and from files as people write them."""

from datetime import date, datetime

import pytest
from rest_framework import serializers

from kizuna_tools import files
from kizuna_tools.calls.builtin.query_data import columns
from tests.calls.query_data.views import Numbers, answering, listed, stock
from tests.catalog.views import product_serializer
from tests.files import samples


def column(*cells):
    return columns.of_sheet(files.Table("", [], ["x"], [[cell] for cell in cells], range(1, 10**6)))[0]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["12,50", "1.234,50 €", "", "1.234"], "DECIMAL(38,2)", "12.50|1234.50|None|1234"),
        (["$1,234.50", "($5.00)", "-$1", "1,234"], "DECIMAL(38,2)", "1234.50|-5.00|-1|1234"),
        (["1 234,5", "1\u202f000", "−3", "12,50-"], "DECIMAL(38,2)", "1234.5|1000|-3|-12.50"),
        (["1'234.50 CHF", "1,23,456.00", ".5", "0.125"], "DECIMAL(38,3)", "1234.50|123456.00|0.5|0.125"),
        (["１２", "1.234.567", " 7 ", 8.0, "0"], "BIGINT", "12|1234567|7|8|0"),
        ([0.1 + 0.2, "1,5"], "DECIMAL(38,1)", "0.3|1.5"),
        ([1 / 3], "DOUBLE", "0.333333333333333"),
        (["31.12.2026", "1.2.2026", "2026-03-04"], "DATE", "2026-12-31|2026-02-01|2026-03-04"),
        (["01/02/2026", "1/13/26"], "DATE", "2026-01-02|2026-01-13"),
        (["01/02/2026", "13/01/2026"], "DATE", "2026-02-01|2026-01-13"),
        (["5-Jan-26", "March 4, 2026", "2026年1月2日"], "DATE", "2026-01-05|2026-03-04|2026-01-02"),
        (["12/31/2026 1:05 PM", date(2026, 1, 1)], "TIMESTAMP", "2026-12-31 13:05:00|2026-01-01"),
        (["A\xa0B", "A B\0"], "VARCHAR", "A B|A B"),
        (["TRUE", False, ""], "BOOLEAN", "True|False|None"),
        (["00123", "456", 789.0], "VARCHAR", "00123|456|789"),
        (["4111111111111111", "+491701234567"], "VARCHAR", "4111111111111111|+491701234567"),
        (["1.2.10", "1E5", "10.0.0.1"], "VARCHAR", "1.2.10|1E5|10.0.0.1"),
    ],
)
def test_cells_as_people_write_them_have_their_types(cells, kind, values):
    found = column(*cells)
    assert (found.type, "|".join(map(str, found.values))) == (kind, values)


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        (["5", "1.234"], "“1.234” in row 2 may be 1.234 or 1234"),
        (["1,5", "2.5", "1,234"], "“1,234” in row 3 may be"),
        (["01/02/2026"], "may be 2026-02-01 or 2026-01-02"),
        (["5 €", "$5"], "mixes these units: $, €"),
        (["5", "n/a", "6"], "“n/a” in row 2 is not a number"),
        (["2026-01-01", "2026-02-30"], "“2026-02-30” in row 2 is not a date"),
    ],
)
def test_what_is_ambiguous_stays_text_and_says_why(cells, says):
    found = column(*cells)
    assert (found.type, found.values) == ("VARCHAR", cells)
    assert says in found.note


def test_the_model_is_told_why_a_column_cannot_be_added_up(site):
    site()
    content = "item;price\nTea;12,50\nJam;ask\nOat;1,25\n"
    assert "“ask” in row 3 is not a number" in site.attach(content, "select sum(price) from t")["detail"]
    assert site.attach(content, 'select sum("price.number") from t')["rows"] == [[13.75]]


def test_an_attached_table_with_a_title_and_a_total_adds_up(site):
    site()
    lines = ["Umsatz 2026", "", "Kunde;PLZ;Betrag", *["Müller;01067;1.234,50 €", "Özil;50667;0,10 €"] * 500]
    content = "\r\n".join([*lines, "Summe;;617.300,00 €"]).encode("cp1252")
    body = site.attach(content, "select Kunde, PLZ, sum(Betrag) from t group by all order by 1")
    assert body["rows"] == [["Müller", "01067", 617250], ["Özil", "50667", 50]]
    assert body["notes"] == ["These rows are totals, and are left out: 1004.", "The column “Betrag” is in €."]
    told = site.model.requests[0]["messages"][0]["content"][0]["text"]
    assert "Kunde,PLZ,Betrag\nMüller" in told
    assert "has 1001 rows" in told
    assert (len(told) < 2000, "note" in site.file) == (True, False)


def test_a_workbook_has_sheets_typed_cells_and_any_header(site):
    site()
    rows = [['a "b"', "Day", "day", "", "n"], [0.1, date(2026, 1, 2), datetime(2026, 1, 2, 3), "x", 2]]
    content = samples.xlsx(First=[["a"], [1]], Second=rows)
    assert "First, Second" in site.attach(content, "from t", "a.xlsx")["notes"][0]
    assert site.attach(content, "from t", "a.xlsx", "#Second") == {
        "columns": ['a "b"', "Day", "day_2", "column_4", "n"],
        "rows": [[0.1, "2026-01-02", "2026-01-02T03:00:00", "x", 2]],
    }


def test_an_apis_values_have_their_types_and_nested_fields_are_dotted(site, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    first = {
        "at": "2026-01-31T20:00:00Z",
        "kg": "1.250",
        "zip": "50667",
        "by": {"name": "Ann"},
        "tags": ["a"],
    }
    second = {"at": None, "kg": "99999999999999999.001", "zip": "10115", "by": None, "tags": [], "f": 0.1}
    site(answering([first, second]))
    sql = 'select max(month(at)), sum(kg), min(zip), max("by.name"), sum(len(tags)), sum(f) * 3 from t'
    assert site.rows(sql.replace("(at)", '("at")')) == [[2, "100000000000000000.251", "10115", "Ann", 1, 0.3]]


def test_the_schema_tells_a_decimal_from_text_that_looks_like_one(site):
    stock(2, price="7")
    serializer = product_serializer(
        only=["price"],
        yen=serializers.DecimalField(8, 0, source="price"),
        version=type("Version", (serializers.CharField,), {"to_representation": lambda _, n: f"1.{n + 9}"})(
            source="stock"
        ),
    )
    site(listed(Numbers, serializer))
    assert site.rows("select sum(yen), list(version) from t") == [[14, ["1.9", "1.10"]]]


def test_lists_of_objects_can_be_unnested(site):
    site(answering({"orders": [{"lines": [{"n": "0.10"}, {"n": "0.20"}]}, {"lines": []}]}))
    sql = "select sum((line->>'n')::decimal(18, 2)) from (select unnest(lines) as line from t)"
    assert site.rows(sql) == [[0.3]]
