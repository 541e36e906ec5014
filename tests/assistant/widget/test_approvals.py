import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import tool_use

pytestmark = pytest.mark.slow


def save(text, **fields):
    return tool_use("notes_create", {"body": {"text": text, **fields}})


def test_a_card_survives_a_reload_and_a_double_click_saves_once(chat, model):
    model.add(save("the demo is on Friday"), "Saved.")
    chat.say("remember the demo is on Friday")
    expect(chat.card).to_contain_text("Save “the demo is on Friday” to your notes?")

    chat.page.reload()
    expect(chat.card).to_have_count(1)
    assert chat.notes() == []
    chat.button("Yes").dblclick()

    chat.hears("Saved.")
    expect(chat.calls).to_contain_text(["Done"])
    assert chat.notes() == ["the demo is on Friday"]


def test_an_answer_in_one_tab_closes_the_card_in_the_other(chat, second_tab, model):
    model.add(save("milk"), "Saved.", "You’re welcome.")
    chat.say("remember milk")
    expect(chat.card).to_be_visible()
    other = second_tab()

    other.press("Yes")
    other.hears("Saved.")
    other.say("Thanks")

    for tab in (chat, other):
        expect(tab.replies).to_have_text(["Saved.", "You’re welcome."])
        expect(tab.prompts).to_have_text(["remember milk", "Thanks"])
        expect(tab.card).to_have_count(0)
    assert chat.notes() == ["milk"]


def test_a_card_can_be_answered_after_the_server_restarts(chat, server, model):
    model.add(["Let me save that.", save("milk")], "Saved.")
    chat.say("remember milk")
    expect(chat.card).to_be_visible()
    expect(chat.button("Send")).to_be_visible()

    server.kill()
    expect(chat.page.get_by_role("status")).to_have_text("Reconnecting…")
    server.start()
    chat.press("Yes")

    expect(chat.replies).to_have_text(["Let me save that.", "Saved."])
    expect(chat.page.get_by_text("Reconnecting…")).to_be_hidden()
    assert chat.notes() == ["milk"]


def test_no_saves_nothing_and_the_model_reads_the_note(chat, model):
    model.add(save("milk"), "Understood.")
    chat.say("remember milk")

    chat.press("Add a note")
    chat.page.get_by_role("textbox", name="Note").fill("We have plenty")
    chat.press("No")

    chat.hears("Understood.")
    expect(chat.calls).to_contain_text(["Not run"])
    assert "We have plenty" in model.last_result()
    assert chat.notes() == []


def test_an_edit_is_checked_and_keeps_a_hidden_value(chat, model):
    model.add(save("milk", pinned=False, password="sample-password"), "Saved.")
    chat.say("remember milk")
    chat.press("Edit")
    expect(chat.card.get_by_label("Password")).to_have_value("[hidden]")

    chat.card.get_by_label("Text").fill("")
    chat.press("Yes")
    expect(chat.card.get_by_role("alert")).to_have_text(
        "Text: This field may not be blank.", ignore_case=True
    )
    chat.card.get_by_label("Text").fill("oat milk")
    chat.card.get_by_label("Pinned").check()
    chat.press("Yes")

    chat.hears("Saved.")
    [note] = chat.page.request.get("/notes/").json()
    assert (note["text"], note["pinned"]) == ("oat milk", True)


def test_the_editor_and_its_errors_have_the_cards_labels(device, model):
    chat = device(locale="ja")
    model.add(save("milk", password="sample-password"))
    expect(chat.page.locator("kizuna-chat:defined")).to_be_attached()
    expect(chat.button("送信")).to_be_visible()
    chat.page.get_by_role("textbox").fill("remember milk")
    chat.press("送信")

    chat.press("編集")
    chat.card.get_by_label("パスワード").fill("wrong")
    chat.press("はい")

    expect(chat.card.get_by_role("alert")).to_have_text("パスワード: Wrong password.")


def test_an_update_shows_old_and_new(chat, model):
    note = chat.post("/notes/", {"text": "milk"})
    body = {"text": "oat milk", "pinned": False}
    model.add(tool_use("notes_partial_update", {"params": {"id": note["id"]}, "body": body}))

    chat.say("make it oat")

    expect(chat.card.locator("dt")).to_have_text(["Text", "Pinned"])
    expect(chat.card.locator("del")).to_have_text("milk")
    expect(chat.card.locator("dd")).to_contain_text(["oat milk", "No (no change)"])


def test_a_double_click_does_not_answer_the_card_that_moves_under_the_pointer(chat, model):
    model.add(save("milk"), save("eggs"), "One saved.")
    chat.say("remember both")
    chat.press("Yes")
    expect(chat.card).to_contain_text("eggs")

    chat.button("Yes").hover()
    chat.page.mouse.down(click_count=2)
    chat.page.mouse.up(click_count=2)
    chat.button("No").press("Enter")

    chat.hears("One saved.")
    assert chat.notes() == ["milk"]


def test_a_discarded_edit_is_not_sent(chat, model):
    model.add(save("milk"), "Saved.")
    chat.say("remember milk")
    chat.press("Edit")
    chat.card.get_by_label("Text").fill("eggs")

    chat.press("Discard changes")
    chat.press("Yes")

    chat.hears("Saved.")
    assert chat.notes() == ["milk"]


def test_a_card_does_not_obey_a_direction_override(chat, model):
    model.add(save("pay \u202e001"))

    chat.say("pay")

    expect(chat.card.locator(".question")).to_contain_text("pay \ufffd001")
    expect(chat.card.locator("dd")).to_have_text("pay \ufffd001")


