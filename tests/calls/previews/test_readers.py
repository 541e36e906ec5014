"""Who may read what on a card."""

import pytest
from django.contrib.auth.decorators import permission_required
from django.contrib.auth.models import Group, Permission
from django.core.cache import cache
from django.db.models import F
from django.urls import path
from django.utils.decorators import method_decorator
from django.views.decorators.cache import cache_page
from rest_framework import serializers, viewsets
from rest_framework.exceptions import PermissionDenied
from rest_framework.permissions import IsAdminUser
from rest_framework.renderers import JSONRenderer
from rest_framework.throttling import UserRateThrottle

from kizuna_tools import expose
from tests.calls.previews.cards import (
    User,
    ask,
    everything_shown,
    lines,
    opened,
    own,
    products,
    serializer,
    viewset,
)
from tests.project.models import Note
from tests.shop import api
from tests.shop.models import Product, Review
from tests.support.forms import Visitor


def refuse(self, *args, **kwargs):
    raise PermissionDenied


def only_with_permission(name):
    handler = getattr(viewsets.ModelViewSet, name)
    return method_decorator(permission_required("shop.view_product", raise_exception=True))(handler)


UNREADABLE = {
    "a decorator": {name: only_with_permission(name) for name in ("list", "retrieve", "partial_update")},
    "its handlers": {"list": refuse, "retrieve": refuse, "perform_update": refuse},
    "no read at all": {"http_method_names": ["patch"]},
}


@pytest.mark.parametrize("members", UNREADABLE.values(), ids=UNREADABLE)
def test_someone_who_cannot_get_the_object_sees_no_name_and_no_old_value(site, tea, bob, members):
    site({"products": products(**members)})
    call = ask(bob, "partial_update", tea, {"price": "9"})
    assert lines(call) == [("Id", str(tea.pk)), ("Price", "9.00")]
    shown = everything_shown(bob, call)
    assert "Sencha" not in shown
    assert "4.50" not in shown


def test_a_decorator_in_the_urlconf_counts(site, tea, bob, person):
    view = products()
    guard = permission_required("shop.view_product", raise_exception=True)
    reads = view.as_view({"get": "retrieve", "patch": "partial_update"}, basename="it")
    expose(view, approve_writes=True)
    site({}, path("products/<int:pk>/", guard(reads)))
    reader = person("reader", permissions=["shop.view_product"])
    for who, subject in ((bob, ""), (reader, "Sencha")):
        who.api = Visitor(who)
        who.api.handler.enforce_csrf_checks = False
        input = {"params": {"id": tea.pk}, "body": {"price": "9"}}
        call = who.api.post("/tools/run/it.partial_update/", input, content_type="application/json").json()
        assert call["preview"]["subject"] == subject


def test_an_approver_sees_what_their_own_read_shows_and_no_more(site, tea, alice, person):
    def get_queryset(self):
        return self.queryset.all() if self.request.user.username == "reader" else own(self)

    site({"products": products(get_queryset=get_queryset)}, approvers="shop.change_product")
    reader, other = (person(name, permissions=["shop.change_product"]) for name in ("reader", "other"))
    call = ask(alice, "partial_update", tea, {"price": "9"})
    assert (call["confirm"], lines(call)) == ("Update product: “Sencha”?", [("Price", "9.00", "4.50")])
    assert opened(reader, call)["preview"] == call["preview"]
    for when in ("waiting", "answered"):
        shown = everything_shown(other, call)
        assert "Sencha" not in shown, when
        assert "4.50" not in shown, when
        other.api.post(f"/tools/calls/{call['recordId']}/answer/", {"approved": False})


def test_a_read_that_is_refused_for_a_card_is_not_logged_as_a_fault(site, tea, alice, caplog):
    site({"reviews": viewset(api.ReviewSerializer), "products": products(permission_classes=[IsAdminUser])})
    assert lines(ask(alice, "create", body={"product": tea.pk, "stars": 5}))[0] == ("Product", str(tea.pk))
    assert "Forbidden" not in caplog.text


def test_a_field_that_the_view_takes_out_of_its_response_has_no_old_value(site, tea, alice):
    def finalize_response(self, request, response, *args, **kwargs):
        (response.data or {}).pop("price", None)
        return viewsets.ModelViewSet.finalize_response(self, request, response, *args, **kwargs)

    site({"products": products(finalize_response=finalize_response)})
    assert lines(ask(alice, "partial_update", tea, {"price": "9"})) == [("Price", "9.00")]


def test_a_field_that_can_be_written_but_not_read_has_no_old_value(site, tea, alice):
    of = serializer(Product, "title price", price=serializers.DecimalField(8, 2, write_only=True))
    site({"products": viewset(of)})
    assert lines(ask(alice, "partial_update", tea, {"price": "9"})) == [("Price", "9.00")]


