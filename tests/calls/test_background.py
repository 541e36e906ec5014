"""What goes to the broker. `tests/reliability` runs the workers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest
from celery import Celery, current_app
from django.db import connection, transaction
from django.db.models.signals import pre_save
from django.utils import timezone
from redis import Redis

from kizuna_tools import tasks
from kizuna_tools.calls import recording, workers
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool
from tests.project.models import Note
from tests.support.calls import answer, ask, detail, effects, history, run, stream
from tests.support.programs import eventually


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


def test_a_queued_call_that_is_cancelled_never_runs(broker, alice):
    queued = run(alice.api, "jobs.export").json()
    assert queued["cancellable"]
    assert answer(alice, queued["recordId"], None, cancel=True).json()["state"] == "declined"
    tasks.run_call(queued["recordId"])
    assert (history(alice, queued["recordId"])[1:], effects()) == ([("cancelled", "alice")], [])


@pytest.mark.parametrize(
    ("name", "state", "last"), [("willing", "declined", "cancelled"), ("stubborn", "done", "ran")]
)
def test_a_running_call_stops_if_its_view_agrees(
    broker, alice, lifecycle_site, monkeypatch, name, state, last
):
    monkeypatch.setattr(recording, "HEARTBEAT_INTERVAL", timedelta(seconds=0.02))
    record_id = ask(alice, "chores.export", {"name": name, "seconds": 60})
    with ThreadPoolExecutor(1) as worker:
        ended = worker.submit(tasks.run_call, record_id)
        eventually(effects)
        assert answer(alice, record_id, None, cancel=True).status_code in (200, 202)
        ended.result()
    call = detail(alice, record_id)
    assert (call["state"], [entry["event"] for entry in call["history"]]) == (
        state,
        ["asked", "cancel-requested", last],
    )
    replayed = stream(alice, "/threads/one/", answer={"call": {"recordId": record_id}})[0]
    assert replayed.data.get("cancelled", False) is (state == "declined")


def test_only_the_asker_cancels_and_only_what_is_in_the_background(broker, alice, person):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])
    answer(deputy, record_id := ask(alice, "jobs.gated_export"))
    assert answer(deputy, record_id, None, cancel=True).status_code == 409
    ToolCall.objects.update(background=False)
    assert answer(alice, record_id, None, cancel=True).status_code == 409


def test_a_silent_view_outlives_the_lease_while_its_process_beats(broker, alice, lifecycle_site, monkeypatch):
    monkeypatch.setattr(recording, "HEARTBEAT_INTERVAL", timedelta(seconds=0.02))
    monkeypatch.setattr(recording, "LEASE", timedelta(seconds=4))
    record_id = ask(alice, "chores.export", {"name": "willing", "seconds": 60})
    with ThreadPoolExecutor(1) as worker:
        worker.submit(tasks.run_call, record_id)
        eventually(effects)
        first = ToolCall.objects.get().expires_at
        assert first <= timezone.now() + recording.LEASE
        eventually(lambda: ToolCall.objects.get().expires_at > first)
        answer(alice, record_id, None, cancel=True)


def test_a_yes_does_not_cover_a_change_while_the_call_is_queued(broker, alice, manager, lifecycle_site):
    note = Note.objects.create(owner=alice, text="Milk")
    input = {"params": {"id": note.pk}, "body": {"text": "Tea"}}
    shown = alice.api.post("/tools/run/board.update/", input).json()
    assert answer(manager, shown["recordId"]).json()["state"] == "running"
    Note.objects.update(text="The will")
    tasks.run_call(shown["recordId"])
    assert (detail(manager, shown["recordId"])["state"], Note.objects.get().text) == (
        "needs-approval",
        "The will",
    )


def test_a_queued_call_whose_object_was_deleted_says_that_it_is_gone(broker, alice, manager, lifecycle_site):
    note = Note.objects.create(owner=alice, text="Milk")
    input = {"params": {"id": note.pk}, "body": {"text": "Tea"}}
    record_id = alice.api.post("/tools/run/board.update/", input).json()["recordId"]
    answer(manager, record_id)
    note.delete()
    tasks.run_call(record_id)
    assert "is gone" in detail(alice, record_id)["body"]["detail"]


def test_the_immediate_tasks_back_end_is_no_queue(alice, settings):
    settings.TASKS = {
        "default": {"BACKEND": f"{workers.tasks_framework().__name__}.backends.immediate.ImmediateBackend"}
    }
    assert (run(alice.api, "jobs.export").json()["state"], effects()) == ("done", ["job"])


@pytest.mark.parametrize(("name", "is_short"), [("chores.export", True), ("board.update", False)])
def test_a_view_that_holds_sqlites_lock_is_not_expected_to_beat(
    broker, alice, lifecycle_site, name, is_short
):
    note, leases = Note.objects.create(owner=alice), []
    inputs = {
        "chores.export": {"body": {"name": "job", "seconds": 0}},
        "board.update": {"params": {"id": note.pk}, "body": {"text": "Tea"}},
    }
    record_id = alice.api.post(f"/tools/run/{name}/", inputs[name]).json()["recordId"]
    ToolCall.objects.update(state="running", waiting=False)

    def look(**kwargs):
        leases.append(ToolCall.objects.get().expires_at - timezone.now())

    pre_save.connect(look)
    tasks.run_call(record_id)
    pre_save.disconnect(look)
    assert (leases[0] <= recording.LEASE) == (is_short or connection.vendor != "sqlite")
