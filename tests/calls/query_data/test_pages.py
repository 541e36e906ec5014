"""A table is every page of a read, or an error."""

import time

import pytest
from django.core.cache import cache
from rest_framework import throttling
from rest_framework.response import Response

from kizuna_tools.calls.builtin.query_data import pages
from kizuna_tools.models import ToolCall
from tests.calls.query_data.views import Cursors, Links, Numbers, Offsets, answering, envelope, listed, stock
from tests.shop.models import Product

pytestmark = pytest.mark.slow  # Each query starts a process.

TOTALS = "select count(*), sum(price), sum(stock) from t"
PAGINATORS = {
    "numbers": Numbers,
    "offsets": Offsets,
    "cursors": Cursors,
    "links": Links,
    "none": None,
    "nested links": envelope(lambda self, data: {"links": {"next": self.get_next_link()}, "data": data}),
    "only a total": envelope(
        lambda self, data: {"total": self.page.paginator.count, "page": 1, "items": data}
    ),
    "only rows": envelope(lambda self, data: data),
}


@pytest.mark.parametrize("paginator", PAGINATORS.values(), ids=PAGINATORS)
def test_every_page_is_read_and_money_adds_up_exactly(site, paginator):
    stock(30)
    site(listed(paginator))
    assert site.query(TOTALS)["rows"] == [[30, 3, 435]]


def test_each_page_is_requested_as_the_person_with_the_filters(site, alice, settings):
    settings.KIZUNA_TOOLS = {"RECORD_READS": True}
    stock(30)
    Product.objects.filter(stock__lt=5).update(is_active=False)
    seen = []
    site(listed(before=lambda request: seen.append((request.user, request.GET.get("is_active")))))
    assert site.rows("select count(*) from t", query={"is_active": True}) == [[25]]
    assert set(seen) == {(alice, "true")}
    assert ToolCall.objects.filter(key="things.list", state="done").count() == len(seen)


def test_larger_pages_are_asked_for_where_the_view_allows_it(site):
    stock(30)
    seen = []
    site(listed(type("Sized", (Numbers,), {"page_size_query_param": "size"}), before=seen.append))
    body = site.query("select count(*) from t", query={"size": 2})
    assert (body["rows"], len(seen)) == ([[30]], 1)
    assert body["notes"] == ["All 30 rows were read. This input does not limit them: size."]


def test_an_empty_list_has_the_columns_of_its_schema(site):
    site(listed())
    assert site.rows(TOTALS) == [[0, None, None]]
    site(answering([]))
    assert site.rows("select count(*) from t") == [[0]]


@pytest.mark.parametrize("paginator", [Numbers, Links])
def test_a_start_after_the_first_page_is_refused(site, paginator):
    stock(30)
    site(listed(paginator))
    assert "starts after the first page" in site.error(TOTALS, query={"page": 2})


def add(slug="new"):
    Product.objects.create(slug=slug, stock=1000)


def remove(at=0):
    Product.objects.all()[at].delete()


CHANGES = {
    "a row goes": remove,
    "a row goes as another comes": lambda: (remove(12), add()),
    "a row moves": lambda: Product.objects.filter(stock=3).update(id=10**6),
}


def on_third_page(change):
    done = []

    def before(request):
        if not done and (request.GET.get("page") == "3" or request.GET.get("offset") in ("18", "20")):
            done.append(change())

    return before


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize(
    ("paginator", "checked"), [(Numbers, 1000), (Links, 1000), (Numbers, 0), (Offsets, 0)]
)
def test_rows_that_shift_are_read_again(site, monkeypatch, paginator, checked, change):
    monkeypatch.setattr(pages, "CHECKED_ROWS", checked)
    stock(45)
    site(listed(paginator, before=on_third_page(change)))
    [[ids]] = site.rows("select list(id order by id) from t")
    assert ids == list(Product.objects.values_list("id", flat=True))


