"""What a page's own scripts can do with the element."""

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Pause, tool_use
from tests.support.examples import examples

pytestmark = pytest.mark.release


def test_the_manuals_scripts_work(chat, model):
    page = f"""
        const getAccessToken = async () => "unused";
        const refreshNotes = () => (document.title = "Refreshed");
        {"".join(examples("widget.md", "js"))}
        window.ready = true;
    """
    chat.page.route("**/page.js", lambda route: route.fulfill(body=page, content_type="text/javascript"))
    chat.page.reload()
    chat.page.wait_for_function("() => window.ready")
    calls = [tool_use("signups_chart"), tool_use("notes_list"), tool_use("theme_switch", {"theme": "dark"})]
    model.add(calls, "There.")

    chat.say("everything")

    chat.hears("There.")
    expect(chat.page.locator("meter")).to_have_js_property("value", 42)
    expect(chat.page.locator("kizuna-chat")).to_have_attribute("theme", "dark")
    expect(chat.page).to_have_title("Refreshed")


def test_a_page_sends_stops_and_opens(chat, model):
    model.add(["Well, ", Pause(), "never said."])
    chat.page.evaluate(
        "window.ids = []; addEventListener('kizuna:conversation', ({detail}) => ids.push(detail.id))"
    )

    assert chat.page.evaluate("chat.send('Go on')") is True
    expect(chat.replies).to_have_text(["Well,"])
    assert chat.page.evaluate("chat.send('And on')") is False
    chat.page.evaluate("chat.stop()")
    expect(chat.page.get_by_text("Stopped.")).to_be_visible()

    first = chat.page.evaluate("chat.conversationId")
    chat.page.evaluate("chat.open(null); chat.prompts = ['Say hello']")
    expect(chat.button("Say hello")).to_be_visible()
    chat.page.evaluate("(id) => chat.open(id)", first)
    expect(chat.prompts).to_have_text(["Go on"])
    assert chat.page.evaluate("ids") == [first, None, first]


def test_a_property_set_before_the_module_loads_takes_effect(chat):
    chat.page.add_init_script(
        """document.addEventListener("readystatechange", () => {
            document.querySelector("kizuna-chat").prompts = ["Set early"];
        }, {once: true})"""
    )

    chat.page.reload()

    expect(chat.page.locator(".offer")).to_have_text(["Set early"])


@pytest.mark.parametrize(
    "change",
    [
        "document.body.append(chat)",
        "chat.replaceWith(chat.cloneNode(true))",
        "async () => { document.body.innerHTML = await (await fetch('/')).text(); }",
    ],
    ids=["moved", "restored from a copy", "inserted as markup"],
)
def test_the_chat_carries_on_when_a_framework_rearranges_the_page(device, model, change):
    chat = device(bypass_csp=True)
    model.add(tool_use("notes_create", {"body": {"text": "milk"}}), "Saved.")
    chat.say("remember milk")
    expect(chat.card).to_be_visible()

    chat.page.evaluate(change)
    chat.press("Yes")

    chat.hears("Saved.")
    expect(chat.prompts).to_have_text(["remember milk"])


def test_a_renderer_that_throws_leaves_the_usual_display(chat, model):
    chat.page.evaluate(
        """window.reportError = (error) => (document.title = error.message);
        chat.registerRenderer("show.markdown", () => { throw new Error("Broken"); })"""
    )
    model.add(tool_use("show_markdown", {"body": {"markdown": "As **usual**."}}), "There.")

    chat.say("show")

    expect(chat.log.locator(".result")).to_have_text("As usual.")
    expect(chat.page).to_have_title("Broken")
    chat.hears("There.")


def test_the_manuals_variables_theme_the_chat(device):
    chat = device(bypass_csp=True)

    chat.page.add_style_tag(content="".join(examples("widget.md", "css")))
    chat.box.fill("Hello")

    expect(chat.button("Send")).to_have_css("background-color", "rgb(15, 118, 110)")
    expect(chat.page.locator(".chat")).to_have_css("height", f"{chat.page.viewport_size['height']}px")
