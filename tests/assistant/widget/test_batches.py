"""The one card for many calls, and a query's table."""

import csv
import re

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import tool_use
from tests.support.browser import serious_findings

pytestmark = pytest.mark.slow


def write(stack, username, texts):
    """Give a person notes, and return their ids."""
    ((owner,),) = stack.sql("SELECT id FROM auth_user WHERE username = %s", username)
    values = ", ".join([f"({owner}, %s, false)"] * len(texts))
    rows = stack.sql(
        f"INSERT INTO project_note (owner_id, text, pinned) VALUES {values} RETURNING id", *texts
    )
    return sorted(id for (id,) in rows)


def change(id, text):
    return {"params": {"id": id}, "body": {"text": text}}


def call_many(name, inputs):
    return tool_use("call_many", {"name": name, "inputs": inputs})


def lines(chat):
    return chat.log.get_by_role("rowheader")


def tick(chat, name):
    return chat.log.get_by_role("checkbox", name=name, exact=True)


def test_ticks_outlast_a_search_and_a_reload_and_one_yes_covers_them(chat, model, stack, username):
    ids = write(stack, username, [*(f"shelf {number}" for number in range(1, 24)), "Café"])
    inputs = [change(id, f"counted {number}") for number, id in enumerate(ids, 1)]
    model.add(call_many("notes_partial_update", [*inputs, change(ids[0], "")]), "Counted.")
    chat.say("count them")
    expect(chat.button("Yes to all 24")).to_be_visible()
    expect(chat.calls).to_have_count(1)
    expect(chat.calls).to_contain_text("Row 25: Text: This field may not be blank.")
    expect(chat.card).to_contain_text("For each of these 24: Change this note?")
    expect(chat.card.locator("del").first).to_have_text("shelf 1")

    tick(chat, "shelf 2").press("Space")
    chat.press("Next page")
    expect(lines(chat).first).to_have_text("shelf 11")
    chat.log.get_by_role("searchbox").fill("CAFE")
    tick(chat, "Tick all 1").uncheck()
    expect(chat.card).to_contain_text("declines the rest (2). Yes also covers the ticked calls that are on")
    expect(chat.card).to_contain_text("hidden by a search (22)")
    chat.page.reload()
    chat.log.get_by_role("combobox").select_option("Not ticked")
    expect(lines(chat)).to_have_text(["shelf 2", "Café"])
    chat.button("Yes to 22 of 24").press("Enter")

    chat.hears("Counted.")
    assert chat.notes() == ["counted 1", "shelf 2", *(f"counted {number}" for number in range(3, 24)), "Café"]
    expect(chat.calls.locator("summary").first).to_contain_text("Done: 22 · Not run: 2")
    expect(chat.calls.locator("summary").first).to_be_focused()
    expect(chat.card).to_be_hidden()


def test_the_summary_lists_what_failed_or_is_asked_again(chat, model, stack, username):
    fine, gone, moved = write(stack, username, ["fine", "gone", "moved"])
    model.add([tool_use("notes_partial_update", change(id, "new")) for id in (fine, gone, moved)], "Changed.")
    chat.say("change them")
    expect(chat.button("Yes to all 3")).to_be_visible()
    stack.sql("DELETE FROM project_note WHERE id = %s", gone)
    stack.sql("UPDATE project_note SET text = 'moved again' WHERE id = %s", moved)

    chat.button("Yes to all 3").dblclick()

    expect(lines(chat)).to_have_text([re.compile("gone.*Failed"), re.compile("moved again.*Asked again")])
    expect(chat.card).to_contain_text("What this call acts on is gone")
    assert chat.notes() == ["new", "moved again"]
    chat.press("Yes")
    chat.hears("Changed.")
    chat.page.reload()
    expect(lines(chat)).to_have_text([re.compile("gone.*Failed")])
    assert chat.notes() == ["new", "new"]


def test_a_line_opens_to_its_whole_card_which_can_be_edited(chat, model, stack, username):
    long = "word " * 30
    (id,) = write(stack, username, [f"{long}old ending"])
    save = tool_use("notes_create", {"body": {"text": "milk"}})
    model.add([tool_use("notes_partial_update", change(id, f"{long}new ending")), save], "One saved.")
    chat.say("do both")
    expect(chat.calls.locator("summary").first).to_contain_text("Change a note, Save a note")
    expect(chat.card.locator("del")).to_have_text(re.compile("^….*old ending$"))

    chat.page.get_by_role("button", name="All about “word").click()
    expect(chat.card.locator("del").last).to_have_text(f"{long}old ending")
    chat.press("No")
    expect(lines(chat).first).to_contain_text("Not run")
    chat.page.get_by_role("button", name="All about “Save “milk”").click()
    chat.press("Edit")
    chat.page.get_by_role("textbox", name="Text").fill("oat milk")
    chat.button("Yes").last.click()
    expect(chat.alert).to_contain_text("has an edit or a note that is not sent yet")
    chat.log.locator(".whole").get_by_role("button", name="Yes").click()

    chat.hears("One saved.")
    assert chat.notes() == [f"{long}old ending", "oat milk"]
    chat.page.reload()
    expect(chat.card.locator("dd").last).to_have_text("oat milk")


