"""Where `query_data` is offered, and input as models write it."""

import json

import pytest

from kizuna_tools import Toolset
from kizuna_tools.assistant.testing import ScriptedModel
from kizuna_tools.calls import builtin
from tests.assistant.chat import Chat
from tests.calls.query_data.views import answering, listed, stock
from tests.mcp.wire import body, status

COUNT = {"tables": {"t": {"name": "things_list"}}, "sql": "select count(*) from t;"}


def offered(site, chat=None):
    with ScriptedModel("Hello.").standing_in(site.assistant) as model:
        (chat or Chat(site.person.api)).say("Hello")
    return [tool["name"] for tool in model.requests[0].get("tools", ())]


@pytest.mark.parametrize(
    ("toolset", "is_offered"),
    [
        (Toolset("things.list"), True),
        (Toolset("things.create"), False),
        (Toolset("things", exclude=["query_data"]), False),
    ],
)
def test_it_is_offered_where_it_has_a_read_and_is_not_excluded(site, toolset, is_offered):
    site(listed(), toolset=toolset)
    assert ("query_data" in offered(site), "query_data" in site.wire.tools()) == (is_offered, is_offered)


def test_excluded_it_cannot_be_called_and_the_model_reads_more_of_a_table(site):
    site(listed(), toolset=Toolset("things", exclude=["query_data"]))
    assert status(site.wire.call("query_data", COUNT)) == 404
    assert "no tool named" in site.attach("n\n" + "12345\n" * 1000, "from t")["detail"]
    assert json.dumps(site.model.requests[0]["messages"]).count("12345") >= 1000


def test_an_attached_table_brings_it_to_a_chat_without_tools(site):
    site()
    assert offered(site) == []
    site.attach("a,b\n1,2\n", "from t")
    assert [tool["name"] for tool in site.model.requests[0]["tools"]] == ["query_data"]


def test_a_stored_conversation_keeps_the_tools_that_it_began_with(site, monkeypatch):
    site(listed(), toolset=Toolset("things.list"))
    chat = Chat(site.person.api)
    with monkeypatch.context() as patch:
        patch.delitem(builtin.TOOLS, "query_data")
        assert offered(site, chat) == ["things_list"]
    assert offered(site, chat) == ["things_list"]


def test_a_projects_own_tool_of_that_name_takes_its_place(site):
    site(answering([1], key="query_data"))
    assert body(site.wire.call("query_data")) == [1]
    assert "sql" not in json.dumps(site.wire.tools())


def test_it_is_listed_beside_the_search_tools_and_works_through_them(site):
    stock(3)
    site(listed(), search=True)
    assert site.wire.tools()["query_data"]["annotations"]["readOnlyHint"] is True
    assert body(site.wire.call("call_tool", {"name": "query_data", "input": COUNT}))["rows"] == [[3]]


def test_tables_may_be_json_text_or_only_a_name_and_can_be_joined(site):
    stock(3)
    site(listed())
    tables = json.dumps(
        {"a": "things.list", "b": {"name": "things_list", "input": '{"query": {"stock": 1}}'}}
    )
    result = site.wire.call("query_data", {"tables": tables, "sql": "select a.slug from a join b using (id)"})
    assert body(result)["rows"] == [["p1"]]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"sql": ""}, "needs “sql”"),
        ({"tables": ["things_list"]}, "must be an object"),
        ({"tables": {"t": {"tool": "things_list"}}}, '{"name": a tool'),
        ({"tables": {"t": "attachment:1"}}, "no attachments here"),
        ({"tables": {"t": {"name": "things_list", "input": {"query": {"stok": 1}}}}}, "Did you mean"),
        ({"sql": "select prize from t"}, 't has the columns "id" BIGINT'),
        ({"sql": "delete from t"}, "changes nothing"),
    ],
)
def test_a_mistake_is_named(site, given, says):
    site(listed())
    assert says in body(site.wire.call("query_data", COUNT | given))["detail"]
