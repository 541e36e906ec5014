"""The official Python and TypeScript clients, against running servers."""

import asyncio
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
from tests.support.programs import eventually, succeed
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


def slow_jobs(count):
    inputs = [{"body": {"name": f"job {number}", "seconds": 0.3}} for number in range(count)]
    return {"name": "jobs_gated", "inputs": inputs}


async def test_python_asks_once_about_a_batch_and_hears_its_progress(server, notes):
    questions, heard = [], []

    async def ask(context, params):
        questions.append(params.message)
        return ElicitResult(action="accept")

    async def hear(progress, total, message):
        heard.append(message or "")

    async with connect(f"{server.url}/mcp", elicitation_callback=ask) as (client, _):
        result = await client.call_tool("call_many", slow_jobs(4), progress_callback=hear)
    [question] = questions
    assert all(f"job {number}" in question for number in range(4))
    assert result.structured_content["body"]["counts"] == {"done": 4}
    assert any(message.endswith("of 4 calls have ended") for message in heard)


async def test_python_cancels_a_batch_and_learns_what_ran_by_calling_again(server, stack, notes):
    async def accept(context, params):
        return ElicitResult(action="accept")

    def states():
        return [state for (state,) in stack.sql("SELECT state FROM kizuna_tools_toolcall")]

    async with connect(f"{server.url}/mcp", elicitation_callback=accept) as (client, _):
        calling = asyncio.create_task(client.call_tool("call_many", slow_jobs(40)))
        await asyncio.to_thread(eventually, lambda: states().count("done") > 2)
        calling.cancel()
        await asyncio.to_thread(eventually, lambda: set(states()) <= {"done", "declined"})
        outcome = await client.call_tool("call_many", slow_jobs(40))
    ran = states().count("done")
    assert outcome.structured_content["body"]["counts"] == {"done": ran, "declined": 40 - ran}


async def test_an_older_python_client_calls_again_after_a_batch_is_answered_elsewhere(server, notes):
    input = {"name": "notes_create", "inputs": [{"body": {"text": text}} for text in ("Milk", "Tea")]}
    async with connect(f"{server.url}/mcp", mode="legacy") as (client, http):
        waiting = (await client.call_tool("call_many", input)).structured_content["body"]
        calls = (await http.get(f"{server.url}/tools/calls/?batch={waiting['batchId']}")).json()["results"]
        answers = [{"recordId": call["recordId"], "approved": True} for call in calls]
        await http.post(f"{server.url}/tools/calls/answer/", json={"answers": answers})
        outcome = await client.call_tool("call_many", input)
    assert (outcome.structured_content["body"]["counts"], notes()) == ({"done": 2}, ["Milk", "Tea"])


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
