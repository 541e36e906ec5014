"""Objects are shown by name."""

import pytest
from django.urls import path
from drf_spectacular.utils import extend_schema, extend_schema_view, inline_serializer
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.generics import RetrieveUpdateAPIView
from rest_framework.response import Response

from kizuna_tools import expose, tool
from tests.calls.previews.cards import User, ask, lines, own, products, serializer, viewset
from tests.shop import api
from tests.shop.models import Product, Review


class BySlug(serializers.RelatedField):
    def to_internal_value(self, data):
        return self.get_queryset().get(slug=data)

    def to_representation(self, value):
        return value.slug


class Nested(serializer(Product, "id title")):
    def to_internal_value(self, data):
        return Product.objects.get(pk=data["id"] if isinstance(data, dict) else data)


RELATIONS = {
    "a key": ({}, "product", lambda new: new.pk),
    "a field of the project's own": (
        {"product": BySlug(queryset=Product.objects)},
        "product",
        lambda new: new.slug,
    ),
    "a nested serializer that takes an id": ({"product": Nested()}, "product", lambda new: new.pk),
    "a nested serializer that takes an object": (
        {"product": Nested()},
        "product",
        lambda new: {"id": new.pk},
    ),
    "an integer": (
        {"product_id": serializers.IntegerField(label="Product")},
        "product_id",
        lambda new: new.pk,
    ),
    "written under another name": (
        {
            "product": Nested(read_only=True),
            "item": serializers.PrimaryKeyRelatedField(
                source="product", queryset=Product.objects, write_only=True, label="Product"
            ),
        },
        "item",
        lambda new: new.pk,
    ),
}


@pytest.mark.parametrize(("declared", "name", "value"), RELATIONS.values(), ids=RELATIONS)
@pytest.mark.parametrize("overridden", [False, True])
def test_a_relation_shows_names_old_and_new(site, tea, alice, declared, name, value, overridden):
    def update(self, request, **kwargs):
        return Response(viewsets.ModelViewSet.update(self, request, **kwargs).data)

    of = serializer(Review, " ".join({"stars", name, *declared}), **declared)
    site({"reviews": viewset(of, **{"update": update} if overridden else {}), "products": products()})
    review, new = (
        Review.objects.create(product=tea, stars=1),
        Product.objects.create(slug="m", title="Matcha"),
    )
    assert lines(ask(alice, "partial_update", review, {name: value(new)}))[-1] == (
        "Product",
        "Matcha",
        "Sencha",
    )


def test_relations_inside_the_body_that_an_action_declares(site, tea, alice):
    line = {
        "product": serializers.PrimaryKeyRelatedField(queryset=Product.objects),
        "count": serializers.IntegerField(),
    }

    @extend_schema(request=inline_serializer("Order", {"lines": inline_serializer("Line", line, many=True)}))
    @action(detail=False, methods=["post"])
    def order(self, request):
        return Response()

    site({"products": products(order=order)})
    call = ask(alice, "order", body={"lines": [{"product": tea.pk, "count": 2}]})
    assert lines(call) == [("Lines › 1 › Product", "Sencha"), ("Lines › 1 › Count", "2")]


def test_the_objects_in_the_path_are_named(site, tea, alice):
    people = viewset(serializer(User, "username"), lookup_field="username")
    site(
        {
            r"people/(?P<who>\w+)/products/(?P<product_pk>\d+)/reviews": viewset(api.ReviewSerializer),
            r"people/(?P<who>\w+)/products": products(),
            "people": people,
        }
    )
    call = ask(alice, "create", body={"product": tea.pk, "stars": 4}, who="alice", product_pk=tea.pk)
    assert call["confirm"] == "Create review?"
    assert lines(call)[:3] == [("User", "alice"), ("Product", "Sencha"), ("Product", "Sencha")]


