"""What a card says, and to whom."""

from decimal import Decimal

import pytest
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.contrib.auth.decorators import permission_required
from django.contrib.auth.models import Group, Permission
from django.core.cache import cache
from django.db.models import F
from django.urls import include, path
from django.utils import timezone, translation
from django.utils.decorators import method_decorator
from django.views.decorators.cache import cache_page
from drf_spectacular.utils import extend_schema, inline_serializer
from oauth2_provider.models import Application
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.generics import RetrieveUpdateAPIView
from rest_framework.permissions import IsAuthenticated
from rest_framework.renderers import JSONRenderer
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.throttling import UserRateThrottle

from kizuna_tools import expose, tool
from tests.catalog.conftest import serve  # noqa: F401
from tests.project.models import Note
from tests.shop import api
from tests.shop.models import Product, Review
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import example, execute
from tests.support.forms import ADMIN, Visitor

User = get_user_model()


def serializer(model, fields, **declared):
    meta = type("Meta", (), {"model": model, "fields": fields.split()})
    return type(f"{model.__name__}Serializer", (serializers.ModelSerializer,), {"Meta": meta, **declared})


def viewset(of, base=viewsets.ModelViewSet, **members):
    defaults = {"queryset": of.Meta.model.objects.all(), "permission_classes": [IsAuthenticated]}
    return type("Things", (base,), {"serializer_class": of, **defaults, **members})


def products(**members):
    return viewset(api.ProductSerializer, **members)


def own(self):
    return self.queryset.filter(owner=self.request.user)


@pytest.fixture
def site(serve):  # noqa: F811
    """Route viewsets by prefix. The first is the tool `it`, whose writes wait."""

    def make(views, *patterns, **options):
        router = SimpleRouter()
        for number, (prefix, view) in enumerate(views.items()):
            router.register(prefix, view, basename=f"other{number}" if number else "it")
            if not number:
                expose(view, approve_writes=True, **options)
        ours = [path("tools/", include("kizuna_tools.urls")), path("admin/", admin.site.urls)]
        serve(*patterns, *router.urls, *ours)

    return make


@pytest.fixture
def tea(alice):
    return Product.objects.create(slug="tea", title="Sencha", price=Decimal("4.5"), owner=alice)


def ask(person, action, target=None, body=None, headers=None, **params):
    params = {**params, **({"id": target.pk} if target else {})}
    input = {"params": params, **({} if body is None else {"body": body})}
    response = person.api.post(f"/tools/run/it.{action}/", input, headers=headers)
    assert response.status_code == 202, response.content
    return response.json()


def lines(call, part="fields"):
    return [tuple(filter(None, line.values())) for line in call["preview"].get(part, ())]


def opened(person, call, **headers):
    return person.api.get(f"/tools/calls/{call['recordId']}/", headers=headers).json()


def everything_shown(person, call):
    User.objects.filter(pk=person.pk).update(is_staff=True)
    browser, id = Visitor(person), call["recordId"]
    urls = ["/tools/calls/", f"/tools/calls/{id}/", "/tools/approvals/", f"/tools/approvals/{id}/"]
    urls += [f"{ADMIN}approval/?show=all", f"{ADMIN}approval/{id}/change/", f"{ADMIN}toolcall/{id}/change/"]
    responses = [browser.get(url, headers={"Accept": "application/json, */*"}) for url in urls]
    assert all(id in response.text or id in url for url, response in zip(urls, responses, strict=True))
    assert {response.status_code for response in responses} == {200}
    return "".join(response.text for response in responses)


# Who may read what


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


# Names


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


# Values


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


def test_money_has_its_currency(site, tea, alice):
    of = serializer(Product, "title price stock currency", currency=serializers.CharField(default="EUR"))
    site({"products": viewset(of)})
    call = ask(alice, "partial_update", tea, {"price": 9, "stock": 2, "currency": "JPY"})
    assert lines(call)[:2] == [("Price", "9.00\xa0JPY", "4.50\xa0EUR"), ("Stock", "2", "0")]


def test_a_text_in_several_languages(site, alice):
    site({"products": viewset(serializer(Product, "name", name=serializers.JSONField()))})
    call = ask(alice, "create", body={"name": {"en": "Tea", "de": "Tee"}})
    assert lines(call) == [("Name › English", "Tea"), ("Name › German", "Tee")]


@pytest.mark.parametrize(
    ("held", "sent", "expected"),
    [
        (
            {"en": "Tea", "de": "Tee"},
            {"en": "Chai"},
            [("It › English", "Chai", "Tea"), ("It › German", "(left out)", "Tee")],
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


# Lines of the developer's own


@pytest.mark.parametrize(
    "written",
    [{"Takes": 3, "Who": "alice"}, [("Takes", 3), {"label": "Who", "value": "alice"}]],
)
def test_a_preview_function_writes_the_lines(site, tea, alice, written):
    site({"products": products()}, preview=lambda request, input: written)
    call = ask(alice, "destroy", tea)
    assert (call["preview"]["subject"], lines(call)) == ("Sencha", [("Takes", "3"), ("Who", "alice")])


def test_the_manuals_preview_function_and_a_yes_after_its_lines_have_changed(serve, alice):  # noqa: F811
    names = {"Note": Note, "NoteSerializer": serializer(Note, "text"), "Response": Response}
    made = execute(example("previews.md", "what_it_clears"), viewsets=viewsets, action=action, **names)
    router = SimpleRouter()
    router.register("notes", made["NoteViewSet"], basename="it")
    serve(*router.urls, path("tools/", include("kizuna_tools.urls")))
    call = ask(alice, "clear")
    assert lines(call) == [("Notes to delete", "0"), ("Pinned notes are kept.",)]
    Note.objects.create(owner=alice, text="New")
    said = {"approved": True, "version": call["version"]}
    again = alice.api.post(f"/tools/calls/{call['recordId']}/answer/", said)
    assert (again.status_code, lines(again.json())[0]) == (409, ("Notes to delete", "1"))


def test_a_preview_function_is_called_for_each_reader(site, tea, alice, person):
    site(
        {"products": products()},
        approvers="shop.change_product",
        preview=lambda request, input: str(request.user),
    )
    manager = person("manager", permissions=["shop.change_product"])
    assert lines(opened(manager, ask(alice, "destroy", tea))) == [("manager",)]


def test_a_preview_function_that_fails_is_logged_and_leaves_the_usual_lines(site, tea, alice, caplog):
    site({"products": products()}, preview=lambda request, input: input["missing"])
    assert lines(ask(alice, "partial_update", tea, {"stock": 1})) == [("Stock", "1", "0")]
    assert "preview of it.partial_update raised KeyError" in caplog.text


# What a yes covers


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
