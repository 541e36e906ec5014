"""A tool's request shares nothing that middleware set up for the request that carries it."""

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import AsyncClient

from kizuna_tools import read_tool_calls
from kizuna_tools.models import ToolCall
from tests.project.models import Note
from tests.runtime import site
from tests.support.calls import answer, ask, call, effects, run, stream

pytestmark = pytest.mark.urls("tests.runtime.site")


@pytest.fixture
def use(settings):
    def add(name):
        settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"tests.runtime.site.{name}"]

    return add


@pytest.fixture(params=["db", "transactional_db"], ids=["in a transaction", "on threads"])
def either(request):
    request.getfixturevalue(request.param)


def test_middleware_may_delete_its_thread_local(either, use, alice):
    use("current_request")
    reply = answer(alice, ask(alice, "notes.create", {"text": "Once"}))
    assert (reply.status_code, reply.json()["status"]) == (200, 201)
    assert read_tool_calls(stream(alice, steps=[call("jobs.plain")]))[0]["state"] == "done"
    assert (Note.objects.count(), effects()) == (1, ["job"])


@pytest.mark.parametrize("path", ["/sync/", "/async/"])
def test_a_tool_sees_variables_from_outside_django_and_none_from_middleware(either, use, alice, path):
    use("elevate")
    token = site.outside.set("trace")
    try:
        through_api = run(alice.api, "site.variables").json()["body"]
        through_stream = stream(alice, path, steps=[call("site.variables")])[1].data["output"]
        in_stream = stream(alice, "/variables/")[0].data
    finally:
        site.outside.reset(token)
    assert through_api == through_stream == {"elevated": False, "outside": "trace"}
    assert in_stream == {"elevated": True, "outside": "trace"}


def test_the_same_holds_under_asgi(transactional_db, use, alice):
    use("elevate")
    use("current_request")
    headers = {"Authorization": f"Token {alice.token}"}
    response = async_to_sync(AsyncClient().post)(
        "/tools/run/site.variables/", {}, content_type="application/json", headers=headers
    )
    assert response.json()["body"] == {"elevated": False, "outside": None}


def test_a_rollback_by_middleware_does_not_erase_a_claim(transactional_db, use, alice):
    use("roll_back")
    record_id = ask(alice)
    assert [answer(alice, record_id).status_code for _ in range(2)] == [200, 409]
    assert (ToolCall.objects.get().state, effects()) == ("done", ["job"])


def test_a_transaction_that_is_older_than_the_request_is_not_committed(transactional_db, use, alice):
    use("current_request")
    with transaction.atomic():
        assert run(alice.api, "jobs.plain", {}).status_code == 200
        transaction.set_rollback(True)
    assert effects() == []
