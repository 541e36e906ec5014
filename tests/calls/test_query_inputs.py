"""Imports by `call_many`, from spreadsheets as people keep them."""

import json
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import include, path
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.assistant.chat import Chat, results
from tests.assistant.test_batches import send, yes
from tests.calls.query_data.conftest import declarations, serve, site  # noqa: F401
from tests.calls.query_data.views import answering, listed, stock
from tests.catalog.views import product_serializer
from tests.files import samples
from tests.shop.models import Product

SLUG_AND_TITLE = 'select slug as "body.slug", title as "body.title" from t'


@pytest.fixture
def run(site):  # noqa: F811
    """Attach a file, and say yes to what the SQL makes of it. Gives the first card's rows and the summary."""
    site(listed(None, product_serializer(only=["id", "slug", "title", "price", "stock", "colour", "owner"])))

    def run(content, sql, tool="things_create", **tables):
        chat = Chat(site.person.api)
        name, data = ("a.csv", content.encode()) if isinstance(content, str) else ("a.xlsx", content)
        upload = {"file": SimpleUploadedFile(name, data)}
        id = chat.api.post(f"{chat.url}attachments/", upload, format="multipart").json()["id"]
        call = {"name": tool, "tables": {"t": f"attachment:{id}", **tables}, "sql": sql}
        with ScriptedModel(tool_use("call_many", call), "Done.").standing_in(site.assistant) as model:
            rows = chat.say("Import this", attachments=[id]).rows
            if waiting := [row for row in rows if row["state"] == "needs-approval"]:
                send(chat, yes(waiting))
        return rows, json.loads(results(model.requests[-1])[0]["content"])["body"]

    return run


def stored(*fields):
    return list(Product.objects.values_list(*fields))


@pytest.mark.parametrize("is_workbook", [False, True])
def test_rows_have_the_numbers_that_the_spreadsheet_shows(run, is_workbook):
    sheet = [[], ["Stock"], ["slug", "title", "x"], ["a", "A\nA"], ["b b", "B"], [], ["c", "C"], ["a", "D"]]
    text = "\n".join(",".join(f'"{cell}"' for cell in row) for row in sheet)
    (whole, *calls), told = run(samples.xlsx(Sheet=sheet) if is_workbook else text, SLUG_AND_TITLE)
    assert [each["row"] for each in whole["batch"]["refused"]] == [5]
    assert [row["batchRow"] for row in calls] == [4, 7, 8]
    assert ([each["rows"] for each in told["failures"]], stored("slug")) == ([[5], [8]], [("a",), ("c",)])


@pytest.mark.parametrize(
    ("sql", "numbers"),
    [
        ('select slug as "body.slug", title as "body.title" from t where slug > \'a\'', [3, 4]),
        ('select _row, slug as "body.slug", title as "body.title" from t order by slug desc', [2, 3, 4]),
        ('select min(_row) as _ROW, min(slug) "body.slug", title "body.title" from t group by title', [2, 4]),
        ('select null as _row, min(slug) "body.slug", title "body.title" from t group by title', [1, 2]),
        (
            'select _row, slug || n "body.slug", title "body.title" from t, range(2) r(n) where _row = 4',
            [1, 2],
        ),
    ],
)
def test_the_numbers_outlast_what_the_query_does(run, sql, numbers):
    (_whole, *calls), told = run("slug,title\na,X\nb,X\nc,Y\n", sql)
    assert (sorted(row["batchRow"] for row in calls), told["counts"]) == (numbers, {"done": len(numbers)})


@pytest.mark.parametrize(
    "sql",
    [
        'select distinct title as "body.slug", title as "body.title" from t',
        'select max(slug) as "body.slug", max(title) as "body.title" from t',
        f"select * from ({SLUG_AND_TITLE})",
    ],
)
def test_a_query_that_loses_the_numbers_is_told_how_to_keep_them(run, sql):
    _rows, told = run("slug,title\na,X\nb,X\n", sql)
    assert (told["detail"].startswith("Also select _row"), stored("slug")) == (True, [])


