"""Every provider, through every kind of client, gives the same for the same script."""

import asyncio
import json

import anthropic
import httpx2
import pytest

from kizuna_tools.assistant.providers import ModelError, ReplyProgress, StopReason, Usage, text_of
from kizuna_tools.assistant.testing import (
    Failure,
    Pause,
    Reply,
    ScriptedChatModel,
    ScriptedModel,
    text,
    thinking,
    tool_use,
)
from tests.assistant.providers.asking import PNG, TOOL, ask, assistant, result, user

APIS = {"messages": ScriptedModel, "chat": ScriptedChatModel}


@pytest.fixture(params=APIS)
def api(request):
    model = APIS[request.param]()
    yield model, {"model": model.model()} if request.param == "chat" else {"client": model.async_client()}
    assert not model.refused


@pytest.fixture(params=["environment", "async", "sync", "sync with connections", "openai-chat"])
def connect(request, monkeypatch):
    """The arguments for a server at a URL, in each way that a project can give them."""

    def arguments(url):
        sample = {"api_key": "sample", "base_url": url}
        for vendor, base in (("ANTHROPIC", url), ("OPENAI", url.removesuffix("/v1") + "/v1")):
            monkeypatch.setenv(f"{vendor}_API_KEY", "sample")
            monkeypatch.setenv(f"{vendor}_BASE_URL", base)
        return {
            "environment": dict,
            "async": lambda: {"client": anthropic.AsyncAnthropic(**sample)},
            "sync": lambda: {"client": anthropic.Anthropic(**sample)},
            "sync with connections": lambda: {
                "client": anthropic.Anthropic(**sample, timeout=0.3, http_client=httpx2.Client())
            },
            "openai-chat": lambda: {"model": "openai-chat:local"},
        }[request.param]()

    arguments.kind = request.param
    arguments.model = ScriptedChatModel() if request.param == "openai-chat" else ScriptedModel()
    return arguments


async def failure_of(arguments, **options):
    with pytest.raises(ModelError) as raised:
        await ask(arguments, **options)
    return raised.value.code


async def test_text_and_thinking_stream_and_the_whole_reply_is_taken_back(api):
    model, arguments = api
    model.add([thinking("Look first."), "One moment.", tool_use("notes_list", {"q": "é"})], "None.")
    said, thought = [], []

    reply = await ask(arguments, progress=ReplyProgress(said.append, thought.append))
    [call] = reply.calls
    last = await ask(arguments, user("Hi"), assistant(*reply.content), user(result(call), "And?"))

    assert (said, thought) == (["One ", "moment."], ["Look ", "first."])
    assert (reply.stop_reason, call["name"], call["input"]) == (StopReason.CALLS, "notes_list", {"q": "é"})
    assert (last.stop_reason, text_of(last.content)) == (StopReason.DONE, "None.")
    assert "Be brief." in json.dumps(model.requests[-1])


async def test_cached_tokens_are_counted_once(api):
    model, arguments = api
    model.add(Reply("Hi.", usage={"input_tokens": 10, "output_tokens": 20, "cache_read_input_tokens": 300}))

    await ask(arguments, progress=(progress := ReplyProgress()))

    assert progress.usage == Usage(10, 20, 300, 0)


@pytest.mark.parametrize(("sent", "reason"), [("max_tokens", "cut-off"), ("refusal", "refused")])
async def test_a_reply_that_was_ended_early_has_its_text_and_no_call(api, sent, reason):
    model, arguments = api
    model.add(Reply(thinking("Hm."), "Saving.", tool_use("notes_list", '{"q": "cu'), stop_reason=sent))

    reply = await ask(arguments)

    assert (reply.stop_reason, reply.content) == (reason, [text("Saving.")])


async def test_a_stream_that_ends_without_a_reason_runs_no_call(api):
    model, arguments = api
    model.add(Reply("Saving.", tool_use("notes_list"), stop_reason=None))

    assert await failure_of(arguments) == "unreachable"


@pytest.mark.parametrize(
    "input",
    [
        '{"password": "hunter2"]',
        '["hunter2"]',
        '{"n": NaN}',
        '{"n": -1e999}',
        '{"a":' * 600 + "1" + "}" * 600,
    ],
    ids=len,
)
async def test_input_that_is_no_object_is_marked_and_is_quoted_nowhere(api, input, caplog):
    model, arguments = api
    model.add(tool_use("notes_list", input))

    [call] = (await ask(arguments)).calls

    assert (call["input"], "could not be read" in call["fault"]) == ({}, True)
    assert "hunter2" not in caplog.text + json.dumps(call)


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (Failure(), "broken"),
        (Failure("authentication_error"), "misconfigured"),
        (Failure("billing_error"), "no-credit"),
        (Failure("invalid_request_error", "Your credit balance is too low."), "no-credit"),
        (Failure("invalid_request_error", "You have reached your specified API usage limits."), "no-credit"),
        (Failure("invalid_request_error", "prompt is too long: 200001 tokens"), "too-long"),
        (Failure("invalid_request_error"), "rejected"),
        (Failure("overloaded_error"), "overloaded"),
        (Failure("rate_limit_error"), "rate-limited"),
        (Failure("request_too_large"), "too-long"),
    ],
)
async def test_an_error_before_or_during_the_reply_names_its_cause(api, failure, code):
    model, arguments = api
    model.add(failure, Reply("Half ", failure))

    assert [await failure_of(arguments), await failure_of(arguments)] == [code, code]


