import re

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Failure, Pause, Reply, tool_use

pytestmark = pytest.mark.slow


def test_a_reply_streams_in_over_the_websocket(chat, model):
    requests, pause = [], Pause()
    chat.page.on("request", lambda request: requests.append(request.url))
    model.add(["Once upon ", pause, "a time."])

    chat.say("Tell me a story")

    expect(chat.replies).to_have_text(["Once upon"])
    pause.release()
    chat.hears("Once upon a time.")
    expect(chat.prompts).to_have_text(["Tell me a story"])
    assert not [url for url in requests if re.search("messages|events", url)]


def test_a_reload_in_the_middle_of_a_reply_loses_and_repeats_nothing(chat, model):
    model.add(["One two three ", pause := Pause(), "four five."])
    chat.say("Count")
    expect(chat.replies).to_have_text(["One two three"])
    chat.box.fill("half a thought")

    chat.page.reload()

    expect(chat.replies).to_have_text(["One two three"])
    pause.release()
    chat.hears("One two three four five.")
    expect(chat.box).to_have_value("half a thought")


def test_stop_works_from_another_tab_and_hangs_up_on_the_model(chat, second_tab, model):
    model.add(["Well, ", Pause(), "never said."])
    chat.say("Go on")
    expect(chat.replies).to_have_text(["Well,"])

    second_tab().press("Stop")

    expect(chat.page.get_by_text("Stopped.")).to_be_visible()
    chat.hears("Well,")
    assert model.model.hung_up.wait(20)


def test_a_reply_that_breaks_off_is_replaced_on_retry(chat, model):
    model.add(["Half a ", Failure("overloaded_error")], "A whole reply.")
    chat.say("Hello")

    chat.press("Retry")

    chat.hears("A whole reply.")
    expect(chat.replies).to_have_count(1)
    expect(chat.button("Retry")).to_be_hidden()


def test_a_conversation_that_is_too_long_carries_on_in_a_new_one(chat, model):
    model.add(
        Failure("invalid_request_error", "prompt is too long: 300000 tokens > 200000 maximum"), "Fresh."
    )
    chat.say("Hello")

    chat.press("Continue in a new conversation")

    expect(chat.prompts).to_have_count(0)
    chat.say("Again")
    chat.hears("Fresh.")


def test_a_refused_prompt_goes_back_into_the_box_with_the_reason(chat):
    chat.say(prompt := "x" * 200_000)

    expect(chat.page.get_by_role("alert")).to_contain_text("characters")
    assert chat.box.input_value() == prompt
    expect(chat.prompts).to_have_count(0)


def test_a_prompt_that_cannot_be_sent_is_kept(chat, model):
    model.add("Back again.")
    chat.page.context.set_offline(True)
    chat.say("Hello")
    expect(chat.page.get_by_role("alert")).to_contain_text("could not be reached")

    chat.page.context.set_offline(False)
    chat.press("Send")

    chat.hears("Back again.")
    expect(chat.prompts).to_have_text(["Hello"])


def test_a_signed_out_person_is_told_so(chat):
    chat.page.context.clear_cookies()
    chat.page.reload()

    expect(chat.page.get_by_role("alert")).to_contain_text("signed out")


def test_conversations_can_be_reopened_and_deleted(chat, model):
    model.add("First reply.", "Second reply.")
    chat.press("Search my mail")
    chat.hears("First reply.")
    chat.press("New conversation")
    chat.say("<b>Second</b>")
    chat.hears("Second reply.")

    chat.press("Conversations")
    entries = chat.page.get_by_role("navigation").get_by_role("listitem")
    expect(entries).to_contain_text(["<b>Second</b>", "Search my mail"])
    entries.last.get_by_role("button").first.click()
    chat.hears("First reply.")

    chat.press("Conversations")
    chat.press("Delete “Search my mail”")
    chat.press("Delete")
    expect(entries).to_have_count(1)
    chat.page.keyboard.press("Escape")
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    assert len(chat.page.request.get("/assistant/conversations/").json()["results"]) == 1


def test_reading_further_up_is_not_interrupted(chat, model):
    model.add(["line\n\n" * 80, pause := Pause(), "more\n\n" * 20 + "The end."])
    chat.say("Go")
    lines = chat.replies.locator("p")
    expect(lines.nth(79)).to_be_in_viewport()

    lines.nth(75).hover()
    chat.page.mouse.wheel(0, -10_000)
    expect(lines.first).to_be_in_viewport()
    pause.release()

    expect(lines).to_have_count(101)
    expect(lines.first).to_be_in_viewport()
    chat.press("Go to the latest")
    expect(lines.last).to_be_in_viewport()


def test_without_a_websocket_the_story_runs_over_server_sent_events(stack, device, model):
    chat = device(at=stack.gunicorn())
    saving = tool_use("notes_create", {"body": {"text": "café 🎉"}})
    model.add(Reply("Saving ", pause := Pause(), "it.", saving), "Saved.")

    chat.say("Remember")
    expect(chat.replies).to_have_text(["Saving"])
    pause.release()
    expect(chat.card).to_contain_text("café 🎉")
    chat.page.reload()
    chat.press("Yes")

    chat.hears("Saved.")
    expect(chat.replies).to_have_text(["Saving it.", "Saved."])
    assert chat.notes() == ["café 🎉"]


def test_the_page_can_choose_server_sent_events(device, model):
    chat, sockets = device("transport=sse"), []
    chat.page.on("websocket", lambda socket: sockets.append(socket.url))
    model.add("One.", "Two.")

    chat.say("1")
    chat.hears("One.")
    chat.say("2")

    chat.hears("Two.")
    assert sockets == []
