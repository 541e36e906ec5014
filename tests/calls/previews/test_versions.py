"""A call's version follows what its card shows."""

from itertools import count

import pytest
from django.db.models import F
from django.http import HttpResponseForbidden
from django.utils import timezone, translation
from oauth2_provider.models import Application
from rest_framework import serializers, viewsets
from rest_framework.permissions import BasePermission, IsAdminUser
from rest_framework.response import Response

from tests.calls.previews.cards import User, ask, lines, opened, products, serializer, viewset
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


def test_an_update_looks_its_object_up_twice_for_the_card_and_twice_after_the_yes(site, tea, alice):
    methods = []

    def get_object(self):
        methods.append(self.request.method)
        return viewsets.ModelViewSet.get_object(self)

    site({"products": products(get_object=get_object)})
    call = ask(alice, "partial_update", tea, {"title": "Matcha"})
    assert answer(alice, call["recordId"]).json()["state"] == "done"
    assert methods == ["PATCH", "GET", "GET", "PATCH"]


def test_an_update_whose_fields_depend_on_its_object_runs_on_the_first_yes(site, tea, alice):
    def get_fields(self):
        fields = serializers.ModelSerializer.get_fields(self)
        return {name: each for name, each in fields.items() if self.instance or name != "product"}

    reviews = viewset(serializer(Review, "id product stars", get_fields=get_fields))
    site({"reviews": reviews, "products": products()})
    matcha = Product.objects.create(slug="m", title="Matcha")
    call = ask(alice, "partial_update", Review.objects.create(product=tea, stars=4), {"product": matcha.pk})
    assert lines(call)[-1] == ("Product", "Matcha", "Sencha")
    assert answer(alice, call["recordId"]).json()["state"] == "done"


def test_an_update_asks_again_once_its_asker_may_no_longer_read_the_object(site, tea, alice):
    refused = []

    class Permission(BasePermission):
        def has_permission(self, request, view):
            return request.method not in refused

    site({"products": products(permission_classes=[Permission])})
    call = ask(alice, "partial_update", tea, {"title": "Matcha"})
    refused.append("GET")
    stale = answer(alice, call["recordId"])
    assert (stale.status_code, lines(stale.json())[-1]) == (409, ("Title", "Matcha"))


def test_a_views_own_dispatch_is_not_entered_twice_at_once(site, tea, alice):
    inside, depths = [], []

    def dispatch(self, request, **kwargs):
        inside.append(self)
        depths.append(len(inside))
        response = viewsets.ModelViewSet.dispatch(self, request, **kwargs)
        inside.pop()
        return response

    site({"products": products(dispatch=dispatch)})
    call = ask(alice, "partial_update", tea, {"title": "Matcha"})
    assert (answer(alice, call["recordId"]).json()["state"], max(depths)) == ("done", 1)


def refusing_reads(get_response):
    def middleware(request):
        is_read = request.method == "GET" and request.path.startswith("/products/")
        return HttpResponseForbidden() if is_read else get_response(request)

    return middleware


