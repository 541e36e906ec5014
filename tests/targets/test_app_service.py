import json
from hashlib import sha256

import jwt
import pytest
from django.contrib.auth import get_user_model
from django.contrib.auth.models import AnonymousUser

from kizuna_tools import AppTarget, Button
from kizuna_tools.dispatch.response import Rich
from kizuna_tools.services import component_key
from tests.targets.conftest import SERVICE_KEY, run

SEARCH = AppTarget("mail", "/search/${input.box}/", body="${input}")
INPUT = {"box": "in"}


def card(**button):
    element = {"type": "button", "id": "go", "label": "Connect", **button}
    return {"type": "action_required", "title": "Connect mail", "elements": [element]}


def test_a_service_is_told_who_is_calling_and_gets_none_of_their_credentials(service):
    credentials = {"Authorization": "Token mine", "Cookie": "sessionid=mine", "X-Api-Key": "mine"}
    approver = get_user_model()(pk=9)
    run(SEARCH, INPUT, headers=credentials, thread_id="t1", device="Zoë’s\nphone", approved_by=approver)
    headers = service.last.headers
    assert (service.last.target, service.last.json) == ("/mail/search/in/", INPUT)
    assert "mine" not in str(headers)
    assert json.loads(headers["Kizuna-Tool-Context"]) == {
        "source": "thread",
        "threadId": "t1",
        "callId": "call_1",
        "device": "Zoë’s\nphone",
        "approvedBy": "9",
    }
    token = headers["Authorization"].removeprefix("Bearer ")
    claims = jwt.decode(token, SERVICE_KEY, ["HS256"], audience="mail", issuer="sample")
    assert (claims["sub"], claims["preferred_username"], claims["exp"] - claims["iat"]) == ("7", "alice", 60)
    assert claims["ctx"] == sha256(headers["Kizuna-Tool-Context"].encode()).hexdigest()


def test_a_component_that_is_only_a_url_gets_a_key_of_its_own(far, configure, settings):
    configure(COMPONENTS={"mail": far.url, "files": far.url})
    run(SEARCH, INPUT)
    token = far.last.headers["Authorization"].removeprefix("Bearer ")
    assert jwt.decode(token, component_key("mail"), ["HS256"], audience="mail")["sub"] == "7"
    assert len({component_key("mail"), component_key("files"), settings.SECRET_KEY}) == 3


def test_an_echo_of_the_token_is_hidden(service):
    service.respond = lambda handler: handler.answer(handler.received.headers["Authorization"])
    assert run(SEARCH, INPUT).body == "Bearer [hidden]"


def test_nobody_is_vouched_for_who_is_not_signed_in(service):
    assert (run(SEARCH, INPUT, user=AnonymousUser()).status, service.requests) == (403, [])


def test_a_value_cannot_reach_another_endpoint_of_the_service(service):
    assert (run(SEARCH, {"box": "in/empty"}).status, service.requests) == (400, [])


def test_an_error_names_the_component_and_not_its_address(down, configure):
    configure(COMPONENTS={"mail": down})
    detail = run(SEARCH, INPUT).body["detail"]
    assert "“mail”" in detail
    assert "127.0.0.1" not in detail


@pytest.mark.parametrize(
    ("components", "cause"),
    [
        ({"mails": "http://localhost"}, "no component “mail”. Did you mean “mails”?"),
        ({"mail": "localhost:8000"}, "needs an http or https URL"),
        ({"mail": {"KEY": SERVICE_KEY}}, "needs an http or https URL"),
        ({"mail": {"URL": "http://localhost", "KEY": "short"}}, "at least 32"),
        ({"mail": {"URL": "http://localhost", "KEY": None}}, "at least 32"),
        ({"mail": {"URL": "http://localhost", "SECRET": SERVICE_KEY}}, "not SECRET"),
    ],
)
def test_a_missing_or_wrong_component_is_a_problem_and_fails_the_call(configure, components, cause):
    configure(COMPONENTS=components)
    [problem] = SEARCH.problems()
    assert cause in problem
    assert run(SEARCH, INPUT).status == 500


