"""The off switch and several approvers, on PostgreSQL with two web processes and a worker."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from django.db import transaction
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import Pause, Reply, ScriptedModel
from tests.project.models import Effect
from tests.project.views import JobSerializer
from tests.reliability.site import Site
from tests.reliability.test_processes import at_once
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


def job(key, **options):
    """Make a view that takes its `seconds`, or less if the file that it names comes to exist."""

    @tool(key=key, **options)
    @transaction.non_atomic_requests
    @extend_schema(request=JobSerializer, responses=dict)
    @api_view(["POST"])
    def view(request):
        Effect.objects.create(name=request.data["name"])
        until = time.monotonic() + request.data.get("seconds", 0)
        while time.monotonic() < until and not Path(request.data["name"]).parent.exists():
            time.sleep(0.05)
        return Response({})

    return path(f"ops/{key}/", view)


helper = Assistant(name="operated")
urlpatterns = [
    job("ops.gated"),
    job("ops.pay", approvers="project.change_effect", min_approvals=2),
    job("ops.export", background=True, needs_approval=False),
    path("assistant/", helper.urls),
    path("", include("tests.project.urls")),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres, redis):
    pause = Pause(200)
    with ScriptedModel(responder=lambda request: Reply("Once ", pause, "upon")).serve() as model:
        env = {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": model}
        folder = tmp_path_factory.mktemp("operating")
        with Stack(folder, postgres=postgres, redis=redis, env=env, ROOT_URLCONF=__name__) as stack:
            yield Site(stack, redis)
            pause.release()


def test_disable_stops_a_turn_a_batch_and_a_workers_call_and_enable_runs_each_once(site, tmp_path):
    person, sql, hurry = site.person(), site.stack.sql, tmp_path / "hurry"
    names = [str(hurry / str(number)) for number in range(63)]
    batch = [person.ask("ops.gated", name=name, seconds=0.7) for name in names[3:]]
    chat = person.post("/assistant/conversations/", {}).json()["id"]
    turn = person.events(f"/assistant/conversations/{chat}/messages/", {"prompt": "A story"})
    assert next(data for name, data in turn if name == "delta") == {"text": "Once "}
    with site.worker(), ThreadPoolExecutor() as pool:
        # Two of them keep the worker's two processes busy, so the third is queued.
        exports = [person.ask("ops.export", name=name, seconds=200) for name in names[:2]]
        eventually(lambda: site.runs(names[0]) and site.runs(names[1]), timeout=60)
        queued = person.ask("ops.export", name=names[2])
        answers = {"answers": [{"recordId": id, "approved": True} for id in batch]}
        answering = pool.submit(person.post, "/tools/calls/answer/", answers, site.gunicorn)
        ending = pool.submit(lambda: (list(turn)[-1][1]["code"], time.time()))
        eventually(lambda: site.runs(names[3]))

        site.stack.manage("kizuna_tools", "disable", "--all")
        [(switched_at,)] = sql("SELECT changed_at FROM kizuna_tools_switch")
        (code, ended_at), results = ending.result(), answering.result().json()["results"]
        [(last_began_at,)] = sql("SELECT max(started_at) FROM kizuna_tools_toolcall")
        delays = ended_at - switched_at.timestamp(), (last_began_at - switched_at).total_seconds()
        assert (code, max(delays) < 5) == ("switched-off", True), delays
        assert (results[0]["state"], results[-1]["state"]) == ("done", "approved")

        time.sleep(max(switched_at.timestamp() + 4 - time.time(), 0))
        hurry.mkdir()
        assert "switched off" in person.wait_for(queued, "approved")["message"]
        assert (site.runs(names[2]), site.runs(names[-1])) == (0, 0)

        site.stack.manage("kizuna_tools", "enable", "--all")
        for record_id in (*exports, queued, batch[-1]):
            person.wait_for(record_id, "done")
    assert [site.runs(name) for name in names] == [1] * len(names)


@pytest.mark.parametrize("calls", [1, 5], ids=["one call", "a batch"])
def test_two_approvers_who_answer_at_the_same_instant_run_each_call_once(site, calls):
    asker, approvers = site.person(), [site.person(superuser=True) for _ in range(2)]
    servers = [site.daphne, site.gunicorn]
    for round in range(8):
        names = [f"pay {calls} {round} {number}" for number in range(calls)]
        ids = [asker.ask("ops.pay", name=name) for name in names]

        def approve(number, ids=ids):
            if calls == 1:
                return approvers[number].answer(ids[0], at=servers[number])
            answers = [{"recordId": id, "approved": True} for id in (ids[::-1] if number else ids)]
            return approvers[number].post("/tools/calls/answer/", {"answers": answers}, servers[number])

        assert {response.status_code for response in at_once(2, approve)} <= {200, 202}
        for id, name in zip(ids, names, strict=True):
            call = asker.call(id)
            approved = {each["by"] for each in call["history"] if each["event"] == "approved"}
            assert (call["state"], site.runs(name), len(approved)) == ("done", 1, 2)
