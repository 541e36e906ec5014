"""Declared tools and cards, as a client meets them: over the Tools API, and in a stream."""

import json
import logging
import re

import pytest
from django.test import RequestFactory
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.permissions import IsAdminUser

from kizuna_tools import AppTarget, ClientTarget, Toolset, UrlTarget, declare
from kizuna_tools.calls.running import Plan
from kizuna_tools.models import ToolCall
from kizuna_tools.services import verify_identity
from tests.support.declared import declarations  # noqa: F401
from tests.support.programs import eventually
from tests.targets.conftest import SECRET, SERVICE_KEY

pytestmark = [
    pytest.mark.urls("tests.targets.entry_urls"),
    pytest.mark.django_db(transaction=True),
    pytest.mark.usefixtures("declarations"),
]


class Text(serializers.Serializer):
    text = serializers.CharField()
    folder = serializers.CharField(default="inbox")


def sample(target, **options):
    declare(
        "sample.act",
        **{"input": Text, "description": "A sample.", "target": target, "approve_writes": False, **options},
    )


def api_call(user, **input):
    return user.api.post("/tools/run/sample_act/", input or {"text": "hi"}).json()


def api_answer(user, waiting, **answer):
    return user.api.post(f"/tools/calls/{waiting['recordId']}/answer/", answer)


def stream(user, body, device=None):
    """The last event of each name."""
    response = user.api.post("/thread/", body, headers={"Kizuna-Device": device} if device else {})
    text = b"".join(response.streaming_content).decode()
    return {name: json.loads(data) for name, data in re.findall(r"event: (.*)\ndata: (.*)", text)}


def ask(user, **options):
    return stream(user, {"call": {"id": "c1", "name": "sample_act", "input": {"text": "hi"}}}, **options)


def answer(user, events, device=None, **said):
    row = events.get("tool_action") or events["tool_call"]
    return stream(user, {"answer": {"call": row, **said}}, device)


def card(*buttons, **more):
    elements = [{"type": "button", "label": button["id"].title(), **button} for button in buttons]
    return {"type": "action_required", "title": "Connect mail", "elements": elements, **more}


CONNECT = {
    "id": "connect",
    "input": {"box": "work"},
    "target": {"component": "mail", "path": "/connect/${input.box}/", "method": "POST"},
}


def test_a_url_tool_sends_the_validated_input_and_its_write_is_on_record(alice, far):
    sample(UrlTarget(far.url + "/b/${input.folder}", "POST", body="${input}"))
    result = api_call(alice, text=" hi ")
    assert (result["state"], result["body"]) == ("done", {"ok": True})
    assert (far.last.target, far.last.json) == ("/b/inbox", {"text": "hi", "folder": "inbox"})
    assert ToolCall.objects.values_list("key", "user", "state").get() == ("sample.act", alice.pk, "done")


def test_a_serializer_instance_describes_the_input_too(alice, far):
    input = inline_serializer("Count", {"n": serializers.IntegerField()})
    sample(UrlTarget(far.url, body="${input}"), input=input, needs_approval=True)
    api_answer(alice, api_call(alice, n="3"), approved=True)
    assert far.last.json == {"n": 3}


def test_nothing_is_sent_for_bad_input_or_without_permission(alice, person, far):
    sample(UrlTarget(far.url, "POST"), permission_classes=[IsAdminUser])
    assert api_call(alice)["status"] == 403
    assert api_call(person("staff", is_staff=True), text="")["status"] == 400
    assert far.requests == []


def test_an_approved_call_is_sent_once_and_not_before(alice, far):
    sample(UrlTarget(far.url, body="${input}"), needs_approval=True, confirm="Save “${input.text}”?")
    waiting = api_call(alice)
    assert (waiting["state"], far.requests) == ("needs-approval", [])
    assert ToolCall.objects.get().confirm == "Save “hi”?"
    assert api_answer(alice, waiting, approved=True, input={"text": "edited"}).json()["state"] == "done"
    assert api_answer(alice, waiting, approved=True).status_code == 409
    assert [request.json["text"] for request in far.requests] == ["edited"]


