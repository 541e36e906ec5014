"""What a model reads of a large toolset: its topics, its language, its titles and one tool's input."""

import json

import django_filters
import pytest
from django.contrib.auth.models import User
from django.db import models
from django.test.utils import isolate_apps
from django.urls import path
from rest_framework import renderers, serializers, versioning, viewsets

from kizuna_tools import expose
from kizuna_tools.mcp import MCPView
from tests.catalog.views import definitions, products, routed, taking
from tests.mcp.wire import Wire, body
from tests.shop.models import Product, Review


@pytest.fixture
def searching(serve, alice):
    def make(*patterns):
        serve(*patterns, path("search/", MCPView.as_view(search=True)))
        return Wire(alice, path="/search/")

    return make


def of_model(model, group):
    members = {"queryset": models.QuerySet(model), "serializer_class": serializers.Serializer}
    return routed(expose(type("Things", (viewsets.ModelViewSet,), members), group=group), group)


def test_an_input_keeps_every_name_type_choice_limit_and_note(searching):
    class Line(serializers.Serializer):
        sku = serializers.RegexField(r"^\d+$", max_length=8)
        grams = serializers.IntegerField(min_value=1, default=5, help_text="Without the box.")

    class Order(serializers.Serializer):
        lines = Line(many=True)
        due = serializers.DateField(allow_null=True, required=False)
        size = serializers.ChoiceField([("s", "Small"), ("l'", "Large")])
        ways = serializers.ListField(child=serializers.ChoiceField([1, 2]), required=False)
        town = serializers.CharField(help_text="Town")
        street = serializers.CharField(required=False)
        stock = serializers.DictField(child=serializers.BooleanField(), help_text="Stock (by shop)")

    described = body(searching(taking(Order)).call("describe_tool", {"name": "echo"}))
    assert described["input"] == (
        r"{body*:{lines*:{sku*:string(maxLength 8, pattern '^\d+$'); "
        "grams:int(default 5, min 1, Without the box)}[]; due:date|null; "
        "size*:'s'|\"l'\"(s: Small; l': Large); ways:(1|2)[]; town*,street:string; "
        "stock*:{[any key]:bool}(by shop)}}"
    )


def test_a_long_input_marks_what_it_leaves_out_and_can_be_asked_for_in_full(searching):
    told, letters = "In grams, and without the box that it comes in", list("abcdefghi")
    fields = {
        "weight": serializers.IntegerField(min_value=1, help_text=told),
        "size": serializers.ChoiceField(letters),
        "tare": serializers.IntegerField(min_value=1, default=5, help_text=f"Per box. {told}"),
        "shelf": serializers.ChoiceField(letters, required=False),
        "way": serializers.ChoiceField(["air", "sea"], required=False, help_text="As booked"),
        "note": serializers.CharField(max_length=80, required=False, help_text="Any words. " * 30),
        "code": serializers.CharField(required=False, help_text=told),
    }
    client = searching(taking(type("Parcel", (serializers.Serializer,), fields)))
    assert body(client.call("describe_tool", {"name": "echo"})) | {"description": ""} == {
        "description": "",
        "input": f"{{body*:{{weight*:int(min 1, {told}); size*:'a'|'b'|'c'|'d'|'e'|'f'|'g'|'h'|'i'; "
        "tare:int(default 5, Per box…); shelf:'a'|'b'|…; way:'air'|'sea'(As booked); "
        "note:string(Any words…); code:string(…)}}",
        "more": "with full: true",
    }
    for full in (True, "true"):
        whole = body(client.call("describe_tool", {"name": "echo", "full": full}))
        assert ("more" in whole, "…" in whole["input"], whole["input"].count(told)) == (False, False, 3)
        assert "note:string(maxLength 80, " in whole["input"]


def test_a_list_with_many_filters_is_described_in_a_third_of_its_schema(searching, alice):
    class Versions(versioning.QueryParameterVersioning):
        version_param, default_version = "api_version", "2"

    names = [f"field_{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    filters = {name: django_filters.BaseInFilter("title", label=name) for name in names}
    view = products(
        filterset_class=type("Filters", (django_filters.FilterSet,), filters),
        renderer_classes=[renderers.JSONRenderer, renderers.StaticHTMLRenderer],
        versioning_class=Versions,
    )
    client = searching(routed(expose(view)))
    schema = definitions(alice)["things.list"].input_schema
    assert {"format", "api_version", *names} <= schema["properties"]["query"]["properties"].keys()
    text = json.dumps(body(client.call("describe_tool", {"name": "things_list"})))
    assert [name for name in ("format", "api_version", *names) if name in text] == names
    assert len(text) < len(json.dumps(schema, separators=(",", ":"))) / 3


def test_the_topics_of_many_groups_begin_with_the_objects_that_others_are_related_to(searching):
    others = [
        routed(expose(type("A", (viewsets.ModelViewSet,), {}), group=f"api_{n}"), f"a{n}") for n in range(45)
    ]
    main = [of_model(model, f"z{number}") for number, model in enumerate((Review, User, Product))]
    description = searching(*others, *main).tools()["search_tools"]["description"]
    assert "for: product, review, user, api_0, " in description


@pytest.mark.parametrize("query", ["商品を削除する", "Rechnung stornieren", "things を削除する"])
@pytest.mark.parametrize(("site", "told"), [("en-us", "are in English,"), ("fr", "English or French")])
def test_a_search_in_another_language_is_told_that_of_the_tools(searching, settings, query, site, told):
    settings.LANGUAGE_CODE = site
    assert told in body(searching(routed(expose(products()))).call("search_tools", {"query": query}))["hint"]


@pytest.mark.parametrize(
    ("site", "name", "meta", "plural"),
    [
        ("en", "Alias", {}, "aliases"),
        ("en", "Category", {}, "categories"),
        ("en", "LogEntry", {}, "log entries"),
        ("en", "Settings", {}, "settings"),
        ("en", "Product", {}, "products"),
        ("en", "Person", {"verbose_name_plural": "persons"}, "persons"),
        ("en", "Product", {"verbose_name": "商品"}, "商品"),
        ("de", "Rechnung", {}, "rechnung"),
    ],
)
def test_no_plural_is_made_up(serve, settings, site, name, meta, plural):
    settings.LANGUAGE_CODE = site
    with isolate_apps("tests.shop"):
        model = type(
            name, (models.Model,), {"__module__": Product.__module__, "Meta": type("Meta", (), meta)}
        )
    serve(of_model(model, "things"))
    assert definitions(hide_forbidden=False)["things.list"].description == f"List {plural}."
