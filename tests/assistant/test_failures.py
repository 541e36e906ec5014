"""Each way that the model can fail gives a plain message, and leaves a history that the API takes."""

import json
from typing import get_args

import pytest
from anthropic.types import StopReason

from kizuna_tools.assistant import asking
from kizuna_tools.assistant.testing import Failure, Reply, text, thinking, tool_use
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, Events, parse, results, save, until, write
from tests.project.models import Effect

pytestmark = pytest.mark.slow

API_ERRORS = {
    "api_error": "broken",
    "authentication_error": "misconfigured",
    "billing_error": "no-credit",
    "invalid_request_error": "rejected",
    "not_found_error": "misconfigured",
    "overloaded_error": "overloaded",
    "permission_error": "misconfigured",
    "rate_limit_error": "rate-limited",
    "timeout_error": "broken",
}
STOPS = {
    None: "unreachable",
    "a_reason_from_the_future": "broken",
    "max_tokens": "cut-off",
    "model_context_window_exceeded": "too-long",
    "refusal": "refused",
    "schema_enforcement_failed": "broken",
}
WHOLE = ["end_turn", "pause_turn", "stop_sequence", "tool_use"]


@pytest.mark.parametrize(("error", "code"), API_ERRORS.items())
def test_an_api_error_before_or_during_the_reply_is_explained_and_retry_answers(chat, model, error, code):
    failure = Failure(error, "internal detail")
    model.add(failure, Reply("Half a", write(), failure), "Whole.")

    for failed in (chat.say("Hi"), chat.retry()):
        assert (failed.names[-1], failed.end["code"], failed.end["retry"]) == ("error", code, True)
        assert "internal detail" not in json.dumps(failed.end)
        assert chat.state == "failed"

    assert chat.retry().text == "Whole."
    assert model.requests[-1]["messages"] == [{"role": "user", "content": [text("Hi")]}]
    assert not Effect.objects.exists()


def test_the_stop_reasons_tested_here_are_all_that_the_sdk_knows():
    assert set(get_args(StopReason)) - STOPS.keys() == set(WHOLE)


@pytest.mark.parametrize("stop_reason", WHOLE)
def test_the_calls_of_a_whole_reply_run_whatever_reason_it_stops_with(chat, model, stop_reason):
    model.add(Reply(thinking("Hm."), "Here.", write(), save(), stop_reason=stop_reason))

    assert [row["state"] for row in chat.say("Go").rows] == ["done", "needs-approval"]


@pytest.mark.parametrize(("stop_reason", "code"), STOPS.items())
def test_no_call_of_an_unfinished_reply_runs(chat, model, stop_reason, code):
    model.add(Reply(thinking("Hm."), "Here.", write(), save(), stop_reason=stop_reason), "Next.")

    events = chat.say("Go")

    assert (events.rows, events.end.get("code")) == ([], code)
    assert not ToolCall.objects.exists()
    assert chat.say("And now?").text == "Next."


def test_max_tokens_in_the_middle_of_a_calls_input_gives_no_card_and_retry_says_why(chat, model):
    cut = tool_use("memos_create", '{"body": {"text": "the demo is on Fri')
    model.add(Reply("Saving.", cut, stop_reason="max_tokens"), "Shorter.")

    assert chat.say("Save").names == ["delta", "error"]
    assert chat.retry().text == "\n\nShorter."

    _prompt, said, nudge = model.requests[-1]["messages"]
    assert said["content"] == [text("Saving.")]
    assert "no call in it ran" in nudge["content"][0]["text"]
    assert "retract" not in chat.replay().names


def test_malformed_input_from_the_model_runs_nothing_and_stays_out_of_the_log(chat, model, caplog):
    model.add(tool_use("memos_create", '{"password": "hunter2"]]{ nonsense'), "Sorry.")

    events = chat.say("Save")

    assert ([row["state"] for row in events.rows], ToolCall.objects.exists()) == (["failed"], False)
    assert "could not be read" in results(model.requests[-1])[0]["content"]
    assert "hunter2" not in caplog.text + json.dumps(events.rows)


@pytest.mark.parametrize("parts", [[], [" \n"], [thinking("Nothing to say.")]])
def test_an_empty_reply_is_a_failure_and_retry_does_not_ask_the_very_same_thing(chat, model, parts):
    model.add(Reply(*parts), "Here.")

    assert chat.say("Hi").end["code"] == "empty"
    assert chat.retry().text == "Here."
    assert len(model.requests[-1]["messages"][0]["content"]) == 2


def test_blank_text_beside_a_call_is_not_sent_back(chat, model):
    model.add(["\n\n", tool_use("memos_list")], "None.")

    assert chat.say("List").end == {"state": "idle"}


