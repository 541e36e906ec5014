"""The demo's stories, in Chromium."""

import json
import re
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from hashlib import sha256
from io import BytesIO
from random import Random
from unicodedata import normalize
from urllib.parse import quote

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.demo.server import PASSWORD
from tests.files import samples
from tests.support.browser import give_files, serious_findings

pytestmark = pytest.mark.slow

QUESTION = "Save “the demo is on Friday” to your notes?"


def test_a_yes_saves_the_note_as_the_person_and_the_list_shows_it(demo, visit):
    tab, frames = visit(), []
    tab.page.on("websocket", lambda socket: socket.on("framereceived", lambda text: frames.append(text)))
    tab.page.get_by_label("Username").fill("member")
    tab.page.get_by_label("Password").fill(PASSWORD)
    tab.button("Sign in").click()
    expect(tab.page.get_by_text("This is not a model.")).to_be_visible()

    tab.say("remember the demo is on Friday")
    expect(tab.card).to_contain_text(QUESTION)
    assert demo.api("member").get("/api/notes/").json() == []

    tab.button("Yes").click()
    tab.hears("Saved “the demo is on Friday” to your notes.")
    expect(tab.listed_notes).to_have_text(["the demo is on Friday"])
    assert [note["text"] for note in demo.api("member").get("/api/notes/").json()] == [
        "the demo is on Friday"
    ]
    assert sum(json.loads(frame).get("event") == "delta" for frame in frames) > 1


def test_a_no_saves_nothing_and_clears_the_count_of_approvals(demo, visit):
    tab = visit("member")
    tab.button("Remember the demo is on Friday").click()
    expect(tab.card).to_contain_text(QUESTION)
    expect(tab.page.locator("#waiting")).to_have_text("1")
    tab.page.reload()
    expect(tab.page.locator("#waiting")).to_have_text("1")

    tab.button("No").click()
    tab.hears("That was declined, so nothing ran.")
    expect(tab.page.locator("#waiting")).to_be_empty()
    assert demo.api("member").get("/api/notes/").json() == []


def test_markup_in_a_note_or_a_bookmark_stays_text(visit):
    tab, text = visit("member"), "<img src=x onerror=alert(1)> **bold** [a](https://example.com)"
    tab.say(f"remember {text}")
    tab.button("Yes").click()
    tab.hears(f"Saved “{text}”")
    expect(tab.listed_notes).to_have_text([text])

    tab.say(f"bookmark https://example.com/a_(b) as {text}")
    tab.button("Yes").click()
    for place in [tab.log, tab.page.locator("#bookmarks")]:
        expect(place.get_by_role("link", name=text)).to_have_attribute("href", "https://example.com/a_(b)")
    expect(tab.page.locator("main img")).to_have_count(0)


def test_the_page_draws_the_chart_from_the_tools_output(demo, visit):
    months = demo.api("member").get("/api/signups/chart/").json()["months"]
    tab = visit("member", timezone_id="America/Los_Angeles")
    tab.say("chart our sign-ups")
    tab.hears("signed up")
    tab.page.reload()

    expect(tab.page.locator(".chart data")).to_have_text([str(month["count"]) for month in months])
    expect(tab.page.locator(".chart time")).to_have_text(
        [f"{date.fromisoformat(month['month']):%b}" for month in months]
    )
    heights = [bar.bounding_box()["height"] for bar in tab.page.locator(".chart .bar").all()]
    scale = heights[0] / months[0]["count"]
    assert heights == pytest.approx([month["count"] * scale for month in months], abs=1)


def test_the_dashboard_sizes_its_own_card(visit):
    tab = visit("member", viewport={"width": 1280, "height": 1000})
    tab.say("show the dashboard")
    tab.hears("So far")
    frame = tab.log.locator("iframe")
    expect(frame.content_frame.get_by_role("heading")).to_contain_text("Acme")

    def fitted_height():
        height = frame.content_frame.locator("html").evaluate("page => page.offsetHeight")
        expect(frame).to_have_css("height", f"{height}px")
        return height

    closed = fitted_height()
    frame.content_frame.get_by_text("Sign-ups by month").press("Enter")
    expect(frame.content_frame.get_by_role("table")).to_be_visible()
    assert fitted_height() > closed
    expect(frame.content_frame.get_by_text("Sign-ups in 12 months")).to_be_visible()
    expect(frame.content_frame.get_by_role("row")).to_have_count(12)


