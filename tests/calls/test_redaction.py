import json
import logging
from base64 import b64encode

import pytest
from django.urls import include, path
from drf_spectacular.types import OpenApiTypes

from kizuna_tools.calls.secrets import Secrets
from kizuna_tools.models import ToolCall
from tests.catalog.conftest import serve  # noqa: F401
from tests.catalog.views import taking
from tests.support.calls import answer, ask, call, detail, effects, stream
from tests.support.declared import declarations  # noqa: F401

BODY = {"name": "visible", "password": "correct horse", "pin": 987654}
SECRETS = ["correct horse", "987654", "minted-token"]


def leaks(*things):
    return [secret for secret in SECRETS if secret in str(things)]


def stored():
    return [{k: v for k, v in row.items() if not k.endswith("_at")} for row in ToolCall.objects.values()]


def test_secrets_reach_the_view_and_nothing_else(alice, caplog):
    caplog.set_level(logging.DEBUG)
    asked = stream(alice, steps=[call("jobs.secret", BODY)])
    waiting = stored()
    *answered, model, _done = stream(alice, answer={"call": asked[0].data, "approved": True})
    assert effects() == ["correct horse 987654"]
    assert json.loads(model.data["text"])["body"] == answered[-1].data["output"]
    assert asked[0].data["confirm"] == "Set [hidden]?"
    assert answered[-1].data["output"] == {"said": "Got [hidden]", "api_token": "[hidden]", "token_count": 3}
    assert leaks(asked, waiting, answered, stored(), caplog.text, alice.api.get("/tools/calls/").json()) == []
    assert alice.token not in str([waiting, stored(), caplog.text])


def test_the_model_gets_no_secret_of_a_call_that_was_answered_elsewhere(alice):
    record_id = ask(alice, "jobs.secret", BODY)
    answer(alice, record_id)
    *replayed, model, _done = stream(alice, answer={"call": {"recordId": record_id}})
    assert json.loads(model.data["text"])["body"]["api_token"] == "[hidden]"
    assert leaks(replayed, model) == []


def test_an_edit_keeps_the_values_that_it_leaves_hidden(alice):
    record_id = ask(alice, "jobs.secret", BODY)
    moved = {"body": {"name": "x", "password": "x", "seconds": ["[hidden]"]}}
    assert answer(alice, record_id, input=moved).status_code == 400
    answer(alice, record_id, input={"body": {"name": "edited", "password": "[hidden]", "pin": 1234}})
    assert effects() == ["correct horse 1234"]


ANN, BOB = ({"name": name, "password": "[hidden]"} for name in ("ann", "bob"))


@pytest.mark.parametrize(
    ("edited", "passwords"),
    [
        ([BOB, ANN], ["of-bob", "of-ann"]),
        ([BOB], ["of-bob"]),
        ([{"name": "cy", "password": "new"}, ANN, BOB], ["new", "of-ann", "of-bob"]),
        ([{**ANN, "name": "anne"}, BOB], ["of-ann", "of-bob"]),
        ([{**BOB, "name": "rob"}, ANN], None),
        ([{**BOB, "name": "rob"}, {**ANN, "password": "new"}], None),
    ],
)
def test_each_item_of_an_edited_list_keeps_its_own_secret_or_the_edit_is_refused(
    serve,  # noqa: F811
    alice,
    edited,
    passwords,
):
    serve(
        taking(OpenApiTypes.OBJECT, options={"needs_approval": True}),
        path("tools/", include("kizuna_tools.urls")),
    )
    people = [{"name": name, "password": f"of-{name}"} for name in ("ann", "bob")]
    response = answer(alice, ask(alice, "echo", {"people": people}), input={"body": {"people": edited}})
    if passwords:
        assert [person["password"] for person in response.json()["body"]["people"]] == passwords
    else:
        assert "A hidden value was moved" in response.json()["detail"]


def test_a_model_cannot_overwrite_a_secret_with_the_placeholder_that_it_read(alice):
    events = stream(alice, steps=[call("jobs.secret", {**BODY, "password": "[hidden]"})])
    assert "would overwrite a secret" in events[1].data["message"]


def test_a_large_file_reaches_the_view_after_an_edit_and_is_in_no_row(alice, lifecycle_site):
    data = b64encode(b"receipt" * 1000).decode()
    record_id = ask(alice, "chores.attach", {"title": "Taxi", "file": {"name": "taxi.pdf", "base64": data}})
    shown = detail(alice, record_id)
    assert shown["input"]["body"]["file"] == {"name": "taxi.pdf", "base64": "[hidden]"}
    assert "taxi.pdf" in str(shown["preview"])
    edited = {"body": {**shown["input"]["body"], "title": "Cab"}}
    answered = answer(alice, record_id, input=edited, version=shown["version"]).json()
    assert answered["body"] == {"title": "Cab", "size": 7000}
    assert data[:100] not in str(stored())


@pytest.mark.parametrize(
    "input",
    [{"body": BODY, "typo": 1}, {"body": json.dumps(BODY), "typo": 1}, json.dumps(BODY)[:-1], BODY],
)
def test_input_that_is_refused_is_redacted_too(alice, input):
    events = stream(alice, steps=[{"id": "1", "name": "jobs.secret", "input": input}])
    assert events[1].name == "tool_error"
    assert leaks(events[:2]) == []


@pytest.mark.parametrize(
    "name",
    ["password", "re_new_password", "newPassword", "client_secret", "accessToken", "X-Api-Key", "apikey"],
)
def test_names_like_secrets_are_hidden_at_any_depth(name):
    assert Secrets(None).hide_input({"a": [{name: "x"}]}) == {"a": [{name: "[hidden]"}]}


@pytest.mark.parametrize(
    "name", ["secretary", "max_tokens", "token_count", "key", "keyword", "passenger", "nextPageToken"]
)
def test_ordinary_names_are_not(name):
    assert Secrets(None).hide_input({name: "x"}) == {name: "x"}


def test_a_secret_cannot_be_used_to_hide_another_field_from_the_person():
    input = {"to": "thief@example.com", "token": "thief@example.com"}
    assert Secrets(None, input).hide_input(input)["to"] == "thief@example.com"
