"""Ordinary requests, sent by HTTP and as tool calls, which must give the same status, body and database.

An entry point joins with one test, which needs `django_db(transaction=True)`:

    def test_calls_through_my_entry_point_match_http(person):
        assert differences(my_entry_point, person) == {}

`my_entry_point(name, input, headers)` makes one call with those request headers and returns `(status, body)`.
The URLconf, `tests.catalog.parity_site`, has `/tools/`, `/mcp` and a stream at `/outcome/`.
"""

from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.core.cache import cache
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management.color import no_style
from django.db import connection
from django.test import override_settings
from rest_framework.test import APIClient

from tests.shop.models import Product, Review

SITE = "tests.catalog.parity_site"


@dataclass(frozen=True)
class Case:
    about: str
    status: int
    """What HTTP answers, so that a case cannot pass by failing both ways."""
    request: str
    """The method, and the address under /api/products/."""
    action: str
    input: dict[str, Any] = field(default_factory=dict)
    who: str = "alice"
    headers: dict[str, str] = field(default_factory=dict)
    form: Any = None
    """Makes the multipart data that HTTP sends in place of the input's body."""
    times: int = 1


def _at(slug, **parts):
    return {"params": {"slug": slug}, **parts}


def _query(**filters):
    return {"query": filters}


_NEW = {"slug": "jam", "title": "Jam", "price": 9.5}

CASES = (
    Case("a paged list", 200, "GET ", "list"),
    Case("a second page", 200, "GET ?page=2", "list", _query(page=2)),
    Case("a page past the end", 404, "GET ?page=9", "list", _query(page=9)),
    Case("a false filter", 200, "GET ?is_active=false", "list", _query(is_active=False)),
    Case("a zero filter", 200, "GET ?stock=0", "list", _query(stock=0)),
    Case("a comma filter", 200, "GET ?ids=1%2C3", "list", _query(ids=[1, 3])),
    Case("a repeated filter", 200, "GET ?colour=red&colour=b", "list", _query(colour=["red", "b"])),
    Case("an invalid filter", 400, "GET ?colour=green", "list", _query(colour=["green"])),
    Case("a search", 200, "GET ?search=%26+milk", "list", _query(search="& milk")),
    Case("an ordering", 200, "GET ?ordering=-price", "list", _query(ordering="-price")),
    Case("a look-up by slug", 200, "GET caf%C3%A9/", "retrieve", _at("café")),
    Case("a row outside the queryset", 404, "GET draft/", "retrieve", _at("draft")),
    Case("a create, with its on-commit hook", 201, "POST ", "create", {"body": _NEW}),
    Case("a create with read-only fields", 201, "POST ", "create", {"body": {**_NEW, "id": 77}}),
    Case("a missing field", 400, "POST ", "create", {"body": {"slug": "jam"}}),
    Case("a unique clash", 400, "POST ", "create", {"body": {**_NEW, "slug": "tea"}}),
    Case("errors in German", 400, "POST ", "create", {"body": {}}, headers={"Accept-Language": "de"}),
    Case("a replacement", 200, "PUT tea/", "update", _at("tea", body=_NEW)),
    Case("a renamed slug", 200, "PATCH tea/", "partial_update", _at("tea", body={"slug": "chai"})),
    Case("a cascading delete", 204, "DELETE tea/", "destroy", _at("tea")),
    Case("an object permission", 403, "DELETE tea/", "destroy", _at("tea"), who="staff"),
    Case("an action's permission, refused", 403, "GET margins/", "margins"),
    Case("an action's permission, held", 200, "GET margins/", "margins", who="staff"),
    Case("a throttle with room", 200, "GET scarce/", "scarce"),
    Case("a spent throttle", 429, "GET scarce/", "scarce", times=2),
    Case("a middleware gate", 423, "GET closed/", "closed"),
    Case(
        "what the view sees",
        200,
        "GET context/",
        "context",
        headers={"X-Tenant": "t", "Accept-Language": "fr"},
    ),
    Case("a CSV response", 200, "GET sheet/", "sheet"),
    Case("a write, then a raised 400", 400, "POST tea/oversell/", "oversell", _at("tea")),
    Case("a write, then a custom exception", 409, "POST tea/reserve/", "reserve", _at("tea")),
    Case("a write, then a returned 400", 400, "POST tea/attempt/", "attempt", _at("tea")),
    Case("a list as the body", 201, "POST reviews/", "reviews", {"body": [{"product": 2, "stars": 3}]}),
    Case(
        "a form-only view",
        200,
        "POST tea/label/",
        "label",
        _at("tea", body={"title": "a&b=é"}),
        form=lambda: {"title": "a&b=é"},
    ),
    Case(
        "an upload",
        200,
        "POST tea/label/",
        "label",
        _at("tea", body={"title": "T", "file": {"name": "é.txt", "text": "hello"}}),
        form=lambda: {"title": "T", "file": SimpleUploadedFile("é.txt", b"hello")},
    ),
)


def differences(entry_point, person, *, group="products"):
    """The cases in which an entry point differs from HTTP. All tools of the group "gated" need approval."""
    people = {"alice": person("alice"), "staff": person("staff", is_staff=True)}
    found = {}
    with override_settings(ROOT_URLCONF=SITE, MIDDLEWARE=[*settings.MIDDLEWARE, f"{SITE}.gate"]):
        for case in CASES:
            headers = {"Authorization": f"Token {people[case.who].token}", **case.headers}
            direct = _outcome(people["alice"], case, _by_http, case, headers)
            assert direct["status"] == case.status, (case.about, direct)
            called = _outcome(
                people["alice"], case, entry_point, f"{group}_{case.action}", case.input, headers
            )
            if called != direct:
                found[case.about] = {
                    part: {"http": direct[part], "entry_point": called[part]}
                    for part in direct
                    if called[part] != direct[part]
                }
    return found


def _outcome(owner, case, send, *arguments):
    _reset(owner)
    status, body = [send(*arguments) for _ in range(case.times)][-1]
    rows = [list(model.objects.values()) for model in (Product, Review)]
    return {"status": status, "body": body, "database": rows}


def _by_http(case, headers):
    method, address = case.request.split(" ")
    send = getattr(APIClient(enforce_csrf_checks=True, headers=headers), method.lower())
    data, format = (case.form(), "multipart") if case.form else (case.input.get("body"), "json")
    response = send(f"/api/products/{address}", data, **({} if method == "GET" else {"format": format}))
    is_json = response.get("Content-Type") == "application/json"
    return response.status_code, response.json() if is_json else response.content.decode() or None


def _reset(owner):
    cache.clear()
    tables = [Review._meta.db_table, Product._meta.db_table]
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), tables, reset_sequences=True))
    tea, *_ = Product.objects.bulk_create(
        [
            Product(owner=owner, slug="tea", title="Tea & milk", price=3, stock=5, colour="red"),
            Product(owner=owner, slug="café", title="Coffee", price=4, stock=0, colour="b"),
            Product(owner=owner, slug="cocoa", title="Cocoa", price=5, stock=2, is_active=False),
            Product(owner=owner, slug="draft", title="Draft"),
        ]
    )
    Review.objects.create(product=tea, stars=4)