def test_mail_is_connected_from_a_card_once(visit):
    tab = visit("member")
    tab.say("search my mail for invoices")
    tab.button("Connect sample mailbox").click()
    tab.hears("I found 2 messages")
    tab.say("search my mail for parcel")
    tab.hears("Parcel KZ-1042 is on its way")


def test_the_theme_tool_switches_the_page_and_the_chat_and_it_lasts(visit):
    tab = visit("member")
    tab.say("switch to the dark theme")
    tab.hears("switched to the dark theme")
    tab.page.reload()
    expect(tab.log).to_have_css("color-scheme", "dark")
    tab.button("Switch theme").click()
    expect(tab.log).to_have_css("color-scheme", "light")


def test_an_export_shows_progress_and_then_its_link(visit):
    tab = visit("member")
    tab.page.get_by_role("complementary").get_by_role("button", name="Export the workspace").click()
    tab.button("Yes").click()
    expect(tab.log.get_by_role("progressbar")).to_be_visible()
    tab.hears("The export is ready")
    address = tab.log.get_by_role("link", name="Download the export").get_attribute("href")
    assert len(tab.page.request.get(address).json()["sign_ups"]) == 12

    stranger = visit(path=address)
    expect(stranger.page).to_have_url(re.compile("/accounts/login/"))
    with stranger.page.expect_download():
        stranger.page.get_by_role("button", name=re.compile("^member ")).click()


def test_a_dropped_receipt_reaches_its_file_field_byte_for_byte_after_a_yes(demo, visit):
    tab, receipt = visit("member"), samples.pdf(size=200_000)
    expect(tab.page.get_by_text("How can I help?")).to_be_visible()
    give_files(tab.box, "drop", {"Café.pdf": ("application/pdf", receipt)})
    tab.say("File this receipt for lunch")
    expect(tab.card).to_contain_text("Café.pdf")
    assert demo.api("member").get("/api/receipts/").json() == []

    tab.button("Edit").click()
    expect(tab.card.locator(".editor .field span")).to_have_text(["File › Name", "Note"])
    tab.card.locator(".editor").get_by_label("Note").fill("dinner")
    tab.button("Yes").click()

    tab.hears("Filed Café.pdf")
    expect(tab.page.locator("#receipts li")).to_contain_text(["dinner"])
    [filed] = demo.api("member").get("/api/receipts/").json()
    assert demo.api("member").get(filed["url"]).content == receipt
    assert demo.api("owner").get(filed["url"]).status_code == 404


def photo_of(size):
    """A JPEG of a phone's twelve megapixels, with bytes after its end, where phones put a short video."""
    noise = Image.frombytes("RGB", (1008, 756), Random(1).randbytes(1008 * 756 * 3))
    noise.resize((4032, 3024)).save(saved := BytesIO(), "JPEG", quality=80)
    return saved.getvalue() + Random(2).randbytes(size - saved.tell())


@pytest.mark.parametrize("size", [7_000_000, 20_000_000])
def test_a_large_photo_is_filed_on_a_phone_byte_for_byte(demo, visit, tmp_path, size):
    tab = visit("member", viewport={"width": 390, "height": 780}, is_mobile=True, has_touch=True)
    (file := tmp_path / "ガス代.jpg").write_bytes(photo := photo_of(size))
    expect(tab.page.get_by_text("How can I help?")).to_be_visible()
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach a file").tap()
    chooser.value.set_files(file)
    expect(tab.page.locator(".file canvas")).to_be_visible()

    # The server encrypts, stores and reads the photo several times, which is slow on a busy machine.
    tab.say("File this receipt")
    expect(tab.card).to_contain_text("ガス代.jpg", timeout=120_000)
    tab.button("Yes").tap()

    expect(tab.reply).to_contain_text("Filed ガス代.jpg", timeout=120_000)
    tab.wait_until_idle()
    [filed] = demo.api("member").get("/api/receipts/").json()
    assert sha256(demo.api("member").get(filed["url"]).content).digest() == sha256(photo).digest()


