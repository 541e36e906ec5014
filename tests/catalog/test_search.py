"""`BoundToolset.search`, on an API that has nothing in common with those that it was tuned on."""

import pytest
from django.test import RequestFactory
from django.urls import include, path
from django.utils import translation
from django.utils.translation import gettext_lazy
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.routers import SimpleRouter

from kizuna_tools import Toolset, expose, tool

THINGS = {
    "books": "title isbn",
    "book-copies": "barcode shelf",
    "book-categories": "name",
    "library-branches": "name address",
    "loans": "due",
    "members": "name telephone",
    "web-hooks": "url",
    "図書館の利用者": "name",
}


class Loans(viewsets.ModelViewSet):
    @action(detail=True, methods=["post"])
    def renew(self, request, pk):
        """Push back the date on which it is due.

        The rest of this text is no part of a summary.
        """

    @tool(title=gettext_lazy("Password reset"))
    @action(detail=False, methods=["post"])
    def forgot(self, request):
        pass


@pytest.fixture
def search(serve):
    router = SimpleRouter()
    for prefix, names in THINGS.items():
        fields = {name: serializers.CharField() for name in names.split()}
        members = {"serializer_class": type("Thing", (serializers.Serializer,), fields)}
        view = type("Things", (Loans if prefix == "loans" else viewsets.ModelViewSet,), members)
        router.register(prefix, expose(group=prefix.replace("-", "_"))(view), basename=prefix)
    serve(path("", include(router.urls)))

    def find(text, *selectors, **options):
        return Toolset(*selectors or "*").bind(RequestFactory().get("/")).search(text, **options)

    return find


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("Which books do we have?", "books.list"),
        ("Add a book", "books.create"),
        ("Add two copies of that book", "book_copies.create"),
        ("Get rid of the poetry category", "book_categories.destroy"),
        ("How do I delete a member?", "members.destroy"),
        ("Show the details of loan 12", "loans.retrieve"),
        ("Change Ann's telephone", "members.partial_update"),
        ("Renew my loan", "loans.renew"),
        ("set up a webhook", "web_hooks.create"),
        ("LIST BRANCHES", "library_branches.list"),
        ("list ｂｏｏｋｓ", "books.list"),
        ("list the mémbers", "members.list"),
        ("list membres", "members.list"),
        ("list the memebrs with this loan", "members.list"),
        ("Which people do we have?", "members.list"),
        ("Open a new office", "library_branches.create"),
        ("Postpone the loan", "loans.renew"),
        ("Show the loans of member 4", "loans.list"),
        ("members_update", "members.update"),
        (" book_copies.retrieve ", "book_copies.retrieve"),
        ("利用者を見る", "図書館の利用者.list"),
    ],
)
def test_the_right_tool_comes_first(search, text, key):
    assert search(text)[0].key == key


def test_a_hit_is_a_short_summary(search):
    (found,) = search("renew", limit=1)
    assert (found.name, found["title"], found.writes) == ("loans_renew", "Renew", True)
    assert found.description == "Push back the date on which it is due."


def test_one_kind_of_object_does_not_fill_the_list(search):
    assert "book_copies.destroy" in [found.key for found in search("delete a book", limit=3)]


def test_only_the_toolset_is_searched_however_small(search):
    assert {found.key.partition(".")[0] for found in search("list books and loans", "loans")} == {"loans"}
    assert [found.key for found in search("books", "books.list")] == ["books.list"]


def test_titles_are_found_in_the_reader_s_language(search):
    assert search("zurücksetzen") == []
    with translation.override("de"):
        assert search("zurücksetzen")[0].key == "loans.forgot"


@pytest.mark.parametrize(
    "text", ["", "the", "zebra", '"', "* NOT (", "\0\ud800", "ﾞ ² ·", "x" * 100_000], ids=range(8)
)
def test_text_that_names_nothing_finds_nothing(search, text):
    assert search(text) == []


def test_operators_are_only_words(search):
    assert search('list NEAR("books" *) AND -title: ^')[0].key == "books.list"
