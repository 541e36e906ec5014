from uuid import uuid4

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import path
from jsonschema import Draft202012Validator
from rest_framework import viewsets

from kizuna_tools import expose
from kizuna_tools.calls import builtin
from kizuna_tools.mcp import MCPView
from tests.mcp.wire import LEGACY, VERSIONS, Wire, status
from tests.project.models import Note
from tests.project.views import NoteSerializer
from tests.support.examples import route

HELLO = {"capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}


def test_discovery_gives_the_name_and_both_sets_of_instructions(alice, settings):
    settings.KIZUNA_TOOLS = {"MCP_NAME": "Notebook", "MCP_INSTRUCTIONS": "Be brief."}
    found = Wire(alice, path="/mcp/notes").result("server/discover")
    assert found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "Notebook"
    assert found["instructions"] == "Be brief.\n\nNotes are private."
    assert found["supportedVersions"] == ["2026-07-28"]
    assert list(found["capabilities"]) == ["tools"]


@pytest.mark.parametrize(
    ("asked", "given"), [*((each, each) for each in VERSIONS[1:]), ("1999-01-01", LEGACY)]
)
def test_the_handshake_agrees_on_a_version_and_starts_no_session(alice, asked, given):
    response = Wire(alice, version="2025-03-26").post("initialize", protocolVersion=asked, **HELLO)
    assert response.json()["result"]["protocolVersion"] == given
    assert response.json()["result"]["serverInfo"]["name"] == "kizuna_tools"
    assert "Mcp-Session-Id" not in response


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_the_list_is_the_tools_api_s_list(alice, version, path):
    parts = ("name", "title", "description", "inputSchema")
    tools = Wire(alice, version=version, path=path).tools()
    listed = [tool for name, tool in tools.items() if name not in builtin.TOOLS]
    same = alice.api.get("/tools/").json()["tools"]
    assert [[tool[part] for part in parts] for tool in listed] == [[t[part] for part in parts] for t in same]


def test_hints_follow_the_method(alice):
    tools = Wire(alice).tools()

    def hints(name):
        return {hint for hint, value in tools[name]["annotations"].items() if value is True}

    assert hints("notes_list") == {"readOnlyHint", "idempotentHint"}
    assert hints("notes_create") == set()
    assert hints("notes_destroy") == {"destructiveHint", "idempotentHint"}


def test_an_output_schema_describes_the_body_without_demanding_it(alice):
    schema = Wire(alice).tools()["notes_retrieve"]["outputSchema"]
    assert list(schema["properties"]["body"]["anyOf"][0]["properties"]) == ["id", "text", "pinned"]
    assert Draft202012Validator(schema).is_valid({"status": 200, "body": "anything"})
    assert not Draft202012Validator(schema).is_valid({"id": 1})


def test_pages_add_up_to_the_whole_list(alice):
    client = Wire(alice, path="/mcp/paged")
    pages = [client.result("tools/list")]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(client.result("tools/list", cursor=cursor))
    assert {len(page["tools"]) for page in pages[:-1]} == {7}
    assert [tool["name"] for page in pages for tool in page["tools"]] == list(Wire(alice).tools())


def test_a_made_up_cursor_is_refused(alice):
    assert Wire(alice).post("tools/list", cursor="7").json()["error"]["code"] == -32602


def test_hide_forbidden_lists_each_person_s_own_tools(alice, person):
    staff = person("staff", is_staff=True)
    offered = ["odd_staff" in Wire(each, path="/mcp/mine").tools() for each in (alice, staff, alice)]
    assert offered == [False, True, False]
    assert Wire(alice, path="/mcp/mine").result("tools/list")["cacheScope"] == "private"


def test_one_person_s_schema_is_not_kept_for_the_next(alice, person):
    def fields(who):
        return list(Wire(who).tools()["posts_create"]["inputSchema"]["properties"]["body"]["properties"])

    staff = person("staff", is_staff=True)
    assert [fields(alice), fields(staff), fields(alice)] == [["text"], ["text", "rank"], ["text"]]


def test_filters_that_depend_on_the_person_are_looked_for_once_for_each(alice, person, settings, monkeypatch):
    asked = []

    @expose("list", group="own")
    class OwnNotes(viewsets.ReadOnlyModelViewSet):
        serializer_class = NoteSerializer

        def get_queryset(self):
            asked.append(user := self.request.user)
            owner = user.is_staff and self.request.query_params.get("owner")
            return Note.objects.filter(owner=owner or user.pk)

    def has_filter(who):
        schema = Wire(who, headers={"X-Request-ID": uuid4().hex}).tools()["own_list"]["inputSchema"]
        return "owner" in schema["properties"].get("query", {}).get("properties", {})

    route(settings, path("own/", OwnNotes.as_view({"get": "list"})), path("mcp", MCPView.as_view()))
    monkeypatch.setattr("kizuna_tools.calls.toolset.REQUEST_SECONDS", float("inf"))
    people = [person("staff", is_staff=True), alice]
    assert list(map(has_filter, people)) == [True, False]
    asked.clear()
    assert (list(map(has_filter, people)), asked) == ([True, False], [])


def test_each_language_gets_its_own_titles(person):
    staff = person("staff", is_staff=True)
    clients = [Wire(staff, headers={"Accept-Language": each}) for each in ("de", "en", "de")]
    assert [client.tools()["odd_staff"]["title"] for client in clients] == ["Ja", "Yes", "Ja"]


def test_a_warm_list_queries_only_for_the_person(alice):
    Wire(alice).tools()
    with CaptureQueriesContext(connection) as queries:
        Wire(alice).tools()
    assert sum("SAVEPOINT" not in query["sql"] for query in queries) == 1


def test_a_narrow_endpoint_lists_and_calls_only_its_toolset(alice):
    client = Wire(alice, path="/mcp/notes")
    assert {name.partition("_")[0] for name in client.tools().keys() - builtin.TOOLS} == {"notes"}
    assert status(client.call("jobs_plain")) == 404


def test_a_list_in_place_of_a_toolset_fails_at_start():
    with pytest.raises(ImproperlyConfigured, match="needs a toolset"):
        MCPView.as_view(toolset=["notes"])
