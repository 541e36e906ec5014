"""What real servers do besides the plain case, and what each has to be sent."""

import json
import random
import time

import anthropic
import pytest
from pydantic_ai.models.fallback import FallbackModel

from kizuna_tools.assistant.models import DailyUsage
from kizuna_tools.assistant.providers import ModelError, ReplyProgress, get_provider, text_of
from kizuna_tools.assistant.testing import (
    Failure,
    Reply,
    ScriptedChatModel,
    ScriptedModel,
    base,
    text,
    thinking,
    tool_use,
)
from tests.assistant.chat import Chat
from tests.assistant.providers import apis
from tests.assistant.providers.asking import PNG, ask, assistant, picture, result, user

BEDROCK = {"aws_access_key": "sample", "aws_secret_key": "sample", "aws_region": "eu-west-1"}


@pytest.fixture(params=[ScriptedModel, ScriptedChatModel])
def either(request, gate, helper):
    with request.param().standing_in(helper) as model:
        yield model


async def test_the_default_models_thinking_is_shown_unless_the_options_say_otherwise():
    model, shown = ScriptedModel(responder=lambda request: [thinking("Hm."), "Yes."]), []
    for options in ({}, {"thinking": {"type": "adaptive", "display": "omitted"}}):
        progress = ReplyProgress(on_thinking=shown.append)
        await ask({"client": model.async_client(), "options": options}, progress=progress)

    assert shown == ["Hm."]


def test_a_model_that_thinks_in_silence_for_longer_than_the_timeout_is_waited_for(chat, model, helper):
    class Slow(Reply):
        def steps(self, request):
            for step in super().steps(request):
                yield step
                if step["type"] == "content_block_start" and step["index"] == 0:
                    yield from [0.1, {"type": "ping"}] * 15

    model.add("Warmed up.", "Done.")
    chat.say("Hi")
    model.as_sent = lambda reply, request: Slow(thinking(""), "Done.")
    helper.timeout, began = 1, time.monotonic()

    assert chat.say("Think").text == "Done."
    assert time.monotonic() - began > 1.4


async def test_the_stand_in_refuses_a_change_under_unscripted_thinking_and_names_a_picture_too_large():
    model = ScriptedModel("One.")
    arguments = {"client": model.async_client()}
    reply = await ask(arguments, user("Hi"))
    wide = {**PNG, "source": {**PNG["source"], "data": picture(8001, 1)}}

    with pytest.raises(ModelError, match="bound to a different conversation"):
        await ask(arguments, user("Hello"), assistant(*reply.content), user("And?"))
    with pytest.raises(ModelError, match=r"\['messages.0.content.1'\]"):
        await ask(arguments, user(PNG, wide))


@pytest.mark.parametrize("api", [ScriptedModel, ScriptedChatModel])
async def test_a_history_with_odd_ids_blank_text_and_late_results_is_made_valid(api):
    model, history = api("Fine."), [user("Hi")]
    for n, id in enumerate(["c" * 46, "c" * 45 + "d", "a.b", "a:b", "same", "same", "x" * 200]):
        call = tool_use("notes_list", id=id)
        history += [assistant(text(" "), call), user("And?", result(call, f"result {n}"))]

    await ask({"model": model.model()} if model.path else {"client": model.async_client()}, *history)

    assert json.dumps(model.requests[0]).count("result ") == 7


def test_a_malformed_call_goes_back_to_the_model_as_its_error(either, alice):
    either.add([tool_use("memos_list", '{"query": {},}'), tool_use("memos_list")], "Sorry.")

    events = Chat(alice.api).say("List")

    assert (sorted(row["state"] for row in events.rows), events.text) == (["done", "failed"], "Sorry.")
    assert "not valid JSON" in json.dumps(either.requests[1])


def test_a_whole_call_runs_though_the_reply_stops_as_if_it_had_none(either, alice):
    either.add(Reply(tool_use("memos_list"), stop_reason="end_turn"), "None.")

    events = Chat(alice.api).say("List")

    assert ([row["state"] for row in events.rows], events.text) == (["done"], "None.")


def test_a_paused_reply_is_sent_back_and_goes_on(chat, model):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tea"}}
    model.add(Reply("Looking. ", search, stop_reason="pause_turn"), "Found.", "Yes.")

    events = chat.say("Search")

    assert (events.text, events.end) == ("Looking. Found.", {"state": "idle"})
    assert model.requests[1]["messages"][-1] == assistant(text("Looking. "), search)
    assert chat.say("Sure?").text == "Yes."


async def test_a_reply_that_pauses_without_end_is_cut_off():
    model = ScriptedModel(responder=lambda request: Reply("More.", stop_reason="pause_turn"))

    assert (await ask({"client": model.async_client()})).stop_reason == "cut-off"
    assert len(model.requests) == 11


async def test_calls_that_share_an_index_both_come_and_running_totals_count_once():
    class Careless(ScriptedChatModel):
        def frames(self, reply, request):
            for frame, last in super().frames(reply, request):
                totals = '"usage": {"prompt_tokens": 500, "completion_tokens": 1, "total_tokens": 501}, '
                frame = frame.replace('"index": 1', '"index": 0')
                yield frame.replace('"choices": [{', totals + '"choices": [{'), last

    calls = [tool_use("notes_list", {"n": n}) for n in (1, 2)]
    model = Careless(Reply("Two of them.", *calls, usage={"input_tokens": 500, "output_tokens": 30}))

    reply = await ask({"model": model.model()}, progress=(progress := ReplyProgress()))

    assert (reply.calls, progress.usage.total) == (calls, 530)


