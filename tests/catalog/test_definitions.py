"""A definition says what its action does, and says everything once."""

import json

import django_filters
import pytest
from drf_spectacular.utils import (
    PolymorphicProxySerializer,
    extend_schema,
    extend_schema_field,
    extend_schema_view,
    inline_serializer,
)
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from kizuna_tools import Toolset, expose, tool
from kizuna_tools.testing import call_tool
from tests.catalog.views import (
    accepts,
    body_schema,
    definitions,
    products,
    routed,
    taking,
)
from tests.shop import api
from tests.shop.models import Product


class Base(api.ProductViewSet):
    """Scopes every queryset to its owner."""

    def list(self, request):
        """Overrides DRF's list to add metrics."""
        return super().list(request)

    @action(detail=True, methods=["post"])
    def pin(self, request, pk):
        """Keep it at the top."""
        return Response()

    @action(detail=False, methods=["post"])
    def estimate(self, request):
        return Response()


def test_a_base_classs_docstring_describes_nothing_and_a_viewsets_own_only_adds(serve):
    @expose
    @extend_schema_view(
        destroy=extend_schema(summary="Retire a product."), retrieve=extend_schema(tags=["a"])
    )
    class Products(Base):
        """Prices are in euros.

        Written for programmers.
        """

    serve(routed(expose(type("Plain", (Base,), {})), "plain"), routed(Products))
    found = {key: each.description for key, each in definitions().items()}
    assert [found[f"plain.{name}"] for name in ("list", "retrieve", "pin")] == [
        *("List products.", "Get one product.", "Keep it at the top.")
    ]
    assert found["things.retrieve"] == "Get one product. Prices are in euros."
    assert found["things.destroy"] == "Retire a product."


def test_an_extra_action_is_offered_only_a_serializer_that_is_chosen_for_it(serve):
    def get_serializer_class(self):
        return api.ReviewSerializer if self.action == "estimate" else api.ProductSerializer

    serve(routed(expose(type("Products", (Base,), {"get_serializer_class": get_serializer_class}))))
    assert "properties" not in body_schema("things.pin")
    assert "stars" in body_schema("things.estimate")["properties"]


def test_hints_agree(serve):
    view = expose("destroy", "create", pin=tool, estimate=tool(read_only_hint=True))
    serve(routed(view(type("Products", (Base,), {}))))
    hints = {each.route.action: each.hints for each in Toolset("*").tools}
    assert {name: (each["readOnlyHint"], each.get("destructiveHint")) for name, each in hints.items()} == {
        "create": (False, False),
        "destroy": (False, True),
        "estimate": (True, False),
        "pin": (False, None),
    }


def test_a_long_enum_and_a_repeated_block_are_brief_and_all_still_accepted(serve):
    class Address(serializers.Serializer):
        zone = serializers.ChoiceField([f"Region/City_{n}" for n in range(600)])
        street = serializers.CharField(help_text="With the house number, as the post office writes it.")

    serve(taking(type("Trip", (serializers.Serializer,), {f"stop{n}": Address() for n in range(10)})))
    schema = body_schema()
    assert len(json.dumps(schema)) < 1500
    assert "One of 600 values" in schema["properties"]["stop0"]["properties"]["zone"]["description"]
    assert schema["properties"]["stop9"]["description"] == "Same as stop0."
    body = {f"stop{n}": {"zone": f"Region/City_{599 - n}", "street": "1 High St"} for n in range(10)}
    assert accepts(schema, body)
    assert call_tool("echo", {"body": body}).body == body


def test_a_field_of_an_unknown_kind_is_not_called_text_unless_it_says_so(serve):
    class Anything(serializers.Field):
        def to_internal_value(self, data):
            return data

    text = extend_schema_field(str)(type("Text", (Anything,), {}))
    serve(taking(type("Noted", (serializers.Serializer,), {"meta": Anything(), "note": text()})))
    assert body_schema()["properties"] == {"meta": {}, "note": {"type": "string"}}
    body = {"meta": {"stage": ["a", 1]}, "note": "7"}
    assert call_tool("echo", {"body": body}).body == body


def test_each_form_of_a_polymorphic_body_names_the_value_that_chooses_it(serve):
    forms = {
        name.lower(): inline_serializer(
            name, {"kind": serializers.CharField(), own: serializers.IntegerField()}
        )
        for name, own in [("Dog", "barks"), ("Cat", "lives")]
    }
    view = products()
    described = extend_schema(request=PolymorphicProxySerializer("Pet", forms, "kind"))
    serve(routed(expose("create")(extend_schema_view(create=described)(view))))
    branches = [each["properties"] for each in body_schema("things.create")["anyOf"]]
    assert [(each["kind"]["enum"], "barks" in each) for each in branches] == [
        (["dog"], True),
        (["cat"], False),
    ]


def test_a_text_filter_on_a_field_with_choices_has_them(serve):
    class ByColour(django_filters.FilterSet):
        shade = django_filters.CharFilter("colour", "iexact")
        like = django_filters.CharFilter("colour", "icontains")

    serve(routed(expose("list")(products(filterset_class=ByColour))))
    query = definitions()["things.list"].input_schema["properties"]["query"]["properties"]
    assert query["shade"] == {"type": "string", "enum": ["red", "b"], "description": "b: Deep blue"}
    assert "enum" not in query["like"]


@pytest.mark.parametrize("fields", [["slug"], "slug", '["slug"]', [" slug ", ""]])
def test_fields_however_it_is_written(serve, fields):
    serve(routed(expose(products())))
    tea = Product.objects.create(slug="tea")
    result = call_tool("things.retrieve", {"params": {"id": tea.pk}, "fields": fields})
    assert json.loads(result.content)["body"] == {"slug": "tea"}
    assert "must be a list" in call_tool("things.list", {"fields": {"slug": 1}}).content
