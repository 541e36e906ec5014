import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Failure, tool_use
from tests.support.browser import serious_findings

pytestmark = pytest.mark.slow

SHARED = "Feedback sent. Conversation shared up to here."


def stored(chat):
    [conversation] = chat.page.request.get("/assistant/conversations/").json()["results"]
    given = chat.page.request.get(f"/assistant/conversations/{conversation['id']}/feedback/").json()
    return [(each["rating"], each["comment"], each["share"]) for each in given["results"]]


def test_a_person_rates_shares_reloads_and_changes_their_mind_by_keyboard(chat, model):
    model.add("First.", "Second.")
    chat.say("one")
    chat.hears("First.")
    keyboard, status = chat.page.keyboard, chat.log.locator(".feedback").get_by_role("status").first
    share = chat.page.get_by_role("checkbox", name="Share this conversation")

    chat.button("Bad reply").press("Enter")
    expect(share).not_to_be_checked()
    assert stored(chat) == [("down", "", False)]
    keyboard.press("Tab")
    keyboard.type("Too <b>short</b>")
    for key in ("Tab", "Space", "Tab", "Enter"):
        keyboard.press(key)
    expect(status).to_have_text(SHARED)
    expect(chat.button("Change your feedback")).to_be_focused()
    assert stored(chat) == [("down", "Too <b>short</b>", True)]

    chat.say("two")
    chat.hears("Second.")
    chat.page.reload()
    expect(status).to_have_text(SHARED)
    assert [each.get_attribute("aria-pressed") for each in chat.button("Bad reply").all()] == [
        "true",
        "false",
    ]
    chat.button("Change your feedback").press("Enter")
    expect(chat.page.get_by_role("textbox", name="Comment")).to_have_value("Too <b>short</b>")
    share.press("Space")
    keyboard.press("Escape")
    expect(status).to_have_text(SHARED)
    keyboard.press("Enter")
    share.uncheck()
    chat.press("Save feedback")
    expect(status).to_have_text("Feedback sent.")
    assert stored(chat) == [("down", "Too <b>short</b>", False)]

    chat.button("Bad reply").first.press("Space")
    expect(chat.button("Change your feedback")).to_be_hidden()
    assert stored(chat) == []


def test_another_rating_does_not_share_again_what_another_tab_has_unshared(chat, model, second_tab):
    model.add("Hello.")
    chat.say("hi")
    chat.press("Good reply")
    chat.page.get_by_role("checkbox").check()
    chat.press("Save feedback")
    expect(chat.log).to_contain_text(SHARED)
    other = second_tab()
    other.press("Change your feedback")
    other.page.get_by_role("checkbox").uncheck()
    other.press("Save feedback")
    expect(other.log).not_to_contain_text(SHARED)

    chat.press("Bad reply")

    expect(chat.button("Bad reply")).to_have_attribute("aria-pressed", "true")
    assert stored(chat) == [("down", "", False)]


def test_a_turn_is_rated_once_it_has_ended_even_in_failure_and_a_lost_comment_is_kept(chat, model):
    model.add(["Saving.", tool_use("notes_create", {"body": {"text": "milk"}})], Failure("rate_limit_error"))
    chat.say("save")
    expect(chat.card).to_be_visible()
    expect(chat.button("Bad reply")).to_have_count(0)
    chat.press("Yes")
    chat.press("Bad reply")
    (comment := chat.page.get_by_role("textbox", name="Comment")).fill("It broke")

    chat.page.route("**/feedback/", lambda route: route.abort(), times=1)
    chat.press("Save feedback")
    expect(chat.log.get_by_role("alert")).to_contain_text("could not be reached")
    expect(comment).to_have_value("It broke")
    chat.press("Save feedback")

    expect(comment).to_be_hidden()
    assert stored(chat) == [("down", "It broke", False)]


def test_staff_read_a_shared_reply_as_the_person_did_but_with_no_live_link(chat, model, stack, username):
    table = "| Item | Weight |\n|---|--:|\n| Tea | 2\\.5 kg |"
    model.add(
        f"## Stock\n\n**Low** <b>x</b>\n\n{table}\n\n1. [Help](https://example.com/a)\n2. `code`\n\n- a"
    )
    chat.say("hi")
    chat.press("Bad reply")
    chat.page.get_by_role("checkbox").check()
    chat.press("Save feedback")
    expect(chat.log).to_contain_text(SHARED)
    stack.sql(f"UPDATE auth_user SET is_staff = true, is_superuser = true WHERE username = '{username}'")

    chat.page.goto(f"/admin/kizuna_assistant/feedback/?q={username}")
    chat.page.locator("#result_list tbody a").click()

    shown = chat.page.locator(".kizuna-transcript")
    expect(shown.get_by_role("cell")).to_have_text(["Tea", "2.5 kg"])
    expect(shown).to_contain_text("Low <b>x</b>")
    expect(shown).to_contain_text("Help (https://example.com/a)")
    expect(shown.get_by_role("link")).to_have_count(0)


def test_the_form_fits_a_phone(device, model):
    phone = {"viewport": {"width": 320, "height": 640}, "has_touch": True, "is_mobile": True}
    chat = device(**phone, color_scheme="dark", reduced_motion="reduce", bypass_csp=True)
    model.add("Line.\n\n" * 30)
    chat.say("hi")

    chat.button("Good reply").tap()

    expect(chat.button("Save feedback")).to_be_in_viewport(ratio=1)
    assert chat.button("Good reply").bounding_box()["height"] >= 44
    assert chat.page.locator(".scroller").evaluate("(box) => box.scrollWidth - box.clientWidth") == 0
    assert serious_findings(chat.page) == []
