"""Tenants in shared tables, named by a header and kept in a thread-local."""

import threading

import pytest
from asgiref.sync import sync_to_async
from django.urls import include, path

from kizuna_tools import Event
from kizuna_tools.streams import ToolStreamView
from tests.streams.test_socket import opened, token
from tests.support.calls import call, effects, run, stream

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db(transaction=True)]

local = threading.local()


def middleware(get_response):
    def set_tenant(request):
        local.tenant = request.headers["X-Tenant"]
        response = get_response(request)
        del local.tenant
        return response

    return set_tenant


def current(request):
    return local.tenant


class TenantView(ToolStreamView):
    events = {"tenant": None}

    def stream(self, data, tools):
        yield Event("tenant", {"name": local.tenant})


urlpatterns = [path("tenant/", TenantView.as_view()), path("", include("tests.project.urls"))]

ACME, OTHER = {"X-Tenant": "acme"}, {"X-Tenant": "other"}


@pytest.fixture(autouse=True)
def tenants(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.middleware"]
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.current"}


def test_a_streams_own_code_runs_in_the_tenant(alice):
    assert [stream(alice, "/tenant/", headers)[0].data["name"] for headers in (ACME, OTHER)] == [
        "acme",
        "other",
    ]


@pytest.mark.parametrize("view", ["/sync/", "/async/"])
def test_a_call_is_answered_in_its_own_tenant_only(alice, view):
    answer = {"call": stream(alice, view, ACME, steps=[call("jobs.gated")])[0].data, "approved": True}
    assert stream(alice, view, OTHER, answer=answer)[0].data["status"] == 404
    assert effects() == []
    assert stream(alice, view, ACME, answer=answer)[1].name == "tool_result"
    assert effects() == ["job"]


async def test_a_socket_hears_of_its_own_tenants_calls_only(alice):
    handshake = {"host": "testserver"} | token(alice)
    async with opened(handshake | ACME) as socket, opened(handshake | OTHER) as other:
        asked = await sync_to_async(run)(alice.api, "jobs.gated", {}, headers=ACME)
        assert (await socket.read())["data"]["recordId"] == asked.json()["recordId"]
        assert await other.receive_nothing(0.3)
