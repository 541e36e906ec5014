import json

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Failure, Pause, thinking, tool_use
from tests.assistant.chat import PNG
from tests.support.programs import eventually

pytestmark = pytest.mark.release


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


def test_stopped_stays_after_the_next_message_and_goes_on_retry(chat, model):
    model.add([Pause(), "never said."], "Said after all.", ["Well, ", Pause(), "never said."], "Next.")
    stopped = chat.page.get_by_text("Stopped.")
    chat.say("One")
    eventually(lambda: chat.page.evaluate("true") and model.model.requests)
    chat.press("Stop")
    chat.press("Retry")
    chat.hears("Said after all.")
    expect(stopped).to_have_count(0)

    chat.say("Two")
    expect(chat.replies.last).to_have_text("Well,")
    chat.press("Stop")
    chat.say("Three")
    chat.hears("Next.")
    chat.page.reload()

    expect(chat.log.locator("> *")).to_contain_text(["Two", "Well,", "Stopped.", "Three", "Next."])
    expect(stopped).to_have_count(1)


def test_an_error_line_goes_with_the_next_success(chat, model):
    model.add(tool_use("notes_create", {"body": {"text": "milk"}}), "Saved.")
    chat.say("remember milk")
    expect(chat.card).to_be_visible()
    assert chat.page.evaluate("chat.send('long '.repeat(8000))") is False
    expect(chat.alert).to_contain_text("characters")

    chat.press("Yes")

    chat.hears("Saved.")
    expect(chat.alert).to_have_count(0)


def test_thinking_is_folded(chat, model):
    model.add([thinking("Two and **two**."), pause := Pause(), "Four."])
    chat.say("Sum")
    expect(chat.log.get_by_text("Thinking…")).to_be_visible()
    pause.release()
    chat.hears("Four.")
    expect(chat.log).not_to_contain_text("Two and")

    chat.log.get_by_text("Thoughts").click()

    expect(chat.log.get_by_text("Two and two.")).to_be_visible()


def test_conversations_can_be_renamed_and_searched(chat, model):
    model.add("About the café.", "About parcels.")
    chat.say("First")
    chat.hears("About the café.")
    chat.press("New conversation")
    chat.say("Second")
    chat.hears("About parcels.")
    chat.press("Conversations")
    titles, search = chat.page.locator(".entry .title"), chat.page.get_by_role("searchbox")

    chat.press("Rename “Second”")
    chat.page.keyboard.type("<b>R&D</b> 100%\n")
    expect(chat.button("Rename “<b>R&D</b> 100%”")).to_be_focused()

    for words, found in [("r&d", ["<b>R&D</b> 100%"]), ("café", ["First"]), ("zebra", [])]:
        search.fill(words)
        expect(titles).to_have_text(found)
    expect(chat.page.get_by_text("No conversation matches")).to_be_visible()


def test_a_reply_that_breaks_off_is_replaced_on_retry(chat, model):
    model.add(["Half a ", Failure("rate_limit_error")], "A whole reply.")
    chat.say("Hello")

    chat.press("Retry")

    chat.hears("A whole reply.")
    expect(chat.replies).to_have_count(1)
    expect(chat.button("Retry")).to_be_hidden()


def test_a_reply_that_breaks_off_is_replaced_with_no_press(chat, model):
    model.add(["Half a ", Failure("overloaded_error")], "A whole reply.")

    chat.say("Hello")

    chat.hears("A whole reply.")
    expect(chat.replies).to_have_count(1)


def test_what_the_model_goes_on_without_is_said_and_still_there_after_a_reload(chat, model):
    model.add(Failure("invalid_request_error", "Computer says no"), "I cannot see the receipt.")
    expect(chat.button("Send")).to_be_visible()
    file = {"name": "receipt <b>.png", "mimeType": "image/png", "buffer": PNG}
    chat.page.locator("input[type=file]").set_input_files(file)
    expect(chat.page.locator(".file")).to_be_visible()
    chat.say("What is this?")
    chat.hears("I cannot see the receipt.")

    chat.page.reload()

    expect(chat.log.get_by_text("The model could not be given “receipt <b>.png”")).to_be_visible()


def test_a_conversation_that_is_too_long_carries_on_in_a_new_one(chat, model):
    model.add(
        Failure("invalid_request_error", "prompt is too long: 300000 tokens > 200000 maximum"), "Fresh."
    )
    chat.say("Hello")

    chat.press("Continue in a new conversation")

    expect(chat.prompts).to_have_count(0)
    chat.say("Again")
    chat.hears("Fresh.")


@pytest.mark.parametrize("length", [40_000, 200_000], ids=["in a frame", "too long for a frame"])
def test_a_refused_prompt_goes_back_into_the_box_with_the_reason(chat, length):
    chat.say(prompt := "long " * (length // 5) + "end")

    expect(chat.page.get_by_role("alert")).to_contain_text("characters")
    assert chat.box.input_value() == prompt
    expect(chat.prompts).to_have_count(0)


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


def test_a_conversation_deleted_in_another_tab_closes(chat, second_tab, model):
    model.add("Hi.")
    chat.say("Hello")
    chat.hears("Hi.")
    other = second_tab()

    for name in ("Conversations", "Delete “Hello”", "Delete"):
        other.press(name)

    expect(chat.page.get_by_text("How can I help?")).to_be_visible()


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


def test_a_reloaded_tab_follows_on_one_stream_and_is_sent_nothing_twice(chat, second_tab, model):
    frames = []
    model.add("Hi.", "Again.")
    chat.say("Hello")
    chat.hears("Hi.")
    chat.page.on("websocket", lambda socket: socket.on("framereceived", lambda text: frames.append(text)))
    chat.page.reload()
    chat.hears("Hi.")

    second_tab().say("More")

    chat.hears("Again.")
    events = [json.loads(frame) for frame in frames]
    assert [event["data"]["text"] for event in events if event["event"] == "prompt"] == ["Hello", "More"]
    assert len({event["stream"] for event in events if event["event"] == "prompt"}) == 1
