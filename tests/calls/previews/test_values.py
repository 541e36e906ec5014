"""Values are shown as a person would say them."""

import pytest
from django.utils import timezone, translation
from rest_framework import serializers
from rest_framework.response import Response

from tests.calls.previews.cards import ask, lines, products, serializer, viewset
from tests.shop.models import Product, Review


@pytest.mark.parametrize(
    ("field", "value", "english", "german"),
    [
        (serializers.DecimalField(8, 2), "1e3", "1000.00", "1000,00"),
        (
            serializers.DecimalField(30, 20),
            "1.123456789012345678",
            "1.123456789012345678",
            "1,123456789012345678",
        ),
        (serializers.FloatField(), 1e-07, "0.0000001", "0,0000001"),
        (serializers.FloatField(), 1e300, "1e+300", "1e+300"),
        (serializers.IntegerField(), "2030.0", "2030", "2030"),
        (serializers.CharField(), "1e3", "1e3", "1e3"),
        (serializers.BooleanField(), "false", "No", "Nein"),
        (serializers.DateField(), "2030-03-01", "March 1, 2030", "1. März 2030"),
        (
            serializers.DateTimeField(),
            "2030-03-01T18:30:00Z",
            "March 2, 2030, 3:30 a.m. JST",
            "2. März 2030, 03:30 JST",
        ),
        (
            serializers.DateTimeField(),
            "2030-03-01 18:30:05",
            "March 1, 2030, 18:30:05",
            "1. März 2030, 18:30:05",
        ),
        (serializers.MultipleChoiceField(choices=[(1, "One"), (2, "Two")]), ["2", 1], "Two, One", "Two, One"),
    ],
)
def test_values_are_in_the_persons_language_and_zone(site, alice, field, value, english, german):
    site({"products": viewset(serializer(Product, "it", it=field))})
    for language, text in (("en", english), ("de", german)):
        with timezone.override("Asia/Tokyo"), translation.override(language):
            call = ask(alice, "create", body={"it": value}, headers={"Accept-Language": language})
        assert lines(call) == [("It", text)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("price_currency", [("Price", "9.00\xa0JPY", "4.50\xa0EUR"), ("Stock", "2", "0")]),
        ("currency", [("Price", "9.00", "4.50"), ("Stock", "2", "0")]),
        ("stock_currency", [("Price", "9.00", "4.50"), ("Stock", "2", "0")]),
    ],
)
def test_only_a_decimal_with_its_own_currency_field_is_money(site, tea, alice, name, expected):
    of = serializer(Product, f"title price stock {name}", **{name: serializers.CharField(default="EUR")})
    site({"products": viewset(of)})
    assert lines(ask(alice, "partial_update", tea, {"price": 9, "stock": 2, name: "JPY"}))[:2] == expected


def test_a_key_is_not_taken_for_a_language(site, alice):
    site({"products": viewset(serializer(Product, "name", name=serializers.JSONField()))})
    call = ask(alice, "create", body={"name": {"en": "Tea", "id": "7"}})
    assert lines(call) == [("Name › En", "Tea"), ("Name › Id", "7")]


@pytest.mark.parametrize(
    ("held", "sent", "expected"),
    [
        (
            {"en": "Tea", "de": "Tee"},
            {"en": "Chai"},
            [("It › En", "Chai", "Tea"), ("It › De", "(left out)", "Tee")],
        ),
        ({"size": 1, "lid": True}, {"size": 2}, [("It › Size", "2", "1"), ("It › Lid", "(left out)", "Yes")]),
        (None, {"size": 2}, [("It › Size", "2", "(empty)")]),
    ],
)
def test_an_object_that_is_replaced_whole_shows_what_it_loses(
    site, tea, alice, monkeypatch, held, sent, expected
):
    monkeypatch.setattr(Product, "it", held, raising=False)
    site({"products": viewset(serializer(Product, "title it", it=serializers.JSONField()))})
    assert lines(ask(alice, "partial_update", tea, {"it": sent})) == expected


@pytest.mark.parametrize(("overridden", "label"), [(False, "Product (read-only)"), (True, "Product")])
def test_a_read_only_field_is_shown_in_full_since_the_view_may_read_it(site, tea, alice, overridden, label):
    of = serializer(Review, "stars product", product=serializers.PrimaryKeyRelatedField(read_only=True))
    members = {"update": lambda self, request, **kwargs: Response()} if overridden else {}
    site({"reviews": viewset(of, **members), "products": products()})
    review, new = (
        Review.objects.create(product=tea, stars=1),
        Product.objects.create(slug="m", title="Matcha"),
    )
    assert lines(ask(alice, "partial_update", review, {"product": new.pk}))[-1] == (label, "Matcha", "Sencha")


def test_a_put_shows_what_it_resets_to_a_default(site, tea, alice):
    Product.objects.update(stock=7)
    site({"products": viewset(serializer(Product, "title stock", stock=serializers.IntegerField(default=0)))})
    body = {"title": "Matcha"}
    assert lines(ask(alice, "update", tea, body)) == [("Title", "Matcha", "Sencha"), ("Stock", "0", "7")]
    assert lines(ask(alice, "partial_update", tea, body)) == [("Title", "Matcha", "Sencha")]


def test_a_file_is_shown_by_its_name(site, alice):
    site({"products": viewset(serializer(Product, "photo", photo=serializers.FileField()))})
    assert lines(ask(alice, "create", body={"photo": {"name": "a.txt", "text": "x"}})) == [("Photo", "a.txt")]
