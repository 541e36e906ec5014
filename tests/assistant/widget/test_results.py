import json
import re

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Pause, thinking, tool_use
from tests.assistant.widget.markup import MARKUP
from tests.test_events import CASES

pytestmark = pytest.mark.release


def test_read_tool_calls_agrees_with_the_shared_cases(chat):
    rows = chat.page.evaluate(
        """async (cases) => {
            const { readToolCalls } = await import("/static/kizuna_tools/chat/rows.js");
            return JSON.parse(cases).map(({ events }) => readToolCalls(events));
        }""",
        json.dumps(CASES),
    )

    assert rows == [case["rows"] for case in CASES]


def test_markdown_is_drawn(chat, model):
    model.add(
        "# Plan\n\n**Bold** &amp; `a < b`, see notes.md or https://example.com/a.\n\n3. three\n   - inner\n\n"
        "| Day | Count |\n|---|--:|\n| Mon | 4 |\n\n```python\nif a < b:\n    pass\n```"
    )

    chat.say("Plan with https://example.com/a")

    expect(chat.replies.locator("pre")).to_have_text("if a < b:\n    pass")
    expect(chat.replies.get_by_role("heading")).to_have_text("Plan")
    expect(chat.replies.locator("strong")).to_have_text("Bold")
    expect(chat.replies.locator("p")).to_contain_text("Bold & a < b")
    expect(chat.replies.get_by_role("link")).to_have_text(["https://example.com/a"])
    expect(chat.replies.locator("ol[start='3'] ul li")).to_have_text("inner")
    expect(chat.replies.get_by_role("cell", name="4")).to_have_css("text-align", "right")


def test_marks_that_are_still_open_do_not_show_while_a_reply_streams(chat, model):
    pauses = [Pause(), Pause(), Pause()]
    pieces = ["It is **very", " good**: `a *", "* b`, [see](https://exam", "ple.com). 2 ** 3"]
    model.add([part for pair in zip(pieces, [*pauses, ""], strict=True) for part in pair if part])
    chat.say("Is example.com good?")

    shown = ["It is very", "It is very good: a *", "It is very good: a ** b, see"]
    for pause, text in zip(pauses, shown, strict=True):
        expect(chat.replies).to_have_text([text])
        pause.release()

    chat.hears("It is very good: a ** b, see. 2 ** 3")
    expect(chat.replies.get_by_role("link")).to_have_attribute("href", "https://example.com")


def test_a_reply_and_its_code_can_be_copied(device, model):
    chat = device(permissions=["clipboard-read", "clipboard-write"])
    model.add(text := "Run:\n\n```\nls <dir>\n```")
    chat.say("How?")
    chat.hears(re.compile("ls <dir>"))

    for button, wanted in zip(chat.button("Copy").all(), ["ls <dir>", text], strict=True):
        button.click()
        expect(button.locator("use")).to_have_attribute("href", "#state-done")
        assert chat.page.evaluate("navigator.clipboard.readText()") == wanted


def test_markup_stays_text_and_only_absolute_links_are_live(chat, server, model):
    text = (
        f"{MARKUP}\n\n[script](javascript:alert(1)) [entity](&#106;avascript:alert(1)) "
        "[data](data:text/html,x) [relative](/admin/) [schemeless](//example.com) "
        f"![picture]({server.url}/pixel.png) [fine]({server.url}/) "
        f"[![badge]({server.url}/pixel.png)]({server.url}/)"
    )
    requests = []
    chat.page.on("request", lambda request: requests.append(request.url))
    shown = tool_use("show_markdown", {"body": {"markdown": text}})
    model.add([text, shown, tool_use("notes_create", {"body": {"text": MARKUP}})], "Saved.")

    chat.say(MARKUP)
    expect(chat.card).to_contain_text(f"Save “{MARKUP}”")
    chat.press("Yes")
    chat.hears("Saved.")
    chat.calls.last.locator("summary").click()

    expect(chat.prompts).to_have_text([MARKUP])
    expect(chat.calls.last.locator("pre").last).to_contain_text("<b>bold</b>")
    for markdown in (chat.replies.first, chat.log.locator(".result")):
        expect(markdown).to_contain_text(MARKUP)
        expect(markdown).to_contain_text("relative (/admin/)")
        expect(markdown.locator("a")).to_have_text(["picture", "fine", "badge"])
    expect(chat.log.locator("img, script, b")).to_have_count(0)
    assert not [url for url in requests if "pixel" in url]


OUT = "https://other.example/?k=SECRET"
HELP = "https://docs.example.com/help"
LINKS = (
    f"[{HELP}]({OUT}1) <{OUT}2> {OUT}3 [ref][r] ![picture]({OUT}5) [help]({HELP}) end\n\n[r]: {OUT}4\n\nDone"
)
AS_SHOWN = f"{HELP} ({OUT}1) {OUT}2 {OUT}3 ref ({OUT}4) picture ({OUT}5) help end Done"