def test_text_in_any_script_is_whole_and_is_found_wherever_it_was_cut(either, alice, monkeypatch):
    words = ["𠮷野家", "👩‍👩‍👧", "Straße", "cafe\u0301", "ΟΔΟΣ", "مرحبا", "नमस्ते", "a\u2028b\x85c", "한국어"]
    chance, said = random.Random(1), " ".join(words)

    def cut(whole, most):
        while whole:
            yield whole[: (size := chance.randint(1, most))]
            whole = whole[size:]

    def halves(text):
        units = memoryview(text.encode("utf-16-le")).cast("H")
        return list(cut("".join(map(chr, units)), 2))

    def bytewise(frames):
        for frame, _last in frames:
            if "\\ud" not in frame and "data: {" in frame:
                head, _, data = frame.partition("data: ")
                frame = f"{head}data: {json.dumps(json.loads(data), ensure_ascii=False)}\n\n"
            yield from cut(frame.encode(), 9)

    monkeypatch.setattr(base, "_words", halves)
    monkeypatch.setattr(either, "_stream", bytewise)
    either.add([thinking(said), said])

    events = (chat := Chat(alice.api)).say("Go")

    assert events.text == chat.replay().text == said
    assert "".join(event.data["text"] for event in events if event.name == "thinking") == said
    for word in [*words, "STRASSE", "café", "οδοσ"]:
        assert chat.id in alice.api.get("/assistant/conversations/", {"search": word}).content.decode(), word
    assert chat.id not in alice.api.get("/assistant/conversations/", {"search": "𠮷田"}).content.decode()


@pytest.mark.parametrize(
    ("api", "name"),
    [
        (ScriptedModel, "claude-sonnet-5-6"),
        (ScriptedModel, "claude-sonnet-5-5"),
        (ScriptedChatModel, "local"),
    ],
)
def test_a_changed_system_text_travels_where_nobody_can_type(api, name, gate, helper, alice):
    helper.model, chat = name, Chat(alice.api)
    with api(responder=lambda request: "Yes.").standing_in(helper) as model:
        for helper.system in ("Be brief.", "Be kind.", "Be kind.", "Be loud.", "Be loud."):
            assert chat.say("Hi").text == "Yes."

    last = model.requests[-1]
    typed = [message for message in last["messages"] if message["role"] != "system"]
    assert ("Be loud." in json.dumps(last), "Be " in json.dumps(typed)) == (True, False)
    assert ("Be loud." in json.dumps(last.get("system"))) == (name == "claude-sonnet-5-5")


async def test_a_model_that_takes_no_tools_in_chat_completions_is_a_mistake_in_the_set_up(caplog):
    model = ScriptedChatModel()

    with pytest.raises(ModelError) as raised:
        await ask({"model": model.model("gpt-5.6"), "options": {"thinking": "high"}})

    assert (raised.value.code, "OpenAIResponsesModel" in caplog.text) == ("misconfigured", True)


@pytest.mark.parametrize("client", [anthropic.AsyncAnthropicBedrock, anthropic.AnthropicBedrock])
async def test_throttling_in_the_middle_of_bedrocks_stream_is_a_rate_limit(client):
    with apis.Bedrock(Reply("Half ", Failure("throttlingException", "Slow down."))).serve() as url:
        arguments = {"model": "eu.anthropic.claude-sonnet-5-6", "client": client(base_url=url, **BEDROCK)}
        with pytest.raises(ModelError) as raised:
            await ask(arguments)

    assert raised.value.code == "rate-limited"
    assert get_provider(options={}, **arguments).context_window == 1_000_000


@pytest.mark.parametrize(("options", "stored"), [({}, False), ({"openai_store": True}, True)])
async def test_the_responses_api_keeps_nothing_unless_it_is_asked_to(options, stored, monkeypatch):
    with (model := apis.Responses("Hi.")).serve() as url:
        monkeypatch.setenv("OPENAI_API_KEY", "sample")
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        await ask({"model": "openai:gpt-5.2", "options": options})

    assert model.requests[0]["store"] is stored


async def test_gemini_validates_its_calls_and_shows_its_thinking(monkeypatch):
    with (model := apis.Gemini("Hi.")).serve() as url:
        monkeypatch.setenv("GOOGLE_API_KEY", "sample")
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", url)
        assert text_of((await ask({"model": "google:gemini-3-pro-preview"})).content) == "Hi."

    [sent] = model.requests
    assert sent["toolConfig"]["functionCallingConfig"]["mode"] == "VALIDATED"
    assert list(sent["generationConfig"]["thinkingConfig"].values()) == [True]


def test_a_fallbacks_usage_is_that_of_the_model_that_answered(gate, helper, alice):
    first, second = ScriptedChatModel(Failure("overloaded_error")), ScriptedChatModel("Here.")
    helper.model, helper.client = FallbackModel(first.model("gpt-5.4"), second.model("gpt-5.4-mini")), None

    assert Chat(alice.api).say("Hi").text == "Here."
    assert DailyUsage.objects.values_list("provider", "model").get() == ("openai", "gpt-5.4-mini")
