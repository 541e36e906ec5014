"""Running once, with real servers, a real broker and real workers, on SQLite and on PostgreSQL."""

import json
import os
import re
import signal
import threading
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from tests.project.settings import SECRET_KEY
from tests.support.calls import call
from tests.support.programs import eventually, free_port

pytestmark = pytest.mark.slow


def at_once(count, work):
    barrier = threading.Barrier(count)

    def go(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(go, range(count)))


def test_fifty_answers_over_two_processes_run_the_view_once(site):
    person, servers = site.person(), [site.daphne, site.gunicorn]
    record_id = person.ask("jobs.gated", name="fifty", seconds=0.3)
    answers = at_once(50, lambda number: person.answer(record_id, at=servers[number % 2]))
    assert Counter(answer.status_code for answer in answers) == {200: 1, 409: 49}
    assert (person.call(record_id)["state"], site.runs("fifty")) == ("done", 1)


def test_of_a_yes_and_a_no_at_once_the_row_tells_which_won(site):
    person, servers = site.person(), [site.daphne, site.gunicorn]
    for round in range(6):
        record_id = person.ask("jobs.gated", name=f"race {round}")
        answers = at_once(
            2, lambda n, id=record_id, r=round: person.answer(id, bool(n), servers[(n + r) % 2])
        )
        assert sorted(answer.status_code for answer in answers) == [200, 409]
        expected = ("done", 1) if answers[1].status_code == 200 else ("declined", 0)
        assert (person.call(record_id)["state"], site.runs(f"race {round}")) == expected


@pytest.mark.parametrize(
    ("change", "state", "status"),
    [
        ("UPDATE auth_user SET last_name = 'Banned' WHERE id = %s", "failed", 403),
        ("UPDATE auth_user SET is_active = false WHERE id = %s", "approved", None),
        ("DELETE FROM authtoken_token WHERE user_id = %s", "approved", None),
    ],
    ids=["permission removed", "user deactivated", "token revoked"],
)
def test_what_is_taken_away_while_a_call_waits_stops_it(site, change, state, status):
    person, manager = site.person(), site.person(superuser=True)
    record_id = person.ask("jobs.refund", name=person.name, amount=500)
    site.stack.sql(change, person.pk)
    answered = manager.answer(record_id, at=site.gunicorn).json()
    assert (answered["state"], answered["status"], site.runs(person.name)) == (state, status, 0)


def test_calls_that_wait_through_a_deploy_with_a_new_secret_key(site):
    person, manager = site.person(), site.person(superuser=True)
    kept = person.ask("jobs.refund", name="kept", amount=500)
    removed = person.ask("notes.create", text="removed")
    changed = person.ask("jobs.secret", name="changed", password="sample-password")
    deployed = site.stack.gunicorn(
        ROOT_URLCONF="tests.reliability.next_release", SECRET_KEY="n" * 60, SECRET_KEY_FALLBACKS=[SECRET_KEY]
    )
    assert manager.answer(kept, at=deployed).json()["state"] == "done"
    assert "was removed" in person.answer(removed, at=deployed).json()["message"]
    assert "tool changed" in person.answer(changed, at=deployed).json()["message"]
    assert [person.call(id)["state"] for id in (removed, changed)] == ["failed", "failed"]
    assert (site.runs("kept"), site.runs("changed")) == (1, 0)


def test_a_web_process_killed_mid_call_leaves_the_outcome_unknown(site):
    person = site.person()
    record_id = person.ask("jobs.gated", name="killed web", seconds=60)
    with ThreadPoolExecutor(1) as pool:
        cut = pool.submit(person.answer, record_id, at=site.gunicorn)
        eventually(lambda: site.runs("killed web"))
        site.gunicorn.restart()
        assert cut.exception()
    assert person.answer(record_id).status_code == 409
    site.pass_deadline(record_id)
    assert person.answer(record_id).json()["state"] == "unknown"
    assert site.runs("killed web") == 1