def test_stop_ends_the_calls_that_have_not_begun(chat, model):
    model.add(call_many("export_part", [{"query": {"part": part}} for part in range(3)]))
    chat.say("export in parts")
    chat.press("Yes to all 3")
    expect(lines(chat)).to_contain_text(["Done", "Running", "Waiting its turn"])
    expect(chat.card).to_contain_text("1 of 3 finished")

    chat.press("Stop the rest")
    expect(lines(chat).last).to_contain_text("Withdrawn")
    chat.post("/notes/", {"text": "Go on"})

    expect(chat.calls).to_contain_text("Done: 2 · Withdrawn: 1")


def test_a_batch_that_needs_someone_else_can_only_be_withdrawn(chat, model, stack, username):
    ids = write(stack, username, ["milk", "eggs"])
    model.add([tool_use("notes_destroy", {"params": {"id": id}}) for id in ids], "Kept.")
    chat.say("delete both")
    expect(lines(chat)).to_contain_text(["Waiting for approval"] * 2)
    expect(chat.log.get_by_role("checkbox")).to_have_count(0)

    chat.press("Withdraw them")

    chat.hears("Kept.")
    assert chat.notes() == ["milk", "eggs"]


def test_on_a_phone_it_fits_is_accessible_and_is_announced_as_one(device, model, stack, username):
    options = {"color_scheme": "dark", "reduced_motion": "reduce", "bypass_csp": True, "has_touch": True}
    chat = device(viewport={"width": 320, "height": 1600}, **options)
    chat.page.evaluate("said = []; Element.prototype.ariaNotify = (text) => said.push(text); null")
    ids = write(stack, username, [f"{number}{'x' * 150}" for number in range(12)])
    model.add(call_many("notes_partial_update", [change(id, "<b>bold</b>") for id in ids]), "Left alone.")
    chat.say("change them")
    expect(chat.button("Yes to all 12")).to_be_visible()
    chat.page.get_by_role("button", name="All about “0").tap()

    assert serious_findings(chat.page) == []
    assert chat.card.first.evaluate("(box) => box.scrollWidth - box.clientWidth") == 0
    expect(chat.card.locator("dd").first).to_contain_text("<b>bold</b>")
    chat.press("No to all")
    chat.hears("Left alone.")
    said = ["Change a note: Needs your approval: 12", "Change a note: Not run: 12", "Left alone."]
    assert chat.page.evaluate("said") == said


def test_what_a_query_leaves_out_is_said_with_its_table_and_before_a_yes(chat, model):
    def over_file(name, input):
        found = re.compile(r"attachment:[\w-]+").search
        return lambda request: tool_use(name, {"tables": {"t": found(str(request["messages"]))[0]}, **input})

    content = "item,price\nTea,1.50 €\nJam,2 €\nSubtotal,3.50 €\nOats,<b>ask</b>\nRice,4 €\n".encode()
    chat.page.locator("[type=file]").set_input_files({"name": "a.csv", "mimeType": "", "buffer": content})
    imported = """select item as "body.text" from t where "price.number" > 0"""
    model.add(over_file("query_data", {"sql": 'select sum("price.number") as total from t'}))
    model.add(over_file("call_many", {"name": "notes_create", "sql": imported}), "Saved.")
    chat.say("add these up, and save them")

    expect(chat.button("Yes to all 3")).to_be_visible()
    expect(chat.log.get_by_role("cell", name="7.50")).to_be_visible()
    for note in ("These rows are totals, and are left out: 4.", "“<b>ask</b>” in row 5 is not a number"):
        expect(chat.log.get_by_text(note).filter(visible=True)).to_have_count(2)
    dropped = chat.log.get_by_text("These rows of the file get no call of their own: 5.")
    expect(dropped).to_be_visible()
    chat.press("Yes to all 3")
    chat.hears("Saved.")
    expect(dropped).to_be_visible()


@pytest.mark.parametrize(
    ("locale", "separator", "amount"), [("en-GB", ",", "-1.50"), ("de-DE", ";", "-1,50")]
)
def test_a_query_downloads_with_text_as_text(chat, model, stack, username, locale, separator, amount):
    chat.page.evaluate("value => void Object.defineProperty(navigator, 'language', {value})", locale)
    misread = ["=1+1", " @SUM(A1)", "-2", "007", "3/4", "1E5", "12345678901234567890"]
    plain = ['a,"b";\n破損', "<b>bold</b>", "42", "1 Main St"]
    write(stack, username, misread + plain)
    sql = """select text as "=text", if(text = '007', 0.20, -1.5) as amount from notes order by id"""
    model.add(tool_use("query_data", {"tables": {"notes": {"name": "notes_list"}}, "sql": sql}), "There.")
    chat.say("list them")
    chat.hears("There.")

    expect(chat.log.get_by_role("columnheader")).to_have_text(["=text", "amount"])
    expect(chat.log.get_by_role("row", name="<b>bold</b> -1.50")).to_be_visible()
    chat.press("Next page")
    expect(chat.log.get_by_role("cell")).to_have_text(["1 Main St", "-1.50"])
    with chat.page.expect_download() as download:
        chat.press("Download CSV")

    text = download.value.path().read_bytes().decode()
    assert text[0] == "\N{BYTE ORDER MARK}"
    header, *rows = csv.reader(text[1:].splitlines(keepends=True), delimiter=separator)
    assert (header, rows[0][1]) == (["'=text", "amount"], amount)
    assert [row[0] for row in rows] == [*(f"'{each}" for each in misread), *plain]
