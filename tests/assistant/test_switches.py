"""The off switch, by command and in admin, as each entry point meets it."""

import time
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.db.models.signals import post_save
from django.test.utils import CaptureQueriesContext

from kizuna_tools.assistant.testing import Reply, tool_use
from kizuna_tools.calls import switches
from kizuna_tools.models import Switch, ToolCall
from tests.assistant.chat import Chat, Events, results, save, until
from tests.assistant.test_batches import send, states, texts, yes
from tests.mcp import wire
from tests.project.models import Effect
from tests.support.calls import answer, ask, detail, effects, history, run
from tests.support.forms import Visitor
from tests.support.programs import eventually

PAGE = "/admin/kizuna_tools/switch/"


def manage(*arguments):
    call_command("kizuna_tools", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


def listed(person):
    return {tool["key"] for tool in person.api.get("/tools/").json()["tools"]}


def offered(model):
    return {tool["name"] for tool in model.requests[-1]["tools"]}


@pytest.mark.parametrize("name", ["jobs.plain", "jobs_plain", "jobs", "--all"])
def test_a_tool_that_is_off_is_not_offered_and_does_not_run(alice, name):
    manage("disable", name)
    refused = run(alice.api, "jobs.plain")
    assert (refused.status_code, effects()) == (423, [])
    assert refused.json()["detail"].endswith("is switched off for now, so nothing ran.")
    assert ("jobs.plain" in listed(alice), "notes.list" in listed(alice)) == (False, name != "--all")
    manage("enable", name)
    assert (run(alice.api, "jobs.plain").status_code, "jobs.plain" in listed(alice)) == (200, True)


def test_it_holds_over_mcp(alice, settings):
    settings.ROOT_URLCONF, client = "tests.mcp.site", wire.Wire(alice)
    assert {"notes_list", "query_data"} <= set(client.tools())
    for name in ("notes.list", "query_data"):
        manage("disable", name)
        assert name.replace(".", "_") not in client.tools()
        assert "switched off" in wire.text(client.call(name.replace(".", "_")))


def test_mcp_tells_the_outcome_of_a_call_that_ran_before_the_switch_or_across_it(alice, settings):
    def switch_off(**kwargs):
        manage("disable", "jobs")

    settings.ROOT_URLCONF, client, job = "tests.mcp.site", wire.Wire(alice), {"body": {"name": "job"}}
    answer(alice, wire.body(client.call("jobs_gated", job))["recordId"])
    post_save.connect(switch_off, sender=Effect)
    try:
        assert wire.status(client.call("jobs_plain", job)) == 200
    finally:
        post_save.disconnect(switch_off, sender=Effect)
    assert [wire.status(client.call("jobs_gated", job)) for _ in range(2)] == [200, 423]
    assert effects() == ["job", "job"]


def test_a_waiting_call_cannot_be_approved_but_can_be_read_and_declined(alice):
    kept, declined = ask(alice), ask(alice)
    manage("disable", "jobs.gated")
    many = alice.api.post("/tools/calls/answer/", {"answers": [{"recordId": kept, "approved": True}]})
    assert (answer(alice, kept).status_code, many.status_code) == (423, 423)
    assert "switched off for now" in Visitor(alice).get(f"/tools/approvals/{kept}/").text
    assert (detail(alice, kept)["state"], effects()) == ("needs-approval", [])
    assert answer(alice, declined, False).json()["state"] == "declined"
    manage("enable", "jobs.gated")
    assert (answer(alice, kept).json()["state"], effects()) == ("done", ["job"])


def test_calls_read_the_switches_once_in_a_while_and_not_each_time(alice, monkeypatch):
    manage("disable", "jobs")
    monkeypatch.setattr(switches, "CACHE_SECONDS", 600)
    with CaptureQueriesContext(connection) as queries:
        assert {run(alice.api, "notes.list").status_code for _ in range(10)} == {200}
    assert sum("kizuna_tools_switch" in query["sql"] for query in queries) == 1
    Switch.objects.update(name="notes")  # as another process would
    later = time.monotonic() + 601
    monkeypatch.setattr(switches, "time", type("Clock", (), {"monotonic": lambda: later}))
    assert run(alice.api, "notes.list").status_code == 423


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["memo"], "Did you mean “memos”"),
        (["helper"], "Did you mean --assistant helper"),
        (["--assistant", "helpr"], "no assistant named"),
        ([], "is required"),
        (["memos", "--all"], "not allowed with"),
    ],
)
def test_the_command_refuses_a_name_that_would_switch_nothing(db, helper, arguments, said):
    with pytest.raises(CommandError, match=said):
        manage("disable", *arguments)
    assert not Switch.objects.exists()


def test_enable_says_what_is_still_off_and_by_whom(alice, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "operator")
    manage("disable", "jobs")
    manage("disable", "--all")
    assert "Still off: jobs, by operator at 20" in manage("enable", "--all")
    assert run(alice.api, "jobs.plain").status_code == 423


