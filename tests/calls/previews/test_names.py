"""Objects are shown by name."""

import pytest
from django.contrib.contenttypes.models import ContentType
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


def test_a_generic_key_in_a_serializer_with_no_model(site, tea, alice):
    class Link(serializers.Serializer):
        content_type = serializers.PrimaryKeyRelatedField(queryset=ContentType.objects)
        object_id = serializers.IntegerField()

    site({"reviews": viewset(serializer(Review, "link", link=Link())), "products": products()})
    link = {"content_type": ContentType.objects.get_for_model(Product).pk, "object_id": tea.pk}
    assert lines(ask(alice, "create", body={"link": link}))[1] == ("Link › Object id", "Sencha")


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


@pytest.mark.parametrize(
    ("name", "column"), [("ids", "pk"), ("pks", "pk"), ("productIds", "pk"), ("slugs", "slug")]
)
def test_an_action_on_a_list_of_keys_is_a_bulk_call(site, tea, alice, bob, name, column):
    site({"products": with_action(get_queryset=own, lookup_field="slug")})
    theirs = Product.objects.create(slug="x", title="Theirs", owner=bob)
    keys = [getattr(each, column) for each in (tea, theirs)]
    call = ask(alice, "hide", body={name: keys, "reason": "Sold out"})
    assert call["confirm"] == "Hide: 2 products?"
    assert [line[-1] for line in lines(call)] == ["Sold out", "Sencha", f"#{keys[1]}"]


def declaring(**fields):
    return extend_schema_view(hide=extend_schema(request=inline_serializer("Hiding", fields)))(with_action())


def test_a_key_that_is_sent_twice_counts_once(site, tea, alice):
    site({"products": with_action()})
    call = ask(alice, "hide", body={"ids": [tea.pk, tea.pk]})
    assert (call["confirm"], lines(call)) == ("Hide: 1 product?", [("Product", "Sencha")])


@pytest.mark.parametrize(("known", "shown"), [(True, "alice"), (False, "9000")])
def test_keys_of_another_model_are_not_taken_for_the_views_own(site, alice, known, shown):
    key = Product.objects.create(pk=alice.pk if known else 9000, slug="x", title="Unrelated").pk
    site({"products": declaring(ids=serializers.PrimaryKeyRelatedField(queryset=User.objects, many=True))})
    call = ask(alice, "hide", body={"ids": [key]})
    assert (call["confirm"], lines(call)) == ("Hide?", [("Ids", shown)])


def test_a_choice_is_named_in_a_bulk_call_whose_objects_can_all_be_read(site, tea, alice):
    to = serializers.PrimaryKeyRelatedField(queryset=User.objects)
    site({"products": declaring(ids=serializers.ListField(), to=to)})
    for ids, shown in (([tea.pk], "alice"), ([tea.pk, 9000], str(alice.pk))):
        assert lines(ask(alice, "hide", body={"ids": ids, "to": alice.pk}))[0] == ("To", shown)


@pytest.mark.parametrize("keyed", [list, lambda keys: {"ids": keys}])
def test_only_an_action_that_is_named_a_delete_is_shown_as_one(site, tea, alice, keyed):
    @action(["delete"], detail=False)
    def bulk_unpin(self, request):
        return Response()

    Review.objects.create(product=tea, stars=2)
    site({"products": bulk(bulk_unpin=bulk_unpin), "reviews": viewset(serializer(Review, "id stars"))})
    unpin, delete = (ask(alice, name, body=keyed([tea.pk])) for name in ("bulk_unpin", "bulk_destroy"))
    assert (unpin["confirm"], len(lines(unpin))) == ("Bulk unpin: 1 product?", 1)
    assert (delete["confirm"], lines(delete)[1][0]) == ("Delete 1 product?", "May also delete › Reviews (1)")


def test_keys_that_an_action_does_not_declare_are_not_counted(site, tea, alice):
    site({"products": declaring(reason=serializers.CharField())})
    call = ask(alice, "hide", body={"ids": [tea.pk], "reason": "Sold out"})
    assert (call["confirm"], lines(call)[0]) == ("Hide?", ("Ids (undeclared)", "Sencha"))


def test_a_value_that_several_objects_have_is_shown_as_it_is(site, tea, alice):
    site({"products": with_action(lookup_field="title")})
    Product.objects.create(slug="x", title="Sencha")
    call = ask(alice, "hide", body={"titles": ["Sencha", "Earl Grey, loose"]})
    assert (call["confirm"], lines(call)[0][1]) == ("Hide?", "Sencha; Earl Grey, loose")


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
    _hidden, *shown = (Review.objects.create(product=tea, stars=stars) for stars in range(1, 6))
    call = ask(alice, "destroy", tea)
    assert lines(call) == [("Also deletes › Reviews (4)", ", ".join(f"#{each.pk}" for each in shown))]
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
