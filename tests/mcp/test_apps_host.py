"""MCP Apps in Chromium, with the official client and bridge as the host."""

import json
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.mcp.apps_site import TEMPLATES
from tests.mcp.host import host_for
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

TOKEN = "t" * 40
MODES = ["auto", "legacy"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    settings = {
        "ROOT_URLCONF": "tests.mcp.apps_site",
        "TEMPLATES": TEMPLATES,
        "KIZUNA_TOOLS": {"LINK_HOSTS": [".partner.example"]},
    }
    with Stack(tmp_path_factory.mktemp("apps"), **settings) as stack:
        stack.token("alice", TOKEN)
        yield stack, stack.gunicorn(workers=2).url


@pytest.fixture
def connect(site, browser):
    with ExitStack() as hosts:
        yield lambda **how: hosts.enter_context(host_for(browser, site[1], TOKEN, **how))


@pytest.fixture
def notes(site):
    site[0].sql("DELETE FROM project_note")
    site[0].sql("DELETE FROM kizuna_tools_toolcall")
    return lambda: [text for (text,) in site[0].sql("SELECT text FROM project_note")]


def expect_to_fit(frame):
    height = frame.content_frame.locator("html").evaluate("page => page.getBoundingClientRect().height")
    expect(frame).to_have_css("height", f"{-int(-height // 1)}px")
    return height


@pytest.mark.parametrize("mode", MODES)
def test_a_template_gets_its_result_and_follows_its_size_and_the_theme(connect, notes, mode):
    host = connect(mode=mode)
    frame = host.show("notes_count")
    page = frame.content_frame.locator("html")
    expect(page).to_contain_text("Notes: 0")
    usual = expect_to_fit(frame)
    page.evaluate("page => page.querySelector('p').style.height = '400px'")
    assert expect_to_fit(frame) > 400
    page.evaluate("page => page.querySelector('p').style.height = ''")
    assert expect_to_fit(frame) == usual

    expect(page).to_have_attribute("data-theme", "light")
    host.set_theme("dark")
    expect(page).to_have_attribute("data-theme", "dark")
    expect(page).to_have_css("color", "rgb(255, 255, 255)")


@pytest.mark.parametrize("mode", MODES)
def test_a_write_from_a_page_waits_for_the_approval_page(connect, notes, site, mode):
    host = connect(mode=mode)
    page = host.show("notes_count").content_frame
    page.get_by_role("button").click()
    page.get_by_role("link", name="Approve it").click()
    assert host.first("opened").startswith(f"{site[1]}/tools/approvals/")
    assert notes() == []


def test_a_write_from_a_page_waits_for_the_hosts_own_question(connect, notes):
    host = connect(asks=True)
    page = host.show("notes_count").content_frame.locator("html")
    page.evaluate(
        "() => { window.heard = new Promise((resolve) => (onmessage = ({data}) => resolve(data))) }"
    )
    page.get_by_role("button").click()
    assert (host.first("questions").splitlines()[0], notes()) == ("Save “Milk”?", [])
    host.page.evaluate("host.answer('accept')")
    reply = page.evaluate("() => heard")
    assert (reply["result"]["structuredContent"]["status"], notes()) == (201, ["Milk"])
    assert "requestState" not in json.dumps(reply)


@pytest.mark.parametrize("mode", MODES)
def test_a_page_cannot_answer_for_the_person(connect, notes, mode):
    page = connect(mode=mode).show("notes_count").content_frame.locator("html")
    call = {
        "name": "notes_create",
        "arguments": {"body": {"text": "Milk"}},
        "inputResponses": {"approval": {"action": "accept"}},
        "_meta": {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}},
    }
    script = """(_, params) => new Promise((resolve) => {
        addEventListener("message", ({data}) => data.id === "own" && resolve(data));
        parent.postMessage({jsonrpc: "2.0", id: "own", method: "tools/call", params}, "*");
    })"""
    reply = page.evaluate(script, call)
    assert (reply["result"]["structuredContent"]["body"]["state"], notes()) == ("needs-approval", [])
    assert "requestState" not in json.dumps(reply)


def test_markdown_follows_the_rule_for_links_and_the_hosts_colours(connect, site):
    host = connect()
    frame = host.show("pages_text")
    page = frame.content_frame.get_by_role("main")
    expect(page.get_by_role("link")).to_have_text(["our report", "a partner"])
    expect(page).to_contain_text("a stranger (https://stranger.example/?a=1)")
    expect(page).to_contain_text("<b>Raw</b>")
    expect(page.locator("img")).to_have_count(0)
    expect_to_fit(frame)
    page.get_by_role("link", name="our report").click()
    assert host.first("opened") == f"{site[1]}/embedded/"
    host.set_theme("dark")
    expect(page).to_have_css("background-color", "rgb(48, 48, 46)")


def test_only_a_trusted_page_is_embedded(connect):
    host = connect()
    embed = host.show("pages_embedded").content_frame.locator("iframe")
    expect(embed.content_frame.get_by_role("heading")).to_have_text("Embedded")
    expect(embed).to_have_css("height", "123px")
    foreign = host.show("pages_foreign").content_frame
    expect(foreign.get_by_role("main")).to_have_text("https://stranger.example/page")
    expect(foreign.locator("iframe, a")).to_have_count(0)


def test_a_host_that_allows_no_frames_shows_the_markdown_and_a_link(connect):
    page = connect().show("pages_embedded", allows_frames=False).content_frame
    expect(page.locator("strong")).to_have_text("Instead")
    expect(page.get_by_role("link")).to_have_text("Open in the browser")


def test_the_librarys_page_takes_no_room_for_a_plain_result_and_links_to_an_approval(connect, notes):
    host = connect()
    expect(host.show("pages_plain")).to_have_css("height", "0px")
    expect(host.show("jobs_gated", {"body": {"name": "a"}}).content_frame.get_by_role("link")).to_have_text(
        "Open the approval page"
    )


def test_a_querys_table_is_paged_and_downloaded_through_the_host(connect):
    host = connect()
    query = {"tables": {"people": {"name": "pages_people"}}, "sql": "select * from people order by sales"}
    page = host.show("query_data", query).content_frame
    expect(page.get_by_role("row")).to_have_count(11)
    page.get_by_role("button", name="Next page").click()
    expect(page.get_by_role("cell", name="Person 11")).to_be_visible()
    page.get_by_role("button", name="Download CSV").click()
    assert len(host.first("downloads").splitlines()) == 26
    assert [reply for reply in host.replies if "SECRET" in reply] == []


def test_no_hidden_field_is_in_any_message(connect):
    host = connect()
    shown = {
        "person": '"name":"Ann"',
        "renamed": '"name":"Ann"',
        "presented": "name: Ann",
        "quoted": "not shown",
    }
    for name, text in shown.items():
        expect(host.show(f"pages_{name}").content_frame.get_by_text(text)).to_be_visible()
    assert [reply for reply in host.replies if "SECRET" in reply] == []
