"""The element outside a Django template, on another origin, and as a side panel."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

import kizuna_tools.assistant
from kizuna_tools.assistant.testing import tool_use
from tests.assistant.widget.chat import Chat
from tests.mcp.node import node
from tests.support.browser import serious_findings
from tests.support.examples import example
from tests.support.programs import ROOT, need, succeed

pytestmark = pytest.mark.slow

MOUNT = """async ([src, properties]) => {
    await import("/kizuna_tools/chat/chat.js");
    window.chat = Object.assign(document.createElement("kizuna-chat"), { src, ...properties });
    document.body.replaceChildren(chat);
}"""


def remember_milk(chat, model):
    model.add(tool_use("notes_create", {"body": {"text": "milk"}}), "Saved.")
    chat.say("Remember milk")
    chat.press("Yes")
    chat.hears("Saved.")
    expect(chat.calls).to_contain_text(["Done"])


def test_it_works_on_a_static_page_under_a_strict_policy(chat, model):
    chat.page.context.clear_cookies(name="csrftoken")
    chat.page.goto("/static-page/")
    expect(chat.page.get_by_role("heading")).to_have_text("<b>Help</b>")
    expect(chat.page.get_by_text("Hello there")).to_be_visible()
    expect(chat.button("Remember milk")).to_be_visible()

    remember_milk(chat, model)
    chat.page.reload()

    chat.hears("Saved.")
    assert chat.notes() == ["milk"]


@pytest.mark.parametrize("sign_in", ["cookie", "token"])
def test_it_works_from_another_origin(chat, model, server, other_origin, sign_in):
    properties = {}
    if sign_in == "token":
        # A socket's frame may not set the second header, so this also goes over server-sent events.
        properties["headers"] = {
            "Authorization": f"Token {chat.post('/token/', {})}",
            "X-Requested-With": "x",
        }
        chat.page.context.clear_cookies()
    chat.page.goto(other_origin)

    chat.page.evaluate(MOUNT, [f"{server.url}/assistant/", properties])

    remember_milk(chat, model)
    expect(chat.page.locator(".chat")).to_have_css("border-top-width", "1px")


@pytest.fixture
def react_app(tmp_path):
    """The manual's component, bundled with a copy of the widget's files."""
    packages = ROOT / ".cache/front-ends/node_modules"
    esbuild = need("esbuild", how="run .ci/install-front-ends", path=str(packages / ".bin"))
    shutil.copytree(Path(kizuna_tools.assistant.__file__).with_name("static"), tmp_path, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("files") / "app.jsx", tmp_path)
    (tmp_path / "Assistant.jsx").write_text(example("widget.md", "useRef"))
    (tmp_path / "node_modules").symlink_to(packages)
    return succeed(node(), esbuild, "app.jsx", "--bundle", "--jsx=automatic", cwd=tmp_path)


def test_it_works_under_react_and_a_render_costs_no_request(chat, model, server, other_origin, react_app):
    settings = {"src": f"{server.url}/assistant/", "token": chat.post("/token/", {})}
    chat.page.context.clear_cookies()
    chat.page.goto(other_origin)
    chat.page.evaluate("(settings) => { window.settings = settings; }", settings)
    chat.page.add_script_tag(content=react_app)
    remember_milk(chat, model)
    expect(chat.page.locator("output")).to_have_text("notes.create")
    checks = []
    chat.page.on("request", lambda request: request.url.endswith("/session/") and checks.append(request))

    chat.page.get_by_label("Event").press_sequentially("early-")
    model.add(tool_use("show_event"), "That one.")
    chat.say("Which event?")

    chat.hears("That one.")
    assert "early-spring" in model.last_result()
    assert len(checks) < 2  # It also checks by itself, once a minute.


def test_new_headers_change_whose_chat_it_is(chat, device, model, server, other_origin, username):
    mine, theirs = (
        {"Authorization": f"Token {each.post('/token/', {})}"} for each in (chat, device(name=f"{username}2"))
    )
    chat.page.goto(other_origin)
    chat.page.evaluate(MOUNT, [f"{server.url}/assistant/", {"headers": mine}])
    remember_milk(chat, model)

    chat.page.evaluate("(headers) => { chat.headers = headers; }", theirs)
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    chat.page.evaluate("(headers) => { chat.headers = () => headers; }", mine)

    chat.hears("Saved.")


def test_the_pages_language_is_the_widgets(chat, server, other_origin):
    chat.page.goto(other_origin)
    chat.page.evaluate("document.documentElement.lang = 'de-AT'")

    chat.page.evaluate(MOUNT, [f"{server.url}/assistant/", {}])

    expect(chat.button("Senden")).to_be_visible()
    expect(chat.page.locator(".chat")).to_have_attribute("lang", "de")


def test_what_a_page_asks_before_the_markup_has_come_is_done(chat, model):
    model.add(tool_use("signups_chart"), "There.")
    chat.page.goto("/static-page/")

    sent = chat.page.evaluate(
        """() => {
            const chat = document.createElement("kizuna-chat");
            chat.registerRenderer("signups.chart", ({ total }) => new Text(`${total} in all`));
            document.body.replaceChildren(chat);
            const sending = chat.send("Chart");
            chat.remove();
            document.body.append(chat);
            return sending;
        }"""
    )

    assert sent is True
    chat.hears("There.")
    expect(chat.page.get_by_text("42 in all")).to_be_visible()


def test_a_wrong_address_is_said_and_a_new_one_is_followed(chat):
    chat.page.evaluate("chat.src = '/nowhere/'")
    expect(chat.alert).to_have_text("The chat could not be loaded.")

    chat.page.evaluate("Object.assign(chat, {src: '/assistant/', lang: 'ar'})")

    expect(chat.page.locator(".chat")).to_have_attribute("dir", "rtl")
    expect(chat.page.locator(".greeting")).to_be_visible()


def test_the_chat_follows_a_change_of_account_in_another_tab(chat, model, username):
    model.add("Private.")
    chat.page.evaluate(
        "window.people = []; addEventListener('kizuna:person', (e) => people.push(e.detail.id))"
    )
    chat.say("Secret")
    chat.hears("Private.")
    chat.box.fill("half a thought")
    other = Chat(chat.page.context.new_page())

    other.page.goto(f"/enter/other-{username}/")

    expect(chat.prompts).to_have_count(0)
    expect(chat.box).to_have_value("")
    remember_milk(chat, model)
    assert other.notes() == ["milk"]

    other.page.goto(f"/enter/{username}/")

    chat.hears("Private.")
    expect(chat.box).to_have_value("half a thought")
    assert len(set(chat.page.evaluate("people"))) == 2


def test_a_conversation_that_the_next_account_cannot_find_is_not_taken_for_deleted(device, model, username):
    chat = device("transport=sse")
    model.add("Private.")
    chat.say("Secret")
    chat.hears("Private.")
    chat.page.evaluate("addEventListener('kizuna:conversation-deleted', () => (window.deleted = true))")
    chat.page.route("**/session/", lambda route: None, times=1)
    chat.page.request.get(f"/enter/other-{username}/")

    chat.page.evaluate("dispatchEvent(new Event('online'))")  # Its check of who is signed in is held up.

    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    assert not chat.page.evaluate("window.deleted")
    chat.page.goto(f"/enter/{username}/")
    chat.hears("Private.")


def test_signing_in_again_elsewhere_costs_no_message_and_signing_out_clears_the_chat(chat, model, username):
    model.add("One.", "Two.")
    chat.say("1")
    chat.hears("One.")
    chat.page.request.get(f"/enter/{username}/")

    chat.say("2")
    chat.hears("Two.")

    chat.page.context.clear_cookies()
    chat.page.evaluate("dispatchEvent(new Event('focus'))")
    expect(chat.alert).to_contain_text("signed out")
    expect(chat.prompts).to_have_count(0)


def test_the_launcher_opens_a_side_panel_that_stays_open_and_tells_of_a_waiting_card(device, model):
    chat = device("launcher=1", bypass_csp=True, reduced_motion="reduce")
    model.add(tool_use("notes_create", {"body": {"text": "milk"}}))
    expect(chat.page.locator("kizuna-chat:defined")).to_be_attached()
    expect(chat.box).to_be_hidden()

    chat.press("Assistant")
    expect(chat.box).to_be_focused()
    chat.say("Remember milk")
    expect(chat.card).to_be_visible()
    chat.page.reload()
    expect(chat.card).to_be_visible()
    assert serious_findings(chat.page) == []
    chat.box.press("Escape")

    expect(chat.button("Assistant Waiting")).to_be_focused()
    assert serious_findings(chat.page) == []


def test_the_pages_root_font_size_does_not_size_it_and_the_page_scrolls_past_it(device, model):
    chat = device(bypass_csp=True, viewport={"width": 390, "height": 900})
    model.add("line\n\n" * 60 + "The end.")
    chat.page.goto("/static-page/")
    chat.page.add_style_tag(content="html { font-size: 10px; padding-bottom: 900px; }")
    chat.say("Go")
    expect(chat.page.get_by_text("The end.", exact=True).first).to_be_in_viewport()
    expect(chat.page.locator(".chat")).to_have_css("height", "704px")

    chat.page.mouse.move(190, 300)
    chat.page.mouse.wheel(0, 400)

    chat.page.wait_for_function("() => scrollY > 0")
