"""Every page is accessible and fits its screen."""

import json
import re
import shlex
import subprocess

import pytest
from playwright.sync_api import expect

from tests.demo.chat import Chat
from tests.support.browser import serious_findings
from tests.support.programs import need

pytestmark = pytest.mark.release


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 320)])
def test_no_page_has_a_serious_finding_or_scrolls_sideways(visit, scheme, width):
    tab = visit(color_scheme=scheme, viewport={"width": width, "height": 720}, reduced_motion="reduce")

    def check():
        assert serious_findings(tab.page) == []
        assert tab.page.evaluate("document.documentElement.scrollWidth") <= width

    check()
    tab.sign_in("other-manager").say("chart a year of sign-ups")
    tab.hears("12 months")
    tab.say("remember " + "wide" * 40)
    expect(tab.card).to_be_visible()
    check()
    for link in ["Approvals", "widewide", "Connect", "Connected applications"]:
        tab.page.get_by_role("link", name=link).first.click()
        tab.page.wait_for_load_state()
        check()


def test_every_offered_prompt_makes_a_tool_call(demo, visit):
    buttons = visit("member").page.locator("[data-prompt]:not([data-file])")
    expect(buttons).to_have_count(15)
    for prompt in buttons.evaluate_all("all => all.map(button => button.dataset.prompt)"):
        turn = Chat(demo.api("member")).say(prompt)
        refusals = [error["message"] for error in turn.of("tool_error")]
        assert turn.calls, prompt
        assert refusals == (["Only the owner can delete a workspace."] if "Delete" in prompt else [])


def test_the_connect_pages_examples_work_as_shown(demo, visit):
    page = visit("member", "/connect/").page
    [server] = json.loads(page.locator("#mcp-settings").inner_text())["mcpServers"].values()
    assert server["url"] == f"{demo.url}/mcp"
    assert server["headers"] == {"Authorization": f"Token {demo.token('member')}"}

    _, *arguments = shlex.split(page.locator("#curl").inner_text().replace("\\\n", ""))
    curl = need("curl", how="install it (apt-get install curl)")
    subprocess.run([curl, "--noproxy", "*", *arguments], check=True, capture_output=True)
    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("link", name="Sent from a terminal").click()
    page.get_by_role("button", name="Approve").click()
    page.get_by_role("link", name="Chat", exact=True).click()
    expect(page.locator("#notes li")).to_have_text(["Sent from a terminal"])


def test_the_token_on_the_connect_page_can_be_revoked(demo, visit):
    old, page = demo.api("member"), visit("member", "/connect/").page

    page.get_by_role("button", name="Revoke this token").click()

    expect(page.get_by_text("Your old token is revoked.")).to_be_visible()
    expect(page.locator("#curl")).to_contain_text(demo.token("member"))
    assert [api.get("/api/notes/").status_code for api in (old, demo.api("member"))] == [401, 200]


def test_the_static_page_makes_a_gated_call(demo, visit):
    tab = visit("member")
    tab.page.goto("/static/demo/static-page.html")

    tab.button("Remember the demo is on Friday").click()
    tab.button("Yes").click()

    tab.hears("Saved")
    assert len(demo.api("member").get("/api/notes/").json()) == 1


def test_the_api_docs_need_no_other_host(demo, visit):
    page, requests = visit().page, []
    page.on("request", lambda request: requests.append(request.url))
    page.goto("/api/docs/")
    expect(page.get_by_text("/api/weather/forecast/")).to_be_visible()
    assert [url for url in requests if not url.startswith((demo.url, "data:"))] == []


def test_the_samples_for_running_and_answering_in_the_api_docs_work(demo):
    api = demo.api("member")
    paths = api.get("/api/schema/", params={"format": "json"}).json()["paths"]

    def samples(path):
        [operation] = [item["post"] for name, item in paths.items() if re.fullmatch(path, name)]
        found = operation["requestBody"]["content"]["application/json"]["examples"]
        return {sample.get("summary", name): sample["value"] for name, sample in found.items()}

    inputs, [name] = samples(r"/tools/run/\{\w+\}/"), paths["/tools/run/{name}/"]["post"]["parameters"]
    assert (
        set(inputs) == set(name["schema"]["enum"]) >= {t["name"] for t in api.get("/tools/").json()["tools"]}
    )
    for tool, state in {
        "notes_list": "done",
        "words_count": "done",
        "notes_create": "needs-approval",
    }.items():
        assert api.post(f"/tools/run/{tool}/", json=inputs[tool]).json()["state"] == state
    described = [
        each["description"] for item in paths.values() for each in item.values() if "description" in each
    ]
    assert len(set(described)) == len(described) > 30
    states = []
    for number, sample in enumerate(samples(r"/tools/calls/\{\w+\}/answer/").values()):
        call = api.post("/tools/run/notes_create/", json={"body": {"text": f"Note {number}"}}).json()
        answered = api.post(f"/tools/calls/{call['recordId']}/answer/", json=sample)
        states.append((answered.status_code, answered.json().get("state")))
    assert states == [(200, "done"), (200, "declined"), (200, "declined")]