def test_a_task_runs_once_however_often_it_is_delivered_and_whoever_dies(site):
    person = site.person()
    twice = person.ask("jobs.export", name="twice")
    killed = person.ask("jobs.export", name="killed worker", seconds=120)
    messages = site.broker.lrange("celery", 0, -1)
    assert [json.loads(b64decode(json.loads(each)["body"]))[:2] for each in messages] == [
        [[killed], {}],
        [[twice], {}],
    ]
    site.broker.lpush("celery", messages[1])
    with site.worker(CELERY_WORKER_LOST_WAIT=0.1, CELERY_WORKER_HIJACK_ROOT_LOGGER=False) as first:
        eventually(lambda: first.output().count("succeeded in") == 2 and person.call(killed)["progress"])
        # With only its pool process dead, the task goes back to the queue, and finds the call taken.
        os.kill(int(re.search(rf"(\d+) Call {killed} of \S+ is running", first.output())[1]), signal.SIGKILL)
        eventually(lambda: first.output().count("succeeded in") == 3, timeout=60)
    assert person.call(twice)["state"] == "done"
    with site.worker() as second:
        # Not sooner, or the broker may hand one to the connection of the worker that was just killed.
        site.broker.lpush("celery", *messages)
        eventually(lambda: second.output().count("succeeded in") >= 2)
    site.pass_deadline(killed)
    assert "1 unknown" in site.stack.manage("kizuna_tools", "sweep")
    assert "may have run" in person.call(killed)["message"]
    assert (site.runs("twice"), site.runs("killed worker")) == (1, 1)


def test_a_workers_progress_and_result_reach_a_stream_and_a_socket(site):
    person = site.person()
    with site.worker():
        for server in (site.daphne, site.gunicorn):
            events = person.events("/sync/", {"steps": [call("jobs.export", {"seconds": 1.5})]}, server)
            told = [(name, data) for name, data in events if data is not None]
            assert [name for name, _ in told] == [
                "tool_call",
                "tool_progress",
                "tool_result",
                "delta",
                "done",
            ]
            assert told[1][1]["fraction"] == 0.5
            assert json.loads(told[3][1]["text"])["body"]["as"] == person.name

        with connect(
            f"ws://127.0.0.1:{site.daphne.port}/", additional_headers=person.headers, proxy=None
        ) as socket:
            record_id = person.ask("jobs.gated_export", at=site.gunicorn, seconds=1.5)
            pushed = [json.loads(socket.recv(30))]
            assert pushed[0]["data"]["needsApproval"]
            assert person.answer(record_id, at=site.gunicorn).status_code == 202
            while pushed[-1]["event"] != "tool_result":
                pushed.append(json.loads(socket.recv(30)))
        assert "tool_progress" in [frame["event"] for frame in pushed]
        assert {frame["data"]["recordId"] for frame in pushed} == {record_id}


def test_a_broker_that_is_down_is_a_visible_failure(site):
    person = site.person()
    cut_off = site.stack.gunicorn(CELERY_BROKER_URL=f"redis://127.0.0.1:{free_port()}/0")
    result = person.post("/tools/run/jobs.export/", {"body": {"name": "unqueued"}}, cut_off).json()
    assert (result["state"], result["status"], site.runs("unqueued")) == ("failed", 503, 0)
    assert "could not be queued" in result["body"]["detail"]


def test_no_credential_is_readable_in_the_database_the_broker_or_the_logs(site):
    person, password = site.person(), "correct-horse-battery"
    person.headers.update({"Cookie": "other=a-private-cookie", "X-Api-Key": "a-private-key"})

    def readable():
        rows = site.stack.sql("SELECT * FROM kizuna_tools_toolcall")
        messages = site.broker.lrange("celery", 0, -1)
        bodies = [b64decode(json.loads(message)["body"]) for message in messages]
        return repr([rows, messages, bodies, [log.read_text() for log in site.stack.folder.glob("*.log")]])

    record_id = person.ask("jobs.gated_export", name="private", password=password)
    seen = readable()
    person.answer(record_id, at=site.gunicorn)
    seen += readable()
    with site.worker():
        person.wait_for(record_id, "done")
    seen += readable()
    assert f"Call {record_id} of jobs.gated_export is done" in seen
    for secret in (person.token, password, "a-private-cookie", "a-private-key"):
        assert secret not in seen
    sealed = site.stack.sql("SELECT sealed FROM kizuna_tools_toolcall WHERE user_id = %s", person.pk)
    assert sealed == [("",)]


@pytest.mark.parametrize("path", ["/sync/", "/async/"])
@pytest.mark.parametrize("server", ["daphne", "gunicorn"])
def test_events_are_flushed_as_they_happen_with_heartbeats_between(site, server, path):
    events = site.person().events(
        path, {"steps": ["first", 600.0 if path == "/async/" else 20.0]}, getattr(site, server)
    )
    names = (name for name, _ in events)
    assert "delta" in names
    assert [next(names), next(names)] == ["heartbeat", "heartbeat"]
    events.close()
