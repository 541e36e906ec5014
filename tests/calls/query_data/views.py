"""Lists that page in each way, and the rows behind them."""

from decimal import Decimal

from django.urls import path
from rest_framework import pagination
from rest_framework.response import Response
from rest_framework.views import APIView

from kizuna_tools import expose
from tests.catalog.views import products, routed
from tests.shop.models import Product


class Numbers(pagination.PageNumberPagination):
    page_size = 10


class Offsets(pagination.LimitOffsetPagination):
    default_limit = max_limit = 10


class Cursors(pagination.CursorPagination):
    page_size, ordering = 10, "id"


class Links(Numbers):
    def get_paginated_response(self, data):
        links = {"prev": self.get_previous_link(), "next": self.get_next_link()}
        header = ", ".join(f'<{link}>; rel="{rel}"' for rel, link in links.items() if link)
        return Response(data, headers={"Link": header})


def envelope(wrap):
    """A paginator with a response of its own."""
    return type("Own", (Numbers,), {"get_paginated_response": lambda self, data: Response(wrap(self, data))})


def stock(count, price="0.10"):
    rows = (Product(slug=f"p{n}", title=f"P {n}", price=Decimal(price), stock=n) for n in range(count))
    return Product.objects.bulk_create(rows)


def listed(paginator=Numbers, *serializer, options=None, before=None, **attributes):
    """The route of `things_list`. `before` is called with each request for a page."""
    view = products(*serializer, pagination_class=paginator, **attributes)
    if before:
        view.list = lambda self, request: (before(request), super(view, self).list(request))[1]
    return routed(expose(**options or {})(view))


def answering(respond, **options):
    """The route of `things_list`, which answers with this body, or with what this function returns."""

    @expose(**{"key": "things_list", **options})
    class Things(APIView):
        def get(self, request):
            answer = respond(request) if callable(respond) else respond
            return answer if hasattr(answer, "status_code") else Response(answer)

    return path("things/", Things.as_view())
