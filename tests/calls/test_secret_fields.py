"""Which values count as secrets, and what a write may do with them."""

import json

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse
from rest_framework import serializers, viewsets
from rest_framework.authtoken.models import Token
from rest_framework.response import Response

from kizuna_tools import expose
from kizuna_tools.testing import approve, call_tool
from tests.catalog.conftest import serve  # noqa: F401
from tests.catalog.views import routed
from tests.support.declared import declarations  # noqa: F401


@pytest.fixture
def call(serve, alice):  # noqa: F811
    def make(attributes, action="list", input=None, **options):
        view = type("Things", (viewsets.ModelViewSet,), {"pagination_class": None, **attributes})
        serve(routed(expose(action, **options)(view)))
        return call_tool(f"things.{action}", input or {}, user=alice)

    return make


def replying(body, status=200):
    return {"list": lambda self, request: Response(body, status)}


def serving(model, **sources):
    fields = {name: serializers.CharField(source=source) for name, source in sources.items()}
    meta = type("Meta", (), {"model": model, "fields": list(fields)})
    serializer = type("Row", (serializers.ModelSerializer,), {**fields, "Meta": meta})
    return {"queryset": model.objects.all(), "serializer_class": serializer}


@pytest.mark.parametrize(
    "body",
    [
        {"api_keys": ["91827"]},
        {"tokens": {"access": "91827"}},
        {"session_key": "91827"},
        {"encryptionKey": "91827"},
        {"recovery_codes": [91827]},
        {"api_key_value": "91827"},
        {"key": "91827abc" * 5},
        {"password_reset": "https://example.com/91827"},
        {"authorization_code": 91827},
    ],
    ids=str,
)
def test_a_secret_reaches_neither_the_model_nor_a_page(call, body):
    result = call(replying(body))
    assert result.body == body
    assert "91827" not in f"{result.content} {result.shown.output}"


def test_a_date_a_status_or_a_count_is_no_secret(call):
    body = {
        "password_changed_at": "2026-01-02",
        "authorization_status": "approved",
        "Password reset": 41,
        "usage": [{"tokens": 512}, {"tokens": {"input": 3, "output": 4}}],
        "key": "PROJ-1",
    }
    result = call(replying(body))
    assert json.loads(result.content)["body"] == result.shown.output == body


def test_an_error_keeps_its_sentence_about_a_secret_but_not_the_secret(call):
    said = "That is not your current one."
    result = call(replying({"old_password": said, "token": "Bearer abc"}, 400))
    expected = {"old_password": said, "token": "[hidden]"}
    assert json.loads(result.content)["body"] == result.shown.output == expected


@pytest.mark.parametrize(("model", "source"), [(User, "password"), (User, "auth_token.key"), (Token, "key")])
def test_a_renamed_secret_is_hidden_unless_it_is_revealed(call, model, source):
    User.objects.update(password="swordfish")
    Token.objects.update(key="swordfish")
    result = call(serving(model, code=source))
    assert json.loads(result.content)["body"] == result.shown.output == [{"code": "[hidden]"}]
    assert "swordfish" in call(serving(model, code=source), reveal=["code"]).content


def test_a_renamed_field_in_hide_is_left_out(call):
    assert json.loads(call(serving(User, login="username"), hide=["username"]).content)["body"] == [{}]


@pytest.mark.parametrize(
    ("text", "is_read"),
    [
        ("id,subject\n1,Ann\n2,Reset password\n3,Secret Santa\n", True),
        ("Staff, 2026\nid,name,password\n1,Ann,abc\n2,Bo,def\n", False),
        ("name,Ann\npassword,abc\n", False),
    ],
)
def test_a_table_is_withheld_for_its_names_and_not_for_its_cells(call, text, is_read):
    result = call({"list": lambda self, request: HttpResponse(text, content_type="text/csv")})
    assert ("Ann" in result.content) is is_read


def test_an_update_cannot_write_back_text_that_a_secret_was_taken_out_of(call, alice):
    input = {"params": {"id": alice.pk}, "body": {"site": "https://example.com/[hidden]"}}
    result = call(serving(User, site="last_name"), "update", input)
    assert (result.status, "would overwrite a secret" in result.content) == (400, True)


@pytest.mark.parametrize(
    ("body", "options", "state"),
    [
        ({"extra": {"sync_id_token": "Ann earns 83250"}}, {}, "failed"),
        ({"extra": [{"a": {"secret": ["Ann earns 83250"]}}]}, {}, "failed"),
        ({"extra": {"sync_id_token": "abc"}}, {"redact": ["sync_id_token"]}, "needs-approval"),
        ({"extra": {"tokens": 3, "has_password": True}, "password": "abc"}, {}, "needs-approval"),
    ],
)
def test_a_key_that_the_model_chose_cannot_keep_text_off_the_card(call, body, options, state):
    class Settings(serializers.Serializer):
        extra = serializers.JSONField()
        password = serializers.CharField(required=False)

    result = call({"serializer_class": Settings}, "create", {"body": body}, needs_approval=True, **options)
    assert result.state == state
    assert ("is named like a secret" in result.content) is (state == "failed")


def test_a_renamed_secret_is_hidden_after_an_approval(call, alice):
    User.objects.update(password="swordfish")
    view = serving(User, code="password", site="last_name")
    asked = call(
        view, "partial_update", {"params": {"id": alice.pk}, "body": {"site": "a"}}, needs_approval=True
    )
    assert json.loads(approve(asked).content)["body"] == {"code": "[hidden]", "site": "a"}
