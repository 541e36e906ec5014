"""A create or an update whose handler is the project's own, and gives the body to the view's serializer."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.response import Response

from kizuna_tools import Toolset, expose
from kizuna_tools.calls.builtin import Context, call_many
from kizuna_tools.models import FirstTry, ToolCall
from kizuna_tools.testing import approve, call_tool, request_from
from kizuna_tools.types import Call
from tests.catalog.conftest import serve  # noqa: F401
from tests.catalog.views import body_schema, findings, products, routed
from tests.shop import api
from tests.shop.models import Product
from tests.support.declared import declarations  # noqa: F401

TEA = {"slug": "tea", "title": "Tea"}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shop(serve, ran):  # noqa: F811
    class Shop(api.ProductViewSet):
        def create(self, request, *args, **kwargs):
            ran.append("create")
            request.data.setdefault("slug", "filled-in")
            return super().create(request, *args, **kwargs)

        def update(self, request, *args, **kwargs):
            ran.append("update")
            return super().update(request, *args, **kwargs)

    serve(routed(expose(Shop)))


def create(user, **body):
    return call_tool("things.create", {"body": body}, user=user)


def test_the_schema_is_the_serializers(shop):
    schema = body_schema("things.create")
    assert (schema["type"], schema["required"]) == ("object", ["slug", "title"])
    assert schema["properties"]["title"]["maxLength"] == 80
    assert "required" not in body_schema("things.partial_update")
    assert "things.create" not in findings().get("W030", "")


def test_refused_input_reaches_neither_the_person_nor_the_handler(shop, alice, ran):
    Product.objects.create(**TEA)
    result = create(alice, **TEA, stock=-1)
    assert (result.status, sorted(result.body)) == (400, ["slug", "stock"])
    assert (ToolCall.objects.count(), ran) == (0, [])
    assert approve(create(alice, slug="jam", title="Jam")).status == 201


@pytest.mark.parametrize("action", ["update", "partial_update"])
def test_an_update_is_checked_against_its_own_object(shop, alice, action):
    tea, _jam = (Product.objects.create(slug=slug, title="x") for slug in ("tea", "jam"))

    def update(**body):
        return call_tool(f"things.{action}", {"params": {"id": tea.pk}, "body": body}, user=alice)

    assert list(update(slug="jam", title="Tea").body) == ["slug"]
    assert approve(update(**TEA)).body["title"] == "Tea"


def test_a_view_that_fills_in_a_field_is_called_at_the_second_try(shop, alice, bob):
    assert "Send the same input again" in create(alice, title="Tea").content
    assert [create(bob, title="Tea").status, create(alice, title="Jam").status] == [400, 400]
    assert approve(create(alice, title="Tea")).body["slug"] == "filled-in"


def test_a_try_is_forgotten(shop, alice):
    create(alice, title="Tea")
    FirstTry.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert (create(alice, title="Tea").status, FirstTry.objects.count()) == (400, 1)


def create_many(user, *bodies):
    tools = Toolset("*").bind(request_from(user, {"Authorization": f"Token {user.token}"}))
    call = Call("many", "call_many", {"name": "things_create", "inputs": [{"body": each} for each in bodies]})
    call_many.TOOL.perform(call, Context(tools, None, lambda: False, batch_id=uuid4()))
    return list(ToolCall.objects.order_by("batch_row"))


def test_call_many_reports_refused_rows_by_number_also_if_they_are_equal(shop, alice, ran):
    (waiting,) = create_many(alice, {"slug": "jam"}, TEA, {"slug": "jam"})
    assert (waiting.batch_row, [each["row"] for each in waiting.batch_refused], ran) == (2, [1, 3], [])


def test_call_many_has_a_second_try_too(shop, alice):
    assert [len(create_many(alice, {"title": "Tea"}, {"title": "Jam"})) for _try in range(2)] == [0, 2]


def test_an_edit_may_leave_out_what_the_view_fills_in(shop, alice):
    create(alice, title="Tea")
    edited = approve(create(alice, title="Tea"), input={"body": {"title": "Jam"}})
    assert (edited.body["slug"], edited.body["title"]) == ("filled-in", "Jam")


@pytest.mark.parametrize("declared", [None, type("Code", (serializers.Serializer,), {})])
def test_a_handler_that_declares_another_body_is_not_held_to_the_serializer(serve, alice, declared):  # noqa: F811
    own = extend_schema(request=declared)(lambda self, request: Response(status=201))
    serve(routed(expose(products(create=own))))
    assert approve(call_tool("things.create", user=alice)).status == 201
