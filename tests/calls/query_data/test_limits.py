"""What a query cannot reach, and cannot outlast."""

import json
import threading

import pytest
from django.db import connection
from django.http import HttpResponse
from rest_framework import permissions

from kizuna_tools import ToolResponse, Toolset, expose, tool
from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from kizuna_tools.calls.builtin import query_data
from kizuna_tools.calls.builtin.query_data import tables
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, Events, until
from tests.calls.query_data.views import Cursors, answering, listed, stock
from tests.catalog.views import products, routed
from tests.files import samples
from tests.shop.models import Product
from tests.support.programs import eventually

pytestmark = pytest.mark.slow  # Each query starts a process.

PERSON = {
    "name": "Ann",
    "salary": 5,
    "api_key": "k",
    "boss": {"name": "Bo", "salary": 9},
    "team": [{"salary": 7}],
}
ENDLESS = "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n"


def test_hidden_and_secret_fields_are_absent_at_any_depth(site):
    site(answering([PERSON], hide=["salary"]))
    assert site.query("from t") == {"columns": ["name", "boss.name", "team"], "rows": [["Ann", "Bo", [{}]]]}
    assert site.error("select salary from t").endswith('"name" VARCHAR, "boss.name" VARCHAR, "team" JSON[]')


def test_a_hidden_field_is_no_column_of_an_empty_list_and_no_filter(site):
    site(listed(options={"hide": ["stock"]}))
    assert "stock" not in site.query("from t")["columns"]
    assert "hidden" in site.error("select count(*) from t", query={"stock": 3})


def test_a_cursor_over_a_hidden_field_is_followed(site):
    stock(25)
    paginator = type("ByStock", (Cursors,), {"ordering": "stock"})
    site(listed(paginator, options={"hide": ["stock"]}, filter_backends=[]))
    assert site.rows("select count(*) from t") == [[25]]


def test_a_views_file_is_a_table_without_its_hidden_columns(site):
    rows = [["name", "salary", "days"], ["Ann", 5, 2], ["Bo", 9, 3]]
    for content, kind in [(samples.csv_text(rows), "text/csv"), (samples.xlsx(rows), "application/zip")]:
        site(answering(lambda request: HttpResponse(content, kind), hide=["salary"]))  # noqa: B023
        assert site.query("from t") == {"columns": ["name", "days"], "rows": [["Ann", 2], ["Bo", 3]]}
    site(answering(lambda request: HttpResponse("salary,name\n5,Ann\n", "text/csv"), hide=["salary"]))
    assert "hidden" in site.error("from t")


def test_a_rich_result_gives_only_what_is_for_the_model(site):
    site(answering([PERSON], present=lambda body: ToolResponse([{"name": "Ann"}], markdown="Earns 5")))
    assert site.query("from t") == {"columns": ["name"], "rows": [["Ann"]]}


@pytest.mark.parametrize("toolset", [Toolset("others"), Toolset("*", exclude=["things"])])
def test_a_tool_outside_the_toolset_is_not_found(site, toolset):
    site(listed(), routed(expose(products()), "others"), toolset=toolset)
    assert "no tool named “things_list”" in site.error("from t")


def test_the_views_permissions_hold(site):
    site(listed(permission_classes=[permissions.IsAdminUser]))
    assert "permission" in site.error("from t")


@pytest.mark.parametrize(
    ("name", "input", "options"),
    [
        ("things_create", {"body": {"slug": "a", "title": "A"}}, {"approve_writes": False}),
        ("things_list", {}, {"list": tool(needs_approval=True)}),
        ("things_list", {}, {"list": tool(needs_approval=lambda request, input: True)}),
        ("things_list", {}, {"list": tool(needs_approval=lambda request, input: "query" in input)}),
    ],
)
def test_a_write_or_a_read_that_needs_a_yes_is_no_table(site, name, input, options):
    stock(15)
    site(listed(options=options))
    assert "approval" in site.error("from t", name, **input)
    assert (Product.objects.count(), ToolCall.objects.count()) == (15, 0)


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("select * from read_csv('{file}')", "disabled"),
        ("select * from read_text('{file}')", "disabled"),
        ("select * from glob('{file}')", "disabled"),
        ("copy t to '{file}'", "one SELECT"),
        ("attach '{database}'", "one SELECT"),
        ("select * from sqlite_scan('{database}', 'auth_user')", "sqlite_scan"),
        ("select * from auth_user", "does not exist"),
        ("set enable_external_access = true; select * from read_text('{file}')", "one SELECT"),
    ],
)
def test_sql_reaches_no_file_and_no_database(site, tmp_path, sql, says):
    (file := tmp_path / "private.csv").write_text("word\nunseen\n")
    site(answering([{"a": 1}]))
    assert says in site.error(sql.format(file=file, database=connection.settings_dict["NAME"]))
    assert file.read_text() == "word\nunseen\n"


@pytest.fixture
def engines(monkeypatch):
    """The processes that queries have started."""
    started, start = [], query_data.subprocess.Popen
    monkeypatch.setattr(
        query_data.subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    return started


@pytest.mark.parametrize("sql", [ENDLESS, "select levenshtein(repeat('a', 900000), repeat('b', 900000))"])
def test_sql_cannot_outlast_its_time(site, monkeypatch, engines, sql):
    monkeypatch.setattr(query_data, "SQL_SECONDS", 0.5)
    site(answering([{"a": 1}]))
    assert "did not end within 0.5 seconds" in site.error(sql)
    assert engines[0].poll() is not None


def test_sql_cannot_take_more_than_its_memory(site):
    site(answering([{"a": 1}]))
    assert "more memory" in site.error("select length(repeat('x', 2000000000))")


def test_reading_cannot_outlast_its_time_or_its_room(site, monkeypatch):
    stock(30)
    site(listed())
    monkeypatch.setattr(tables, "MAX_CELLS", 100)
    assert "too large" in site.error("select sum(price) from t")
    assert site.rows("select sum(price) from t", fields=["price"]) == [[3]]
    monkeypatch.setattr(query_data, "READ_SECONDS", 0)
    assert "not read within" in site.error("from t")


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("during", ["pages", "sql"])
def test_stop_ends_a_query(site, alice, engines, during):
    asked = threading.Event()

    def respond(request):
        asked.set()
        if during == "pages":
            return HttpResponse(status=429, headers={"Retry-After": "100"})
        return [{"a": 1}]

    site(answering(respond))
    call = tool_use("query_data", {"tables": {"t": "things_list"}, "sql": ENDLESS})
    with ScriptedModel(call).standing_in(site.assistant):
        chat = Chat(alice.api)
        stream = chat.open(prompt="Count")
        until(stream, "tool_call")
        assert asked.wait(30)
        chat.stop()
        assert Events(stream).end["state"] == "stopped"
    eventually(lambda: engines[0].returncode is not None)


def test_the_model_reads_a_bounded_result_and_the_person_gets_the_table(site, settings):
    settings.KIZUNA_TOOLS = {"MAX_CONTENT_CHARS": 1000}
    site()
    body = site.attach("n\n1\n", "select range as n, 'https://other' || '.example/' as link from range(5000)")
    output = site.events.rows[0]["output"]
    assert len(json.dumps(body)) < 1100
    assert (body["rowCount"], body["rows"][0]) == (5000, [0, "https://other.example/"])
    assert (output["types"], len(output["rows"]), output["rowCount"]) == (["number", "text"], 5000, 5000)
    # The model made this address, though a result holds it.
    links = site.person.api.post(f"{site.chat.url}links/", {"addresses": ["https://other.example/"]})
    assert links.json()["live"] == []