def test_the_far_ends_401_fails_an_approved_call_for_good(alice, far):
    far.answers({"detail": "Bad key."}, 401)
    sample(UrlTarget(far.url, "POST"), needs_approval=True)
    assert api_answer(alice, api_call(alice), approved=True).json()["state"] == "failed"


def test_a_service_hears_of_the_asker_and_of_the_approver(alice, person, service):
    manager = person("manager", permissions=["project.change_note"])
    sample(AppTarget("mail", "/send/", "POST"), needs_approval=True, approvers="project.change_note")
    assert api_answer(manager, api_call(alice), approved=True).json()["state"] == "done"
    identity = verify_identity(service.last.headers, component="mail", key=SERVICE_KEY)
    assert (identity.username, identity.context.approved_by) == ("alice", str(manager.pk))
    assert identity.context.source == "api"
    assert alice.token not in str(service.last.headers)


@pytest.mark.parametrize(("method", "state"), [("POST", "unknown"), ("GET", "failed")])
def test_a_write_that_times_out_ends_unknown(alice, far, configure, method, state):
    configure(TARGET_TIMEOUT=0.3)
    far.respond = lambda handler: handler.hang()
    sample(UrlTarget(far.url, method))
    events = ask(alice)
    assert events["tool_error"]["state"] == state
    assert "timed out" in events["tool_error"]["message"]
    assert ("Do not retry" in events["model"]["content"]) == (state == "unknown")
    assert list(ToolCall.objects.values_list("state", flat=True)) == (["unknown"] if method == "POST" else [])


@pytest.mark.parametrize(
    "content",
    [b"[" * 900 + b"]" * 900, b"[" * 5000 + b"]" * 5000, b'{"n": 1e999}', b'"\\u0000 \\ud800"'],
    ids=["deep", "deeper", "infinite", "unstorable"],
)
def test_a_write_with_an_awkward_reply_is_still_done(alice, far, content):
    far.answers(content)
    sample(UrlTarget(far.url, "POST"))
    assert api_call(alice)["state"] == "done"
    assert "tool_result" in ask(alice)


def test_this_projects_view_gives_a_rich_result(alice):
    sample(AppTarget(path="/rich/", body={"text": "${input.text}"}))
    events = ask(alice)
    assert events["tool_result"]["markdown"] == "**hi**"
    assert json.loads(events["model"]["content"]) == {"text": "hi"}


def test_the_model_reads_only_a_services_content(alice, service):
    service.answers({"content": "3 found", "markdown": "**3**", "embedUrl": "/relative/"})
    sample(AppTarget("mail", "/search/"))
    events = ask(alice)
    assert (events["model"]["content"], events["tool_result"]["markdown"]) == ("3 found", "**3**")
    assert "embedUrl" not in events["tool_result"]


def test_a_button_runs_its_stored_target_on_its_stored_input(alice):
    sample(AppTarget(path="/card/", body="${input}"))
    shown = ask(alice)
    assert "/rich/" not in json.dumps(shown)
    shown["tool_action"]["card"]["buttons"][0]["input"] = {"text": "forged"}
    assert answer(alice, shown, button="go")["tool_result"]["markdown"] == "**hi**"


def test_a_services_button_calls_it_again_once_and_may_raise_another_card(alice, service):
    sample(AppTarget("mail", "/search/"))
    service.answers(card(CONNECT))
    first = ask(alice)
    service.answers(card({"id": "all", "input": {"scope": "${env.KEY}"}}))
    second = answer(alice, first, button="connect")
    assert (service.last.method, service.last.target) == ("POST", "/mail/connect/work/")
    assert verify_identity(service.last.headers, component="mail", key=SERVICE_KEY).username == "alice"
    assert answer(alice, second, button="all")["tool_result"]["output"] == {"scope": "${env.KEY}"}
    assert answer(alice, first, button="connect")["tool_result"]["output"] == {"scope": "${env.KEY}"}
    assert len(service.requests) == 2


