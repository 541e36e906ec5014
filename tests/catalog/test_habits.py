"""Views written the way that real projects write them, where the schema is not the whole story."""

import pytest
from django.contrib.auth.models import Group, Permission
from django.core.cache import cache
from django.urls import path
from drf_spectacular.utils import inline_serializer
from rest_framework import filters, serializers, viewsets
from rest_framework.authtoken.models import Token
from rest_framework.decorators import api_view

from kizuna_tools import ActionRequired, Button, ClientTarget, declare, tool, tool_context
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool, decline, press
from tests.catalog.views import body_schema, definitions, findings, products, routed, taking
from tests.shop import api
from tests.shop.models import Product
from tests.support.declared import expose_ungated

TEA = {"slug": "tea", "title": "Tea"}
FILE = {"name": "a.txt", "text": "a"}
SEEN = []


@pytest.fixture
def call(serve, alice):
    def make(view, action, options=None, **input):
        serve(routed(expose_ungated(**(options or {}))(view)))
        return call_tool(f"things.{action}", input, user=alice)

    return make


class StockLaterSerializer(api.ProductSerializer):
    def get_fields(self):
        fields = super().get_fields()
        if self.instance is None:
            fields["stock"].read_only = True
            del fields["price"]
        return fields


def test_fields_that_only_an_existing_object_has(call):
    tea = Product.objects.create(**TEA)
    view, body = products(StockLaterSerializer), {"stock": 3, "price": "2.00"}
    assert call(view, "partial_update", params={"id": tea.pk}, body=body).body.items() >= body.items()
    assert call(view, "create", body={**TEA, "slug": "new", "price": 1}).status == 400


def test_a_hook_that_reads_the_raw_body_gets_all_of_it(call):
    def perform_create(self, serializer):
        serializer.save(stock=self.request.data["id"] + self.request.data["extra"])

    view = products(perform_create=perform_create)
    assert call(view, "create", body={**TEA, "id": 2, "extra": 3}).body["stock"] == 5


def test_a_hook_that_reads_only_its_serializer_still_has_typos_refused(call):
    view = products(perform_create=lambda self, serializer: serializer.save() and serializer.data)
    assert "Did you mean" in call(view, "create", body={**TEA, "stok": 1}).content


class Aliased(api.ProductViewSet):
    def get_queryset(self):
        params = self.request.query_params
        return self.queryset.filter(slug=params["named"]) if "named" in params else self.queryset


class Helped(api.ProductViewSet):
    def wanted(self):
        return self.request.query_params.get("named")

    def get_queryset(self):
        return self.queryset.filter(slug=self.wanted())


class ByName(filters.BaseFilterBackend):
    def filter_queryset(self, request, queryset, view):
        return queryset.filter(slug=request.query_params.get("named"))


class ByAnything(filters.BaseFilterBackend):
    def filter_queryset(self, request, queryset, view):
        return queryset.filter(slug__in=request.query_params.values())


@pytest.mark.parametrize(
    "view", [Aliased, Helped, products(filter_backends=[ByName]), products(filter_backends=[ByAnything])]
)
def test_hand_written_filters(call, view):
    Product.objects.bulk_create([Product(**TEA), Product(slug="jam")])
    assert [each["slug"] for each in call(view, "list", query={"named": "jam"}).body["results"]] == ["jam"]


def test_ordering_as_a_list(call):
    Product.objects.bulk_create([Product(**TEA), Product(slug="jam", title="Tea")])
    listed = call(products(), "list", query={"ordering": ["title", "slug"]})
    assert [each["slug"] for each in listed.body["results"]] == ["jam", "tea"]


class WithFile(serializers.Serializer):
    file = serializers.FileField(required=False, write_only=True)

    def validate(self, attrs):
        attrs.pop("file", None)
        return attrs


class GroupSerializer(WithFile, serializers.ModelSerializer):
    class Meta:
        model = Group
        fields = ["name", "permissions", "file"]


def groups(serializer=GroupSerializer):
    return type(
        "Groups", (viewsets.ModelViewSet,), {"queryset": Group.objects, "serializer_class": serializer}
    )


def test_a_file_does_not_turn_an_omitted_boolean_false(call):
    class Labelled(WithFile, api.ProductSerializer):
        class Meta(api.ProductSerializer.Meta):
            fields = [*api.ProductSerializer.Meta.fields, "file"]

    assert call(products(Labelled), "create", body={**TEA, "file": FILE}).body["is_active"] is True