async def test_half_a_surrogate_pair_is_replaced_coming_and_going(api):
    model, arguments = api
    model.add(["Oh \ud83d no", tool_use("notes_list", {"q": "\udc00"})])
    progress = ReplyProgress()

    reply = await ask(arguments, user("Stored \ud83d earlier"), progress=progress)

    assert progress.text == text_of(reply.content) == "Oh \ufffd no"
    assert reply.calls[0]["input"] == {"q": "\ufffd"}
    assert "Stored \\ufffd earlier" in json.dumps(model.requests[0])


async def test_a_picture_is_sent_and_one_of_another_type_is_named(api):
    model, arguments = api
    model.add("Seen.")
    call, tiff = tool_use("notes_list"), {**PNG, "source": {**PNG["source"], "media_type": "image/tiff"}}

    await ask(arguments, user("Look", PNG), assistant(call), user(result(call, [text("A file."), PNG, tiff])))

    sent = json.dumps(model.requests[0])
    assert sent.count(PNG["source"]["data"]) == 2
    assert "A file of type image/tiff is here" in sent


async def test_limits_that_break_a_servers_grammar_are_put_in_words(api):
    model, arguments = api
    model.add("Fine.")
    fields = {
        "pattern": {"type": "string", "maxLength": 2000, "pattern": r"\d+", "description": "A code."},
        "id": {"type": "integer", "minimum": 0, "maximum": 2**63 - 1},
        "tags": {"type": "array", "maxItems": 5},
        "extra": {"type": "object", "properties": {"any": True}, "additionalProperties": False},
    }
    tool = {**TOOL, "input_schema": {"type": "object", "properties": fields}}

    await ask({"model": "smol", **arguments}, tools=[tool])

    [sent] = model.requests[0]["tools"]
    assert (sent.get("input_schema") or sent["function"]["parameters"])["properties"] == {
        "pattern": {"type": "string", "description": r"A code. (maxLength: 2000, pattern: \d+)"},
        "id": {"type": "integer", "minimum": 0, "description": f"(maximum: {2**63 - 1})"},
        "tags": {"type": "array", "maxItems": 5, "items": {}},
        "extra": {"type": "object", "properties": {"any": {}}, "additionalProperties": False},
    }


async def test_a_history_can_pass_from_one_provider_to_the_other():
    claude, other = ScriptedModel(), ScriptedChatModel()
    claude.add([thinking("Mine."), tool_use("notes_list")], "Done.")
    other.add([thinking("Theirs."), tool_use("notes_list", id="functions.notes_list:0")])
    history = [user("Hi")]

    for arguments in ({"client": claude.async_client()}, {"model": other.model()}):
        reply = await ask(arguments, *history)
        history += [assistant(*reply.content), user(result(reply.calls[0]))]
    await ask({"client": claude.async_client()}, *history)

    assert "Mine." not in json.dumps(other.requests[0])
    assert ["Mine." in (sent := json.dumps(claude.requests[-1])), "Theirs." in sent] == [True, False]


@pytest.mark.parametrize("name", ["notes.list", "メモ 一覧", "n" * 65])
async def test_a_name_that_the_model_made_up_does_not_spoil_the_history(name):
    model = ScriptedChatModel(tool_use(name), "Sorry.")
    [call] = (await ask({"model": model.model()})).calls

    await ask({"model": model.model()}, user("Hi"), assistant(call), user(result(call, "No such tool.")))

    assert (call["name"], model.refused) == (name, [])


async def test_calls_that_share_an_id_are_told_apart():
    model = ScriptedChatModel([tool_use("notes_list", id="call_0"), tool_use("notes_list", id="call_0")])

    assert len({call["id"] for call in (await ask({"model": model.model()})).calls}) == 2


async def test_cancelling_hangs_up_and_what_was_written_is_still_counted(connect):
    model, heard = connect.model, asyncio.Event()
    model.add(Reply("word " * 40, Pause()))
    progress = ReplyProgress(lambda text: len(progress.text) == 200 and heard.set())
    with model.serve() as url:
        asking = asyncio.create_task(ask(connect(url), progress=progress))
        await asyncio.wait_for(heard.wait(), 30)
        asking.cancel()

        assert await asyncio.to_thread(model.hung_up.wait, 10)
    assert progress.usage.output_tokens == 50
    assert progress.usage.input_tokens > 0


async def test_cancelling_before_the_headers_hangs_up_and_sends_nothing_again(connect):
    connections, asked, closed = [], asyncio.Event(), asyncio.Event()

    async def stay_silent(reader, writer):
        connections.append(await reader.readline())
        asked.set()
        await reader.read()
        closed.set()
        writer.close()

    async with await asyncio.start_server(stay_silent, "127.0.0.1", 0) as server:
        asking = asyncio.create_task(ask(connect(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")))
        await asyncio.wait_for(asked.wait(), 30)
        asking.cancel()
        await asyncio.wait_for(closed.wait(), 10)
        if connect.kind == "sync with connections":
            await asyncio.sleep(0.7)  # when the SDK would try again, after its timeout

    assert len(connections) == 1
