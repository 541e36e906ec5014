"""A call's version follows what its card shows."""

import pytest
from django.utils import timezone, translation
from oauth2_provider.models import Application
from rest_framework import serializers, viewsets
from rest_framework.permissions import IsAdminUser
from rest_framework.response import Response

from tests.calls.previews.cards import User, ask, lines, products, serializer, viewset
from tests.shop.models import Product, Review
from tests.support.calls import answer
from tests.support.forms import Visitor


@pytest.mark.parametrize(
    ("action", "change", "asks_again"),
    [
        ("destroy", {"name": "Renamed"}, True),
        ("destroy", {"client_type": "confidential"}, True),
        ("destroy", {"updated": timezone.now()}, False),
        ("partial_update", {"redirect_uris": "https://example.com/other"}, True),
        ("partial_update", {"client_type": "confidential"}, False),
    ],
)
def test_the_version_follows_what_the_card_shows(site, alice, action, change, asks_again):
    site({"apps": viewset(serializer(Application, "name client_type redirect_uris updated"))})
    app = Application.objects.create(name="Reader", client_type="public")
    call = ask(alice, action, app, {"redirect_uris": "https://example.com/"} if action != "destroy" else None)
    Application.objects.update(**change)
    with timezone.override("Asia/Tokyo"), translation.override(None):
        said = {"approved": True, "version": call["version"]}
        url = f"/tools/calls/{call['recordId']}/answer/"
        assert (alice.api.post(url, said, headers={"Accept-Language": "de"}).status_code == 409) is asks_again


@pytest.mark.parametrize(("change", "status"), [({"size": 2}, 409), ({"seen": "2031-01-01T00:00Z"}, 200)])
def test_the_version_follows_an_object_that_is_no_model(site, alice, change, status):
    held = {"name": "Backup", "size": 1, "seen": "2030-01-01T00:00Z"}

    class Files(viewsets.ViewSet):
        def retrieve(self, request, pk):
            return Response(held)

        def destroy(self, request, pk):
            return Response(status=204)

    site({"files": Files})
    call = ask(alice, "destroy", id="a")
    assert (call["preview"]["subject"], lines(call, "details")) == ("Backup", [("Size", "1")])
    held.update(change)
    said = {"approved": True, "version": call["version"]}
    assert alice.api.post(f"/tools/calls/{call['recordId']}/answer/", said).status_code == status


def test_the_version_follows_the_values_that_stand_in_for_a_name(site, tea, alice):
    site({"reviews": viewset(serializer(Review, "id product stars")), "products": products()})
    call = ask(alice, "partial_update", Review.objects.create(product=tea, stars=4), {"stars": 5})
    Review.objects.update(product=Product.objects.create(slug="m", title="Matcha"))
    assert answer(alice, call["recordId"]).status_code == 409


def test_an_editor_and_its_errors_have_the_cards_labels(site, alice):
    site({"products": viewset(serializer(Product, "slug title", title=serializers.CharField(label="品名")))})
    call = ask(alice, "create", body={"slug": "tea", "title": "Sencha"})
    assert call["preview"]["labels"] == {"body.title": "品名"}
    refused = answer(alice, call["recordId"], input={"body": {"slug": "tea", "title": ""}})
    assert refused.json()["detail"] == "品名: This field may not be blank."
    form = Visitor(alice).get(f"/tools/approvals/{call['recordId']}/").context["form"]
    assert [field.label for field in form.input_fields] == ["Slug", "品名"]


def test_a_yes_from_someone_who_has_lost_the_permission_ends_the_call(site, tea, person):
    site({"products": products(permission_classes=[IsAdminUser])})
    call = ask(clerk := person("clerk", is_staff=True), "destroy", tea)
    User.objects.update(is_staff=False)
    ended = answer(clerk, call["recordId"]).json()
    assert (ended["state"], ended["status"], Product.objects.count()) == ("failed", 403, 1)