def test_a_form_that_could_not_empty_a_list_is_refused(call):
    input = {"params": {"id": Group.objects.create().pk}, "body": {"permissions": [], "file": FILE}}
    assert "Empty it in a call that has no file" in call(groups(), "partial_update", **input).content


def spy(get_response):
    def middleware(request):
        response = get_response(request)
        SEEN.append((tool_context(request).is_check, response.status_code, response.data))
        return response

    return middleware


def test_a_check_passes_the_views_own_finishing_by_and_middleware_can_tell_it(call, settings):
    def finalize_response(self, request, response, *args, **kwargs):
        response.data = {"wrapped": response.data["slug"]}
        return api.ProductViewSet.finalize_response(self, request, response, *args, **kwargs)

    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.spy"]
    SEEN.clear()
    waiting = call(
        products(finalize_response=finalize_response), "create", {"approve_writes": True}, body=TEA
    )
    assert approve(waiting).body == {"wrapped": "tea"}
    assert SEEN == [(True, 204, None), (True, 204, None), (False, 201, {"wrapped": "tea"})]


class Creating(api.ProductSerializer):
    def validate_title(self, title):
        Group.objects.create(name=title)
        return title


def test_a_no_leaves_nothing_that_a_validator_wrote(call):
    decline(call(products(Creating), "create", {"approve_writes": True}, body=TEA))
    assert not Group.objects.exists()


class OneTime(api.ProductSerializer):
    def validate(self, attrs):
        if not cache.delete("code"):
            raise serializers.ValidationError("Used.")
        return attrs


def own_create(self, request):
    return api.ProductViewSet.create(self, request)


@pytest.mark.parametrize("view", [products(OneTime), products(OneTime, create=own_create)])
def test_a_validator_that_can_run_only_once(call, view):
    cache.set("code", 1)
    options = {"approve_writes": True, "validate_first": False}
    assert approve(call(view, "create", options, body=TEA)).status == 201


def test_related_objects_are_shown_by_name(call):
    permission = Permission.objects.first()
    waiting = call(
        groups(), "create", {"approve_writes": True}, body={"name": "a", "permissions": [permission.pk]}
    )
    assert waiting.shown.preview.fields[1].value == str(permission)


def test_an_object_that_is_named_by_its_secret(call, alice):
    class Tokens(viewsets.mixins.DestroyModelMixin, viewsets.GenericViewSet):
        queryset, lookup_field, serializer_class = Token.objects.all(), "user", serializers.Serializer

    waiting = call(Tokens, "destroy", {"approve_writes": True}, params={"user": alice.pk})
    assert waiting.shown.confirm.endswith("“[hidden]”?")
    assert alice.token not in str(ToolCall.objects.values().get())


def test_a_pattern_that_javascript_would_refuse_is_left_out(serve):
    fields = {"a": serializers.RegexField(r"^\d\-\d$"), "b": serializers.RegexField(r"^\d\.\\-$")}
    serve(taking(type("Patterns", (serializers.Serializer,), fields)))
    assert ["pattern" in each for each in body_schema()["properties"].values()] == [False, True]


def test_a_read_only_field_that_drf_may_leave_out_is_optional_in_the_output(call):
    class Listed(serializers.ModelSerializer):
        owner_name = serializers.CharField(source="owner.username", read_only=True)
        annotated = serializers.IntegerField(read_only=True)

        class Meta:
            model = Product
            fields = ["id", "owner_name", "annotated"]

    tea = Product.objects.create(**TEA)
    assert call(products(Listed), "retrieve", params={"id": tea.pk}).body == {"id": tea.pk}
    assert definitions()["things.retrieve"].output_schema["required"] == ["id"]


def test_a_file_field_on_a_tool_with_a_target_is_a_check(serve):
    declare("upload", input=WithFile, target=ClientTarget("upload"))
    serve()
    assert "“file” is a file" in findings()["E025"]


def test_a_browser_is_never_handed_hidden_in_place_of_its_input(serve, alice):
    declare(
        "fill",
        input=inline_serializer("Fill", {"token": serializers.CharField()}),
        target=ClientTarget("fill"),
        needs_approval=False,
    )
    serve()
    result = call_tool("fill", {"token": "abcdef"}, user=alice, in_thread=True)
    assert (result.state, "named like a secret" in result.content) == ("failed", True)


def test_a_button_whose_id_is_a_primary_key(serve, alice):
    card = ActionRequired("Which?", buttons=[Button(7, "Seven", input="seven")])
    serve(path("which/", tool(key="which")(api_view()(lambda request: card))))
    assert press(call_tool("which", user=alice, in_thread=True), "7").body == "seven"