def test_the_person_and_the_model_learn_which_rows_a_join_has_dropped(run):
    stock(2)
    sql = 'select p.id as "params.id", t.stock as "body.stock" from t join p using (slug)'
    content = "slug,stock\np0,7\ntypo,8\np1,9\nTotal,24\n"
    (whole, *_calls), told = run(content, sql, "things_partial_update", p="things_list")
    assert whole["batch"]["notes"] == told["notes"]
    assert told["notes"] == [
        "These rows of the file get no call of their own: 3.",
        "t: These rows are totals, and are left out: 5.",
    ]
    assert stored("stock") == [(7,), (9,)]


def test_a_dropped_row_is_named_also_when_others_are_doubled(run):
    sql = 'select slug || n "body.slug", title "body.title" from t, range(2) r(n) where slug = \'a\''
    (whole, *_calls), _told = run("slug,title\na,A\nb,B\n", sql)
    assert whole["batch"]["notes"][0] == "These rows of the file get no call of their own: 3."


@pytest.mark.parametrize(
    "titles",
    [["1.10", "2.25"], ["31.01.2026", "1.2.2026"], ["TRUE", "false"], ["12%", "5%"], ["030 123", "1"]],
)
def test_a_field_of_text_gets_the_cell_as_it_is_written(run, titles):
    sql = 'select slug as "body.slug", title as "body.title", price as "body.price" from t'
    run("slug;title;price\na;{};1.234,50 €\nb;{};0,10 €\n".format(*titles), sql)
    assert stored("title", "price") == list(zip(titles, [Decimal("1234.50"), Decimal("0.10")], strict=True))


def test_an_empty_cell_leaves_a_new_record_its_default(run):
    sql = 'select _row, columns(* exclude (_row)) as "body.\\0" from t'
    _rows, told = run("slug,title,stock,colour,owner\na,A,,,\nb,B,5,red,\nc,,5,red,\n", sql)
    assert stored("stock", "colour", "owner") == [(0, "", None), (5, "red", None)]
    assert told["failures"][0]["error"]["body"] == {"title": ["This field is required."]}


def test_in_a_change_an_empty_cell_clears_the_field_or_is_refused(run, alice):
    first, second = stock(2)
    Product.objects.update(colour="red", owner=alice)
    sql = 'select id as "params.id", stock "body.stock", colour "body.colour", owner "body.owner" from t'
    content = f"id,stock,colour,owner\n{first.pk},5,,\n{second.pk},,b,\n"
    _rows, told = run(content, sql, "things_partial_update")
    assert stored("stock", "colour", "owner") == [(5, "", None), (1, "red", alice.pk)]
    assert told["failures"][0]["rows"] == [3]


def test_an_empty_cell_for_the_name_of_a_related_object_means_no_object(run, site, alice):  # noqa: F811
    @extend_schema_field({"oneOf": [{"type": "integer"}, {"type": "object"}]})
    class IdOrName(serializers.PrimaryKeyRelatedField):
        def to_internal_value(self, data):
            return serializers.SlugRelatedField("username", queryset=self.queryset).to_internal_value(
                data["name"]
            )

    owner = IdOrName(queryset=type(alice).objects, allow_null=True, required=False)
    site(listed(None, product_serializer(only=["slug", "title"], owner=owner)))
    sql = 'select slug "body.slug", title "body.title", who "body.owner.name" from t'
    run(f"slug,title,who\na,A,{alice.username}\nb,B,\n", sql)
    assert stored("owner") == [(alice.pk,), (None,)]


def test_a_decimal_from_a_tool_keeps_its_zeros_in_a_field_of_text(run, site):  # noqa: F811
    versions = answering([{"v": "1.10"}, {"v": "2.00"}], key="versions_list")
    site(path("v/", include([versions])), listed(None, product_serializer(only=["slug", "title"])))
    sql = 'select null as _row, \'p\' || v::int "body.slug", v "body.title" from v'
    run("a,b\n1,2\n", sql, v="versions_list")
    assert stored("title") == [("1.10",), ("2.00",)]
