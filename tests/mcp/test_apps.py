"""MCP Apps on the wire: who is told of pages, who can read them, and what a page is given."""

import json

import pytest
from django.core.checks import run_checks
from django.template import Context, Template

from tests.mcp import apps_site
from tests.mcp.wire import LEGACY, MODERN, VERSIONS, Wire, body

APP = "text/html;profile=mcp-app"
APPS = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": [APP]}}}
OWN, ANY, STAFF = (
    "ui://kizuna_tools/result.html",
    "ui://templates/apps/any.html",
    "ui://templates/apps/staff.html",
)


@pytest.fixture(autouse=True)
def site(settings):
    settings.ROOT_URLCONF = "tests.mcp.apps_site"
    settings.TEMPLATES = apps_site.TEMPLATES


def connect(person, capabilities=APPS, **options):
    """A client that has introduced itself, and what the server says that it can do."""
    wire = Wire(person, asks=capabilities, **options)
    if wire.version == MODERN:
        return wire, wire.result("server/discover")["capabilities"]
    client = {"name": "tests", "version": "1"}
    reply = wire.post(
        "initialize", protocolVersion=wire.version, capabilities=capabilities, clientInfo=client
    )
    if "Mcp-Session-Id" in reply:
        wire.headers["Mcp-Session-Id"] = reply["Mcp-Session-Id"]
    return wire, reply.json()["result"]["capabilities"]


@pytest.fixture
def host(alice):
    return connect(alice)[0]


def pages(wire):
    return {
        name: tool["_meta"]["ui"]["resourceUri"] for name, tool in wire.tools().items() if "_meta" in tool
    }


def given(result):
    return result.get("_meta", {}).get("kizuna_tools/result")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_client_with_the_extension_gets_pages_and_what_is_for_the_person(alice, version):
    wire, capabilities = connect(alice, version=version)
    assert capabilities.keys() == {"tools", "resources", "extensions"}
    assert wire.result("resources/read", uri=pages(wire)["pages_text"])["contents"][0]["mimeType"] == APP
    result = wire.call("pages_text")
    assert "**42**" in given(result)["markdown"]
    assert "**42**" not in json.dumps([result["content"], result["structuredContent"]])


@pytest.mark.parametrize("version", [MODERN, LEGACY])
@pytest.mark.parametrize(
    "declared", [{}, {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["a/b"]}}}]
)
def test_any_other_client_sees_none_of_it(alice, version, declared):
    assert pages(connect(alice, version=version)[0])
    wire, capabilities = connect(alice, declared, version=version)
    assert (capabilities, pages(wire)) == ({"tools": {"listChanged": False}}, {})
    assert "Mcp-Session-Id" not in wire.headers
    assert given(wire.call("pages_text")) is None
    assert wire.post("resources/read", uri=OWN).json()["error"]["code"] == -32601


def test_the_session_id_signs_nobody_in(alice):
    wire, _ = connect(alice, version=LEGACY)
    del wire.headers["Authorization"]
    assert wire.post("resources/read", uri=OWN).status_code == 401


def test_which_tools_have_a_page(host):
    found = pages(host)
    assert [found[name] for name in ("pages_text", "pages_presented", "query_data")] == [OWN] * 3
    assert found["pages_person"] == ANY
    assert found.keys().isdisjoint({"pages_unshown", "notes_list", "notes_destroy", "call_many"})
    assert [given(host.call(name)) for name in ("pages_unshown", "pages_plain")] == [None, None]


def test_a_tool_with_a_template_is_listed_beside_the_search_tools(alice):
    wire, _ = connect(alice, path="/mcp/search")
    assert (pages(wire)["pages_person"], "pages_text" in wire.tools()) == (ANY, False)
    assert given(wire.call("pages_person"))["output"]["name"] == "Ann"
    assert "pages_person" not in Wire(alice, path="/mcp/search").tools()


