import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Pause, tool_use
from tests.assistant.widget.markup import MARKUP

pytestmark = pytest.mark.release


def switch_to(theme):
    return tool_use("theme_switch", {"theme": theme})


def test_a_button_answers_the_card_after_a_reload(chat, model):
    model.add(tool_use("mail_search"), "Found it.")
    chat.say("search")
    expect(chat.card).to_contain_text("Choose a mailbox to search.")

    chat.page.reload()
    chat.press("Home")

    chat.hears("Found it.")
    assert "home" in model.last_result()


def test_another_device_can_only_skip_or_cancel(device, model):
    model.add(tool_use("mail_search"), "Without mail, then.")
    laptop = device("device=Zoë’s laptop")
    laptop.say("search")
    expect(laptop.card.get_by_role("button")).to_have_text(["Work", "Home", "Skip", "Cancel"])

    phone = device()
    expect(phone.card).to_contain_text("Continue on Zoë’s laptop")
    expect(phone.card.get_by_role("button")).to_have_text(["Skip", "Cancel"])
    phone.press("Skip")

    laptop.hears("Without mail, then.")
    assert "skipped" in model.last_result().lower()


def test_cancel_ends_the_turn(chat, model):
    model.add(tool_use("mail_search"))
    chat.say("search")

    chat.press("Cancel")

    expect(chat.page.get_by_text("Stopped.")).to_be_visible()
    expect(chat.button("Retry")).to_be_hidden()
    assert len(model.model.requests) == 1


def test_a_background_call_can_be_cancelled(chat, model):
    model.add(tool_use("export_slowly"), "As you wish.")
    chat.say("export")
    expect(chat.calls).to_contain_text(["Packing everything"])

    chat.press("Cancel")

    expect(chat.calls.locator(".state")).to_have_text("Cancelled")
    expect(chat.button("Cancel")).to_be_hidden()


def test_a_cancel_that_arrives_after_the_end_is_said_to_be_too_late(chat, model):
    model.add(tool_use("export_slowly"), "Exported.")
    chat.say("export")
    cancel = chat.button("Cancel").element_handle()
    chat.post("/notes/", {"text": "the last one"})
    chat.hears("Exported.")

    cancel.dispatch_event("click")  # as if it had been on its way

    expect(chat.calls.locator(".message")).to_contain_text("It was too late to cancel this call")


def test_a_handler_runs_once_in_the_tab_that_asked_and_not_on_replay(chat, second_tab, model):
    model.add(["Switching.", pause := Pause(), switch_to("dark")], "Dark it is.")
    chat.say("go dark")
    expect(chat.replies).to_have_count(1)
    other = second_tab()
    expect(other.replies).to_have_count(1)

    pause.release()

    for tab in (chat, other):
        tab.hears("Dark it is.")
    assert [tab.page.evaluate("chat.theme") for tab in (chat, other)] == ["dark", None]
    expect(chat.page.locator(".chat")).to_have_css("background-color", "rgb(23, 24, 29)")
    assert "dark" in model.last_result()
    chat.page.reload()
    chat.hears("Dark it is.")
    assert chat.page.evaluate("localStorage.runs") == "1"


def test_a_button_raises_another_card_whose_handler_runs_where_it_was_pressed(chat, device, model):
    model.add(tool_use("mail_style"), "Dark it is.")
    chat.say("style it")
    expect(chat.card.locator("p:visible, button")).to_have_text([MARKUP, MARKUP, MARKUP, "Skip", "Cancel"])
    chat.press(MARKUP)
    expect(chat.card).to_contain_text("Which theme?")

    phone = device()
    phone.press("Go dark")

    for each in (chat, phone):
        each.hears("Dark it is.")
        expect(each.calls).to_have_count(1)
    assert [each.page.evaluate("chat.theme") for each in (chat, phone)] == [None, "dark"]


def test_a_handlers_output_that_is_too_large_is_an_error_for_the_model(chat, model):
    chat.page.evaluate("chat.registerHandler('switch_theme', () => 'x'.repeat(11e6))")
    model.add(switch_to("dark"), "Too much.")

    chat.say("go dark")

    chat.hears("Too much.")
    expect(chat.calls).to_contain_text(["Failed"])


def test_a_handler_that_the_page_lacks_is_an_error_for_the_model(device, model):
    chat = device()
    chat.page.route("**/page.js", lambda route: route.fulfill(body="", content_type="text/javascript"))
    chat.page.reload()
    model.add(switch_to("dark"), "Not here.")

    chat.say("go dark")

    chat.hears("Not here.")
    assert "no handler named" in model.last_result()


def test_a_handlers_error_reaches_the_model(chat, model):
    model.add(switch_to("plaid"), "Sorry.")

    chat.say("go plaid")

    chat.hears("Sorry.")
    assert "There is no plaid theme." in model.last_result()


def test_a_handler_cut_off_by_a_reload_does_not_run_again(chat, model):
    model.add(switch_to("never"), "Oh well.")
    chat.say("switch")
    chat.page.wait_for_function("() => localStorage.runs")

    chat.page.reload()

    chat.hears("Oh well.")
    assert "may have taken effect" in model.last_result()
    assert chat.page.evaluate("localStorage.runs") == "1"


def test_a_handler_can_be_run_elsewhere_once_its_tab_has_closed(chat, second_tab, model):
    model.add(["Switching.", pause := Pause(), switch_to("dark")], "Dark it is.")
    chat.say("go dark")
    expect(chat.replies).to_have_count(1)
    other = second_tab()
    chat.page.close()
    pause.release()

    other.press("Run it here")

    other.hears("Dark it is.")
    assert other.page.evaluate("chat.theme") == "dark"