def test_a_name_made_of_what_the_read_leaves_out_is_not_shown(site, alice):
    note = Note.objects.create(owner=alice, text="Fire Bob")
    site({"notes": viewset(serializer(Note, "id pinned"))})
    assert "Fire" not in str(ask(alice, "destroy", note))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (lambda self: f"Tin of {self.title} ({self.price})", "Tin of Sencha (4.50)"),
        (lambda self: f"{self.title} by {self.owner.username}", ""),
        (lambda self: f"{self.title} by {User.objects.get(product=self)}", ""),
    ],
)
def test_a_name_may_have_words_of_its_own_but_not_another_rows(site, tea, alice, monkeypatch, name, shown):
    monkeypatch.setattr(Product, "__str__", name)
    site({"products": products()})
    assert ask(alice, "destroy", tea)["preview"]["subject"] == (shown or "Sencha")


def test_a_name_may_quote_a_related_object_that_the_reader_can_read(site, tea, alice, bob, monkeypatch):
    monkeypatch.setattr(Review, "__str__", lambda self: f"{self.stars} for {self.product.title}")
    site({"reviews": viewset(api.ReviewSerializer), "products": products(get_queryset=own)})
    review = Review.objects.create(product=tea, stars=4)
    assert ask(alice, "destroy", review)["confirm"] == "Delete review: “4 for Sencha”?"
    assert "Sencha" not in str(ask(bob, "destroy", review))


def test_a_related_object_is_named_only_if_its_own_view_shows_it(site, tea, alice, bob):
    site({"reviews": viewset(api.ReviewSerializer), "products": products(get_queryset=own)})
    body = {"product": tea.pk, "stars": 5}
    assert lines(ask(alice, "create", body=body))[0] == ("Product", "Sencha")
    assert lines(ask(bob, "create", body=body))[0] == ("Product", str(tea.pk))


def test_a_model_with_no_view_is_named_only_where_the_browsable_form_would_name_it(site, alice):
    site({"groups": viewset(serializer(Group, "name permissions"), renderer_classes=[JSONRenderer])})
    pk = Permission.objects.first().pk
    assert lines(ask(alice, "create", body={"name": "a", "permissions": [pk]}))[1] == ("Permissions", str(pk))


def test_reading_for_a_card_is_not_throttled_and_leaves_nothing_behind(site, tea, alice):
    def retrieve(self, request, pk):
        Product.objects.update(stock=F("stock") + 1)
        return viewsets.ModelViewSet.retrieve(self, request)

    cache.clear()
    once = type("Once", (UserRateThrottle,), {"rate": "1/day"})
    site({"products": products(retrieve=retrieve, throttle_classes=[once])})
    call = ask(alice, "partial_update", tea, {"title": "Matcha"})
    assert call["preview"]["subject"] == "Sencha"
    assert (
        alice.api.post(f"/tools/calls/{call['recordId']}/answer/", {"approved": True}).json()["status"] == 200
    )
    assert Product.objects.values_list("title", "stock").get() == ("Matcha", 0)


@pytest.mark.parametrize("where", ["handler", "site"])
def test_a_cached_read_is_not_taken_for_the_old_value(site, tea, alice, settings, where):
    cache.clear()
    cached = {"retrieve": method_decorator(cache_page(60))(viewsets.ModelViewSet.retrieve)}
    if where == "site":
        both = [f"django.middleware.cache.{name}CacheMiddleware" for name in ("Update", "FetchFrom")]
        settings.MIDDLEWARE = [both[0], *settings.MIDDLEWARE, both[1]]
    site({"products": products(**cached if where == "handler" else {})})
    alice.api.get(f"/products/{tea.pk}/", headers={"Accept": "application/json, */*"})
    Product.objects.update(price=6)
    assert lines(ask(alice, "partial_update", tea, {"price": "9"})) == [("Price", "9.00", "6.00")]


@pytest.mark.parametrize("said", [{"approved": True}, {"approved": False}])
@pytest.mark.parametrize(("action", "body"), [("partial_update", {"title": "Matcha"}), ("destroy", None)])
def test_an_approver_keeps_the_card_that_they_answered(site, tea, alice, person, action, body, said):
    site({"products": products()}, approvers="shop.change_product")
    manager, other = (person(name, permissions=["shop.change_product"]) for name in ("manager", "other"))
    call = ask(alice, action, tea, body)
    seen = opened(manager, call)
    manager.api.post(f"/tools/calls/{call['recordId']}/answer/", {**said, "version": seen["version"]})
    Product.objects.update(title="Hojicha")

    after = opened(manager, call)
    assert (after["confirm"], after["preview"]) == (seen["confirm"], seen["preview"])
    assert "Sencha" in Visitor(manager).get("/tools/approvals/").text
    for who, is_rebuilt in ((alice, False), (manager, False), (other, True)):
        page = Visitor(who).get(f"/tools/approvals/{call['recordId']}/").text
        assert ("Sencha" not in page, "names that you can read today" in page) == (is_rebuilt, is_rebuilt)