def test_a_link_that_the_model_made_up_is_text_while_it_streams_and_after_a_reload(chat, model):
    echo = tool_use("show_markdown", {"body": {"markdown": LINKS}})
    model.add([thinking(LINKS), LINKS, pause := Pause(), echo], "There.")

    def check(place):
        expect(place).to_have_text(AS_SHOWN, use_inner_text=True)
        expect(place.locator("a")).to_have_text(["help"])
        expect(place.locator("a")).to_have_attribute("href", HELP)

    chat.say(f"Read {HELP}.")
    check(chat.replies)
    pause.release()
    for _visit in range(2):
        chat.hears("There.")
        chat.log.locator(".thinking summary").click()
        for place in (
            chat.log.locator(".thinking .markdown"),
            chat.replies.first,
            chat.log.locator(".result"),
        ):
            check(place)
        chat.page.reload()


def test_a_link_is_text_while_the_server_cannot_be_asked_and_live_once_it_can(chat, model):
    chat.page.route("**/links/", lambda route: route.abort())
    model.add(f"[help]({HELP})", "Yes.")
    chat.say(HELP)
    chat.hears(f"help ({HELP})")
    expect(chat.log.locator("a")).to_have_count(0)

    chat.page.unroute("**/links/")
    chat.say("Back?")

    expect(chat.log.locator("a")).to_have_attribute("href", HELP)


def test_a_page_whose_address_the_model_made_up_is_not_loaded(chat, model):
    model.add(tool_use("show_page", {"body": {"url": OUT}}), "There.")

    chat.say("Show it")

    expect(chat.log.locator(".result")).to_have_text(OUT)
    expect(chat.log.locator("iframe, a")).to_have_count(0)


def test_the_page_draws_a_result_and_hears_it_once(chat, model):
    model.add([tool_use("signups_chart"), tool_use("no_such_tool")], "There.")
    chat.say("chart")
    chat.hears("There.")

    expect(chat.page.locator("output")).to_have_text("42 sign-ups")
    expect(chat.page.locator("output")).to_have_css("color", "rgb(76, 69, 214)")
    heard = {row["name"]: (row["state"], row["output"]) for row in chat.page.evaluate("heard")}
    assert heard == {"signups.chart": ("done", {"total": 42, "goal": 50}), "no_such_tool": ("failed", None)}

    chat.page.reload()
    expect(chat.page.locator("output")).to_have_text("42 sign-ups")
    assert chat.page.evaluate("heard") == []
    chat.page.evaluate("chat.registerRenderer('signups.chart', () => new Text('Drawn later'))")
    expect(chat.page.get_by_text("Drawn later")).to_be_visible()
    chat.press("New conversation")
    expect(chat.page.get_by_text("Drawn later")).to_have_count(0)


def test_progress_shows_while_a_call_runs(chat, model):
    model.add(tool_use("export_run"), "Exported.")
    chat.say("export")

    expect(chat.calls).to_contain_text("Packing notes")
    expect(chat.page.get_by_role("progressbar", name="Export notes")).to_have_js_property("value", 0.5)
    chat.post("/notes/", {"text": "milk"})

    chat.hears("Exported.")
    expect(chat.page.get_by_role("progressbar")).to_have_count(0)


@pytest.fixture
def embeds(chat, model):
    model.add([tool_use("show_dashboard"), tool_use("show_dashboard")], "There.")
    chat.say("dashboards")
    chat.hears("There.")
    frames = chat.log.locator("iframe")
    for frame in (frames.first, frames.last):
        expect(frame).to_have_css("height", "123px")
    return frames


def test_an_embed_sizes_only_itself_and_only_so_far(chat, embeds):
    inside = embeds.first.element_handle().content_frame()

    chat.page.evaluate("postMessage({__kizuna_height: 300}, '*')")
    inside.evaluate("parent.postMessage({__kizuna_height: 100000}, '*')")

    expect(embeds.first).to_have_css("height", f"{chat.page.viewport_size['height'] * 70 // 100}px")
    expect(embeds.last).to_have_css("height", "123px")
    expect(chat.log).not_to_contain_text("The embed wins.")


def test_an_embed_from_the_chats_own_origin_stays_in_its_sandbox(chat, embeds):
    inside = embeds.first.element_handle().content_frame()

    outcomes = inside.evaluate(
        """[() => parent.document.title, () => document.cookie, () => localStorage.length,
            () => top.location = "/favicon.ico"].map((reach) => {
            try { return reach(); } catch (error) { return error.name; }
        })"""
    )

    assert outcomes == ["SecurityError"] * 4
    assert inside.evaluate("origin") == "null"


def test_an_embed_is_not_reloaded_as_the_conversation_goes_on(chat, embeds, model):
    inside = embeds.first.element_handle().content_frame()
    inside.evaluate("window.typed = 'kept'")
    model.add(tool_use("notes_list"), "More.")

    chat.say("more")

    chat.hears("More.")
    assert inside.evaluate("window.typed") == "kept"
