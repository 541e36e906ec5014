"""A name that the schema lacks is judged by what the view is seen to do with it."""

import json
import pickle

import pytest
from adrf.views import APIView as AsyncView
from django.core.cache import cache
from django.db import transaction
from django.urls import path
from django.utils.decorators import method_decorator
from django.views.decorators.cache import cache_page
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import filters, pagination, permissions, serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from kizuna_tools import expose
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool
from tests.catalog.views import (
    accepts,
    as_over_http,
    definitions,
    product_serializer,
    products,
    routed,
    taking,
)
from tests.shop import api
from tests.shop.models import Product
from tests.support.declared import expose_ungated

TEA = {"slug": "tea", "title": "Tea"}


@pytest.fixture
def call(serve, alice):
    Product.objects.bulk_create([Product(slug="jam", title="Jam"), Product(slug="oat", is_active=False)])

    def make(view, action, options=None, **input):
        serve(routed(expose_ungated(**(options or {}))(view)))
        return call_tool(f"things.{action}", input, user=alice)

    return make


def slugs(result):
    return [row["slug"] for row in result.body["results"]]


def offered(user=None, key="things.list"):
    return definitions(user)[key].input_schema["properties"]["query"]["properties"]


def filtering(choose):
    return products(get_queryset=lambda self: choose(self.request.query_params, Product.objects.all()))


@pytest.mark.parametrize(
    "choose",
    [
        lambda query, rows: rows.filter(**{name: query[name] for name in ("slug",) if name in query}),
        lambda query, rows: rows.filter(slug__in=query.getlist("slug")),
        lambda query, rows: rows.filter(slug=query.copy().get("slug")),
        lambda query, rows: rows.filter(slug=query["slug"]),
    ],
)
def test_a_filter_that_the_queryset_looks_up_is_offered_and_its_typo_refused(call, choose):
    assert slugs(call(filtering(choose), "list", query={"slug": "jam"})) == ["jam"]
    assert "slug" in offered()
    typo = call_tool("things.list", {"query": {"slug": "jam", "slgu": "jam"}})
    assert (typo.status, "Did you mean “slug”" in typo.content) == (400, True)


@pytest.mark.parametrize(
    "choose",
    [
        lambda query, rows: rows.filter(**query.dict()),
        lambda query, rows: rows.filter(slug__in=dict(query).get("slug", [])),
        lambda query, rows: rows.filter(**{key: query[key] for key in query}),
        lambda query, rows: rows.filter(**pickle.loads(pickle.dumps(query.dict()))),
    ],
)
def test_a_view_that_goes_through_its_whole_query(call, choose):
    assert slugs(call(filtering(choose), "list", query={"slug": "jam"})) == ["jam"]


@pytest.mark.parametrize(
    "raw", [lambda request: request.META["QUERY_STRING"], lambda request: request.get_full_path()]
)
def test_a_view_that_reads_its_query_as_text(call, raw):
    view = products(list=lambda self, request: Response(raw(request)))
    assert call(view, "list", query={"flavour": "x"}).body.endswith("flavour=x")


def test_a_link_to_the_next_page_vouches_for_no_filter(call):
    view = products(pagination_class=type("Short", (pagination.PageNumberPagination,), {"page_size": 1}))
    assert call(view, "list").body["next"]
    assert call_tool("things.list", {"query": {"flavour": "x"}}).status == 400


def test_a_field_that_only_a_permission_reads(call):
    class Confirmed(permissions.BasePermission):
        def has_permission(self, request, view):
            return request.data.get("code") == "1234"

    result = call(products(permission_classes=[Confirmed]), "create", body={**TEA, "code": "1234"})
    assert (result.status, "undeclared" in result.content) == (201, False)
    assert call_tool("things.create", {"body": {**TEA, "code": "1234", "flavour": 1}}).status == 400


def test_a_name_that_is_only_gone_past_is_called_undeclared_and_a_typo_still_refused(call):
    view = filtering(lambda query, rows: (query.urlencode() and rows) or rows)
    assert json.loads(call(view, "list", query={"flavour": "x"}).content)["undeclared"]
    assert call_tool("things.list", {"query": {"is_activ": True}}).status == 400


def test_a_filter_that_counts_only_beside_another(call):
    view = filtering(lambda query, rows: rows.filter(slug=query.get("slug")) if "exact" in query else rows)
    assert slugs(call(view, "list", query={"exact": 1, "slug": "jam"})) == ["jam"]
    alone = call_tool("things.list", {"query": {"slug": "jam"}})
    assert (alone.status, "Jam" in alone.content) == (400, False)


def test_several_values_for_a_filter_that_reads_one(call):
    view = filtering(lambda query, rows: rows.filter(slug=query.get("slug")))
    assert "takes one value" in call(view, "list", query={"slug": ["jam", "oat"]}).content