@pytest.mark.parametrize("wrap", [None, lambda self, data: Response(data)], ids=["links", "only rows"])
def test_offsets_notice_a_shift_that_leaves_both_ends_and_the_count_alone(site, monkeypatch, wrap):
    monkeypatch.setattr(pages, "CHECKED_ROWS", 0)
    stock(60)
    free = Product.objects.get(stock=35).pk
    Product.objects.filter(pk=free).delete()
    change = on_third_page(lambda: (remove(12), Product.objects.create(pk=free, slug="new")))
    site(listed(type("Own", (Offsets,), {"get_paginated_response": wrap} if wrap else {}), before=change))
    [[ids]] = site.rows("select list(id order by id) from t")
    assert ids == list(Product.objects.values_list("id", flat=True))


@pytest.mark.parametrize(("count", "offsets"), [(10, [0]), (19, [0, 9]), (20, [0, 9, 18])])
def test_offsets_overlap_by_a_row_and_no_page_is_read_twice(site, count, offsets):
    stock(count)
    seen = []
    site(listed(Offsets, before=lambda request: seen.append(int(request.GET.get("offset", 0)))))
    assert (site.rows("select count(*) from t"), seen) == ([[count]], offsets)


def test_a_row_that_moves_ahead_of_a_cursor_is_not_lost(site):
    stock(30)
    before = lambda request: "cursor" in request.GET and Product.objects.filter(stock=0).update(stock=100)  # noqa: E731
    site(listed(type("Newest", (Cursors,), {"ordering": "-stock"}), before=before, filter_backends=[]))
    assert site.rows("select count(*), max(stock) from t") == [[30, 100]]


def test_rows_that_keep_shifting_are_an_error(site):
    stock(45)
    site(listed(before=lambda request: remove()))
    assert "changed between pages" in site.error(TOTALS)


@pytest.mark.parametrize(
    ("beside", "says"),
    [
        ({"next": "http://testserver/secrets/?page=2"}, "leads away from this tool"),
        ({"next": "http://other.example/?page=2"}, "leads away from this tool"),
        ({"next": "http://testserver/things/?a=1"}, "leads back"),
        ({"has_more": True}, "no link"),
        ({"count": 7, "next": None}, "has 7 rows, and its pages gave 1"),
        ({"count": 100_001, "next": "?page=2"}, "100,000 rows"),
    ],
)
def test_a_list_that_cannot_be_read_whole_is_an_error(site, beside, says):
    site(answering({"results": [{"n": 1}], **beside}))
    assert says in site.error("select count(*) from t")


def test_a_link_on_another_host_gives_only_its_query(site):
    def respond(request):
        link = None if request.GET.get("after") else "https://proxy.example/things/?after=x"
        return {"next": link, "results": [{"host": request.get_host()}]}

    site(answering(respond))
    assert site.rows("select host from t") == [["testserver"], ["testserver"]]


def test_pages_without_end_stop_at_the_limit(site, monkeypatch):
    monkeypatch.setattr(pages, "MAX_PAGES", 20)
    site(answering(lambda request: {"next": f"?n=x{request.GET.get('n', '')}", "results": [{"a": 1}]}))
    assert "20 pages" in site.error("select 1")


def test_a_page_that_fails_fails_the_query(site):
    stock(30)
    site(listed(before=lambda request: request.GET.get("page") == "2" and 1 / 0))
    assert "The server failed" in site.error(TOTALS)


def throttled(rate):
    cache.clear()
    return listed(throttle_classes=[type("Rate", (throttling.UserRateThrottle,), {"rate": rate})])


def test_a_short_throttle_is_waited_for_and_a_long_one_is_reported(site):
    stock(15)
    site(throttled("2/s"))
    assert site.rows("select count(*) from t") == [[15]]
    site(throttled("1/day"))
    start = time.monotonic()
    assert "throttled for 86400 seconds" in site.error(TOTALS)
    assert time.monotonic() - start < 30
