import re

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Failure, thinking, tool_use
from tests.support.browser import serious_findings

pytestmark = pytest.mark.slow

SAVE = tool_use("notes_create", {"body": {"text": "milk", "pinned": True}})


def test_the_story_needs_only_a_keyboard(chat, model):
    model.add(SAVE, "Saved.")
    keyboard = chat.page.keyboard
    chat.box.focus()
    keyboard.type("remember")
    keyboard.press("Shift+Enter")
    keyboard.type("milk")
    keyboard.press("Enter")
    expect(chat.card).to_be_visible()
    expect(chat.box).to_be_focused()
    assert chat.prompts.inner_text() == "remember\nmilk"

    for _ in ("Attach a file", "Add a note", "Edit", "Always allow", "No", "Yes"):
        keyboard.press("Shift+Tab")
    keyboard.press("Enter")
    chat.hears("Saved.")

    expect(chat.calls.locator("summary")).to_be_focused()
    keyboard.press("Enter")
    expect(chat.calls.get_by_text("Output")).to_be_visible()
    chat.button("Conversations").press("Enter")
    expect(chat.button("Close")).to_be_focused()
    keyboard.press("Escape")
    expect(chat.button("Conversations")).to_be_focused()


def test_a_screen_reader_hears_whole_replies_and_questions(chat, model):
    chat.page.evaluate(
        "() => { window.said = []; Element.prototype.ariaNotify = (text) => said.push(text); }"
    )
    model.add(["I will **save** that.", SAVE])

    chat.say("remember milk")

    expect(chat.card).to_be_visible()
    assert chat.page.evaluate("said") == [
        "I will save that.",
        "Save a note: Needs your approval. Save “milk” to your notes?",
    ]


def test_a_live_region_speaks_where_the_browser_has_no_aria_notify(chat, model):
    chat.page.evaluate("delete Element.prototype.ariaNotify")
    model.add(SAVE, "As you wish.")
    chat.say("remember milk")

    chat.press("No")

    region = chat.page.locator("[aria-live=polite]")
    expect(region).to_contain_text(re.compile("Save a note: Not run.*As you wish."))


@pytest.mark.parametrize(("scheme", "width"), [("light", 1100), ("dark", 320)])
def test_axe_finds_nothing_serious_and_nothing_overflows(device, model, scheme, width):
    viewport = {"width": width, "height": 1600}
    # Axe reads stylesheets by copying them into inline ones, which the page's policy forbids.
    options = {"color_scheme": scheme, "viewport": viewport, "reduced_motion": "reduce", "bypass_csp": True}
    chat = device("notice=Sample data", **options)
    text = f"## Title\n\n[link](https://example.com) {'x' * 200}\n\n```\n{'y' * 200}\n```\n\n|a|\n|-|\n|b|"
    calls = [tool_use("notes_list"), tool_use("no_such_tool"), tool_use("mail_search"), SAVE]
    model.add(["Half", Failure("rate_limit_error")], [thinking("Hmm."), text, *calls])
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    assert serious_findings(chat.page) == []

    chat.say("everything")
    expect(chat.button("Retry")).to_be_visible()
    assert serious_findings(chat.page) == []

    chat.press("Retry")
    expect(chat.card).to_have_count(2)
    chat.press("Edit")
    chat.press("Add a note")
    chat.calls.first.locator("summary").click()
    chat.page.get_by_text("Thoughts").click()
    chat.page.locator("[type=file]").set_input_files({"name": "n" * 200, "mimeType": "", "buffer": b"1"})
    expect(chat.page.locator(".file")).to_be_visible()
    chat.say("Yes")
    expect(chat.button("Send anyway")).to_be_visible()
    assert serious_findings(chat.page) == []
    assert chat.page.locator(".scroller").evaluate("(box) => box.scrollWidth - box.clientWidth") == 0

    chat.press("Conversations")
    chat.press("Rename “everything”")
    assert serious_findings(chat.page) == []
    chat.page.keyboard.press("Escape")
    chat.press("Delete “everything”")
    assert serious_findings(chat.page) == []