def test_filters_behind_the_person_and_behind_the_flag_for_documentation(call, alice):
    def get_queryset(self):
        if getattr(self, "swagger_fake_view", False):
            return Product.objects.none()
        rows = Product.objects.exclude(owner=self.request.user)
        return rows.filter(slug=self.request.query_params.get("slug"))

    assert slugs(call(products(get_queryset=get_queryset, queryset=None), "list", query={"slug": "jam"})) == [
        "jam"
    ]
    assert offered(alice).keys() >= {"slug", "is_active"}


def test_looked_up_filters_are_typed_and_an_excluded_one_is_not_offered(call):
    class TitleOnly(filters.SearchFilter):
        def filter_queryset(self, request, queryset, view):
            query = request.query_params
            query.get("depth", 1), query.getlist("include"), query.get("colour"), query.get("debug")
            return queryset

    hidden = extend_schema_view(list=extend_schema(parameters=[OpenApiParameter("debug", exclude=True)]))
    assert call(hidden(products(filter_backends=[TitleOnly])), "list", query={"debug": 1}).status == 200
    found = offered()
    assert [found[name]["type"] for name in ("depth", "include", "colour")] == ["integer", "array", "string"]
    assert found["colour"]["examples"] == ["red", "b"]
    assert "debug" not in found


def test_describing_a_view_writes_nothing(serve):
    serve(routed(expose_ungated(products(get_queryset=lambda self: Product.objects.create(slug="cart")))))
    definitions()
    assert not Product.objects.exists()


class Actions(api.ProductViewSet):
    @action(detail=False)
    def recent(self, request):
        page = self.paginate_queryset(self.filter_queryset(self.get_queryset()))
        return self.get_paginated_response(self.get_serializer(page, many=True).data)

    @action(detail=False)
    def count(self, request):
        return Response(
            Product.objects.filter(slug__startswith=request.query_params.get("start", "")).count()
        )


def test_an_extra_action_takes_the_filters_that_it_applies_and_no_others(call):
    ids = list(Product.objects.values_list("pk", flat=True))
    view = type("Products", (Actions,), {})
    assert slugs(call(view, "recent", query={"ids": ids, "is_active": True, "page": 1})) == ["jam"]
    assert call_tool("things.count", {"query": {"start": "j"}}).body == 1
    assert accepts(definitions()["things.count"].input_schema, {"query": {"start": "j"}})
    assert "Unknown filter “is_active”" in call_tool("things.count", {"query": {"is_active": True}}).content


def reading_the_query(get_response):
    def middleware(request):
        request.logged, request.theme = request.GET.dict(), request.GET.get("theme")
        return get_response(request)

    return middleware


