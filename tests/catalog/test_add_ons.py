"""Popular packages for DRF get from a call what they would get over HTTP."""

import base64
import plistlib
from dataclasses import dataclass

import pytest
from django.urls import path
from django_restql.mixins import DynamicFieldsMixin
from djangorestframework_camel_case.parser import CamelCaseJSONParser, CamelCaseMultiPartParser
from djangorestframework_camel_case.render import CamelCaseJSONRenderer
from djmoney.contrib.django_rest_framework import MoneyField
from drf_extra_fields.fields import Base64FileField
from drf_writable_nested import WritableNestedModelSerializer
from rest_flex_fields import FlexFieldsModelSerializer
from rest_framework import generics, parsers, renderers, serializers, viewsets
from rest_framework_dataclasses.serializers import DataclassSerializer
from rest_framework_json_api import django_filters as jsonapi_filters
from rest_framework_json_api import filters as jsonapi_ordering
from rest_framework_json_api import parsers as jsonapi_parsers
from rest_framework_json_api import renderers as jsonapi_renderers
from rest_framework_json_api import serializers as jsonapi
from rest_framework_json_api import views as jsonapi_views

from kizuna_tools.testing import approve, call_tool
from tests.catalog.views import (
    accepts,
    as_over_http,
    body_schema,
    definitions,
    product_serializer,
    products,
    routed,
)
from tests.shop import api
from tests.shop.models import Product, Review
from tests.support.declared import expose_ungated

TEA = {"slug": "tea", "title": "Tea"}


@pytest.fixture
def review(db):
    Product.objects.create(slug="jam", title="Jam", is_active=False)
    return Review.objects.create(product=Product.objects.create(slug="oat", title="Oats"), stars=4)


def creating(serializer):
    return path(
        "make/",
        expose_ungated(key="make")(type("Make", (generics.CreateAPIView,), {})).as_view(
            serializer_class=serializer
        ),
    )


class Priced(serializers.Serializer):
    price = MoneyField(max_digits=8, decimal_places=2, default_currency="USD")
    currency = serializers.CharField(source="price.currency", read_only=True)

    def create(self, validated_data):
        return validated_data


class PricedWithCurrency(Priced):
    # As a `ModelSerializer` makes it, since the model's currency field is not editable.
    price_currency = serializers.CharField(source="price.currency", read_only=True)


@pytest.mark.parametrize("serializer", [Priced, PricedWithCurrency])
def test_money_keeps_its_currency(serve, alice, serializer):
    serve(creating(serializer))
    input = {"body": {"price": "10.00", "price_currency": "EUR"}}
    result = as_over_http(alice, "make", input, "POST /make/", status=201)
    assert result.body["currency"] == "EUR"
    assert "undeclared" not in result.content
    assert "price_currency" in body_schema("make")["properties"]


@pytest.fixture
def camel(serve, settings):
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE,
        "djangorestframework_camel_case.middleware.CamelCaseMiddleWare",
    ]

    def expose_with(parser=CamelCaseJSONParser, **options):
        view = products(parser_classes=[parser], renderer_classes=[CamelCaseJSONRenderer])
        serve(routed(expose_ungated(**options)(view)))

    return expose_with


@pytest.mark.parametrize("key", ["isActive", "is_active"])
def test_camel_case_body_filter_and_output(camel, alice, review, key):
    camel()
    made = as_over_http(alice, "things.create", {"body": {**TEA, key: False}}, "POST /things/", status=201)
    listed = as_over_http(
        alice, "things.list", {"query": {key: True}}, f"GET /things/?{key}=true", status=200
    )
    assert (made.body["isActive"], listed.body["count"]) == (False, 1)
    found = definitions()
    assert accepts(found["things.create"].input_schema, {"body": {**TEA, "isActive": False}})
    assert accepts(found["things.create"].output_schema, made.body)
    assert accepts(found["things.list"].output_schema, listed.body)


