"""`MCPView(search=True)`: three tools in place of the list."""

import json

import pytest
from jsonschema import Draft202012Validator

from kizuna_tools.calls import builtin
from kizuna_tools.models import ToolCall
from tests.mcp.wire import LEGACY, MODERN, Wire, body, saying, status, text
from tests.project.models import Note
from tests.support.calls import answer, effects

SAVE = {"name": "notes_create", "input": {"body": {"text": "Tea"}}}


def searching(person, path="/mcp/search", **options):
    return Wire(person, path=path, **options)


def names(result):
    return [each["name"] for each in body(result)["tools"]]


def test_the_list_is_short_and_says_what_there_is(alice):
    tools = searching(alice).tools()
    assert list(tools) == ["call_tool", "describe_tool", "search_tools", *builtin.TOOLS]
    assert "notes" in tools["search_tools"]["description"]
    assert [tool["annotations"]["readOnlyHint"] for tool in tools.values()][:3] == [False, True, True]
    assert "search_tools" in searching(alice).result("server/discover")["instructions"]
    for tool in tools.values():
        Draft202012Validator.check_schema(tool["inputSchema"])


@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_a_tool_is_found_described_and_called(alice, version):
    Note.objects.create(owner=alice, text="Tea")
    client = searching(alice, version=version)
    found = client.call("search_tools", {"query": "Which notes do I have?", "limit": "3"})
    assert (names(found)[0], len(names(found))) == ("notes_list", 3)
    assert "Schema" not in text(found)
    described = body(client.call("describe_tool", {"name": "notes_list"}))
    assert "fields:string[]" in described["input"]
    assert body(client.call("call_tool", {"name": "notes_list"}))[0]["text"] == "Tea"


def test_the_question_and_the_row_name_the_real_tool(alice):
    client = searching(alice, asks=True)
    question = client.call("call_tool", SAVE)
    assert question["inputRequests"]["approval"]["params"]["message"].startswith("Save “Tea”?")
    assert (ToolCall.objects.get().key, Note.objects.count()) == ("notes.create", 0)
    assert status(client.call("call_tool", SAVE, **saying("accept", question))) == 201


def test_a_repeat_finds_its_call_also_with_its_input_as_json_text(alice):
    client = searching(alice)
    answer(alice, body(client.call("call_tool", SAVE))["recordId"])
    assert status(client.call("call_tool", {**SAVE, "input": json.dumps(SAVE["input"])})) == 201
    assert Note.objects.count() == 1


def test_a_tool_outside_the_toolset_cannot_be_found_described_or_called(alice):
    client = searching(alice, "/mcp/search/notes")
    assert names(client.call("search_tools", {"query": "jobs_plain"})) == []
    assert [status(client.call(each, {"name": "jobs_plain"})) for each in ("describe_tool", "call_tool")] == [
        404
    ] * 2
    assert effects() == []


def test_a_forbidden_tool_is_hidden_and_refused(alice, person):
    def finds(who):
        return "odd_staff" in names(searching(who).call("search_tools", {"query": "staff"}))

    assert [finds(person("staff", is_staff=True)), finds(alice)] == [True, False]
    assert status(searching(alice).call("describe_tool", {"name": "odd_staff"})) == 404
    assert status(searching(alice).call("call_tool", {"name": "odd_staff"})) == 403


@pytest.mark.parametrize(
    ("name", "input", "says"),
    [
        ("search_tools", {}, "needs “query”"),
        ("search_tools", {"querry": "notes"}, "Did you mean “query”"),
        ("search_tools", {"query": "notes", "limit": 0}, "from 1 to 25"),
        ("call_tool", {"name": "notes_create", "body": {"text": "Tea"}}, "goes inside “input”"),
        ("call_tool", {"name": ["notes_list"]}, "needs “name”"),
        ("call_tool", {"name": "call_tool", "input": SAVE}, "no tool named “call_tool”"),
        ("describe_tool", {"name": "notes_lst"}, "Did you mean notes_list"),
    ],
)
def test_a_mistake_is_named(alice, name, input, says):
    result = searching(alice).call(name, input)
    assert result["isError"]
    assert says in text(result)


def test_an_ordinary_endpoint_has_no_such_tools(alice):
    assert status(Wire(alice).call("call_tool", {"name": "notes_list"})) == 404
