"""Schemas, pins and permissions that depend on the caller's real request."""

import logging

import pytest
from django.db import connection
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext
from django.urls import include, path, re_path
from django_hosts import host
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import permissions, serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from kizuna_tools import Refusal, Toolset, expose, tool
from kizuna_tools.testing import approve, call_tool, request_from
from tests.catalog.views import (
    accepts,
    as_over_http,
    body_schema,
    definitions,
    findings,
    product_serializer,
    products,
    routed,
)
from tests.shop import api
from tests.shop.models import Product

TEA = {"slug": "tea", "title": "Tea"}
SHOPS = {
    "acme": {"sizes": ["s", "m"], "members": {"alice": "write", "bob": "read"}},
    "other": {"sizes": ["xxl"], "members": {"carol": "write"}},
}


def find_shop(get_response):
    def middleware(request):
        if request.path.startswith("/shops/"):
            request.shop_name = request.path.split("/")[2]
        request.tenant = request.headers.get("X-Shop")
        return get_response(request)

    return middleware


class Member(permissions.BasePermission):
    def has_permission(self, request, view):
        assert request.resolver_match.kwargs["shop"] == request.shop_name
        request.shop = SHOPS[request.shop_name]
        role = request.shop["members"].get(request.user.username)
        return role == "write" or (role and request.method in permissions.SAFE_METHODS)