def test_camel_case_typos_are_caught(camel):
    camel()
    assert "Did you mean “isActive”" in call_tool("things.create", {"body": {**TEA, "isActiv": 1}}).content
    assert "Did you mean “is_active”" in call_tool("things.list", {"query": {"isActiv": True}}).content


def test_camel_case_in_a_form(camel):
    camel(CamelCaseMultiPartParser)
    assert call_tool("things.create", {"body": {**TEA, "isActive": False}}).status == 201


def test_an_approval_rule_sees_a_field_under_its_own_name_however_it_was_spelled(camel, alice):
    camel(needs_approval=lambda request, input: input["body"].get("is_active") is False)
    waiting = call_tool("things.create", {"body": {**TEA, "isActive": "false"}}, user=alice)
    assert waiting.state == "needs-approval"
    assert approve(waiting).body["isActive"] is False


class ProductResource(jsonapi.ModelSerializer):
    class Meta:
        model, fields = Product, ["slug", "title", "stock"]


class ReviewResource(jsonapi.ModelSerializer):
    included_serializers = {"product": ProductResource}

    class Meta:
        model, fields = Review, ["product", "stars"]


@pytest.fixture
def resources(serve):
    @expose_ungated
    class Reviews(jsonapi_views.ModelViewSet):
        queryset, serializer_class = Review.objects.all(), ReviewResource
        parser_classes, renderer_classes = [jsonapi_parsers.JSONParser], [jsonapi_renderers.JSONRenderer]
        filter_backends = [jsonapi_ordering.OrderingFilter, jsonapi_filters.DjangoFilterBackend]
        filterset_fields = ["stars"]

    serve(routed(Reviews))


def document(review, **attributes):
    product = {"data": {"type": "Product", "id": str(review.product_id)}}
    return {"data": {"type": "Review", "attributes": attributes, "relationships": {"product": product}}}


def test_json_api_create(resources, alice, review):
    input = {"body": document(review, stars=2)}
    result = as_over_http(
        alice, "things.create", input, "POST /things/", status=201, content_type="application/vnd.api+json"
    )
    found = definitions()["things.create"]
    assert accepts(found.input_schema, input)
    assert "stars" in found.input_schema["properties"]["body"]["description"]
    assert found.output_schema is None
    assert "undeclared" not in result.content
    assert "Did you mean “stars”" in call_tool("things.create", {"body": document(review, star=2)}).content


@pytest.mark.parametrize(
    ("name", "value"),
    [("include", "product"), ("filter[stars]", "3"), ("fields[Review]", "stars"), ("sort", "-stars")],
)
def test_json_api_query(resources, alice, review, name, value):
    as_over_http(alice, "things.list", {"query": {name: value}}, f"GET /things/?{name}={value}", status=200)


def reviews(serializer):
    attributes = {"queryset": Review.objects.all(), "serializer_class": serializer}
    return routed(expose_ungated(type("Reviews", (viewsets.ModelViewSet,), attributes)))


class FlexReview(FlexFieldsModelSerializer, api.ReviewSerializer):
    class Meta(api.ReviewSerializer.Meta):
        expandable_fields = {"product": api.ProductSerializer}


@pytest.mark.parametrize(("name", "value"), [("expand", "product"), ("fields", "stars"), ("omit", "stars")])
def test_flex_fields(serve, alice, review, name, value):
    serve(reviews(FlexReview))
    as_over_http(alice, "things.list", {"query": {name: value}}, f"GET /things/?{name}={value}", status=200)
    assert name in definitions()["things.list"].input_schema["properties"]["query"]["properties"]
    assert "Did you mean “expand”" in call_tool("things.list", {"query": {"expnad": "product"}}).content


def test_restql(serve, alice, review):
    serve(reviews(type("Queried", (DynamicFieldsMixin, api.ReviewSerializer), {})))
    result = as_over_http(
        alice, "things.list", {"query": {"query": "{stars}"}}, "GET /things/?query={stars}", status=200
    )
    assert result.body == [{"stars": 4}]


