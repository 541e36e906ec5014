"""The demo on a model from its environment, with the example's page in Chromium and both clients in Node."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Failure, Pause, Reply, thinking, tool_use
from tests.demo.server import serve_scripted
from tests.demo.tab import Tab
from tests.mcp.node import node
from tests.support.browser import serious_findings
from tests.support.programs import ROOT, need, succeed

pytestmark = pytest.mark.slow

PACKAGES = ROOT / ".cache/front-ends/node_modules"
BROKEN = Failure("rate_limit_error")
PASSING = Failure("overloaded_error")


def save(text):
    return tool_use("notes_create", {"body": {"text": text}})


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with serve_scripted(tmp_path_factory.mktemp("demo")) as demo:
        yield demo


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The example, built with its own command, beside the installed packages."""
    need("esbuild", how="run .ci/install-front-ends", path=str(PACKAGES / ".bin"))
    folder = tmp_path_factory.mktemp("project")
    example = folder / "examples/use-chat"
    shutil.copytree(ROOT / "examples/use-chat", example, ignore=shutil.ignore_patterns("node_modules"))
    for script in Path(__file__).parent.glob("*.mjs"):
        shutil.copy(script, folder)
    (folder / "node_modules").symlink_to(PACKAGES)
    _esbuild, *arguments = json.loads((example / "package.json").read_text())["scripts"]["build"].split()
    succeed(node(), PACKAGES / ".bin/esbuild", *arguments, cwd=example)
    return folder


@pytest.fixture
def tab(demo, project, browser):
    with browser.new_context(base_url=demo.url) as context:
        built = project / "static/dist"
        context.route(
            f"{demo.url}/static/dist/*", lambda at: at.fulfill(path=built / at.request.url.rpartition("/")[2])
        )
        tab = Tab(context.new_page())
        tab.page.goto("/accounts/login/")
        tab.sign_in("member")
        tab.page.goto("/static/dist/index.html")
        tab.replies = tab.page.locator("article.assistant")
        yield tab
    assert tab.errors == []


def say(tab, text):
    expect(tab.button("Send")).to_be_enabled()
    tab.box.fill(text)
    tab.box.press("Enter")


def notes(demo, text):
    return len(demo.sql("SELECT 1 FROM workspace_note WHERE text = ?", text))


def test_use_chat_answers_a_batch_after_a_reload_and_runs_what_is_ticked(demo, tab):
    demo.model.add(
        [thinking("A note."), "I’ll save them.", save_many("Buy milk", "", "Buy tea")], "Saved one."
    )
    say(tab, "Save three notes")
    expect(tab.button("Yes to 2 of 2")).to_be_visible()
    tab.page.reload()

    tab.page.get_by_role("checkbox", name="Buy tea").uncheck()
    expect(tab.replies).to_have_text([in_order("Row 2:", "may not be blank", "Buy milk", "No to all")])
    assert (notes(demo, "Buy milk"), serious_findings(tab.page)) == (0, [])
    tab.button("Yes to 1 of 2").click()

    expect(tab.replies).to_have_text(
        [in_order("Thinking", "save them.", "Done: 1 · Not run: 1", "Saved one.")]
    )
    assert (notes(demo, "Buy milk"), notes(demo, "Buy tea")) == (1, 0)


def test_use_chat_draws_markdown_with_no_picture_and_only_the_links_that_the_server_allows(demo, tab):
    requests = []
    tab.page.on("request", lambda request: requests.append(request.url))
    demo.model.add(
        r"**2\.5 kg** <b>raw</b> [given](https://given.example/a) [made up](https://other.example/?k=1) "
        f"![picture]({demo.url}/secret.png) [script](javascript:alert(1))"
    )

    say(tab, "Read https://given.example/a")

    expect(tab.replies).to_have_text(
        ["2.5 kg <b>raw</b> given made up (https://other.example/?k=1) picture script"]
    )
    expect(tab.replies.get_by_role("link")).to_have_text(["given", "picture"])
    expect(tab.replies.locator("strong")).to_have_text(["2.5 kg"])
    assert [url for url in requests if "secret" in url] == []


def test_use_chat_shows_results_a_closed_card_and_a_refusal_in_words(demo, tab):
    query = {"tables": {"products": {"name": "products_list"}}, "sql": "select name, price from products"}
    demo.model.add(save("Never"), [tool_use("signups_chart"), tool_use("query_data", query)])
    demo.model.add(tool_use("exports_create"), "There.")
    say(tab, "Save it")
    expect(tab.button("Yes")).to_be_visible()

    say(tab, "Show me everything instead")
    expect(tab.replies.first).to_have_text(in_order("Save a note", "Not run"))
    expect(tab.page.locator(".chart li")).to_have_count(6)
    tab.button("Next").click()
    expect(tab.replies.last).to_contain_text(re.compile("Chamomile.*11–20 of 40"))
    tab.button("Yes").click()
    link = tab.page.get_by_role("link", name="Download the export")
    assert "sign_ups" in tab.page.request.get(link.get_attribute("href")).json()

    say(tab, "x" * 40_000)
    expect(tab.page.get_by_role("alert")).to_have_text(re.compile("^This message has 40000 characters"))


