"""A request that is refused is made again with less history, and one that fails in passing as it was."""

import json
import random
import time
from base64 import b64encode
from io import BytesIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from PIL import Image

from kizuna_tools.assistant import asking
from kizuna_tools.assistant.models import AttachmentContent, Conversation, DailyUsage
from kizuna_tools.assistant.testing import (
    Failure,
    Reply,
    ScriptedChatModel,
    ScriptedModel,
    thinking,
    tool_use,
)
from tests.assistant.chat import Events, parse, results, until, write
from tests.files import samples
from tests.project.models import Effect, Note

pytestmark = pytest.mark.slow

NO = Failure("invalid_request_error", "Computer says no")
OVERLOADED = Failure("overloaded_error")
PDF = {"name": "a.pdf", "data": b64encode(samples.pdf()).decode()}


def picture(colour):
    Image.new("RGB", (8, 8), colour).save(file := BytesIO(), "PNG")
    return {"name": f"{colour}.png", "data": b64encode(file.getvalue()).decode()}


def uploaded(chat, name, content):
    file = SimpleUploadedFile(name, content)
    return chat.api.post(f"{chat.url}attachments/", {"file": file}, format="multipart").json()["id"]


def holds(request, part):
    return (part["data"] if isinstance(part, dict) else part) in json.dumps(request["messages"])


def left_out(events):
    return [e.data.get("name", e.data["what"]) for e in events if e.data.get("code") == "left-out"]


@pytest.fixture
def refuses():
    """The failure with which the model answers any request that holds each text."""
    return {}


@pytest.fixture
def model(request, helper, refuses):
    def respond(request):
        failures = (failure for part, failure in refuses.items() if holds(request, part))
        return next(failures, [thinking("Hm."), "Fine."])

    with getattr(request, "param", ScriptedModel)(responder=respond).standing_in(helper) as model:
        yield model


@pytest.fixture
def no_budget(helper):
    """The stand-in counts a file's base64 as text, so a few large ones would use up a day's tokens."""
    helper.token_budget = None


both_apis = pytest.mark.parametrize("model", [ScriptedModel, ScriptedChatModel], indirect=True)


@both_apis
@pytest.mark.parametrize("failure", [NO, Failure("api_error", "image input is not supported")])
def test_of_a_refused_picture_among_good_ones_only_that_one_is_withheld_once(chat, model, refuses, failure):
    first, bad, beside, later = map(picture, ["red", "green", "blue", "white"])
    refuses[bad["data"]] = failure
    chat.say("One", attachments=[first])

    events = chat.say("Two", attachments=[bad, beside])
    asked = len(model.requests)
    chat.say("Three", attachments=[later])

    assert (events.text, left_out(events), left_out(chat.replay())) == ("Fine.", *[["green.png"]] * 2)
    assert [holds(model.requests[-1], file) for file in (first, bad, beside, later)] == [1, 0, 1, 1]
    assert len(model.requests) == asked + 1


def test_the_files_that_an_error_names_are_withheld_in_one_step(chat, model, refuses):
    files = list(map(picture, ["red", "green", "blue"]))
    chat.say("Look", attachments=files)
    model.add(Failure("invalid_request_error", "No: messages.0.content.1.image, messages[0].content[5]"))

    assert sorted(left_out(chat.say("Again"))) == ["blue.png", "red.png"]
    assert [holds(model.requests[2], file) for file in files] == [False, True, False]


def test_a_server_that_takes_no_pdf_keeps_the_pictures(chat, model, refuses):
    chat.say("Read", attachments=[PDF, {**PDF, "name": "b.pdf"}, picture("red")])
    refuses[PDF["data"]] = Failure("invalid_request_error", "Unknown part type: file")

    assert sorted(left_out(chat.say("Again"))) == ["a.pdf", "b.pdf"]
    assert holds(model.requests[-1], picture("red"))


def test_a_refused_picture_from_a_tool_is_withheld_and_the_rest_of_its_result_kept(chat, model, refuses):
    model.add(tool_use("chores_chart"))
    refuses['"base64"'] = NO

    assert left_out(chat.say("Draw")) == ["tool-files"]
    assert [block["type"] for block in results(model.requests[-1])[0]["content"]] == ["text", "text"]


