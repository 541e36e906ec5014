"""Each kind of view and of route becomes a tool that reaches it."""

from uuid import uuid4

import pytest
from adrf.views import APIView as AsyncView
from django.conf.urls.i18n import i18n_patterns
from django.db import transaction
from django.urls import include, path, re_path, register_converter
from rest_framework import generics, versioning, viewsets
from rest_framework.decorators import action, api_view
from rest_framework.response import Response
from rest_framework.routers import DefaultRouter, SimpleRouter
from rest_framework.urlpatterns import format_suffix_patterns
from rest_framework.views import APIView
from rest_framework_nested.routers import NestedSimpleRouter

from kizuna_tools import expose, tool
from kizuna_tools.testing import call_tool
from tests.catalog.views import asking, definitions, findings, routed
from tests.shop import api
from tests.shop.models import Product, Review


def products(*actions, **options):
    return expose(*actions, **options)(type("ProductViewSet", (api.ProductViewSet,), {}))


def test_a_viewset_gives_a_tool_for_each_action_and_one_for_all_its_format_suffixes(serve):
    serve(routed(products(), "products", router=DefaultRouter))
    found = definitions()
    assert {key: each.title for key, each in found.items()} == {
        "products.create": "Create product",
        "products.destroy": "Delete product",
        "products.list": "List products",
        "products.partial_update": "Update product",
        "products.retrieve": "Get product",
        "products.update": "Replace product",
    }
    assert list(found["products.retrieve"].input_schema["properties"]) == ["params", "fields"]
    assert list(found["products.retrieve"].input_schema["properties"]["params"]["properties"]) == ["id"]


def test_only_the_named_actions_are_tools_and_a_subclass_has_none(serve):
    chosen = products("list", create=tool(title="Add"))
    serve(routed(chosen, "products"), routed(type("Child", (chosen,), {}), "children"))
    assert {key: each.title for key, each in definitions().items()} == {
        "products.create": "Add",
        "products.list": "List products",
    }


def test_extra_actions_with_several_methods_or_a_mapping(serve):
    @expose(group="things", approve_writes=False)
    class Things(viewsets.ViewSet):
        @action(detail=True, methods=["get", "post"], url_path="the-star")
        def star(self, request, pk):
            return Response([request.method, pk])

        @action(detail=False, methods=["put"])
        def lock(self, request):
            return Response(self.action)

        @lock.mapping.delete
        def unlock(self, request):
            return Response(self.action)

    serve(routed(Things))
    assert list(definitions()) == ["things.lock", "things.star_get", "things.star_post", "things.unlock"]
    assert call_tool("things.star_post", {"params": {"id": 7}}).body == ["POST", "7"]
    assert call_tool("things_star_get", {"params": {"id": 7}}).body == ["GET", "7"]
    assert [call_tool(f"things.{name}").body for name in ("lock", "unlock")] == ["lock", "unlock"]


def test_generic_views_plain_views_functions_and_async_views(serve):
    @expose(approve_writes=False)
    class ProductList(generics.ListCreateAPIView):
        queryset, serializer_class = Product.objects.all(), api.ProductSerializer

    class Clock(APIView):
        @tool(key="clock.getTime")
        def get(self, request):
            """Tell the time."""
            return Response("noon")

        def post(self, request):
            return Response("not a tool")

    @tool
    @api_view(["GET"])
    def above(request):
        return Response("above")

    @api_view(["GET"])
    @tool
    def below(request):
        return Response("below")

    @expose(key="later")
    class Later(AsyncView):
        async def get(self, request):
            return Response(await Product.objects.acount())

    views = [ProductList.as_view(), Clock.as_view(), above, below, Later.as_view()]
    views[-1] = transaction.non_atomic_requests(views[-1])
    serve(*(path(f"{index}/", view) for index, view in enumerate(views)))
    found = definitions()
    assert [each.name for each in found.values()] == [
        *("above_get", "below_get", "clock_get_time", "later", "product_list_get", "product_list_post")
    ]
    assert found["clock.getTime"].description == "Tell the time."
    assert call_tool("product_list.post", {"body": {"slug": "tea", "title": "Tea"}}).status == 201
    keys = ("above.get", "below.get", "clock_get_time", "later")
    assert [call_tool(key).body for key in keys] == ["above", "below", "noon", 1]


def test_a_nested_router_in_a_namespace(serve):
    @expose("list", "retrieve")
    class Reviews(viewsets.ReadOnlyModelViewSet):
        queryset, serializer_class = Review.objects.all(), api.ReviewSerializer

        def get_queryset(self):
            return Review.objects.filter(product=self.kwargs["product_pk"])

    outer = SimpleRouter()
    outer.register("products", api.ProductViewSet)
    inner = NestedSimpleRouter(outer, "products", lookup="product")
    inner.register("reviews", Reviews, basename="reviews")
    serve(path("shop/", include(([*outer.urls, *inner.urls], "shop"), namespace="eu")))
    tea, jam = (Product.objects.create(slug=slug) for slug in ("tea", "jam"))
    review = Review.objects.create(product=tea, stars=4)

    params = definitions()["reviews.retrieve"].input_schema["properties"]["params"]
    assert params["required"] == ["product_pk", "id"]
    assert (
        call_tool("reviews.retrieve", {"params": {"product_pk": tea.pk, "id": review.pk}}).body["stars"] == 4
    )
    assert call_tool("reviews.retrieve", {"params": {"product_pk": jam.pk, "id": review.pk}}).status == 404


class Year:
    regex = "[0-9]{4}"

    def to_python(self, text):
        return int(text)

    def to_url(self, value):
        return f"{value:04d}"