def test_use_chat_resumes_a_reply_after_a_reload_and_stops_it(demo, tab):
    demo.model.add(Reply("One ", first := Pause(), "two ", Pause()), "Again.")
    say(tab, "Count")
    expect(tab.replies).to_have_text(["One "])

    tab.page.reload()
    expect(tab.button("Stop")).to_be_visible()
    first.release()
    expect(tab.replies).to_have_text(["One two "])
    tab.button("Stop").click()
    say(tab, "Once more")

    expect(tab.replies).to_have_text(["One two ", "Again."])
    assert demo.model.hung_up.wait(10)


def test_use_chat_shows_a_failure_and_retries_without_the_half_reply(demo, tab):
    demo.model.add(["Looking.", tool_use("notes_list")], Reply("You ha", BROKEN), "You have some.")
    say(tab, "List my notes")
    expect(tab.page.get_by_role("alert")).to_contain_text("too many requests")

    tab.button("Retry").click()

    expect(tab.replies).to_have_text([in_order("Looking.", "DoneYou have some.")])


def test_use_chat_drops_the_half_reply_when_the_assistant_tries_again_by_itself(demo, tab):
    broken = Reply(thinking("Hm."), "You ha", PASSING)
    demo.model.add(["Looking.", tool_use("notes_list")], broken, "You have some.")

    say(tab, "List my notes")

    expect(tab.replies).to_have_text([in_order("Looking.", "DoneYou have some.")])


def test_the_default_transport_answers_every_kind_of_waiting_call(demo, project):
    refund = tool_use("refunds_create", {"body": {"order": "A-1", "amount": "500", "reason": "Broken"}})
    demo.model.add(save("Plain"), "Saved.", tool_use("theme_switch", {"theme": "dark"}), "Dark.")
    demo.model.add(refund, "Withdrawn.")
    steps = [{"say": "Save"}, {"reload": True}, {"approve": True}, {"say": "Dark"}, {"output": {"on": True}}]
    steps += [{"say": "Refund"}, {"approve": True}, {"approve": False}]
    job = {"url": f"{demo.url}/assistant/ai-sdk/", "token": demo.token("member"), "steps": steps}

    seen = json.loads(succeed(node(), project / "chat.mjs", json.dumps(job)))

    parts = [[part for part in step["messages"][-1]["parts"] if "state" in part] for step in seen]
    assert [[part.get("text") or part["state"] for part in step] for step in parts] == [
        ["approval-requested"],
        ["approval-requested"],
        ["output-available", "Saved."],
        ["input-available"],
        ["output-available", "Dark."],
        ["approval-requested"],
        ["approval-requested"],  # Only a manager may say yes.
        ["output-denied", "Withdrawn."],
    ]
    assert [index for index, step in enumerate(seen) if step["error"]] == [6]
    assert (notes(demo, "Plain"), demo.sql("SELECT 1 FROM workspace_refund")) == (1, [])


def test_the_ag_ui_client_approves_retries_and_restores_a_thread(demo, project):
    demo.model.add([thinking("A note."), "Saving.", save("Call Sam")], Reply("Sav", BROKEN), "Saved.")
    demo.model.add(save("Unwanted"), Reply("Dro", PASSING), "Dropped.")
    runs = [
        {"say": "Save"},
        {"approve": True},
        {"retry": True},
        {"say": "Another"},
        {"say": "No"},
        {"reload": True},
    ]
    job = {"url": f"{demo.url}/assistant/ag-ui/", "token": demo.token("member"), "runs": runs}

    asked, failed, retried, _, last, restored = json.loads(
        succeed(node(), project / "agent.mjs", json.dumps(job))
    )

    assert ([each["reason"] for each in asked["interrupts"]], failed["error"]) == (
        ["tool_call"],
        "rate-limited",
    )
    said = [message["content"] for message in retried["messages"] if message["role"] != "tool"]
    assert said == ["Save", "A note.", "Saving.", "Saved."]
    assert (notes(demo, "Call Sam"), notes(demo, "Unwanted")) == (1, 0)
    assert outline(restored) == outline(last)