class Sized(api.ProductSerializer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.fields["colour"] = serializers.ChoiceField(self.context["shop"]["sizes"], required=False)


class ShopProducts(api.ProductViewSet):
    queryset, serializer_class, permission_classes = None, Sized, [Member]

    def get_queryset(self):
        self.request.shop["sizes"], self.request.query_params.get("aisle")
        return Product.objects.all()

    def get_serializer_context(self):
        return {**super().get_serializer_context(), "shop": self.request.shop}

    @extend_schema(request=Sized)
    @action(detail=False, methods=["post"])
    def draft(self, request, shop):
        return Response(request.data)


@pytest.fixture
def shops(serve, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.find_shop"]
    view = expose(create=tool(needs_approval=True), list=tool, draft=tool, destroy=tool)
    serve(routed(view(type("Products", (ShopProducts,), {})), prefix="shops/<shop>/"))


def bound(user, headers=None, **options):
    return Toolset("*", **options).bind(
        request_from(user, {"Authorization": f"Token {user.token}", **(headers or {})})
    )


def at(shop, user, **options):
    return {
        each.key: each for each in bound(user, params=lambda request: {"shop": shop}, **options).definitions
    }


@pytest.mark.parametrize("key", ["things.create", "things.draft"])
def test_a_serializer_that_needs_what_a_permission_attaches_is_whole_for_each_tenant(
    shops, alice, person, key
):
    carol = person("carol")

    def colour(shop, user, **options):
        return at(shop, user, **options)[key].input_schema["properties"]["body"]["properties"]["colour"][
            "enum"
        ]

    assert [colour("acme", alice), colour("other", carol), colour("acme", alice)] == [
        ["s", "m"],
        ["xxl"],
        ["s", "m"],
    ]
    assert "xxl" not in colour("other", alice, hide_forbidden=False)


def test_its_filters_and_its_output_are_whole_too(shops, alice):
    found = at("acme", alice)["things.list"]
    assert found.input_schema["properties"]["query"]["properties"].keys() >= {"is_active", "aisle"}
    assert "title" in found.output_schema["properties"]["results"]["items"]["properties"]


def test_without_the_path_it_keeps_its_declared_fields_and_says_so(shops, alice, caplog):
    assert "title" in body_schema("things.create", alice)["properties"]
    assert "schema of Products.create is not whole" in caplog.text
    assert not [each for each in caplog.records if each.levelno >= logging.ERROR]
    assert all(
        key in findings(include_deployment_checks=True)["W033"]
        for key in ("things.create", "things.draft", "things.list")
    )


def test_its_typo_is_refused_before_anybody_is_asked(shops, alice, caplog):
    input = {"params": {"shop": "acme"}, "body": {**TEA, "stok": 1}}
    assert "Did you mean “stock”" in call_tool("things.create", input, user=alice).content
    assert approve(call_tool("things.create", {**input, "body": TEA}, user=alice)).status == 201
    assert "not whole" not in caplog.text


def test_hide_forbidden_hides_once_the_path_is_known(shops, alice, bob):
    everything = definitions(bob, hide_forbidden=False).keys()
    assert definitions(bob).keys() == everything
    assert at("acme", alice).keys() == everything
    assert list(at("acme", bob)) == ["things.list"]
    assert at("other", bob) == {}


def test_hide_forbidden_asks_once_for_views_that_are_alike(serve, alice):
    class Counted(permissions.BasePermission):
        def has_permission(self, request, view):
            return Product.objects.filter(slug=view.needs).exists()

    Product.objects.create(slug="even")
    views = [products(permission_classes=[Counted], needs=["even", "odd"][n % 2]) for n in range(10)]
    serve(*(routed(expose("list")(view), f"p{n}") for n, view in enumerate(views)))
    with CaptureQueriesContext(connection) as queries:
        offered = bound(alice).offered
    assert [each.group for each in offered] == ["p0", "p2", "p4", "p6", "p8"]
    assert sum("shop_product" in query["sql"] for query in queries) == 2


@pytest.mark.parametrize("kind_of", [type, lambda view: view.__class__])
def test_hide_forbidden_with_a_rule_that_goes_by_the_views_class(serve, alice, kind_of):
    class ByName(permissions.BasePermission):
        def has_permission(self, request, view):
            return kind_of(view).__name__ == "Open"

    views = {name: type(name, (products(permission_classes=[ByName]),), {}) for name in ("Closed", "Open")}
    serve(*(routed(expose("list")(view), name.lower()) for name, view in views.items()))
    assert [each.group for each in bound(alice).offered] == ["open"]


def test_a_pinned_parameter_leaves_the_schema_and_cannot_be_set(shops, alice):
    found = at("acme", alice)
    assert "params" not in found["things.list"].input_schema["properties"]
    assert found["things.destroy"].input_schema["properties"]["params"]["required"] == ["id"]
    tools = bound(alice, params={"shop": "acme", "unrelated": 1})
    inputs = [{}, {"params": {"shop": "acme"}}, {"params": {"shop": "other"}}]
    assert [tools.call({"name": "things.list", "input": each}).status for each in inputs] == [200, 200, 400]


def test_an_edit_cannot_move_a_pinned_call(shops, alice, monkeypatch):
    monkeypatch.setitem(SHOPS["other"]["members"], "alice", "write")
    waiting = bound(alice, params={"shop": "acme"}).call({"name": "things.create", "input": {"body": TEA}})
    with pytest.raises(Refusal, match="cannot be changed"):
        approve(waiting, input={"params": {"shop": "other"}, "body": TEA})
    assert approve(waiting, input={"body": {**TEA, "title": "Chai"}}).body["title"] == "Chai"


def test_the_toolsets_pins_win_over_the_pages(shops, alice):
    request = request_from(alice, {})
    assert Toolset("*", params={"shop": "acme"}).bind(request, params={"shop": "x", "id": 1}).params == {
        "shop": "acme",
        "id": "1",
    }


SMALL = product_serializer(only=["slug", "title"])


def by_header(self):
    return api.ProductSerializer if self.request.headers.get("X-Unit") == "trade" else SMALL


def noting_the_unit(self, request, *args, **kwargs):
    api.ProductViewSet.initial(self, request, *args, **kwargs)
    self.serializer_class = by_header(self)


@pytest.mark.parametrize("attributes", [{"get_serializer_class": by_header}, {"initial": noting_the_unit}])
def test_a_header_that_chooses_a_larger_serializer(serve, alice, attributes):
    serve(routed(expose("create", headers=["X-Unit"], approve_writes=False)(products(SMALL, **attributes))))
    body, trade = {**TEA, "stock": 4}, {"X-Unit": "trade"}
    schemas = [bound(alice, headers).definitions[0].input_schema for headers in ({}, trade, {})]
    assert [accepts(each, {"body": body}) for each in schemas] == [False, True, False]
    assert "Unknown field “stock”" in call_tool("things.create", {"body": body}, user=alice).content
    assert bound(alice, trade).call({"name": "things.create", "input": {"body": body}}).body["stock"] == 4
    input = {"headers": trade, "body": {**body, "slug": "jam"}}
    assert as_over_http(alice, "things.create", input, "POST /things/", status=201).body["stock"] == 4


def test_a_schema_that_reads_nothing_from_its_request_is_still_not_shared_between_hosts(serve, alice):
    current = {}

    def get_fields(self):
        return {"size": serializers.ChoiceField(SHOPS[current["shop"]]["sizes"])}

    serve(
        routed(
            expose("create")(products(type("Sized", (serializers.Serializer,), {"get_fields": get_fields})))
        )
    )
    for shop, about in SHOPS.items():
        current["shop"] = shop
        schema = bound(alice, {"Host": f"{shop}.example.com"}).definitions[0].input_schema
        assert schema["properties"]["body"]["properties"]["size"]["enum"] == about["sizes"]


class Guarded(api.ProductViewSet):
    @extend_schema(parameters=[OpenApiParameter("If-Match", location="header", required=True)])
    def update(self, request, pk):
        if request.headers.get("If-Match") != '"1"':
            return Response(status=412 if "If-Match" in request.headers else 428)
        return super().update(request, pk)

    @action(detail=False)
    def seen(self, request):
        return Response({"note": request.headers.get("X-Note"), "tenant": getattr(request, "tenant", None)})


def guarded(**options):
    return routed(expose("update", "seen", **options)(type("Products", (Guarded,), {})))


def test_a_declared_if_match_is_offered_and_survives_a_wait(serve, alice):
    serve(guarded(approve_writes=True))
    assert "headers" in definitions()["things.update"].input_schema["required"]
    input = {"params": {"id": Product.objects.create(**TEA).pk}, "body": TEA}
    calls = [
        call_tool("things.update", {**input, "headers": {"if-match": tag}}, user=alice)
        for tag in ('"1"', '"0"')
    ]
    assert [approve(each).status for each in calls] == [200, 412]


@pytest.mark.parametrize(
    ("headers", "says"),
    [
        ({"X-Note": "a\r\nAuthorization: Token x"}, "one line of ASCII"),
        ({"X-Note": ["a", "b"]}, "one line of ASCII"),
        ({"X-Note": "a" * 5000}, "at most 4096"),
        ({"X-Notes": "a"}, "Did you mean “X-Note”"),
    ],
)
def test_a_header_that_cannot_be_sent(serve, headers, says):
    serve(guarded(headers=["X-Note"]))
    assert says in call_tool("things.seen", {"headers": headers}).body["detail"]


def tenant_by_header(request):
    return request.headers.get("X-Shop")


def tenant_by_middleware(request):
    return getattr(request, "tenant", None)


@pytest.mark.parametrize(
    "name",
    ["Authorization", "cookie", "X-CSRFToken", "Host", "X-Forwarded-Host", "X_Forwarded_For", "X-Shop"],
)
def test_some_headers_can_never_be_set(serve, settings, name):
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.tenant_by_header"}
    serve(guarded(headers=["X-Note", name]))
    assert name in findings()["E035"]
    assert list(definitions()["things.seen"].input_schema["properties"]["headers"]["properties"]) == [
        "X-Note"
    ]
    assert call_tool("things.seen", {"headers": {name: "x"}}).status == 400


def test_nor_can_one_from_which_middleware_takes_the_tenant(serve, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.find_shop"]
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.tenant_by_middleware"}
    serve(guarded(headers=["X-Note", "X-Shop"]))

    def seen(headers):
        return call_tool("things.seen", {"headers": headers}, headers={"X-Shop": "acme"})

    assert seen({"X-Note": 5}).body == {"note": "5", "tenant": "acme"}
    assert "another tenant" in seen({"X-Shop": "other"}).content


urlpatterns = []
host_patterns = [host("api", __name__, name="api"), host(".*", "tests.project.urls", name="www")]


def test_the_requests_own_urlconf_counts(serve, settings, alice, monkeypatch):
    serve(re_path("", lambda request: HttpResponse()))
    patterns = [routed(expose(approve_writes=True)(products())), path("tools/", include("kizuna_tools.urls"))]
    monkeypatch.setitem(globals(), "urlpatterns", patterns)
    settings.ROOT_HOSTCONF, settings.DEFAULT_HOST = __name__, "www"
    settings.MIDDLEWARE = ["django_hosts.middleware.HostsRequestMiddleware", *settings.MIDDLEWARE]
    on_api = {"Host": "api.example.com"}

    assert "things_list" in [
        each["name"] for each in alice.api.get("/tools/", headers=on_api).json()["tools"]
    ]
    asked = alice.api.post("/tools/run/things_create/", {"body": TEA}, headers=on_api).json()
    answered = alice.api.post(f"/tools/calls/{asked['recordId']}/answer/", {"approved": True}, headers=on_api)
    assert answered.json()["status"] == 201
    assert bound(alice, on_api).call({"name": "things.list"}).body["count"] == 1
    assert "things.list" not in [each.key for each in bound(alice).definitions]