register_converter(Year, "catalog_year")
ID = uuid4()


@pytest.mark.parametrize(
    ("make", "pattern", "params", "seen"),
    [
        (path, "<catalog_year:year>/", {"year": "2026"}, {"year": 2026}),
        (path, "<uuid:key>/", {"key": str(ID)}, {"key": str(ID)}),
        (path, "<int:n>/<slug:word>", {"n": "7", "word": "a-b"}, {"n": 7, "word": "a-b"}),
        (path, "files/<path:rest>", {"rest": "a/b c/é?#"}, {"rest": "a/b c/é?#"}),
        (re_path, r"^feed/(?:(?P<page>\d+)/)?$", {}, {}),
        (re_path, r"^feed/(?:(?P<page>\d+)/)?$", {"page": 2}, {"page": "2"}),
        (re_path, r"^(?:old|new)/(?P<mail>[^/]+)/$", {"mail": "a+b@c.de"}, {"mail": "a+b@c.de"}),
    ],
)
def test_converters_and_regular_expressions(serve, make, pattern, params, seen):
    serve(asking(pattern=pattern, make=make))
    assert call_tool("ask", {"params": params}).body["path"] == seen


def test_a_view_with_format_suffix_patterns_is_one_tool(serve):
    serve(*format_suffix_patterns([asking()]))
    assert list(definitions()) == ["ask"]
    assert call_tool("ask").status == 200


def test_a_language_prefix_follows_the_caller(serve, alice):
    @tool(key="where")
    @api_view()
    def where(request):
        return Response([request.path, request.LANGUAGE_CODE])

    serve(*i18n_patterns(path("where/", where)), path("tools/", include("kizuna_tools.urls")))
    for language in ("en", "de"):
        reply = alice.api.post("/tools/run/where/", headers={"Accept-Language": language})
        assert reply.json()["body"] == [f"/{language}/where/", language]


def versioned(scheme):
    class Version(APIView):
        versioning_class = type(
            "Scheme", (scheme,), {"default_version": "v1", "allowed_versions": ["v1", "v2"]}
        )

        def get(self, request, **kwargs):
            return Response(request.version)

    return Version


@pytest.mark.parametrize(
    ("scheme", "pattern", "second"),
    [
        (versioning.URLPathVersioning, "<version>/which/", {"params": {"version": "v2"}}),
        (versioning.QueryParameterVersioning, "which/", {"query": {"version": "v2"}}),
    ],
)
def test_a_version_in_the_url_has_its_default_and_can_be_chosen(serve, scheme, pattern, second):
    serve(path(pattern, expose(key="which")(versioned(scheme)).as_view()))
    assert [call_tool("which", input).body for input in ({}, second)] == ["v1", "v2"]


def test_a_version_in_the_accept_header_is_the_default(serve):
    serve(path("which/", expose(key="which")(versioned(versioning.AcceptHeaderVersioning)).as_view()))
    assert call_tool("which", headers={"Accept": "text/event-stream"}).body == "v1"


def test_a_view_under_two_versions_is_a_check_until_each_has_its_route(serve):
    def both(view):
        urls = [path("which/", view.as_view(), name="which")]
        serve(*(path(f"{name}/", include((urls, "api"), namespace=name)) for name in ("v1", "v2")))

    both(expose(versioned(versioning.NamespaceVersioning)))
    assert "Choose with route=" in findings()["E010"]
    assert definitions() == {}

    view = versioned(versioning.NamespaceVersioning)
    both(expose(key="old", route="v1:which")(expose(key="new", route="/v2/")(view)))
    assert [call_tool(key).body for key in ("old", "new")] == ["v1", "v2"]


def test_bulk_writes_on_the_list_route(serve):
    class Products(api.ProductViewSet):
        def bulk_destroy(self, request):
            Product.objects.filter(pk__in=[row["id"] for row in request.data]).delete()
            return Response(status=204)

    serve(
        path(
            "products/",
            expose(group="products", approve_writes=False)(Products).as_view({"delete": "bulk_destroy"}),
        )
    )
    tea, _ = (Product.objects.create(slug=slug) for slug in ("tea", "jam"))
    assert call_tool("products.bulk_destroy", {"body": [{"id": tea.pk}]}).status == 204
    assert Product.objects.get().slug == "jam"


def test_keys_that_agree_for_64_characters_get_stable_names_of_their_own(serve):
    stem = "a" * 70
    views = [
        tool(key=key)(api_view()(lambda request: Response())) for key in (f"{stem}.x", f"{stem}.y", "茶")
    ]
    serve(*(path(f"{index}/", view) for index, view in enumerate(views)))
    names = [each.name for each in definitions().values()]
    assert len(set(names)) == 3
    assert [call_tool(name).status for name in names] == [200, 200, 200]

    serve(path("alone/", views[1]))
    assert [each.name for each in definitions().values()] == [names[1]]


def test_a_project_that_never_configured_drf_spectacular(serve, settings):
    settings.REST_FRAMEWORK = {}
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "drf_spectacular"]
    serve(routed(products("create"), "products"))
    assert "title" in definitions()["products.create"].input_schema["properties"]["body"]["required"]
    assert findings() == {}


def test_opting_in_changes_nothing_for_http(serve, client):
    view = type("Products", (api.ProductViewSet,), {})
    before = dict(vars(view))
    assert dict(vars(expose(approve_writes=True)(view))) == before
    serve(routed(view))
    assert client.post("/things/", {"slug": "tea", "title": "Tea"}).status_code == 201