def test_middleware_vouches_for_the_names_that_it_looks_up_and_not_for_those_that_it_logs(call, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.reading_the_query"]
    assert call(products(), "list", query={"theme": "dark"}).status == 200
    assert call_tool("things.list", {"query": {"flavour": "x"}}).status == 400


def test_a_page_from_the_cache(call):
    cache.clear()
    view = method_decorator(cache_page(60), "list")(
        filtering(lambda query, rows: rows.filter(slug=query.get("slug")))
    )
    assert [slugs(call(view, "list", query={"slug": "jam"})) for _ in range(2)] == [["jam"]] * 2


def test_an_async_view(serve):
    @expose_ungated(key="later")
    class Later(AsyncView):
        async def get(self, request):
            return Response(request.query_params.get("word"))

    serve(path("later/", transaction.non_atomic_requests(Later.as_view())))
    assert call_tool("later", {"query": {"word": "hi"}}).body == "hi"
    assert call_tool("later", {"query": {"other": "hi"}}).status == 400


def test_a_read_that_waited_is_watched_when_it_runs(call):
    waiting = call(products(), "list", {"needs_approval": True}, query={"is_activ": True})
    assert "Did you mean “is_active”" in approve(waiting).content


def test_where_only_drf_follows_an_unread_name_is_refused(call):
    assert "Unknown field “flavour”" in call(products(), "create", body={**TEA, "flavour": 1}).content
    assert (
        "Unknown filter “force”" in call_tool("things.create", {"body": TEA, "query": {"force": 1}}).content
    )
    destroy = {"params": {"id": Product.objects.first().pk}, "body": {"reason": "Old"}}
    assert "Unknown field “reason”" in call_tool("things.destroy", destroy).content
    assert Product.objects.count() == 2


def own_create(self, request):
    return api.ProductViewSet.create(self, request)


@pytest.mark.parametrize(
    "view",
    [
        {"create": own_create},
        {"perform_create": lambda self, serializer: serializer.save()},
        {"serializer_class": product_serializer(create=lambda self, data: Product.objects.create(**data))},
    ],
)
def test_where_the_projects_code_follows_only_a_near_miss_is_refused(call, view):
    for typo, meant in [
        ("titel", "title"),
        ("stok", "stock"),
        ("isActive", "is_active"),
        ("color", "colour"),
    ]:
        assert f"Did you mean “{meant}”" in call(products(**view), "create", body={**TEA, typo: 1}).content
    result = call_tool(
        "things.create", {"body": {**TEA, "title2": 1, "stock_note": 1}, "query": {"notify": 1}}
    )
    assert result.status == 201
    assert all(
        name in result.content for name in ("undeclared", "body.title2", "body.stock_note", "query.notify")
    )


def test_the_card_and_the_result_of_a_call_that_waited_name_what_is_undeclared(call):
    waiting = call(products(create=own_create), "create", {"approve_writes": True}, body={**TEA, "notify": 1})
    assert "undeclared" in json.dumps(waiting.shown.preview.to_json()).lower()
    assert "body.notify" in approve(waiting).content


@pytest.mark.parametrize(
    "attributes",
    [
        {"validate": lambda self, attrs: {**attrs, "stock": self.initial_data["stocks"]}},
        {"validate": lambda self, attrs: {**attrs, "stock": self.context["request"].data.get("stocks")}},
        {
            "to_internal_value": lambda self, data: serializers.ModelSerializer.to_internal_value(
                self, {**data, "stock": data["stocks"]}
            )
        },
    ],
)
def test_a_name_that_validation_looks_up_is_sent_even_if_it_is_a_near_miss(call, attributes):
    result = call(products(product_serializer(**attributes)), "create", body={**TEA, "stocks": 3})
    assert (result.body["stock"], "undeclared" in result.content) == (3, False)
    assert call_tool("things.create", {"body": {**TEA, "slug": "b", "stocks": 3, "titel": 1}}).status == 400


def test_each_row_of_a_list_is_judged(call):
    def get_serializer(self, **kwargs):
        return api.ProductSerializer(many=isinstance(kwargs.get("data"), list), **kwargs)

    view = products(get_serializer=get_serializer)
    assert "“titel” in body[1]" in call(view, "create", body=[TEA, {"slug": "b", "titel": "B"}]).content
    assert call_tool("things.create", {"body": [TEA]}).status == 201


def test_allow_unknown_switches_it_all_off(call):
    assert call(products(), "create", {"allow_unknown": True}, body={**TEA, "titel": 1}).status == 201
    assert call_tool("things.list", {"query": {"is_activ": True}}).body["count"] == 3


def test_a_decimal_keeps_every_digit(serve):
    class Exact(serializers.Serializer):
        rate = serializers.DecimalField(20, 18, coerce_to_string=False)

        def validate_rate(self, rate):
            return str(rate)

    serve(taking(Exact))
    assert call_tool("echo", {"body": {"rate": "1.123456789012345678"}}).body == {
        "rate": "1.123456789012345678"
    }


def test_a_field_of_the_projects_own_gets_text_as_it_was_written(serve, alice):
    class Code(serializers.IntegerField):
        def to_internal_value(self, data):
            return data

    serve(taking(type("Coded", (serializers.Serializer,), {"code": Code()})))
    assert as_over_http(alice, "echo", {"body": {"code": "007"}}, "POST /echo/", status=200).body == {
        "code": "007"
    }


class Refund(serializers.Serializer):
    order = serializers.IntegerField()
    amount = serializers.IntegerField(min_value=1)


@pytest.mark.parametrize(
    ("body", "errors"), [({"order": 1}, ["amount"]), ({"order": "one", "amount": 0}, ["order", "amount"])]
)
def test_nobody_is_asked_about_a_body_that_its_declared_schema_rules_out(serve, alice, body, errors):
    serve(taking(Refund, options={"needs_approval": True}))
    result = call_tool("echo", {"body": body}, user=alice)
    assert (result.status, list(result.body)) == (400, errors)
    assert not ToolCall.objects.exists()


def logging_create(self, request):
    self.logged = request.data
    return api.ProductViewSet.create(self, request)


@pytest.mark.parametrize(
    ("after", "status"),
    [
        ({"create": logging_create}, 201),
        (
            {"serializer_class": product_serializer(note=serializers.CharField(read_only=True, default=""))},
            201,
        ),
        ({"serializer_class": product_serializer(only=["slug", "title"])}, 409),
        ({"serializer_class": product_serializer(only=["slug", "title"]), "create": own_create}, 409),
        ({"serializer_class": product_serializer(stock=serializers.IntegerField(read_only=True))}, 409),
    ],
)
def test_a_waiting_call_survives_a_deploy_unless_part_of_it_would_now_be_ignored(call, serve, after, status):
    waiting = call(products(), "create", {"approve_writes": True}, body={**TEA, "stock": 3})
    serve(routed(expose(approve_writes=True)(products(**after))))
    assert approve(waiting).status == status
    assert Product.objects.filter(slug="tea").exists() == (status == 201)
