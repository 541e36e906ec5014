from decimal import Decimal

import pytest
from django.contrib import admin
from django.urls import include, path
from rest_framework.routers import SimpleRouter

from kizuna_tools import expose
from tests.catalog.conftest import serve  # noqa: F401
from tests.shop.models import Product
from tests.support.declared import declarations  # noqa: F401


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