def test_what_middleware_keeps_from_the_asker_does_not_reach_their_card_later(site, tea, alice, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.refusing_reads"]
    site({"products": products()})
    call = ask(alice, "partial_update", tea, {"title": "Matcha"})
    assert "Sencha" not in str(opened(alice, call))
    done = answer(alice, call["recordId"])
    assert (done.json()["state"], "Sencha" in done.text) == ("done", False)


def signed_links():
    clock = count()
    return lambda *_: f"https://files.example.com/1?expires={next(clock)}"


@pytest.mark.parametrize("field", [serializers.SerializerMethodField, serializers.ReadOnlyField])
def test_a_put_that_echoes_a_signed_link_runs_on_the_first_yes(site, tea, alice, monkeypatch, field):
    link = signed_links()
    monkeypatch.setattr(Product, "link", property(link), raising=False)
    site({"products": viewset(serializer(Product, "title link", link=field(), get_link=link))})
    call = ask(alice, "update", tea, {"title": "Matcha", "link": link()})
    assert lines(call)[1][2] == "https://files.example.com/1?…"
    assert answer(alice, call["recordId"]).json()["state"] == "done"


def test_a_delete_with_no_model_and_a_signed_link_runs_on_the_first_yes(site, alice):
    link = signed_links()

    class Files(viewsets.ViewSet):
        def retrieve(self, request, pk):
            return Response({"name": "report.pdf", "download": link(), "sizes": [{"small": link()}]})

        def destroy(self, request, pk):
            return Response(status=204)

    site({"files": Files})
    assert answer(alice, ask(alice, "destroy", id="a")["recordId"]).json()["state"] == "done"


def test_the_query_of_a_stored_link_is_covered(site, alice):
    site({"apps": viewset(serializer(Application, "name redirect_uris"))})
    call = ask(alice, "destroy", Application.objects.create(name="A", redirect_uris="https://example.com/?a"))
    Application.objects.update(redirect_uris="https://example.com/?b")
    assert answer(alice, call["recordId"]).status_code == 409


def test_a_number_does_not_describe_an_object_that_other_values_describe(site, tea, alice):
    site({"products": viewset(serializer(Product, "id price colour"))})
    Product.objects.update(colour="b")
    call = ask(alice, "partial_update", tea, {"colour": "b"})
    Product.objects.update(price=5)
    assert call["preview"]["subject"] == "Colour: Deep blue"
    assert answer(alice, call["recordId"]).status_code == 200


def test_deleting_a_user_is_not_asked_again_when_they_sign_in(site, alice, bob):
    site({"people": viewset(serializer(User, "id username last_login"))})
    call = ask(alice, "destroy", bob)
    Visitor(bob)
    assert answer(alice, call["recordId"]).json()["state"] == "done"


def yes_after(change, person, call):
    change()
    shown = opened(person, call)
    change()
    return answer(person, call["recordId"], version=shown["version"])


def restock():
    Product.objects.update(stock=F("stock") + 1)


@pytest.mark.parametrize("place", ["detail", "old value", "name", "own line", "dependents"])
@pytest.mark.parametrize("by_approver", [False, True])
def test_a_value_that_keeps_changing_leaves_the_card_so_that_a_yes_can_run(
    site, tea, alice, person, monkeypatch, place, by_approver
):
    reader = person("deputy", permissions=["kizuna_tools.answer_toolcall"]) if by_approver else alice
    options = {"preview": lambda *_: [("Left", Product.objects.get().stock)]} if place == "own line" else {}
    if place == "name":
        monkeypatch.setattr(Product, "__str__", lambda self: f"{self.title} ({self.stock})")
    site({"products": products(), "reviews": viewset(serializer(Review, "id stars"))}, **options)
    change = (lambda: Review.objects.create(product=tea, stars=1)) if place == "dependents" else restock
    call = ask(alice, *(("partial_update", tea, {"stock": 0}) if place == "old value" else ("destroy", tea)))
    refused = [yes_after(change, reader, call) for _ in range(3)]
    assert [(each.status_code, "(keeps changing)" in each.text) for each in refused] == [
        (409, False),
        (409, False),
        (409, True),
    ]
    assert yes_after(change, reader, call).json()["state"] == "done"


def test_a_value_that_only_the_approver_reads_may_keep_changing_too(site, tea, alice, person):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])

    def get_serializer_class(self):
        return serializer(Product, "title stock" if self.request.user.pk == deputy.pk else "title")

    site({"products": products(get_serializer_class=get_serializer_class)})
    call = ask(alice, "destroy", tea)
    assert [yes_after(restock, deputy, call).status_code for _ in range(4)] == [409, 409, 409, 200]


def test_the_rest_of_a_card_stays_covered_beside_a_value_that_keeps_changing(site, tea, alice):
    site({"products": products()})
    call = ask(alice, "destroy", tea)
    for _ in range(3):
        again = yes_after(restock, alice, call).json()
    assert ("Stock", "(keeps changing)") in lines(again, "details")
    Product.objects.update(title="Matcha")
    assert answer(alice, call["recordId"], version=again["version"]).status_code == 409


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