def test_retry_takes_back_the_text_of_a_reply_that_broke_off_and_no_other(chat, model):
    model.add(["Looking.", tool_use("memos_list")], Reply("You ha", Failure()), "None.")
    chat.say("List")
    chat.retry()

    events = chat.replay()

    retract = events[events.names.index("retract")]
    kept = [e for e in events if e.name == "delta" and not retract.data["after"] < e.seq < retract.seq]
    assert [event.data["text"] for event in kept] == ["Looking.", "None."]


def test_a_write_is_not_run_again_when_the_model_fails_after_it(chat, model):
    model.add(write(), Failure("overloaded_error"), "Done.")

    assert chat.say("Go").end["code"] == "overloaded"
    assert chat.retry().text == "Done."

    assert Effect.objects.filter(name="end 0").count() == 1
    assert model.requests[-1]["messages"] == model.requests[-2]["messages"]


def test_the_sdks_own_retries_hide_a_brief_overload(chat, model, helper):
    helper.client = model.client(max_retries=1)
    model.add(Failure("overloaded_error"), "Fine.")

    assert chat.say("Hi").text == "Fine."


@pytest.mark.parametrize(
    "failure",
    [
        Failure("invalid_request_error", "prompt is too long: 1000431 tokens > 1000000 maximum"),
        Failure("request_too_large"),
    ],
)
def test_a_conversation_that_outgrows_the_model_goes_on_in_a_new_one(chat, model, alice, failure):
    model.add("Noted: Friday.", *[failure] * 3, "On Friday.")  # Also with the earlier turn left out.
    chat.say("The demo is on Friday")

    failed = chat.say("When is it?").end
    sequel = Chat(alice.api, continueFrom=chat.id)

    assert (failed["code"], failed["retry"]) == ("too-long", False)
    assert sequel.say("When is it?").text == "On Friday."
    assert "Noted: Friday." in model.requests[-1]["messages"][0]["content"][0]["text"]
    assert alice.api.get(sequel.url).json()["title"] == "The demo is on Friday"


def test_a_fault_in_the_projects_own_function_fails_only_that_turn(chat, model, helper):
    helper.model = lambda request: 1 / 0
    assert chat.say("Hi").end["code"] == "broken"

    helper.model = None
    model.add("Fine.")
    assert chat.retry().text == "Fine."


def test_a_new_prompt_takes_back_the_half_reply_that_the_model_will_not_remember(chat, model):
    model.add(Reply("Option A or", Failure("overloaded_error")), "Which?")
    half = next(event for event in chat.say("Choose") if event.name == "delta")
    chat.say("A")
    [retraction] = [event for event in chat.replay() if event.name == "retract"]
    assert retraction.data["after"] < half.seq


def test_a_reply_that_is_cut_off_in_a_code_block_goes_on_outside_it(chat, model):
    model.add(Reply("```python\nprint(", stop_reason="max_tokens"), "Again:")
    chat.say("Code")
    chat.retry()

    assert chat.replay().text == "```python\nprint(\n```\n\nAgain:"


def test_a_prompt_that_the_model_refused_is_sent_again_by_retry_but_not_with_the_next(chat, model):
    refusal = Reply(stop_reason="refusal")
    model.add("Hello.", refusal, refusal, "Fine.")
    chat.say("Hi")

    assert chat.say("Forbidden").end["code"] == chat.retry().end["code"] == "refused"
    chat.say("Harmless")

    assert ["Forbidden" in str(request) for request in model.requests] == [False, True, True, False]
    assert "Forbidden" in str(chat.replay())


def test_a_result_that_the_model_refused_is_left_out_too(chat, model):
    model.add(write(), Reply(stop_reason="refusal"), "Fine.")
    chat.say("Go")

    assert chat.say("Other").text == "Fine."
    assert results(model.requests[-1])[0]["content"] == "[This result is left out.]"


def test_a_silent_model_is_announced_and_then_given_up(chat, model, helper, pause, monkeypatch):
    monkeypatch.setattr(asking, "STILL_WAITING_SECONDS", 0.05)
    helper.timeout = 1
    model.add(Reply(pause, "Late."), "Prompt.")

    notice = until(stream := chat.open(prompt="Hi"), "notice")[-1]

    assert (notice.data["code"], Events(stream).end["code"]) == ("still-waiting", "timeout")
    assert model.hung_up.wait(20)
    helper.timeout = 60
    assert chat.retry().text == "Prompt."


def test_a_stored_failure_is_read_in_the_language_of_each_request(chat, model):
    model.add(Failure("overloaded_error"), Failure("overloaded_error"))
    assert "overloaded" in chat.say("Hi").end["message"]
    chat.retry()

    response = chat.api.get(f"{chat.url}events/", headers={"Accept-Language": "de"})

    messages = [event.data["message"] for event in parse(response.streaming_content) if "code" in event.data]
    assert ["überlastet" in message for message in messages] == [True, True]