@pytest.mark.parametrize("cause", ["lost", "no room"])
@pytest.mark.usefixtures("no_budget")
def test_a_file_that_can_be_shown_no_more_is_named_once_and_no_request_is_refused(chat, model, cause):
    content = samples.pdf(size=3_800_000 if cause == "no room" else 1)
    for number in range(4):
        if (number, cause) == (1, "lost"):
            AttachmentContent.objects.all().delete()
        assert chat.say("Read", attachments=[uploaded(chat, f"{number}.pdf", content)]).text == "Fine."
    chat.say("And?")

    assert (left_out(chat.replay()), len(model.requests)) == (["0.pdf"], 5)
    assert holds(model.requests[-1], "Hm.")  # Thinking since the change is kept.


@pytest.mark.usefixtures("no_budget")
def test_four_large_photos_one_a_turn_are_each_answered_at_the_first_request(chat, model):
    for number in range(4):
        noise = Image.frombytes("RGB", (1126, 1126), random.Random(number).randbytes(3 * 1126**2))
        noise.save(photo := BytesIO(), "PNG", compress_level=0)
        assert chat.say("Look", attachments=[uploaded(chat, "a.png", photo.getvalue())]).text == "Fine."

    assert (chat.say("And?").text, len(model.requests)) == ("Fine.", 5)


@pytest.mark.parametrize("also", [[], ["green.png"]])
def test_a_gateway_that_takes_no_system_message_gets_the_new_system_text(chat, model, refuses, helper, also):
    for helper.system in ("Be brief.", "Be kind."):
        chat.say("First")
    refuses['"role": "system"'] = refuses[picture("green")["data"]] = NO
    helper.system = "Be loud."

    events = chat.say("Second", attachments=[picture("green") for _ in also])
    asked = len(model.requests)
    chat.say("Third")

    assert (events.text, left_out(events), len(model.requests)) == ("Fine.", also, asked + 1)
    assert (model.requests[-1]["system"][0]["text"], holds(model.requests[-1], "First")) == ("Be loud.", True)


def test_refused_thinking_costs_no_file(chat, model, refuses):
    model.add([thinking("Odd."), "Seen."])
    chat.say("Look", attachments=[picture("red")])
    refuses["Odd."] = NO

    assert left_out(chat.say("Again")) == ["thinking"]
    assert holds(model.requests[-1], picture("red"))


@pytest.mark.parametrize("words", ["exceeded model token limit", "This model's maximum prompt length is 9"])
def test_a_history_that_is_too_long_is_summarised_whatever_the_refusal_says(chat, helper, words):
    def respond(request):
        return Failure("invalid_request_error", words) if len(str(request["messages"])) > 12_000 else "Fine."

    with ScriptedChatModel(responder=respond).standing_in(helper):
        assert {chat.say("word " * 800).text for _ in range(6)} == {"Fine."}

    assert "summarized" in [event.data.get("code") for event in chat.replay()]
    assert left_out(chat.replay()) == []


@both_apis
def test_a_prompt_that_is_rejected_is_left_out_of_the_next_turn(chat, model, refuses):
    refuses["Poison"] = NO
    chat.say("Remember Friday")

    assert chat.say("Poison").end["code"] == "rejected"
    assert left_out(chat.say("Plain")) == ["unanswered"]
    chat.say("More")
    assert [holds(model.requests[-1], text) for text in ("Friday", "Poison", "Plain")] == [1, 0, 1]


def test_a_result_that_is_rejected_is_left_out_and_the_turn_goes_on(chat, model, refuses, alice):
    Note.objects.create(owner=alice, text="Poison")
    refuses["Poison"] = NO
    model.add([write(), tool_use("memos_list")])

    events = chat.say("Go")

    assert (events.text, left_out(events)) == ("Fine.", ["results"])
    assert Effect.objects.filter(name="end 0").count() == 1


@pytest.mark.parametrize("failure", [NO, Failure(), Failure("request_too_large")])
@pytest.mark.parametrize(
    ("part", "what", "kept"), [("Second", "last-turn", 1), ("First", "earlier-turns", 0)]
)
def test_an_answered_turn_that_is_now_refused_is_left_out(chat, model, refuses, failure, part, what, kept):
    chat.say("First", context={"order": 17})
    model.add(tool_use("memos_list"))
    chat.say("Second", context={"order": 17})
    refuses[part] = failure

    assert left_out(chat.say("Third", context={"order": 17})) == [what]
    assert [holds(model.requests[-1], text) for text in ("First", "Second", "order")] == [kept, 0, 1]


