"""What goes to the broker. `tests/reliability` runs the workers."""

from contextlib import suppress

import pytest
from celery import Celery, current_app
from django.db import transaction
from redis import Redis

from kizuna_tools import tasks
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool
from tests.support.calls import ask, effects, run


@pytest.fixture
def broker(redis, transactional_db):
    earlier = current_app._get_current_object()
    with Celery(broker=f"redis://127.0.0.1:{redis.port}/0") as app, Redis("127.0.0.1", redis.port) as client:
        app.set_default()
        client.flushall()
        yield client
    earlier.set_current()
    earlier.set_default()


def test_without_a_broker_it_runs_in_the_request(alice):
    assert (run(alice.api, "jobs.export").json()["state"], effects()) == ("done", ["job"])


def test_it_is_queued_on_commit(broker, alice):
    with transaction.atomic():
        assert call_tool("jobs.export", user=alice).state == "running"
        assert broker.llen("celery") == 0
    assert (broker.llen("celery"), effects()) == (1, [])


def test_a_rollback_queues_nothing(broker, alice):
    with suppress(LookupError), transaction.atomic():
        assert call_tool("jobs.export", user=alice).record_id
        raise LookupError
    assert (broker.llen("celery"), ToolCall.objects.count()) == (0, 0)


def test_a_call_that_is_bound_to_fail_is_not_queued(broker, person):
    result = run(person("carol", last_name="Banned").api, "jobs.export").json()
    assert (result["state"], result["status"], broker.llen("celery")) == ("failed", 403, 0)


def test_a_token_revoked_in_the_queue_holds_the_call_for_fresh_credentials(broker, alice, client):
    record_id = ask(alice, "jobs.export")
    alice.auth_token.delete()
    tasks.run_call(record_id)
    assert (ToolCall.objects.get().state, effects()) == ("approved", [])

    client.force_login(alice)
    said = client.post(f"/tools/calls/{record_id}/answer/", {"approved": True}, "application/json")
    assert said.json()["state"] == "running"
    tasks.run_call(record_id)
    assert (ToolCall.objects.get().state, effects()) == ("done", ["job"])
