"""Tenants in shared tables, named by a header and kept in a thread-local."""

import pytest
from asgiref.sync import sync_to_async
from django.urls import include, path

from kizuna_tools import Event
from kizuna_tools.models import ToolCall
from kizuna_tools.streams import ToolStreamView
from tests.streams.test_socket import opened, token
from tests.support.calls import call, effects, run, stream
from tests.tenants.thread_local import local

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db(transaction=True)]


class TenantView(ToolStreamView):
    events = {"tenant": None}

    def stream(self, data, tools):
        yield Event("tenant", {"name": local.tenant})


urlpatterns = [path("tenant/", TenantView.as_view()), path("", include("tests.project.urls"))]

ACME, OTHER = {"X-Tenant": "acme"}, {"X-Tenant": "other"}


@pytest.fixture(autouse=True)
def tenants(settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "tests.tenants.thread_local.middleware"]
    settings.KIZUNA_TOOLS = {"TENANT": "tests.tenants.thread_local.current"}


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


@pytest.mark.parametrize("name", ["x" * 300, "a\x00b", "\udc80"], ids=["long", "NUL", "surrogate"])
def test_a_name_that_no_column_holds_is_still_a_tenant_of_its_own(alice, name):
    record_id = run(alice.api, "jobs.gated", {}, headers={"X-Tenant": name}).json()["recordId"]
    stored = ToolCall.objects.get().tenant
    assert len(stored) <= 255
    assert stored.isprintable()
    statuses = [
        alice.api.get(f"/tools/calls/{record_id}/", headers={"X-Tenant": each}).status_code
        for each in (name, name + "y", stored)
    ]
    assert statuses == [200, 404, 404]


async def test_a_socket_hears_of_its_own_tenants_calls_only(alice):
    handshake = {"host": "testserver"} | token(alice)
    async with opened(handshake | ACME) as socket, opened(handshake | OTHER) as other:
        asked = await sync_to_async(run)(alice.api, "jobs.gated", {}, headers=ACME)
        assert (await socket.read())["data"]["recordId"] == asked.json()["recordId"]
        assert await other.receive_nothing(0.3)
