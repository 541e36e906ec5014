"""A hidden field cannot be worked out by filtering, ordering or searching."""

import json
from base64 import b64encode
from urllib.parse import parse_qsl, urlsplit

import django_filters
import pytest
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views.decorators.cache import cache_page
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import filters, pagination, serializers, viewsets
from rest_framework.decorators import action

from kizuna_tools import expose, tool
from kizuna_tools.testing import call_tool
from tests.catalog.conftest import serve  # noqa: F401
from tests.catalog.views import definitions, routed
from tests.project.models import Note
from tests.support.declared import declarations  # noqa: F401


class NoteFilter(django_filters.FilterSet):
    says = django_filters.CharFilter("text", "startswith")
    between = django_filters.RangeFilter("text")
    coded = django_filters.CharFilter(method=lambda notes, name, value: notes.filter(text__gte=value))
    hash = django_filters.CharFilter("owner__password", "startswith")
    o = django_filters.OrderingFilter(fields={"text": "words", "id": "id"})

    class Meta:
        model = Note
        fields = {"text": ["exact", "gte"], "pinned": ["exact"], "owner__username": ["exact"]}


class NoteSerializer(serializers.ModelSerializer):
    wording = serializers.CharField(source="text")

    class Meta:
        model = Note
        fields = ["id", "text", "wording", "pinned"]


class Notes(viewsets.ReadOnlyModelViewSet):
    queryset, serializer_class = Note.objects.order_by("id"), NoteSerializer
    filter_backends = [DjangoFilterBackend, filters.OrderingFilter, filters.SearchFilter]
    filterset_class, search_fields, pagination_class = NoteFilter, ["owner__username", "^text"], None

    def get_queryset(self):
        notes, query = super().get_queryset(), self.request.query_params
        if "after" in query:
            notes = notes.filter(pk__in=Note.objects.filter(text__gt=query["after"]))
        return notes.order_by("-text") if query.get("view") == "z-a" else notes


@pytest.fixture
def notes(serve, alice):  # noqa: F811
    Note.objects.bulk_create([Note(owner=alice, text=text, pinned=text == "b") for text in "abc"])

    def exposing(attributes=None, **options):
        serve(routed(expose(**options)(type("Notes", (Notes,), attributes or {}))))
        return lambda query, action="list", **input: call_tool(
            f"things.{action}", {"query": query, **input}, user=alice
        )

    return exposing


BY_TEXT = [
    {"text": "b"},
    {"text__gte": "b"},
    {"says": "b"},
    {"between_min": 1},
    {"coded": "b"},
    {"after": "b"},
    {"view": "z-a"},
    {"ordering": "pinned,-text"},
    {"ordering": ["-text"]},
    {"o": ["-words"]},
    {"search": "b"},
]


@pytest.mark.parametrize("query", BY_TEXT, ids=str)
@pytest.mark.parametrize("name", ["text", "wording"])
def test_every_way_to_filter_by_a_hidden_field_is_refused_with_its_name(notes, query, name):
    result = notes(hide=[name], allow_unknown=True)(query)
    assert result.status == 400
    assert f"“{name}”, which is hidden" in result.content


def test_the_same_filters_work_when_nothing_is_hidden(notes):
    read = notes()
    assert [query for query in BY_TEXT if read(query).status != 200] == []


@pytest.mark.parametrize("query", [{"text__regex": "b"}, {"filter[text]": "b"}, {"query": "{alias: text}"}])
def test_a_redacted_field_cannot_be_named_in_an_undeclared_parameter(notes, query):
    assert "“text”, which is hidden" in notes(redact=["text"], allow_unknown=True)(query).content


def test_one_object_cannot_be_tested_with_a_filter_of_its_list(notes):
    result = notes(hide=["text"])({"says": "b"}, "retrieve", params={"id": Note.objects.first().pk})
    assert "“text”, which is hidden" in result.content


def test_a_secret_of_a_related_model_needs_no_option_and_reveal_opts_out(notes):
    assert "“password”, which is hidden" in notes()({"hash": "md5"}).content
    assert notes(reveal=["password"])({"hash": "md5"}).status == 200


def test_the_schema_offers_only_what_is_not_hidden(notes, alice):
    notes(hide=["text"])
    offered = definitions(alice)["things.list"].input_schema["properties"]["query"]["properties"]
    assert offered.keys() == {"pinned", "owner__username", "ordering", "o", "coded", "after", "view"}
    assert "words" not in json.dumps(offered["o"]).lower()


def test_other_filters_work_and_make_no_extra_query(notes):
    def queries(read):
        query = {"pinned": True, "owner__username": "alice", "ordering": "-id"}
        read(query)
        with CaptureQueriesContext(connection) as made:
            assert len(read(query).body) == 1
        return len(made)

    assert queries(notes(hide=["text"])) == queries(notes(reveal=["password"]))