def test_a_card_that_expires_closes_by_itself(chat, model):
    model.add(tool_use("show_offer"), "Too late.")

    chat.say("take it")

    chat.hears("Too late.")
    expect(chat.calls).to_contain_text(["Expired"])
    expect(chat.card).to_have_count(0)


def test_a_typed_yes_is_warned_about_and_never_approves(chat, model):
    model.add(save("milk"), "As you wish.")
    chat.say("remember milk")
    expect(chat.card).to_be_visible()

    chat.say("Yes")

    expect(chat.alert).to_contain_text("Only its buttons can approve it")
    expect(chat.box).to_have_value("Yes")
    chat.press("Show the request")
    expect(chat.calls.locator("summary")).to_be_focused()
    chat.button("Send").dblclick()
    expect(chat.alert).to_be_visible()
    assert len(model.model.requests) == 1

    chat.press("Send anyway")

    chat.hears("As you wish.")
    expect(chat.card).to_have_count(0)
    assert chat.notes() == []


def test_an_edit_and_a_note_survive_a_reload_but_a_secret_is_not_stored(chat, model):
    model.add(save("milk", password="sample-password"), "Saved.")
    chat.say("remember milk")
    chat.press("Edit")
    chat.card.get_by_label("Text").fill("oat milk")
    chat.card.get_by_label("Password").fill("sample-password")
    chat.press("Add a note")
    chat.page.get_by_role("textbox", name="Note").fill("No dairy")

    chat.page.reload()

    expect(chat.card.get_by_label("Text")).to_have_value("oat milk")
    assert "sample-password" not in chat.page.evaluate("JSON.stringify(sessionStorage)")
    chat.press("Yes")
    expect(chat.card.get_by_label("Password")).to_be_focused()
    chat.page.keyboard.type("sample-password")
    chat.press("Yes")
    chat.hears("Saved.")
    assert chat.notes() == ["oat milk"]
    assert "No dairy" in model.last_result()
    assert "oat milk" not in chat.page.evaluate("JSON.stringify(sessionStorage)")


def test_a_yes_to_a_card_that_is_out_of_date_asks_again(chat, model, stack):
    note = chat.post("/notes/", {"text": "milk"})
    input = {"params": {"id": note["id"]}, "body": {"text": "coffee"}}
    model.add(tool_use("notes_partial_update", input), "Changed.")
    chat.say("change it")
    expect(chat.card.locator("del")).to_have_text("milk")
    stack.sql("UPDATE project_note SET text = 'tea' WHERE id = %s", note["id"])

    chat.press("Yes")

    expect(chat.card.get_by_text("This has changed since you were asked")).to_be_visible()
    expect(chat.card.locator("del")).to_have_text("tea")
    expect(chat.alert).to_have_count(0)
    assert chat.notes() == ["tea"]
    chat.press("Yes")
    chat.hears("Changed.")
    assert chat.notes() == ["coffee"]


def test_always_allow_is_shown_until_it_is_revoked(chat, model):
    model.add(save("milk"), "One.", save("eggs"), "Two.", save("tea"))
    chat.say("remember milk")
    chat.press("Always allow in this conversation")
    chat.hears("One.")
    chat.say("and eggs")
    chat.hears("Two.")

    chat.page.reload()
    expect(chat.page.get_by_text("“Save a note” runs without asking")).to_be_visible()
    chat.press("Ask me again")
    expect(chat.button("Ask me again")).to_have_count(0)
    chat.say("and tea")

    expect(chat.card).to_be_visible()
    assert chat.notes() == ["milk", "eggs"]
    assert chat.page.evaluate("heard") == []


@pytest.fixture
def awaiting_a_manager(chat, model):
    note = chat.post("/notes/", {"text": "milk"})
    model.add(tool_use("notes_destroy", {"params": {"id": note["id"]}}), "That is settled.")
    chat.say("delete it")
    expect(chat.card).to_contain_text("Someone else has to approve this.")
    expect(chat.card.get_by_role("button")).to_have_text(["Withdraw"])


@pytest.mark.usefixtures("awaiting_a_manager")
def test_an_approvers_answer_reaches_the_open_chat(chat, device):
    [record] = chat.page.request.get("/tools/calls/").json()["results"]

    device(name="manager").post(f"/tools/calls/{record['recordId']}/answer/", {"approved": True})

    chat.hears("That is settled.")
    assert chat.notes() == []


@pytest.mark.usefixtures("awaiting_a_manager")
def test_a_call_approved_after_the_asker_signed_out_waits_for_them_to_run_it(chat, device, username):
    [record] = chat.page.request.get("/tools/calls/").json()["results"]
    chat.page.goto(f"/enter/{username}/")

    device(name="manager").post(f"/tools/calls/{record['recordId']}/answer/", {"approved": True})

    expect(chat.card).to_contain_text("your sign-in has changed")
    assert chat.notes() == ["milk"]
    chat.press("Run it now")
    chat.hears("That is settled.")
    assert chat.notes() == []


@pytest.mark.usefixtures("awaiting_a_manager")
def test_the_asker_can_withdraw(chat):
    chat.say("thanks")
    expect(chat.alert).to_contain_text("A new message withdraws it")

    chat.press("Withdraw")

    chat.hears("That is settled.")
    expect(chat.calls.locator(".state")).to_have_text("Withdrawn")
    expect(chat.alert).to_have_count(0)
    assert chat.notes() == ["milk"]
