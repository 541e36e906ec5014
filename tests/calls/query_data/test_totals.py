"""A sheet's own totals are not counted with its rows."""

import pytest

from kizuna_tools import files
from kizuna_tools.calls.builtin.query_data import totals
from tests.files import samples

SUM = "select count(*), sum(price) from t"


def find(text):
    """Rows are parted by "|", and are numbered from 2."""
    rows = [row.split(";") for row in text.split("|")]
    return totals.find(files.Table("", [], [], rows, range(2, len(rows) + 2)))


@pytest.mark.parametrize(
    ("rows", "found"),
    [
        ("a;1|b;2|Subtotal;3|c;4|Subtotal;4|Grand total:;7", [4, 6, 7]),
        (
            "N;a;1|N;b;2|N Total;;3|S;c;4|S Total;;4|EU Total;;7|W;d;5|Total for W;;5|Total;;12",
            [4, 6, 7, 9, 10],
        ),
        ("a;10|b;20|Subtotal;30|Tax;3|Total;33", [4, 6]),
        ("a;1.200,50 €|b;(0,50 €)|Nord Ergebnis;1.200 €|Gesamtergebnis;1.200,00 €", [4, 5]),
        ("a;1,200|b;300|東京 小計;1,500|合計;1,500", [4, 5]),
        ("2025;1;4|2026;2;6|SUM;3;5", [4]),
        ("a;1|b;2|;3", [4]),
        ("a;1|b;2|Dim sum;3|Totally;6|Gesamtschule;12", []),
        ("1;1|2;2|3;3", []),
        ("N;1|;2|S;5|;9", []),
        ("Total Gym|Total", []),
    ],
)
def test_a_total_is_known_by_its_label_and_its_sum(rows, found):
    assert find(rows) == (found, [])


@pytest.mark.parametrize(
    ("rows", "found", "unclear"),
    [
        ("Shell;1|BP;2|Total;9", [], [4]),
        ("Total;3|a;1|b;2", [], [2]),
        ("Mat;1;5|Total Gym;1;30", [], [3]),
        ("a;1|b;2|;3|c;4|d;5|;9|Total;12", [8], [4, 7]),
        ("a;0.33|b;0.33|Subtotal;0.67|c;1|Subtotal;1", [6], [4]),
    ],
)
def test_a_row_with_only_the_label_or_only_the_sum_is_unclear(rows, found, unclear):
    assert find(rows) == (found, unclear)


def test_a_workbook_with_subtotals_adds_up_as_one_without(site):
    site()
    rows = [["a", 0.1], ["b", 1 / 3], ["Subtotal", 0.1 + 1 / 3], [], ["c", 2 / 3], ["Total", 1.1]]
    body = site.attach(samples.xlsx(Sheet=[["item", "price"], *rows]), SUM, "a.xlsx")
    assert body["rows"] == [[3, pytest.approx(1.1)]]
    assert body["notes"] == site.events.rows[0]["output"]["notes"]
    assert body["notes"] == ["These rows are totals, and are left out: 4, 7."]


def test_an_unclear_row_ends_the_query_until_the_model_settles_it(site):
    site()
    content = "item,price\nShell,1\nSubtotal,1\nTotal,9\n"
    assert "may be totals: 4.\nRow 4: Total, 9\n" in site.attach(content, SUM)["detail"]
    assert "“totals” must be" in site.attach(content, SUM, totals=[40])["detail"]
    sums = [site.attach(content, SUM, totals=given)["rows"] for given in ([], [4], False)]
    assert sums == [[[2, 10]], [[1, 1]], [[3, 11]]]