def test_writable_nested_rows_keep_their_ids(serve, alice, review):
    class Stars(serializers.ModelSerializer):
        class Meta:
            model, fields = Review, ["id", "stars"]

    nested = product_serializer(WritableNestedModelSerializer, review_set=Stars(many=True))
    serve(routed(expose_ungated(products(nested))))
    rows = [{"id": review.pk, "stars": 1}, {"stars": 5}]
    input = {"params": {"id": review.product_id}, "body": {"review_set": rows}}
    as_over_http(alice, "things.partial_update", input, f"PATCH /things/{review.product_id}/", status=200)
    assert Review.objects.get(pk=review.pk).stars == 1
    new, changed = (
        body_schema(f"things.{action}")["properties"]["review_set"]["items"]
        for action in ("create", "update")
    )
    assert (list(new["properties"]), list(changed["properties"])) == (["stars"], ["id", "stars"])
    assert (changed["properties"]["id"]["type"], changed["required"]) == ("integer", ["stars"])
    rows[1]["strs"] = 2
    assert "“strs” in body.review_set[1]" in call_tool("things.partial_update", input).content


@dataclass
class Parcel:
    weight: int
    fragile: bool = False


def test_dataclasses(serve, alice):
    class ParcelSerializer(DataclassSerializer):
        class Meta:
            dataclass = Parcel

    serve(creating(ParcelSerializer))
    as_over_http(alice, "make", {"body": {"weight": 3}}, "POST /make/", status=201)
    assert body_schema("make")["required"] == ["weight"]
    assert "Did you mean “fragile”" in call_tool("make", {"body": {"weight": 3, "fragil": True}}).content


def test_a_file_in_base64(serve, alice):
    class Text(Base64FileField):
        ALLOWED_TYPES = ["txt"]

        def get_file_extension(self, filename, decoded_file):
            return "txt"

    class Upload(serializers.Serializer):
        file = Text(write_only=True)
        text = serializers.CharField(read_only=True)

        def create(self, validated_data):
            return {"text": validated_data["file"].read().decode()}

    serve(creating(Upload))
    input = {"body": {"file": base64.b64encode(b"hello").decode()}}
    assert as_over_http(alice, "make", input, "POST /make/", status=201).body == {"text": "hello"}
    # As an attachment arrives.
    assert call_tool("make", {"body": {"file": {"name": "a.txt", "text": "hi"}}}).body == {"text": "hi"}


class PlistParser(parsers.BaseParser):
    media_type = "application/x-plist"

    def parse(self, stream, media_type=None, parser_context=None):
        return plistlib.loads(stream.read())


class PlistRenderer(renderers.BaseRenderer):
    media_type, format = "application/x-plist", "plist"

    def render(self, data, accepted_media_type=None, renderer_context=None):
        return plistlib.dumps(data, fmt=plistlib.FMT_BINARY)


@pytest.mark.parametrize(
    "body",
    [TEA, plistlib.dumps(TEA).decode()],
    ids=["fields", "text"],
)
def test_a_view_that_reads_no_json_gets_fields_as_its_own_renderer_writes_them(serve, body):
    view = products(parser_classes=[PlistParser], renderer_classes=[renderers.JSONRenderer, PlistRenderer])
    serve(routed(expose_ungated(view)))
    assert accepts(body_schema("things.create"), body)
    assert call_tool("things.create", {"body": body}).body["title"] == "Tea"
    assert "Did you mean “stock”" in call_tool("things.create", {"body": {**TEA, "stok": 1}}).content


def test_a_parser_of_bytes_gets_a_file(serve):
    serve(routed(expose_ungated(products(parser_classes=[PlistParser]))))
    assert "x-plist. Its fields: slug, title" in body_schema("things.create")["description"]
    file = {"name": "tea.plist", "base64": base64.b64encode(PlistRenderer().render(TEA)).decode()}
    assert call_tool("things.create", {"body": file}).body["title"] == "Tea"


def test_choices_whose_labels_are_objects(serve):
    serve(creating(product_serializer(colour=serializers.ChoiceField([("red", Parcel(1))]))))
    assert body_schema("make")["properties"]["colour"]["enum"] == ["red"]
