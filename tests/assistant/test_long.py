"""A chat that nears or passes the model's limit goes on, and the person still sees all of it."""

import json

import pytest

from kizuna_tools.assistant.testing import Failure, Reply, ScriptedModel, thinking, tool_use
from tests.assistant.chat import Chat, results
from tests.project.models import Note

pytestmark = pytest.mark.slow

LIMIT = 24_000
TOO_LONG = Failure("invalid_request_error", "prompt is too long: 200001 tokens > 200000 maximum")


def size(request):
    return len(json.dumps(request["messages"]))


def is_for_a_summary(request):
    return "tools" not in request


def small_model(request):
    if size(request) > LIMIT:
        return TOO_LONG
    if is_for_a_summary(request):
        return "They said “Friday”." if "Friday" in json.dumps(request["messages"]) else "Nothing."
    usage = {"input_tokens": size(request) // 4, "output_tokens": 1}
    if request["messages"][-1]["content"][-1].get("text") == "List":
        return Reply(thinking("Look."), tool_use("memos_list"), usage=usage)
    return Reply(thinking("Hm."), "Noted.", usage=usage)


@pytest.fixture
def model(helper):
    with ScriptedModel(responder=small_model).standing_in(helper) as model:
        yield model


def notes(owner, count):
    Note.objects.bulk_create(Note(owner=owner, text=f"{n} " + "x" * 90) for n in range(count))


@pytest.mark.parametrize("window", [None, LIMIT // 4])
def test_older_turns_are_summarised_again_and_again(chat, model, helper, window):
    helper.context_window = window
    prompts = ["The demo is on Friday", *(f"{n} " + "word " * 800 + "end" for n in range(14))]

    assert {chat.say(prompt).text for prompt in prompts} == {"Noted."}

    replay, last = chat.replay(), model.requests[-1]["messages"]
    assert [event.data["text"] for event in replay if event.name == "prompt"] == prompts
    assert replay.text == "Noted." * len(prompts)
    assert [event.data["code"] for event in replay if event.name == "notice"].count("summarized") > 1
    assert "They said “Friday”." in last[0]["content"][0]["text"]
    assert last[-1]["content"][-1]["text"] == prompts[-1]
    assert any(size(request) > LIMIT for request in model.requests) == (window is None)


def test_old_results_are_trimmed_before_anything_is_summarised(chat, model, alice):
    notes(alice, 70)

    assert {chat.say("List").text for _ in range(4)} == {"Noted."}

    first = model.requests[-1]["messages"][2]["content"][0]["content"]
    assert (len(first) < 600, "left out" in first) == (True, True)
    assert len(json.loads(results(model.requests[-1])[0]["content"])["body"]) == 70
    assert not any(map(is_for_a_summary, model.requests))
    assert [len(row["output"]) for row in chat.replay().rows] == [70] * 4


def test_a_result_that_alone_is_too_long_is_cut_and_the_model_told(chat, model, alice):
    notes(alice, 250)

    assert chat.say("List").text == "Noted."
    assert "ask for less" in results(model.requests[-1])[0]["content"]


def test_a_history_far_past_the_limit_is_summarised_in_parts(model, helper, alice):
    chat = Chat(alice.api)
    with ScriptedModel(responder=lambda request: "Noted.").standing_in(helper):
        for prompt in ("The demo is on Friday", *["word " * 4000] * 3):
            chat.say(prompt)

    assert chat.say("When?").text == "Noted."
    assert sum(is_for_a_summary(request) and size(request) <= LIMIT for request in model.requests) > 2
    assert "They said “Friday”." in model.requests[-1]["messages"][0]["content"][0]["text"]


def test_the_page_and_new_instructions_outlast_a_summary(chat, model, helper):
    chat.say("Hi")
    helper.system = "Speak French."
    for _ in range(7):
        chat.say("word " * 800, context={"order": 17})

    sent = json.dumps(model.requests[-1])
    assert ("<summary>" in sent, sent.count("Speak French."), sent.count('\\"order\\": 17')) == (True, 1, 1)


def test_a_prompt_that_can_never_fit_does_not_end_the_conversation(chat, model):
    assert chat.say("word " * 6000).end["code"] == "too-long"
    assert chat.say("Shorter").text == "Noted."