def test_an_object_comes_with_the_parent_within_which_it_is_unique(site, tea, alice, bob, monkeypatch):
    monkeypatch.setattr(Product._meta, "unique_together", [("owner", "title")])
    of = serializer(Product, "title owner stock")
    of.Meta.validators = []
    people = viewset(serializer(User, "username"), queryset=User.objects.exclude(username="bob"))
    site({"products": bulk(serializer_class=of), "people": people})
    bobs = Product.objects.create(slug="x", title="Sencha", owner=bob)
    assert lines(ask(alice, "partial_update", tea, {"stock": 1})) == [("Owner", "alice"), ("Stock", "1", "0")]
    call = ask(alice, "bulk_destroy", body=[tea.pk, bobs.pk])
    assert lines(call) == [("Product", "alice › Sencha"), ("Product", f"{bob.pk} › Sencha")]


def test_an_object_with_no_id_in_its_path(site, alice):
    me = viewset(
        serializer(User, "username email"), RetrieveUpdateAPIView, get_object=lambda s: s.request.user
    )
    expose(me, patch=tool(key="it.me", needs_approval=True))
    site({"products": products()}, path("me/", me.as_view()))
    call = ask(alice, "me", body={"email": "a@example.com"})
    assert (call["preview"]["subject"], lines(call)) == (
        "alice",
        [("Email address", "a@example.com", "(empty)")],
    )


def bulk(**members):
    @action(detail=False, methods=["patch"])
    def bulk_partial_update(self, request):
        return Response()

    @action(detail=False, methods=["delete"])
    def bulk_destroy(self, request):
        return Response()

    return products(bulk_partial_update=bulk_partial_update, bulk_destroy=bulk_destroy, **members)


def test_a_bulk_call_has_a_count_and_a_line_for_each_object(site, tea, alice, bob):
    site({"products": bulk(get_queryset=own)})
    theirs = Product.objects.create(slug="x", title="Theirs", owner=bob)
    call = ask(alice, "bulk_partial_update", body=[{"id": each.pk, "colour": "b"} for each in (tea, theirs)])
    assert call["confirm"] == "Update 2 products?"
    assert lines(call) == [
        ("Sencha › Colour", "Deep blue", "(empty)"),
        (f"#{theirs.pk} › Colour", "Deep blue"),
    ]
    call = ask(alice, "bulk_destroy", body=[tea.pk])
    assert (call["confirm"], lines(call)) == ("Delete 1 product?", [("Product", "Sencha")])


def test_objects_of_one_name_in_a_bulk_call_can_be_told_apart(site, tea, alice):
    site({"products": bulk()})
    both = [tea.pk, Product.objects.create(slug="x", title="Sencha").pk]
    assert lines(ask(alice, "bulk_destroy", body=both)) == [("Product", f"Sencha (#{pk})") for pk in both]


def with_action(**members):
    @action(["post"], detail=False)
    def hide(self, request):
        return Response()

    return products(hide=hide, **members)


def declaring(**fields):
    return extend_schema_view(hide=extend_schema(request=inline_serializer("Hiding", fields)))(with_action())


@pytest.mark.parametrize("name", ["ids", "pks", "productIds", "product_ids", "owner", "owner_id", None])
@pytest.mark.parametrize("is_declared", [False, True])
def test_no_object_is_guessed_from_a_fields_name(site, alice, name, is_declared):
    Product.objects.create(pk=alice.pk, slug="x", title="Unrelated")
    view = declaring(**{name or "ids": serializers.ListField()}) if is_declared else with_action()
    view.serializer_class = serializer(Product, "title owner")
    site({"products": view, "people": viewset(serializer(User, "username"))}, validate_first=False)
    call = ask(alice, "hide", body={name: [alice.pk]} if name else [alice.pk])
    assert (call["confirm"], [line[1] for line in lines(call)]) == ("Hide?", [str(alice.pk)])


def test_keys_that_are_declared_as_a_relation_are_named_as_objects_of_that_model(site, alice):
    Product.objects.create(pk=alice.pk, slug="x", title="Unrelated")
    site({"products": declaring(ids=serializers.PrimaryKeyRelatedField(queryset=User.objects, many=True))})
    call = ask(alice, "hide", body={"ids": [alice.pk]})
    assert (call["confirm"], lines(call)) == ("Hide?", [("Ids", "alice")])


