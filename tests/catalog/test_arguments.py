"""Input as models send it gives the result of clean input, or a message that names the cause."""

import base64
import json
import time

import pytest
from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from hypothesis import given
from hypothesis import strategies as st
from rest_framework import parsers, serializers
from rest_framework.decorators import action, api_view, parser_classes
from rest_framework.response import Response

from kizuna_tools import tool
from kizuna_tools.testing import call_tool
from tests.catalog.views import asking, routed, taking
from tests.shop import api
from tests.shop.models import Product
from tests.support.declared import expose_ungated


@pytest.fixture
def tea(serve):
    @expose_ungated
    class Products(api.ProductViewSet):
        lookup_field = "slug"

        @action(detail=False)
        def tree(self, request):
            raise AssertionError("another action ran")

    serve(routed(Products))
    Product.objects.create(slug="tree", title="Tree", is_active=False)
    return Product.objects.create(slug="tea", title="Tea", stock=3)


@pytest.mark.parametrize(
    "input",
    [
        *(None, "", "{}", [], {}, {"query": None, "params": {}, "body": None}, {"query": ""}, {"body": {}}),
        {"query": {"search": None, "colour": [], "page": "1"}},
    ],
)
def test_every_kind_of_nothing_lists_everything(tea, input):
    assert call_tool("things.list", input).body["count"] == 2


@pytest.mark.parametrize(
    "query",
    [
        *({"stock": 3}, {"stock": "3"}, {"stock": 3.0}, {"stock": [3]}, '{"stock": 3}'),
        *(
            {"is_active": "True"},
            {"is_active": 1},
            {"ids": "2"},
            {"ids": "2,9"},
            {"ids": "[2, 9]"},
            {"ids": 2},
        ),
    ],
)
def test_a_filter_however_it_is_written(tea, query):
    Product.objects.filter(slug="tea").update(id=2)
    assert [row["slug"] for row in call_tool("things.list", {"query": query}).body["results"]] == ["tea"]


@pytest.mark.parametrize(
    "input",
    [
        {"params": {"slug": "tea"}, "body": {"stock": "7", "price": 9.5, "id": 99}},
        {"params": '{"slug": "tea"}', "body": '{"stock": 7, "price": "9.50"}'},
        '{"params": {"slug": "tea"}, "body": {"stock": 7.0, "price": 9.5}, "query": null}',
    ],
)
def test_a_body_however_it_is_written(tea, input):
    body = call_tool("things.partial_update", input).body
    assert (body["id"], body["stock"], body["price"]) == (tea.pk, 7, "9.50")


def test_text_that_looks_like_json_stays_text(tea):
    title = '{"a": [1, null]}'
    sent = {"params": {"slug": "tea"}, "body": json.dumps({"title": title})}
    assert call_tool("things.partial_update", sent).body["title"] == title


@pytest.mark.parametrize(
    ("name", "input", "says"),
    [
        (
            "list",
            {"query": {"is_activ": True}},
            "Unknown filter “is_activ” in query. Did you mean “is_active”?",
        ),
        ("list", {"query": {"stock": [1, 2]}}, "takes one value"),
        ("list", {"query": {"stock": {"gt": 1}}}, "not an object"),
        ("list", {"search": "tea"}, "Put it inside “query”."),
        ("list", {"headers": {"Authorization": "x"}}, "“headers” is not a part"),
        ("create", {"body": {"slug": "jam", "titel": "Jam"}}, "Did you mean “title”?"),
        ("create", {"slug": "jam"}, "Put it inside “body”."),
        ("create", {"body": '{"slug": "jam"'}, "not valid JSON"),
        ("create", {"body": {"slug": "jam", "title": "\ud83d"}}, "surrogate"),
        ("create", {"body": {"slug": "jam", "title": "Jam", "price": float("nan")}}, "not JSON"),
        ("destroy", {}, "“slug” is missing"),
        ("destroy", {"params": {"slug": ["tea"]}}, "one string or number"),
        ("destroy", {"params": {"slug": "tea", "force": True}}, "Unknown path parameter “force”"),
    ],
)
def test_ambiguous_input_is_refused_with_its_cause(tea, name, input, says):
    result = call_tool(f"things.{name}", input)
    assert result.status == 400
    assert says in result.body["detail"]
    assert Product.objects.count() == 2


@pytest.mark.parametrize(
    "slug", ["tree", "tea/", "../things/tea", "tea.json", "tea?x=1", "tea\n", "t\0", "%74ea"]
)
@pytest.mark.parametrize("name", ["retrieve", "destroy"])
def test_a_path_value_reaches_no_other_row_or_action(tea, name, slug):
    assert call_tool(f"things.{name}", {"params": {"slug": slug}}).status == 404
    assert Product.objects.count() == 2