def test_a_model_that_declines_because_of_an_unanswered_prompt_answers_without_it(chat, model, refuses):
    model.add(OVERLOADED)
    refuses["Poison"] = Reply(stop_reason="refusal")
    chat.say("Poison")

    events = chat.say("Plain")

    assert (events.text, left_out(events)) == ("Fine.", ["unanswered"])


def test_a_model_that_declines_because_of_an_earlier_turn_answers_the_next_message(chat, model, refuses):
    chat.say("First")
    refuses["First"] = Reply(stop_reason="refusal")

    assert chat.say("Second").end["code"] == "refused"
    assert chat.say("Third").text == "Fine."


@pytest.mark.parametrize(
    ("failure", "code", "most"),
    [
        (Failure("authentication_error"), "misconfigured", 1),
        (Failure("invalid_request_error", "tools.3.input_schema: not valid"), "rejected", 1),
        (NO, "rejected", 12),
        (Failure(), "broken", 2),
    ],
)
def test_a_fault_that_is_not_in_the_history_loses_none_of_it(chat, model, refuses, failure, code, most):
    chat.say("word " * 800, attachments=[picture("red")])
    before = model.requests[-1]["messages"][0]
    refuses[""] = failure

    assert chat.say("Next").end["code"] == code
    assert len(model.requests) <= 1 + most
    refuses.clear()

    assert chat.retry().text == "Fine."
    assert (model.requests[-1]["messages"][0], left_out(chat.replay())) == (before, [])
    assert holds(model.requests[-1], "Hm.")


def test_an_outage_that_ends_during_the_recovery_loses_no_history(chat, model):
    chat.say("Look", attachments=[picture("red")])
    model.add(Failure())

    events = chat.say("Next")

    assert (events.text, left_out(events)) == ("Fine.", [])
    assert holds(model.requests[-1], picture("red"))


def test_each_step_counts_as_a_request(chat, model, refuses):
    refuses[picture("red")["data"]] = NO
    chat.say("Look", attachments=[picture("red"), picture("blue")])

    assert DailyUsage.objects.get().requests == len(model.requests) == 3


def test_a_stored_notice_is_read_in_the_language_of_each_request(chat, helper):
    helper.context_window = 3000
    for _ in range(3):
        chat.say("word " * 800)

    response = chat.api.get(f"{chat.url}events/", headers={"Accept-Language": "de"})

    notices = [e.data for e in parse(response.streaming_content) if e.data.get("code") == "summarized"]
    assert "Zusammenfassung" in notices[0]["message"]


@both_apis
def test_an_overload_and_a_dropped_stream_are_tried_again_and_their_text_taken_back(chat, model, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_SECONDS", (0, 0, 0))
    model.add(write(), OVERLOADED, Reply("Half", OVERLOADED), Reply("Cut", write(), stop_reason=None))

    shown = []
    for event in (events := chat.say("Go")):
        if event.name == "delta":
            shown.append(event)
        elif event.name == "retract":
            shown = [kept for kept in shown if kept.seq <= event.data["after"]]

    assert (Events(shown).text, events.end) == ("Fine.", {"state": "idle"})
    assert Effect.objects.filter(name="end 0").count() == 1


def test_an_overload_that_lasts_offers_retry(chat, model, refuses, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_SECONDS", (0, 0, 0))
    refuses[""] = OVERLOADED

    end = chat.say("Hi").end

    assert (end["code"], end["retry"], len(model.requests)) == ("overloaded", True, 4)


def test_stop_does_not_wait_for_the_next_attempt(chat, model, monkeypatch):
    monkeypatch.setattr(asking, "RETRY_SECONDS", (60,))
    model.add(Reply("Half", OVERLOADED))
    assert until(stream := chat.open(prompt="Hi"), "notice")[-1].data["code"] == "retrying"
    began = time.monotonic()

    chat.stop()

    assert (Events(stream).end, len(model.requests)) == ({"state": "stopped"}, 1)
    assert time.monotonic() - began < 10
    assert not Conversation.objects.get().messages.filter(role="assistant").exists()