def test_an_action_that_declares_a_list_of_the_views_objects_is_a_bulk_call(site, tea, alice):
    many = extend_schema(request=serializer(Product, "id stock", id=serializers.IntegerField())(many=True))
    site({"products": extend_schema_view(hide=many)(with_action())})
    call = ask(alice, "hide", body=[{"id": tea.pk, "stock": 2}])
    assert (call["confirm"], lines(call)) == ("Hide: 1 product?", [("Sencha › Stock", "2")])


def test_only_a_bulk_destroy_is_shown_as_a_delete(site, tea, alice):
    @action(["delete"], detail=False)
    def delete_pins(self, request):
        return Response()

    Review.objects.create(product=tea, stars=2)
    site({"products": bulk(delete_pins=delete_pins), "reviews": viewset(serializer(Review, "id stars"))})
    unpin, delete = (ask(alice, name, body=[tea.pk]) for name in ("delete_pins", "bulk_destroy"))
    assert (unpin["confirm"], lines(unpin)) == ("Delete pins?", [("Value", str(tea.pk))])
    assert (delete["confirm"], lines(delete)[1][0]) == ("Delete 1 product?", "May also delete › Reviews (1)")


def test_a_key_that_several_objects_have_names_none_of_them(site, tea, alice):
    site({"products": bulk(lookup_field="title")})
    Product.objects.create(slug="x", title="Sencha", stock=7)
    call = ask(alice, "bulk_partial_update", body=[{"title": "Sencha", "stock": 1}])
    assert lines(call) == [("1 › Title", "Sencha"), ("1 › Stock", "1")]


@pytest.mark.parametrize("name", [None, lambda self: f"Review {self.pk}", lambda self: str(self.pk)])
def test_an_object_with_no_useful_name_is_told_apart_by_its_values(site, tea, alice, monkeypatch, name):
    if name:
        monkeypatch.setattr(Review, "__str__", name)
    site({"reviews": viewset(serializer(Review, "id product stars")), "products": products()})
    call = ask(alice, "partial_update", Review.objects.create(product=tea, stars=4), {"stars": 5})
    assert call["confirm"] == "Update review: “Product: Sencha · Stars: 4”?"


@pytest.mark.parametrize("option", ["hide", "redact"])
def test_a_related_object_with_no_name_shows_no_value_that_its_own_tools_keep_back(site, tea, alice, option):
    others = viewset(serializer(Product, "id price stock"))
    expose(others, **{option: ["price"]})
    site({"reviews": viewset(serializer(Review, "product stars")), "products": others})
    Product.objects.update(stock=3)
    assert lines(ask(alice, "create", body={"product": tea.pk, "stars": 5}))[0] == ("Product", "Stock: 3")


def test_a_large_bulk_call_takes_no_more_queries_than_a_small_one(site, alice, django_assert_max_num_queries):
    site({"products": bulk()})
    made = Product.objects.bulk_create(Product(slug=f"p{n}", title=f"Tea {n}") for n in range(600))
    with django_assert_max_num_queries(60):
        call = ask(alice, "bulk_partial_update", body=[{"id": each.pk, "stock": 1} for each in made])
    assert call["confirm"] == "Update 600 products?"
    assert lines(call)[499:] == [("Tea 499 › Stock", "1", "0"), ("…", "There is more, in the full input")]


def test_a_delete_says_what_the_object_holds_and_what_readable_objects_go_with_it(site, tea, alice):
    reviews = viewset(api.ReviewSerializer, queryset=Review.objects.filter(stars__gt=1))
    site({"products": products(), "reviews": reviews})
    Review.objects.bulk_create(Review(product=tea, stars=stars) for stars in range(1, 4))
    call = ask(alice, "destroy", tea)
    assert lines(call) == [("Also deletes › Reviews (2)", "Stars: 2, Stars: 3")]
    assert lines(call, "details") == [("Slug", "tea"), ("Price", "4.50")]


def test_a_delete_of_the_projects_own_promises_no_cascade(site, tea, alice):
    site(
        {
            "products": products(perform_destroy=lambda self, it: None),
            "reviews": viewset(api.ReviewSerializer),
        }
    )
    Review.objects.create(product=tea, stars=1)
    assert lines(ask(alice, "destroy", tea))[0][0] == "May also delete › Reviews (1)"