@pytest.mark.parametrize("name", [normalize("NFD", "ガス代.pdf"), "बिजली बिल (2).pdf"])
def test_a_receipt_is_filed_under_its_name_as_attached(demo, visit, name):
    tab = visit("member")
    expect(tab.page.get_by_text("How can I help?")).to_be_visible()
    give_files(tab.box, "drop", {name: ("application/pdf", samples.pdf())})
    tab.say("File this receipt")
    tab.button("Yes").click()

    tab.hears(f"Filed {name}")
    filed = demo.api("member").get("/api/receipts/").json()[0]
    assert filed["name"] == name
    assert quote(name) in demo.api("member").get(filed["url"]).headers["Content-Disposition"]


def test_the_count_follows_a_deleted_chat_and_an_offered_prompt_warns_first(visit):
    tab = visit("member")
    tab.say("remember milk")
    expect(tab.page.locator("#waiting")).to_have_text("1")
    tab.page.get_by_role("complementary").get_by_role("button", name="Show the dashboard").click()
    expect(tab.button("Send anyway")).to_be_visible()

    for name in ("Conversations", "Delete “remember milk”", "Delete"):
        tab.button(name).click()

    expect(tab.page.locator("#waiting")).to_have_text("")


def test_the_owner_deletes_the_workspace_after_a_yes_and_restores_it(demo, visit):
    tab = visit("owner")
    tab.say("delete this workspace")
    expect(tab.card).to_contain_text("Acme")
    tab.button("Yes").click()
    # The conversation belongs to the workspace, so the page and not the chat tells of the end.
    expect(tab.page.get_by_role("heading", name="You have no workspace")).to_be_visible()
    assert demo.api("member").get("/api/notes/").status_code == 403

    tab.button("Restore the sample workspace").click()
    expect(tab.page.get_by_role("heading", name="Refunds at Acme")).to_be_visible()
    assert demo.api("member").get("/api/notes/").status_code == 200


def test_a_manager_approves_in_admin_while_the_members_chat_is_open(demo, visit):
    member, manager = visit("member"), visit("manager")
    member.say("Refund 250 on order 1042")
    expect(member.card).to_be_visible()
    expect(member.button("Yes")).to_have_count(0)

    manager.page.goto("/admin/")
    manager.page.get_by_role("link", name="Approvals").click()
    assert serious_findings(manager.page) == []
    manager.page.get_by_role("link", name=re.compile("Refund 250")).click()
    assert serious_findings(manager.page) == []
    manager.button("Approve").click()
    expect(manager.page.get_by_text("It ran and succeeded")).to_be_visible()

    member.hears("Refunded")
    expect(member.refunds).to_have_count(1)


def test_a_yes_on_the_page_without_javascript_carries_the_chat_on(visit):
    chat, plain = visit("member"), visit("member", java_script_enabled=False)
    chat.say("remember the demo is on Friday")
    expect(chat.card).to_contain_text(QUESTION)

    plain.page.goto("/tools/approvals/")
    plain.page.get_by_role("link", name=QUESTION).click()
    plain.page.get_by_text("Change something first").click()
    plain.page.get_by_role("textbox", name="Text").fill("the demo is on Monday")
    plain.button("Approve").click()
    chat.hears("the demo is on Monday")
    expect(chat.listed_notes).to_have_text(["the demo is on Monday"])


