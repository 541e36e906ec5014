"""After an approved update or delete, the model reads what the asker's card showed of what is gone."""

import json
from decimal import Decimal

import pytest
from rest_framework import serializers

from kizuna_tools import expose, tool
from kizuna_tools.testing import approve, call_tool
from tests.calls.previews.cards import products, serializer, viewset
from tests.shop.models import Product, Review


def told(user, action, target, **input):
    waiting = call_tool(f"it.{action}", {"params": {"id": target.pk}, **input}, user=user)
    return waiting.shown.preview, json.loads(approve(waiting).content)


def reviews(**members):
    return viewset(serializer(Review, "id product stars"), **members)


def test_an_update_gives_the_values_that_it_changed(site, alice, tea):
    site({"products": products()})
    _card, result = told(alice, "partial_update", tea, body={"title": "Matcha", "slug": "tea"})
    assert result["oldValues"] == ["Title: Sencha"]


def test_a_delete_gives_what_the_object_held_and_what_went_with_it(site, alice, tea):
    site({"products": products(), "reviews": reviews()})
    Review.objects.bulk_create(Review(product=tea, stars=4) for _ in range(12))
    card, result = told(alice, "destroy", tea)
    deleted = result["deleted"]
    assert (result["status"], deleted["object"]) == (204, card.subject)
    assert "Price: 4.50" in deleted["held"]
    assert deleted["held"][-1].startswith("Also deletes › Reviews (12): ")
    assert "cannot bring back" in deleted["undo"]


def test_a_call_that_fails_has_removed_nothing(site, alice, tea):
    def refuse(self, instance):
        raise serializers.ValidationError("In use.")

    site({"products": products(perform_destroy=refuse)})
    assert list(told(alice, "destroy", tea)[1]) == ["status", "body"]


@pytest.mark.parametrize("action", ["destroy", "partial_update"])
@pytest.mark.parametrize("where", ["everywhere", "only when read"])
def test_a_hidden_field_is_shown_to_the_person_alone(site, alice, tea, monkeypatch, action, where):
    monkeypatch.setattr(Product, "__str__", lambda self: f"{self.title} at {self.price}")
    Product.objects.update(price=Decimal("73.25"), stock=9)
    cost = serializers.DecimalField(8, 2, source="price")
    view = viewset(serializer(Product, "id title stock cost", cost=cost))
    if where == "everywhere":
        site({"products": view}, hide=["price"])
    else:
        view.retrieve = tool(hide=["price"])(lambda self, *a, **k: super(view, self).retrieve(*a, **k))
        site({"products": view})
    input = {"body": {"cost": "1.00", "stock": 1}} if action == "partial_update" else {}
    card, result = told(alice, action, tea, **input)
    assert "73.25" in str(card.fields + card.details)
    assert "73.25" not in str(result)
    assert "Stock: 9" in str(result)


def test_what_another_tool_hides_is_not_in_the_names_of_its_objects(site, alice, tea, monkeypatch):
    monkeypatch.setattr(Review, "__str__", lambda self: f"{self.stars} stars")
    site({"products": products(), "reviews": expose(reviews(), hide=["stars"])})
    Review.objects.create(product=tea, stars=4321)
    card, result = told(alice, "destroy", tea)
    assert "4321" in str(card.fields)
    assert ("Reviews (1)" in str(result), "4321" in str(result)) == (True, False)


def test_lines_of_the_projects_own_may_hold_a_hidden_field(site, alice, tea):
    site({"products": products()}, hide=["price"], preview=lambda request, input: ["It cost 4.50."])
    assert "4.50" not in str(told(alice, "destroy", tea)[1])