def test_use_chat_edits_and_regenerates_a_message_with_a_file_after_a_reload(demo, project):
    demo.model.add("One.", "Two.", "Three.", "Four.")
    file = {"type": "file", "mediaType": "text/plain", "filename": "a.txt"}
    steps = [{"say": "Read", "files": [{**file, "url": "data:text/plain;base64,VG90YWw6IDEy"}]}]
    steps += [{"restore": True, **step} for step in ({"regenerate": -1}, {"edit": "Sum"}, {"regenerate": 1})]
    job = {"url": f"{demo.url}/assistant/ai-sdk/", "token": demo.token("member"), "id": "files"}

    seen = json.loads(succeed(node(), project / "chat.mjs", json.dumps({**job, "steps": steps})))

    assert [step["error"] for step in seen] == [None] * 4
    assert [step["messages"][-1]["parts"][-1]["text"] for step in seen] == ["One.", "Two.", "Three.", "Four."]
    assert all("Total: 12" in str(request["messages"][-1]) for request in list(demo.model.requests)[-4:])
    assert len(demo.sql("SELECT 1 FROM kizuna_assistant_attachment WHERE name = 'a.txt'")) == 1


def test_the_ag_ui_client_edits_a_message_with_a_file_after_a_reload(demo, project):
    demo.model.add("One.", "Two.")
    file = {"type": "document", "source": {"type": "data", "value": "VG90YWw6IDEy", "mimeType": "text/plain"}}
    runs = [{"say": [{"type": "text", "text": "Read"}, file]}, {"reload": True}, {"edit": "Sum"}]
    job = {"url": f"{demo.url}/assistant/ag-ui/", "token": demo.token("member"), "threadId": "files"}

    *_, edited = json.loads(succeed(node(), project / "agent.mjs", json.dumps({**job, "runs": runs})))

    assert edited["messages"][-1]["content"] == "Two."
    assert all(words in str(demo.model.requests[-1]["messages"][-1]) for words in ("Total: 12", "Sum"))


def save_many(*texts):
    return tool_use(
        "call_many", {"name": "notes_create", "inputs": [{"body": {"text": each}} for each in texts]}
    )


def test_use_chat_answers_the_calls_of_a_call_many_in_one_request(demo, project):
    demo.model.add(save_many("Sugar", "", "Salt", "Flour"), "Saved two.")
    steps = [{"say": "Save"}, {"restore": True}, {"approveAllBut": 3}, {"restore": True}]
    job = {
        "url": f"{demo.url}/assistant/ai-sdk/",
        "token": demo.token("member"),
        "id": "many",
        "steps": steps,
    }

    seen = json.loads(succeed(node(), project / "chat.mjs", json.dumps(job)))

    parts = [[part for part in step["messages"][-1]["parts"] if "toolCallId" in part] for step in seen]
    for many, *calls in parts[:2]:
        batch = many["output"]["batch"]
        assert [each["row"] for each in batch["refused"]] == [2]
        assert [call["toolMetadata"] for call in calls] == [
            {"batchId": batch["id"], "batchRow": row} for row in (1, 3, 4)
        ]
    for many, *calls in parts[2:]:
        assert many["output"]["counts"] == {"done": 2, "declined": 1, "refused": 1}
        assert [call["state"] for call in calls] == ["output-available", "output-denied", "output-available"]
    assert [notes(demo, text) for text in ("Sugar", "Salt", "Flour")] == [1, 0, 1]


def test_the_ag_ui_client_answers_the_calls_of_a_call_many_in_one_run(demo, project):
    demo.model.add(save_many("Rice", "", "Oats", "Rye"), "Saved two.")
    runs = [{"say": "Save"}, {"reload": True}, {"approve": True, "but": 3}, {"reload": True}]
    job = {"url": f"{demo.url}/assistant/ag-ui/", "token": demo.token("member"), "threadId": "many"}

    *asked, done, restored = json.loads(
        succeed(node(), project / "agent.mjs", json.dumps({**job, "runs": runs}))
    )

    many = asked[1]["messages"][-1]["toolCalls"][0]
    assert [each["row"] for each in many["metadata"]["batch"]["refused"]] == [2]
    assert [[each["metadata"]["batchRow"] for each in run["interrupts"]] for run in asked] == [[1, 3, 4]] * 2
    [summary] = [each["content"] for each in done["messages"] if each.get("toolCallId") == many["id"]]
    assert json.loads(summary)["counts"] == {"done": 2, "declined": 1, "refused": 1}
    assert (done["messages"][-1]["content"], sorted(outline(restored))) == (
        "Saved two.",
        sorted(outline(done)),
    )
    assert [notes(demo, text) for text in ("Rice", "Oats", "Rye")] == [1, 0, 1]


def outline(run):
    return [(message["id"], message["role"], message.get("content")) for message in run["messages"]]


def in_order(*pieces):
    return re.compile(".*".join(map(re.escape, pieces)) + "$", re.DOTALL)