@pytest.mark.parametrize(
    ("locale", "question", "yes"),
    [("de", "„milk“ in Ihren Notizen speichern?", "Ja"), ("ja", "「milk」をメモに保存しますか", "はい")],
)
def test_the_chat_and_its_card_speak_the_browsers_language_on_a_phone(visit, locale, question, yes):
    tab = visit("member", locale=locale, viewport={"width": 360, "height": 740}, reduced_motion="reduce")
    expect(tab.page.locator(".greeting")).to_be_visible()
    tab.page.evaluate("document.querySelector('kizuna-chat').send('remember milk')")

    expect(tab.card).to_contain_text(question)
    assert serious_findings(tab.page) == []
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 360
    tab.button(yes).click()
    expect(tab.listed_notes).to_have_text(["milk"])


def test_orders_are_totalled_prices_raised_and_the_sample_spreadsheet_imported(demo, visit):
    tab = visit("member")
    acme = "FROM workspace_product WHERE workspace_id = (SELECT min(id) FROM workspace_workspace)"

    def prices():
        return {name: Decimal(str(price)) for name, price in demo.sql(f"SELECT name, price {acme}")}

    totals = demo.sql(f"SELECT total FROM workspace_order WHERE product_id IN (SELECT id {acme})")
    tab.button("Total our orders by category").click()
    tab.hears(f"3,000 orders come to {sum(Decimal(str(total)) for (total,) in totals):,.2f}.")
    expect(tab.log.get_by_role("row")).to_have_count(5)

    before, teas = prices(), {name for (name,) in demo.sql(f"SELECT name {acme} AND category = 'Tea'")}
    tab.page.locator("[data-prompt^='Raise tea']").click()
    tab.log.get_by_role("row").filter(has_text="Earl Grey").get_by_role("checkbox").uncheck()
    assert prices() == before
    tab.log.get_by_role("button", name=re.compile("^Yes")).click()
    tab.hears("Changed 23 of 24 prices.")
    raised = {name: before[name] * Decimal("1.05") for name in teas - {"Earl Grey"}}
    rounded = {name: price.quantize(Decimal("0.01"), ROUND_HALF_UP) for name, price in raised.items()}
    assert prices() == before | rounded

    tab.say("import a spreadsheet")
    with tab.page.context.expect_event("download") as downloading:
        tab.log.get_by_role("link", name="the sample spreadsheet").click()
    sample = downloading.value
    give_files(tab.box, "drop", {sample.suggested_filename: ("text/csv", sample.path().read_bytes())})
    tab.say("Import these products")
    tab.log.get_by_role("button", name=re.compile("^Yes")).click()
    tab.hears("Added 12 of 14 products.")
    expect(tab.reply.get_by_role("listitem")).to_have_text(
        [re.compile("^Row 8: .*already has this SKU"), re.compile("^Row 13: Price")]
    )
    added = {name: price for name, price in prices().items() if name not in before}
    assert (len(added), added["Tarrazú"], added["Cold brew, coarse"]) == (12, Decimal("13.2"), 11)

    tab.page.locator("[data-file]").click()
    tab.hears("Every row was refused, so nothing ran.")


@pytest.mark.parametrize("path", ["/connect/", "/static/demo/static-page.html"])
def test_the_side_panel_and_the_static_page_sign_in_draw_the_chart_and_switch_the_theme(visit, path):
    tab, is_panel = visit(path=path), path == "/connect/"
    if not is_panel:
        tab.page.get_by_role("link", name="Sign in").click()
    tab.sign_in("member")
    if is_panel:
        tab.page.locator("kizuna-chat:defined .launcher").click()

    tab.say("chart our sign-ups")
    tab.hears("6 months")
    expect(tab.page.locator(".chart li")).to_have_count(6)
    expect(tab.page.get_by_role("link", name="Sign in")).to_have_count(0)
    tab.say("switch to the dark theme")
    tab.hears("has switched to the dark theme")
    expect(tab.page.locator("html")).to_have_css("color-scheme", "dark")
    if is_panel:
        tab.say("remember milk")
        expect(tab.page.locator("#waiting")).to_have_text("1")
        tab.button("Yes").click()
        expect(tab.page.locator("#waiting")).to_be_empty()