def test_a_view_may_itself_use_a_hidden_field(notes):
    read = notes({"queryset": Note.objects.filter(text__gte="b").order_by("text")}, hide=["text"])
    assert [row["text"] for row in read({"pinned": False}).body] == ["c"]
    assert read({"coded": "c"}).status == 400


def test_a_refused_filter_leaves_no_response_in_a_cache(notes):
    cache.clear()
    cached = method_decorator(cache_page(60))(lambda self, request: Notes.list(self, request))
    read = notes({"list": cached}, hide=["text"])
    assert [read({"coded": "b"}).status for _ in range(2)] == [400, 400]


def test_paging_works_with_a_page_token(notes):
    class Pages(pagination.CursorPagination):
        page_size, ordering, cursor_query_param = 2, "id", "page_token"

        def get_paginated_response(self, data):
            response = super().get_paginated_response(data)
            response.data["nextPageToken"] = (self.get_next_link() or "").partition("page_token=")[2]
            return response

    read = notes({"pagination_class": Pages, "filter_backends": []}, hide=["text"])
    token = json.loads(read({}).content)["body"]["nextPageToken"].replace("%3D", "=")
    assert [row["text"] for row in read({"page_token": token}).body["results"]] == ["c"]


def test_the_check_of_a_write_cannot_be_used_to_test_a_hidden_field(notes):
    write = notes({"destroy": viewsets.ModelViewSet.destroy}, hide=["text"])
    params = {"id": Note.objects.get(text="b").pk}
    assert [write({"coded": value}, "destroy", params=params).status for value in "ac"] == [400, 400]
    assert write({"pinned": True}, "destroy", params=params).state == "needs-approval"


def reading(find):
    """A view whose rows are what `find` makes of all notes and the request's input."""
    return {
        "filter_backends": [],
        "get_queryset": lambda view: find(Note.objects.all(), {**view.request.GET.dict(), **view.kwargs}),
    }


@pytest.mark.parametrize("convert", [str, str.lower])
def test_a_filter_that_has_a_default_value_is_refused(notes, convert):
    view = reading(lambda notes, given: notes.filter(text__gte=convert(given.get("least", "a"))))
    read = notes(view, hide=["text"], allow_unknown=True)
    assert [read(query).status for query in ({"least": "B"}, {"other": 1}, {"least": "C"})] == [400, 200, 400]


def test_a_view_may_compare_a_hidden_field_with_the_clock(notes):
    view = reading(lambda notes, given: notes.filter(owner__date_joined__lte=timezone.now()))
    assert len(notes(view, hide=["date_joined"], allow_unknown=True)({"other": 1}).body) == 3


@pytest.mark.parametrize(("lookup", "status"), [("gte", 400), ("startswith", 400), ("exact", 200)])
def test_a_value_of_the_path_may_only_match_a_hidden_field_exactly(notes, lookup, status):
    @action(detail=False, url_path=r"with/(?P<word>\w+)")
    def having(self, request, word):
        return self.list(request)

    view = reading(lambda notes, given: notes.filter(**{f"text__{lookup}": given.get("word", "")}))
    read = notes({**view, "having": tool(having)}, hide=["text"])
    assert read({}, "having", params={"word": "b"}).status == status


@pytest.mark.parametrize(
    ("find", "options", "status"),
    [
        (lambda notes, code: notes.filter(owner__password=code), {}, 200),
        (lambda notes, code: notes.exclude(owner__password=""), {}, 200),
        (lambda notes, code: notes.filter(owner__password__gte=code), {}, 400),
        (lambda notes, code: notes.filter(owner__password__in=[code, "b"]), {}, 400),
        (lambda notes, code: notes.filter(text=code), {"redact": ["text"]}, 400),
        (lambda notes, code: notes.filter(owner__email=code), {"hide": ["owner.email"]}, 400),
    ],
)
def test_only_a_field_that_is_secret_by_its_name_may_be_matched_exactly(notes, find, options, status):
    view = reading(lambda notes, given: find(notes, given["code"]) if "code" in given else notes)
    assert notes(view, allow_unknown=True, **options)({"code": "a"}).status == status


def test_a_cursor_on_a_hidden_field_can_be_followed_but_not_read_or_forged(notes):
    class Pages(pagination.CursorPagination):
        page_size, ordering = 1, "-text"

    def cursor(result, link):
        return dict(parse_qsl(urlsplit(json.loads(result.content)["body"][link]).query))

    read = notes({"pagination_class": Pages, "filter_backends": []}, hide=["text"])
    first = read({})
    second = read(cursor(first, "next"))
    pages = [first, second, read(cursor(second, "next")), read(cursor(second, "previous"))]
    assert [page.body["results"][0]["text"] for page in pages] == ["c", "b", "a", "c"]
    plain = b64encode(b"p=c").decode()
    assert plain not in first.content
    assert [read({"cursor": forged}).status for forged in (plain, "é")] == [400, 400]
    assert read({**cursor(first, "next"), "after": "c"}).status == 400