def test_a_button_whose_write_gets_no_reply_ends_unknown(alice, service):
    sample(AppTarget("mail", "/search/"))
    service.answers(card(CONNECT))
    shown = ask(alice)
    service.respond = lambda handler: handler.hang_up()
    assert answer(alice, shown, button="connect")["tool_error"]["state"] == "unknown"


def test_only_the_assignee_can_press_a_services_button(alice, service):
    def respond(handler):
        device = json.loads(handler.received.headers["Kizuna-Tool-Context"])["device"]
        handler.answer(card({"id": "ok", "input": "pressed"}, assignee=device))

    service.respond = respond
    sample(AppTarget("mail", "/search/"))
    shown = ask(alice, device="laptop")
    assert "tool_result" not in answer(alice, shown, "phone", button="ok")
    assert answer(alice, shown, "laptop", button="ok")["tool_result"]["output"] == "pressed"


def test_a_services_card_that_aims_elsewhere_is_never_shown(alice, service):
    service.answers(card({"id": "go", "target": {"path": "/rich/", "method": "POST"}}))
    sample(AppTarget("mail", "/search/"))
    events = ask(alice)
    assert "tool_action" not in events
    assert "its own component" in events["tool_error"]["message"]


@pytest.mark.parametrize("target", [AppTarget("mail", "/search/"), AppTarget(path="/card/", body="${input}")])
def test_a_card_outside_a_thread_is_a_409(alice, service, target):
    service.answers(card(CONNECT))
    sample(target)
    result = api_call(alice)
    assert (result["state"], result["status"]) == ("failed", 409)


def test_a_client_target_is_offered_only_in_a_thread(alice):
    sample(ClientTarget("theme"))
    assert Toolset("sample").bind(RequestFactory().get("/")).definitions == []
    assert alice.api.post("/tools/run/sample_act/", {"text": "hi"}).status_code == 404
    shown = ask(alice)
    assert shown["tool_action"]["handler"] == "theme"
    assert shown["tool_action"]["input"] == {"text": "hi", "folder": "inbox"}
    assert answer(alice, shown, output={"theme": "dark"})["tool_result"]["output"] == {"theme": "dark"}


def test_a_client_target_that_no_browser_answers_expires(alice, configure):
    configure(CLIENT_TIMEOUT=0.1)
    sample(ClientTarget("theme"))
    shown = ask(alice)
    address = f"/tools/calls/{shown['tool_action']['recordId']}/"
    eventually(lambda: alice.api.get(address).json()["state"] == "expired")
    late = answer(alice, shown, output="late")
    assert late["tool_error"]["state"] == "expired"
    assert "browser" in late["model"]["content"]


@pytest.mark.parametrize("status", [200, 401, 500])
def test_a_secret_is_in_no_event_row_or_log(alice, far, configure, caplog, status):
    caplog.set_level(logging.DEBUG)
    far.respond = lambda handler: handler.answer([handler.received.target, str(handler.headers)], status)
    target = UrlTarget(far.url, "POST", query={"key": "${env.KEY}"}, headers={"X-Key": "${env.KEY}"})
    sample(target, needs_approval=True, confirm="Send ${input.text}?")
    waiting = ask(alice)
    kept = [Plan.of(ToolCall.objects.get()).arguments, list(ToolCall.objects.values())]
    ended = answer(alice, waiting, approved=True)
    assert far.last.query == [("key", SECRET)]
    everything = [waiting, ended, kept, list(ToolCall.objects.values()), alice.api.get("/tools/").json()]
    assert "s3cret" not in f"{everything} {alice.api.get('/tools/calls/').json()} {caplog.text}"


def test_a_write_carries_its_rows_id_as_its_idempotency_key(alice, far):
    sample(UrlTarget(far.url, "POST"))
    assert api_call(alice)["recordId"] == far.last.headers["Idempotency-Key"]
