"""The official Python and TypeScript clients, against running servers."""

import json
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from tests.mcp.node import HOME, node
from tests.mcp.wire import LEGACY, MODERN
from tests.support.programs import succeed
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

TOKEN = "t" * 40


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("mcp"), ROOT_URLCONF="tests.mcp.site") as stack:
        stack.token("alice", TOKEN)
        yield stack


@pytest.fixture(scope="module", params=["daphne", "gunicorn"])
def server(stack, request):
    return stack.daphne() if request.param == "daphne" else stack.gunicorn(workers=2)


@pytest.fixture
def notes(stack):
    stack.sql("DELETE FROM project_note")
    stack.sql("DELETE FROM kizuna_tools_toolcall")
    return lambda: [text for (text,) in stack.sql("SELECT text FROM project_note")]


@asynccontextmanager
async def connect(url, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Token {TOKEN}"}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client, http


@pytest.mark.parametrize(("mode", "version"), [("auto", MODERN), ("legacy", LEGACY)])
async def test_python_lists_calls_and_hears_progress(server, mode, version):
    heard = []

    async def hear(progress, total, message):
        heard.append(message)

    async with connect(f"{server.url}/mcp", mode=mode) as (client, _):
        assert client.protocol_version == version
        assert "notes_create" in [tool.name for tool in (await client.list_tools()).tools]
        for name in ("odd_stray", "odd_empty", "odd_deep", "odd_broken_text", "odd_large", "odd_picture"):
            assert not (await client.call_tool(name, {})).is_error, name
        missing = await client.call_tool("notes_retrieve", {"params": {"id": 0}})
        assert (missing.is_error, missing.structured_content["status"]) == (True, 404)
        assert not (await client.call_tool("odd_large_with_progress", {}, progress_callback=hear)).is_error
    assert heard == ["Nearly"]


@pytest.mark.parametrize(("action", "saved"), [("accept", ["Milk"]), ("decline", [])])
async def test_python_asks_the_person(server, notes, action, saved):
    questions = []

    async def ask(context, params):
        questions.append((params.message.splitlines()[0], notes()))
        return ElicitResult(action=action)

    async with connect(f"{server.url}/mcp", elicitation_callback=ask) as (client, _):
        result = await client.call_tool("notes_create", {"body": {"text": "Milk"}})
    assert questions == [("Save “Milk”?", [])]
    assert (result.is_error, notes()) == (not saved, saved)


async def test_an_older_python_client_calls_again_after_an_answer_elsewhere(server, notes):
    async with connect(f"{server.url}/mcp", mode="legacy") as (client, http):
        first, second = [await client.call_tool("notes_create", {"body": {"text": "Milk"}}) for _ in range(2)]
        waiting = first.structured_content["body"]
        assert waiting["approvalUrl"] == f"{server.url}/tools/approvals/{waiting['recordId']}/"
        assert (second.structured_content["body"], notes()) == (waiting, [])

        await http.post(f"{server.url}/tools/calls/{waiting['recordId']}/answer/", json={"approved": True})
        outcome = await client.call_tool("notes_create", {"body": {"text": "Milk"}})
    assert (outcome.structured_content["status"], notes()) == (201, ["Milk"])


@pytest.mark.parametrize("era", ["modern", "legacy", "sdk-1"])
def test_typescript(server, notes, era):
    script = Path(__file__).with_name("client.mjs").read_text()
    command = [node(), "--input-type=module", "-", era, f"{server.url}/mcp", TOKEN]
    seen = json.loads(succeed(*command, input=script, cwd=HOME, timeout=60))
    assert "notes_create" in seen["names"]
    assert (seen["stray"]["isError"], seen["missing"]["isError"]) == (False, True)
    if era == "modern":
        assert (len(seen["questions"]), notes()) == (1, [era])
    else:
        assert (seen["saved"]["structuredContent"]["body"]["state"], notes()) == ("needs-approval", [])
