import json

import pytest
from django.contrib.auth import get_user_model
from django.db import connection
from django.test import RequestFactory
from rest_framework import serializers
from rest_framework.authentication import SessionAuthentication
from rest_framework.permissions import AllowAny, IsAdminUser

from kizuna_tools.dispatch.probe import probe
from kizuna_tools.dispatch.request import Caller, Parts
from kizuna_tools.targets.declared import route_for, validated_input
from tests.project.models import Note


class Login(serializers.Serializer):
    name = serializers.CharField(source="account.name")
    password = serializers.CharField(write_only=True)


class Place(serializers.Serializer):
    city = serializers.CharField()


class Everything(serializers.Serializer):
    id = serializers.IntegerField(read_only=True)
    title = serializers.CharField(source="heading")
    folder = serializers.CharField(default="inbox")
    absent = serializers.CharField(required=False)
    nothing = serializers.CharField(allow_null=True)
    price = serializers.DecimalField(5, 2)
    day = serializers.DateField()
    tags = serializers.MultipleChoiceField(choices=["a", "b"])
    note = serializers.PrimaryKeyRelatedField(queryset=Note.objects.all())
    people = serializers.SlugRelatedField("username", many=True, queryset=get_user_model().objects.all())
    owner = serializers.HiddenField(default=serializers.CurrentUserDefault())
    place = Place(source="*")
    logins = Login(many=True)
    by_name = serializers.DictField(child=Login())


def check(user, input=None, serializer=None, permissions=None, authentication=None):
    request = RequestFactory().post("/", headers={"Authorization": f"Token {user.token}"} if user else {})
    parts = Parts(body=json.dumps(input or {}).encode(), content_type="application/json")
    route = route_for(serializer, permissions, authentication)
    return probe(route, parts, Caller.of(request), None, inspect=validated_input)


def test_the_input_comes_back_as_json_under_the_serializers_field_names(alice):
    login = {"name": "a", "password": "sample"}
    same = {
        "nothing": None,
        "day": "2026-01-02",
        "tags": ["a"],
        "note": Note.objects.create(owner=alice, text="x").pk,
        "people": ["alice"],
        "place": {"city": "Kyoto"},
        "logins": [login],
        "by_name": {"a": login},
    }
    findings = check(alice, {**same, "id": 1, "title": " Hi ", "price": 9.5, "owner": 99}, Everything)
    assert findings.seen == {**same, "title": "Hi", "folder": "inbox", "price": "9.50", "owner": alice.pk}


def test_a_tool_with_no_serializer_has_an_empty_input(alice):
    assert check(alice, {"stray": 1}).seen == {}


def test_bad_input_is_refused_and_leaves_the_callers_transaction_usable(alice):
    refusal = check(alice, {}, Place).refusal
    assert (refusal.status, refusal.body) == (400, {"city": ["This field is required."]})
    assert not connection.needs_rollback


def test_a_validator_that_crashes_refuses_the_call(alice):
    class Broken(serializers.Serializer):
        def validate(self, data):
            raise KeyError("sample")

    refusal = check(alice, {}, Broken).refusal
    assert refusal.status == 500
    assert "sample" not in str(refusal.body)


@pytest.mark.django_db(transaction=True)
def test_no_transaction_is_opened(alice):
    class Looks(serializers.Serializer):
        atomic = serializers.BooleanField(default=lambda: connection.in_atomic_block)

    assert check(alice, {}, Looks).seen == {"atomic": False}


def test_a_person_has_to_be_signed_in_unless_the_tool_says_otherwise(alice):
    assert check(None).refusal.status == 401
    assert check(None, permissions=[AllowAny]).refusal is None
    assert check(alice, permissions=[IsAdminUser]).refusal.status == 403


def test_authentication_is_the_tools_own_or_else_the_setting(alice, configure):
    assert check(alice, authentication=[SessionAuthentication]).refusal.status == 403
    configure(AUTHENTICATION_CLASSES=["rest_framework.authentication.SessionAuthentication"])
    assert check(alice).refusal.status == 403