@pytest.mark.parametrize(("version", "code"), [(MODERN, -32602), (LEGACY, -32002)])
def test_a_page_is_only_for_those_who_are_offered_its_tool(alice, person, version, code):
    member, staff = (connect(each, version=version)[0] for each in (alice, person("boss", is_staff=True)))
    listed = [
        {each["uri"] for each in wire.result("resources/list")["resources"]} for wire in (member, staff)
    ]
    assert listed[1] - listed[0] == {STAFF}
    for uri in (STAFF, "ui://templates/admin/base.html"):
        error = member.post("resources/read", uri=uri).json()["error"]
        assert error == {"code": code, "message": "There is no such resource.", "data": {"uri": uri}}

    [page] = staff.result("resources/read", uri=STAFF)["contents"]
    assert "For anybody" in page["text"]
    assert page["_meta"]["ui"]["csp"] == {"resourceDomains": ["https://cdn.example"]}


def test_the_name_header_has_to_match_the_uri(host):
    host.headers["Mcp-Name"] = ANY
    assert host.post("resources/read", uri=OWN).status_code == 400


def test_the_librarys_page_needs_no_template_settings_and_frames_only_trusted_hosts(host, settings):
    settings.TEMPLATES, settings.KIZUNA_TOOLS = [], {"LINK_HOSTS": [".a.example", "b.example"]}
    [page] = host.result("resources/read", uri=OWN)["contents"]
    trusted = ["http://testserver", "https://a.example", "https://*.a.example", "https://b.example"]
    assert page["_meta"]["ui"]["csp"] == {"frameDomains": trusted}


def test_a_template_gets_the_whole_body_up_to_a_limit(host):
    result = host.call("pages_long")
    assert len(body(result)["numbers"]) < len(given(result)["output"]["numbers"]) == 30_000
    assert given(host.call("pages_long", {"query": {"count": 200_000}})) == {"withheld": "size"}


def test_a_table_is_cut_to_the_rows_that_fit(host):
    sql = "select repeat('x', 100) from range(10000)"
    table = given(host.call("query_data", {"tables": {}, "sql": sql}))["table"]
    assert (7000 < len(table["rows"]) < 7500, table["rowCount"]) == (True, 10_000)


@pytest.mark.parametrize("name", ["person", "renamed", "presented", "quoted", "rich", "csv"])
def test_a_hidden_field_travels_nowhere(host, name):
    result = host.call(f"pages_{name}")
    assert (result["isError"], "SECRET" in json.dumps(result)) == (False, False)
    assert given(result).get("withheld") == ("hidden" if name in ("quoted", "rich") else None)


def test_a_hidden_field_of_a_stored_outcome_travels_nowhere(host, alice):
    waiting = host.call("pages_hire", {"body": {"name": "Ann"}})
    alice.api.post(f"/tools/calls/{body(waiting)['recordId']}/answer/", {"approved": True}, format="json")
    result = host.call("pages_hire", {"body": {"name": "Ann"}})
    assert (given(waiting), given(result)["output"]["name"]) == (None, "Ann")
    assert "SECRET" not in json.dumps(result)


@pytest.mark.parametrize("source", [None, "{% if %}"])
def test_a_template_that_is_missing_or_broken_fails_a_check(settings, monkeypatch, source):
    def failed():
        settings.TEMPLATES = apps_site.TEMPLATES
        return [each.obj for each in run_checks(tags=["kizuna_tools"]) if each.id == "kizuna_tools.E026"]

    assert failed() == []
    monkeypatch.delitem(apps_site.MANUAL, "notes/count.html")
    if source:
        monkeypatch.setitem(apps_site.MANUAL, "notes/count.html", source)
    assert failed() == ["notes.count"]


@pytest.mark.parametrize("start", ["", "<!doctype html>", '\n<!DOCTYPE html><html lang="de"><HEAD>'])
def test_the_bridge_comes_before_a_templates_own_script(host, monkeypatch, start):
    own = '<script>write("<head>")</script>'
    monkeypatch.setitem(apps_site.MANUAL, "notes/count.html", start + own)
    html = host.result("resources/read", uri="ui://templates/notes/count.html")["contents"][0]["text"]
    assert html.index("var kizuna") < html.index(own)
    assert (html.lower().count("<!doctype"), html.count("<html")) == (1, 1)


def test_an_inlined_file_cannot_end_its_element(settings, tmp_path):
    settings.STATICFILES_DIRS = [tmp_path]
    (tmp_path / "a.js").write_text('if (a < b) say("</SCRIPT></style>")')
    written = Template('{% load kizuna_tools %}{% kizuna_inline "a.js" %}').render(Context())
    assert written == r'if (a < b) say("\x3C/SCRIPT><\/style>")'