def test_admin_switches_and_shows_who_did(person, alice, settings):
    operator = person("operator", is_staff=True, permissions=["kizuna_tools.change_switch"])
    reader = person("reader", is_staff=True, permissions=["kizuna_tools.view_switch"])

    def press(user, to, switch="tools:jobs"):
        user.api.force_login(user)
        user.api.handler.enforce_csrf_checks = False
        return user.api.post(PAGE, {"switch": switch, "to": to}, format="multipart").status_code

    assert (press(reader, "off"), press(operator, "off", "tools:nothing")) == (403, 400)
    assert (press(operator, "off"), run(alice.api, "jobs.plain").status_code) == (302, 423)
    page = reader.api.get(PAGE).content.decode()
    assert "<bdi>operator</bdi> · Admin" in page
    assert "Switch on" not in page
    assert (press(operator, "on"), run(alice.api, "jobs.plain").status_code) == (302, 200)
    settings.KIZUNA_TOOLS = {"TENANT": "tests.assistant.test_switches.tenant_name"}
    assert press(operator, "off") == 403


def tenant_name(request):
    return "north"


def test_a_conversation_loses_and_regains_a_tool_and_no_query_reads_it(chat, model):
    query = tool_use("query_data", {"tables": {"t": {"name": "memos_list"}}, "sql": "select * from t"})
    model.add("Hello.", [tool_use("memos_list"), query], "It is off.", "Hello.", "Hello.")
    chat.say("Hello")
    manage("disable", "memos.list")
    assert ["switched off" in row["message"] for row in chat.say("List").rows] == [True, True]
    assert ("memos_list" in offered(model), "query_data" in offered(model)) == (False, True)
    manage("disable", "query_data")
    chat.say("Hello")
    assert "query_data" not in offered(model)
    manage("enable", "memos.list")
    chat.say("Hello")
    assert "memos_list" in offered(model)


@pytest.mark.parametrize("what", [["--assistant", "helper"], ["--all"]])
def test_a_running_turn_ends_and_the_person_keeps_what_is_theirs(chat, model, pause, alice, what):
    model.add("First.", Reply("Once ", pause, "upon"), "Then.")
    feedback = {"seq": chat.say("Hello")[0].seq, "rating": "up", "share": True}
    stored = alice.api.post(f"{chat.url}feedback/", feedback).json()
    until(stream := chat.open(prompt="A story"), "delta")
    manage("disable", *what)
    end = Events(stream).end
    assert (end["code"], end["message"]) == (
        "switched-off",
        "The assistant is switched off for now. Try again later.",
    )
    assert [chat.post(**body).status_code for body in ({"prompt": "Hi"}, {"retry": True})] == [423, 423]
    assert (chat.replay().text, len(model.requests)) == ("First.Once ", 2)
    assert alice.api.delete(f"{chat.url}feedback/{stored['seq']}/").status_code == 204
    assert alice.api.delete(Chat(alice.api).url).status_code == 204
    manage("enable", *what)
    assert chat.retry().end == {"state": "idle"}


def test_an_assistants_waiting_calls_wait_wherever_they_are_answered(chat, model, alice):
    model.add([save("a"), save("b")], "Saved.")
    (a, b), own = chat.say("Save").rows, ask(alice, "memos.create", {"text": "own"})
    manage("disable", "--assistant", "helper")
    assert (answer(alice, a["recordId"]).status_code, chat.answer(a, approved=True).end["status"]) == (
        423,
        423,
    )
    chat.answer(b, approved=False)
    assert (answer(alice, own).status_code, states(chat)) == (200, ["needs-approval", "failed"])
    manage("enable", "--assistant", "helper")
    assert (chat.answer(a, approved=True).text, texts()) == ("Saved.", ["own", "a"])


@pytest.mark.parametrize("what", [["memos"], ["--assistant", "helper"]])
def test_a_batch_pauses_and_goes_on_in_order(chat, model, gate, alice, what):
    model.add([tool_use("chores_held_approved"), save("a"), save("b"), save("c")], "Saved.")
    rows = chat.say("Save").rows
    stream = chat.open(answers=yes(rows))
    assert gate.entered.acquire(timeout=30)
    manage("disable", *what)
    gate.open.set()
    assert Events(stream).end["state"] in ("waiting", "failed")
    assert (effects(), texts()) == (["held_approved"], [])
    assert all("switched off" in row["message"] for row in chat.replay().rows[1:])
    manage("sweep")
    assert answer(alice, rows[2]["recordId"], False).json()["state"] == "declined"
    manage("enable", *what)
    assert texts() == ["a", "c"]
    steps = [event for event, _by in history(alice, rows[1]["recordId"])]
    assert steps == ["asked", "approved", "held", "resumed", "ran"]
    if eventually(lambda: (state := chat.state) in ("idle", "failed") and state) == "failed":
        chat.retry()
    assert len(results(model.requests[-1])) == 4


def test_the_calls_of_call_many_wait_while_it_is_off(chat, model):
    inputs = [{"body": {"text": text}} for text in "ab"]
    model.add(tool_use("call_many", {"name": "memos_create", "inputs": inputs}), "Saved.")
    rows = chat.say("Save").rows[1:]
    manage("disable", "call_many")
    assert (send(chat, yes(rows)).end["status"], ToolCall.objects.filter(waiting=True).count()) == (423, 2)
    manage("enable", "call_many")
    assert (send(chat, yes(rows)).text, texts()) == ("Saved.", ["a", "b"])