def test_the_projects_secret_key_cannot_be_a_services_key(far, configure, settings):
    configure(COMPONENTS={"mail": {"URL": far.url, "KEY": settings.SECRET_KEY}})
    assert "cannot be SECRET_KEY" in SEARCH.problems()[0]


@pytest.mark.parametrize(
    ("body", "rich"),
    [
        ({"content": "3 found"}, Rich("3 found")),
        ({"content": [1], "markdown": "**1**", "embedUrl": None}, Rich([1], "**1**")),
        ({"content": "x", "embedUrl": "http://localhost/e"}, Rich("x", None, "http://localhost/e")),
        ({"id": 1, "content": "A message's text"}, None),
        ({"content": "x", "markdown": True}, None),
        ({"markdown": "No content"}, None),
        (["content"], None),
    ],
)
def test_only_the_three_channels_make_a_rich_result(service, body, rich):
    service.answers(body)
    reply = run(SEARCH, INPUT)
    assert (reply.body, reply.rich) == (body, rich)


def test_text_is_the_result(service):
    service.answers(b"3 found", content_type="text/plain")
    assert run(SEARCH, INPUT).body == "3 found"


def test_a_services_card_keeps_its_inputs_and_targets_out_of_the_body(service):
    target = {"type": "app", "component": "mail", "path": "/connect/", "body": ["${input}", "$${env.KEY}"]}
    service.answers({**card(variant="primary", input={"n": 1}, target=target), "assignee": "laptop"})
    reply = run(SEARCH, INPUT)
    assert (reply.card.title, reply.card.assignee) == ("Connect mail", "laptop")
    pressed = AppTarget("mail", "/connect/", "POST", body=["${input}", "$${env.KEY}"])
    assert reply.card.buttons == (Button("go", "Connect", "primary", {"n": 1}, pressed),)
    assert reply.body["buttons"] == [{"id": "go", "label": "Connect", "variant": "primary"}]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (card(target={"component": "files", "path": "/"}), "its own component"),
        (card(target={"path": "/api/notes/"}), "its own component"),
        (card(target={"type": "url", "component": "mail", "url": "http://localhost/"}), "its own component"),
        (card(target={"type": "client", "name": "theme"}), "its own component"),
        (card(target="mail"), "its own component"),
        (card(target={"component": "mail", "url": "http://localhost/"}), "not url"),
        (card(target={"component": "mail", "path": "/../files/"}), "segment"),
        (card(target={"component": "mail", "path": "//localhost/"}), "no origin"),
        (card(target={"component": "mail", "path": 5}), "path"),
        (card(target={"component": "mail", "headers": ["a"]}), "mapping"),
        (card(target={"component": "mail", "headers": {"Authorization": "x"}}), "Authorization"),
        (card(target={"component": "mail", "path": "/${env.KEY}"}), "${env…}"),
        (card(target={"component": "mail", "path": "/?k=${ env . KEY }"}), "${env…}"),
        (card(target={"component": "mail", "query": {"k": ["${env.KEY}"]}}), "${env…}"),
        (card(target={"component": "mail", "headers": {"K": "${env.KEY}"}}), "${env…}"),
        (card(target={"component": "mail", "body": {"a": [{"b": "x${env.KEY}"}]}}), "${env…}"),
        (card(target={"component": "mail", "path": "/${input.a/b}"}), "slash"),
        (card(type="input"), "type"),
        (card(label="a\0"), "label"),
        ({**card(), "title": None}, "title"),
        ({**card(), "elements": card()["elements"] * 2}, "id of its own"),
        ({**card(), "elements": "none"}, "elements"),
    ],
)
def test_a_card_that_breaks_a_rule_fails_the_call_and_says_which(service, body, cause):
    service.answers(body)
    reply = run(SEARCH, INPUT)
    assert (reply.status, reply.card) == (502, None)
    assert cause in reply.body["detail"]
