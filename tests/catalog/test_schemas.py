"""`definitions` also checks that every schema stands alone and has legal keys."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.urls import path
from drf_spectacular.settings import patched_settings
from drf_spectacular.utils import OpenApiParameter, PolymorphicProxySerializer, extend_schema_field
from hypothesis import given
from hypothesis import settings as runs
from hypothesis import strategies as st
from rest_framework import generics, serializers
from rest_framework.decorators import action
from rest_framework.response import Response

from kizuna_tools.catalog.schemas.inspector import Inspector
from kizuna_tools.testing import call_tool
from tests.catalog.views import accepts, asking, body_schema, definitions, findings, routed, taking
from tests.shop import api
from tests.shop.models import Product
from tests.support.declared import expose_ungated


def serializer(name="Thing", /, **fields):
    return type(f"{name}Serializer", (serializers.Serializer,), fields)


def test_a_serializer_that_nests_itself_ends_and_a_deep_tree_arrives_whole(serve):
    class NodeSerializer(serializers.Serializer):
        name = serializers.CharField()

        def get_fields(self):
            return {**super().get_fields(), "children": NodeSerializer(many=True, required=False)}

    serve(taking(NodeSerializer))
    tree = {"name": "leaf"}
    for level in range(8):
        tree = {"name": str(level), "children": [tree]}
    assert accepts(body_schema(), tree)
    assert len(json.dumps(body_schema())) < 2000
    assert call_tool("echo", {"body": tree}).body == tree


def test_nested_serializers_keep_choices_and_help_and_honour_read_and_write_only(serve):
    address = serializer(
        "Address",
        id=serializers.IntegerField(read_only=True),
        code=serializers.CharField(write_only=True),
        country=serializers.ChoiceField([("jp", "Japan"), ("de", "Germany")], help_text="Where it goes."),
    )
    order = serializer("Order", customer=serializer("Customer", addresses=address(many=True))())
    view = expose_ungated(key="order")(type("Order", (generics.CreateAPIView,), {"serializer_class": order}))
    serve(path("order/", view.as_view()))

    def innermost(schema):
        return schema["properties"]["customer"]["properties"]["addresses"]["items"]

    sent, got = innermost(body_schema("order")), innermost(definitions()["order"].output_schema)
    assert (set(sent["properties"]), set(sent["required"])) == ({"code", "country"}, {"code", "country"})
    assert set(got["properties"]) == {"id", "country"}
    assert sent["properties"]["country"]["enum"] == ["jp", "de"]
    assert "Where it goes." in sent["properties"]["country"]["description"]
    assert "Japan" in sent["properties"]["country"]["description"]


@pytest.mark.parametrize("version", ["3.0.3", "3.1.0"])
def test_a_choice_that_may_be_null_or_blank(serve, version):
    serve(taking(serializer(size=serializers.ChoiceField(["s", "m"], allow_null=True, allow_blank=True))))
    with patched_settings({"OAS_VERSION": version}):
        schema = body_schema()
    assert [accepts(schema, {"size": each}) for each in (None, "", "s", "xl")] == [True, True, True, False]


def test_a_polymorphic_request_whose_branches_overlap(serve):
    cat = serializer("Cat", name=serializers.CharField(), lives=serializers.IntegerField(required=False))
    dog = serializer("Dog", name=serializers.CharField(), tricks=serializers.ListField(required=False))
    serve(taking(PolymorphicProxySerializer("Pet", [cat, dog], resource_type_field_name=None)))
    for pet in ({"name": "Tama"}, {"name": "Pochi", "tricks": ["sit"]}):
        assert accepts(body_schema(), pet)
        assert call_tool("echo", {"body": pet}).body == pet


@pytest.mark.parametrize(
    ("declared", "body"),
    [
        (serializer(n=serializers.IntegerField())(many=True), [{"n": 1}, {"n": 2}]),
        ({"application/json": {"type": "object"}}, {"body": {"query": [1]}, "a b": None}),
    ],
)
def test_a_list_or_a_free_form_body_arrives_as_sent(serve, declared, body):
    serve(taking(declared))
    assert accepts(body_schema(), body)
    assert call_tool("echo", {"body": body}).body == body


def test_illegal_names_get_aliases_and_the_view_gets_the_real_ones(serve):
    odd = serializer(**{"first name": serializers.CharField(), "@type": serializers.CharField()})
    serve(asking(OpenApiParameter("id[]", int, many=True), OpenApiParameter("filter[status]")), taking(odd))
    query = definitions()["ask"].input_schema["properties"]["query"]
    assert set(query["properties"]) == {"id", "filter_status"}
    seen = call_tool("ask", {"query": {"id": [1, 2], "filter_status": "open"}}).body
    assert seen["query"] == {"id[]": ["1", "2"], "filter[status]": ["open"]}
    assert call_tool("ask", {"query": {"filter[status]": "open"}}).status == 200
    sent = dict(zip(body_schema()["properties"], "ab", strict=True))
    assert call_tool("echo", {"body": sent}).body == {"first name": "a", "@type": "b"}


def test_a_serializer_chosen_by_the_user(serve, alice, person):
    class PlainSerializer(api.ProductSerializer):
        class Meta:
            model, fields = Product, ["slug", "title"]

    @expose_ungated("create")
    class Products(api.ProductViewSet):
        def get_serializer_class(self):
            return api.ProductSerializer if self.request.user.is_staff else PlainSerializer

    serve(routed(Products))
    staff, input = person("staff", is_staff=True), {"body": {"slug": "tea", "title": "Tea", "stock": 4}}
    assert "stock" in body_schema("things.create", staff)["properties"]
    assert "stock" not in body_schema("things.create", alice)["properties"]
    assert "Unknown field “stock”" in call_tool("things.create", input, user=alice).content
    assert call_tool("things.create", input, user=staff).body["stock"] == 4


def test_filters_search_ordering_and_paging_are_typed(serve):
    serve(routed(expose_ungated("list")(type("Products", (api.ProductViewSet,), {}))))
    query = definitions()["things.list"].input_schema["properties"]["query"]["properties"]
    assert {name: each["type"] for name, each in query.items()} == {
        "colour": "array",
        "ids": "array",
        "is_active": "boolean",
        "stock": "integer",
        "page": "integer",
        **dict.fromkeys(("ordering", "search", "title"), "string"),
    }
    assert set(query["colour"]["items"]["enum"]) == {"red", "b"}


MANY = [
    OpenApiParameter(f"field{index}{lookup}", description="Filter by this field of the model.")
    for index in range(75)
    for lookup in ("", "__n", "__ic", "__isw", "__empty")
]


def test_a_list_with_375_filters_stays_small_and_takes_them_all(serve):
    serve(asking(*MANY))
    query = definitions()["ask"].input_schema["properties"]["query"]
    assert len(query["properties"]) == 40
    assert len(json.dumps(query)) < 6000
    assert "335 more filters" in query["description"]
    assert call_tool("ask", {"query": {"field74__ic": "x"}}).body["query"] == {"field74__ic": ["x"]}
    assert "Did you mean “field74__ic”" in call_tool("ask", {"query": {"field74_ic": "x"}}).content


def test_query_chooses_the_filters(serve):
    serve(asking(*MANY, query=["field3__n"]))
    assert list(definitions()["ask"].input_schema["properties"]["query"]["properties"]) == ["field3__n"]


def test_a_body_that_is_only_guessed_stays_open(serve):
    @expose_ungated("restock")
    class Products(api.ProductViewSet):
        @action(detail=False, methods=["post"])
        def restock(self, request):
            return Response(request.data)

    serve(routed(Products))
    assert accepts(definitions()["things.restock"].input_schema, {})
    assert call_tool("things.restock", {"body": {"id": 3, "crates": 2}}).body == {"id": 3, "crates": 2}
    assert "things.restock" in findings()["W030"]


def test_a_delete_that_reads_a_reason_is_not_offered_the_objects_fields(serve):
    @expose_ungated("destroy")
    class Products(api.ProductViewSet):
        def destroy(self, request, pk):
            return Response(request.data["reason"])

    serve(routed(Products))
    assert "properties" not in body_schema("things.destroy")
    assert call_tool("things.destroy", {"params": {"id": 1}, "body": {"reason": "Old"}}).body == "Old"


def test_a_view_that_cannot_be_described_still_runs_and_spares_the_others(serve):
    class Broken(serializers.Serializer):
        def get_fields(self):
            raise RuntimeError("no fields today")

    serve(taking(Broken()), asking(OpenApiParameter("q")))
    assert "q" in definitions()["ask"].input_schema["properties"]["query"]["properties"]
    assert call_tool("echo", {"body": {"any": 1}}).body == {"any": 1}
    assert "no fields today" in findings(include_deployment_checks=True)["W031"]


@pytest.mark.slow
def test_one_call_builds_one_schema_and_threads_build_each_once(serve, monkeypatch):
    built, operation = [], Inspector.operation

    def counted(inspector):
        built.extend([inspector.route] if inspector.side == "request" else [])
        return operation(inspector)

    monkeypatch.setattr(Inspector, "operation", counted)
    serve(
        *(
            routed(expose_ungated(type("Products", (api.ProductViewSet,), {})), f"p{index}")
            for index in range(5)
        )
    )
    call_tool("p3.list")
    assert [route.name for route in built] == ["p3-list"]
    with ThreadPoolExecutor(8) as pool:
        first, *others = pool.map(lambda _: definitions(), range(8))
    assert others == [first] * 7
    assert len(built) == len(first) == 30


def test_a_field_with_a_hand_written_schema(serve):
    @extend_schema_field({"type": "number", "minimum": 0, "exclusiveMinimum": True, "nullable": True})
    class Positive(serializers.FloatField):
        pass

    serve(taking(serializer(n=Positive())))
    assert [accepts(body_schema(), {"n": each}) for each in (0, 0.1, None)] == [False, True, True]


WORDS = st.text("abc é<\"'", min_size=1, max_size=5).map(str.strip).filter(bool)
LEAVES = st.sampled_from(
    [
        (serializers.CharField, {}, WORDS),
        (serializers.IntegerField, {"min_value": 0}, st.integers(0, 99)),
        (serializers.BooleanField, {}, st.booleans()),
        (serializers.FloatField, {}, st.sampled_from([0.5, 2, -3.25])),
        (serializers.ChoiceField, {"choices": ["a", "b c"]}, st.sampled_from(["a", "b c"])),
        (serializers.ChoiceField, {"choices": [1, 2]}, st.sampled_from([1, 2])),
        (serializers.JSONField, {}, st.sampled_from(["{}", 1, [1, "2"], {"a b": {}}])),
    ]
)
NAMES = st.sampled_from(["a", "b", "type", "properties", "x-y", "$ref", "a b", "a_b", "é", "n" * 70])


@st.composite
def field_and_value(draw, depth=2):
    kind = draw(st.sampled_from(["leaf", "leaf", "list", "dict", "nested", "many"] if depth else ["leaf"]))
    flags = {"allow_null": draw(st.booleans()), "required": draw(st.booleans())}
    if kind == "leaf":
        make, options, values = draw(LEAVES)
        field, value = make(**options, **flags), draw(values)
    elif kind in ("list", "dict"):
        child, item = draw(field_and_value(depth - 1))
        make = serializers.ListField if kind == "list" else serializers.DictField
        field, value = make(child=child, **flags), [item] if kind == "list" else {"k k": item}
    else:
        make, item = draw(serializer_and_value(depth - 1))
        field, value = make(many=kind == "many", **flags), [item] if kind == "many" else item
    return field, None if flags["allow_null"] and draw(st.booleans()) else value


@st.composite
def serializer_and_value(draw, depth=2):
    drawn = draw(st.dictionaries(NAMES, field_and_value(depth), min_size=1, max_size=4))
    # Every serializer has the same name, as those of different apps often do.
    fields = {name: field for name, (field, _) in drawn.items()}
    return serializer(**fields), {name: value for name, (_, value) in drawn.items()}


@runs(max_examples=60)
@given(serializer_and_value())
def test_any_serializer_gives_a_legal_schema_and_its_valid_data_arrives_unchanged(serve, drawn):
    made, value = drawn
    serve(taking(made))
    schema = body_schema()
    assert call_tool("echo", {"body": value}).body == value
    assert len(schema["properties"]) == len(value)
    # The schema has aliases for these names, and does not offer a null in place of a list's object.
    unlisted = ("$ref", '"a b"', '"é":', "n" * 70, "[null]")
    if not any(text in json.dumps(value, ensure_ascii=False) for text in unlisted):
        assert accepts(schema, value)
    assert not accepts(schema, {"stray": 1})
