"""Tenants by host, path or header, each through django-tenants' own middleware."""

import reversion
from django.contrib.auth import get_user_model
from django.urls import include, path
from django_tenants.middleware import TenantMainMiddleware, TenantSubfolderMiddleware
from django_tenants.utils import tenant_context
from rest_framework.authtoken.models import Token

from kizuna_tools import Event, Toolset
from kizuna_tools.assistant import Assistant
from kizuna_tools.mcp import MCPView
from kizuna_tools.streams import ToolStreamView
from tests.project.models import Note
from tests.tenants.customers.models import Customer, Domain

reversion.register(Note)


class ByHeader(TenantMainMiddleware):
    @staticmethod
    def hostname_from_request(request):
        return request.headers["X-Tenant"]


def choose_tenant(get_response):
    by_host, by_path, by_header = (
        kind(get_response) for kind in (TenantMainMiddleware, TenantSubfolderMiddleware, ByHeader)
    )

    def middleware(request):
        if request.path.startswith("/customers/"):
            return by_path(request)
        return (by_header if "X-Tenant" in request.headers else by_host)(request)

    return middleware


def seed():
    """In each tenant, a person with the same id, whose token is the tenant's name."""
    for name in ("acme", "other"):
        customer = Customer(schema_name=name)
        customer.save(verbosity=0)
        for domain in (name, f"{name}.example.com"):
            Domain.objects.create(tenant=customer, domain=domain)
        with tenant_context(customer):
            user = get_user_model().objects.create_superuser(name, password="sample-password")
            Token.objects.create(user=user, key=name)
            Note.objects.create(owner=user, text=f"Only at {name}")


class FirstNoteView(ToolStreamView):
    events = {"note": None}

    async def stream(self, data, tools):
        yield Event("note", {"text": (await Note.objects.order_by("pk").afirst()).text})


helper = Assistant(
    name="tenants",
    toolset=Toolset("notes"),
    system=lambda request: Note.objects.order_by("pk").first().text,
)

urlpatterns = [
    path("mcp/", MCPView.as_view()),
    path("assistant/", helper.urls),
    path("first/", FirstNoteView.as_view()),
    path("", include("tests.project.urls")),
]