def test_allow_unknown_passes_on_what_the_schema_lacks(serve):
    serve(asking(OpenApiParameter("q"), allow_unknown=True))
    assert call_tool("ask", {"query": {"cf_size": 3}}).body["query"] == {"cf_size": ["3"]}


TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from("/?#%&=+;,. \\"), min_size=1, max_size=12)


@given(first=TEXT, second=TEXT)
def test_a_view_gets_the_exact_path_values_or_the_model_a_404(serve, first, second):
    serve(asking(pattern="ask/<first>/<second>/"))
    result = call_tool("ask", {"params": {"first": first, "second": second}})
    if {"/", "\0"}.isdisjoint(first + second):
        assert result.body == {"path": {"first": first, "second": second}, "query": {}}
    else:
        assert result.status == 404


@given(one=TEXT, several=st.lists(TEXT, min_size=1, max_size=3))
def test_a_view_gets_the_exact_filters(serve, one, several):
    serve(asking(OpenApiParameter("one"), OpenApiParameter("several", many=True)))
    seen = call_tool("ask", {"query": {"one": one, "several": several}}).body
    assert seen["query"] == {"one": [one], "several": several}


class LineSerializer(serializers.Serializer):
    sku = serializers.CharField()


class FormSerializer(serializers.Serializer):
    name = serializers.CharField()
    on = serializers.BooleanField()
    tags = serializers.ListField(child=serializers.IntegerField())
    note = serializers.IntegerField(allow_null=True)
    first = LineSerializer()
    lines = LineSerializer(many=True)
    extra = serializers.JSONField()


@pytest.mark.parametrize("parser", [parsers.FormParser, parsers.MultiPartParser])
def test_a_form_only_view_gets_nested_data(serve, parser):
    serve(taking(FormSerializer, parser_classes=[parser]))
    body = {"name": 'é&"=\r\nx', "on": False, "tags": [1, 2], "note": None, "extra": {"a": [1]}}
    body |= {"first": {"sku": "a"}, "lines": [{"sku": "b"}, {"sku": "c"}]}
    assert call_tool("echo", {"body": body}).body == body


class Described(serializers.FileField):
    def to_internal_value(self, data):
        file = super().to_internal_value(data)
        return [file.name, file.content_type, file.read().hex()]

    def run_validators(self, value):
        pass


class UploadSerializer(serializers.Serializer):
    file = Described()


PNG = b"\x89PNG\r\n\x1a\n\xff"
ENCODED = base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    ("file", "seen"),
    [
        ({"name": "a.png", "base64": ENCODED}, ["a.png", "image/png", PNG.hex()]),
        (json.dumps({"name": "a.png", "base64": ENCODED}), ["a.png", "image/png", PNG.hex()]),
        (f"data:image/png;base64,{ENCODED}", ["upload.png", "image/png", PNG.hex()]),
        ({"name": 'é";x.txt', "text": "é"}, ['é";x.txt', "text/plain", "c3a9"]),
        ({"name": "../../a.txt", "text": "a"}, ["a.txt", "text/plain", "61"]),
    ],
)
def test_a_file_arrives(serve, file, seen):
    serve(taking(UploadSerializer))
    assert call_tool("echo", {"body": {"file": file}}).body == {"file": seen}


def test_what_is_no_file_is_told_how_to_send_one(serve):
    serve(taking(UploadSerializer))
    assert "Send a file as" in call_tool("echo", {"body": {"file": "/home/me/a photo.png"}}).body["detail"]


def test_a_view_whose_whole_body_is_a_file(serve):
    @tool(key="raw", needs_approval=False)
    @extend_schema(request=bytes)
    @api_view(["PUT"])
    @parser_classes([parsers.FileUploadParser])
    def raw(request):
        return Response([request.data["file"].name, request.data["file"].read().hex()])

    serve(path("raw/", raw))
    assert call_tool("raw", {"body": {"name": "é.png", "base64": ENCODED}}).body == ["é.png", PNG.hex()]


def nested(levels):
    value = 1
    for _ in range(levels):
        value = {"a": value}
    return value


def test_input_under_the_limits_arrives_whole(serve):
    serve(taking({"application/json": {"type": "object"}}))
    for body in (nested(60), {"a": "x" * 2_000_000}):
        assert call_tool("echo", {"body": body}).body == body


@pytest.mark.parametrize(
    ("make", "status", "says"),
    [
        (lambda: nested(70), 400, "more than 64 levels"),
        (lambda: nested(100_000), 400, "more than 64 levels"),
        (lambda: '{"a":' * 50_000, 400, "more than 64 levels"),
        (lambda: {"a": "x" * 10_000_001}, 413, "the limit is 10,000,000"),
    ],
)
def test_input_past_a_limit_is_refused_quickly(serve, make, status, says):
    serve(taking({"application/json": {"type": "object"}}))
    input, start = {"body": make()}, time.process_time()
    result = call_tool("echo", input)
    assert time.process_time() - start < 2
    assert result.status == status
    assert says in result.body["detail"]
