"""A database for each tenant, under a real server and a Celery worker."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import httpx2
import pytest
from django.urls import include, path

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import Pause, Reply, ScriptedModel, tool_use
from tests.project.models import Effect
from tests.support.programs import eventually
from tests.support.sse import events_in
from tests.support.stack import Stack
from tests.tenants import thread_local

pytestmark = pytest.mark.release

NAMES = ("acme", "other")
pause = Pause(200)

helper = Assistant(
    name="databases", toolset=Toolset("jobs"), system=lambda request: Effect.objects.earliest("pk").name
)
urlpatterns = [path("assistant/", helper.urls), path("", include("tests.project.urls"))]


def respond(request):
    """Exports under the name in the prompt, and then repeats its system text."""
    last = request["messages"][-1]["content"]
    if last[-1].get("text") == "A story":
        return Reply("Once ", pause, "upon")
    if any(block["type"] == "tool_result" for block in last):
        return json.dumps(request["system"])
    return tool_use("jobs_gated_export", {"body": {"name": last[-1]["text"], "seconds": 0.3}})


def sql(file, query):
    with closing(sqlite3.connect(file, timeout=30)) as connection, connection:
        return [row[0] for row in connection.execute(query)]


@pytest.fixture
def stack(tmp_path, redis, settings):
    with ScriptedModel(responder=respond).serve() as model:
        env = {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": model}
        with Stack(tmp_path, redis=redis, env=env, ROOT_URLCONF=__name__) as stack:
            stack.token("alice", key="alice")
            for name in NAMES:
                shutil.copy(tmp_path / "db.sqlite3", tmp_path / name)
                sql(tmp_path / name, f"INSERT INTO project_effect (name) VALUES ('Only at {name}')")
            options = {
                "ENGINE": "django.db.backends.sqlite3",
                "OPTIONS": settings.DATABASES["default"]["OPTIONS"],
            }
            # Any query that loses its tenant finds no table.
            databases = {name: {**options, "NAME": str(tmp_path / name)} for name in ("default", *NAMES)}
            stack.settings |= {
                "DATABASES": databases,
                "DATABASE_ROUTERS": [f"{thread_local.__name__}.Router"],
                "MIDDLEWARE": [f"{thread_local.__name__}.middleware", *settings.MIDDLEWARE],
                "KIZUNA_TOOLS": {"TENANT": f"{thread_local.__name__}.current", "MAX_WORKERS": 2},
            }
            yield stack


def client_of(server, tenant):
    headers = {"Authorization": "Token alice", "X-Tenant": tenant}
    return httpx2.Client(base_url=server.url, headers=headers, timeout=90, trust_env=False)


def new_chat(client):
    return f"/assistant/conversations/{client.post('/assistant/conversations/').json()['id']}/messages/"


def test_a_chat_its_approval_and_its_worker_use_their_tenants_database(stack):
    worker, server = stack.worker(), stack.uvicorn()

    def chat(name):
        with client_of(server, name) as client:
            url = new_chat(client)
            asked = dict(events_in(client.post(url, json={"prompt": f"For {name}"})))["tool_call"]
            events = events_in(client.post(url, json={"answer": {"call": asked, "approved": True}}))
        assert events[-1] == ("done", {"state": "idle"})
        assert f"Only at {name}" in "".join(data["text"] for event, data in events if event == "delta")

    try:
        with ThreadPoolExecutor() as clients:
            list(clients.map(chat, NAMES))
    finally:
        print(output := server.output() + worker.output())
    assert "no such table" not in output
    for name in NAMES:
        assert sql(stack.folder / name, "SELECT name FROM project_effect") == [
            f"Only at {name}",
            f"For {name}",
        ]
        assert sql(stack.folder / name, "SELECT state FROM kizuna_tools_toolcall") == ["done"]


def test_each_database_has_its_own_off_switch(stack):
    def switch(to):
        code = f"""if True:
            from django.core.management import call_command
            from {thread_local.__name__} import local
            local.tenant = "acme"
            call_command("kizuna_tools", "{to}", "--all")
        """
        assert "in the database “acme”" in stack.manage("shell", "-v0", "-c", code)

    def export(client):
        return client.post("/tools/run/jobs.export/", json={"body": {"name": "Exported"}})

    def calls(name):
        return sql(stack.folder / name, "SELECT state FROM kizuna_tools_toolcall")

    server = stack.uvicorn()
    with client_of(server, "acme") as acme, client_of(server, "other") as other, ThreadPoolExecutor() as pool:
        # No worker runs yet, so each tenant has a queued call as well as a running turn.
        assert [export(client).status_code for client in (acme, other)] == [202, 202]
        turns = [pool.submit(each.post, new_chat(each), json={"prompt": "A story"}) for each in (acme, other)]
        try:
            for name in NAMES:
                running = "SELECT id FROM kizuna_assistant_conversation WHERE state = 'running'"
                eventually(partial(sql, stack.folder / name, running))
            switch("disable")
            assert events_in(turns[0].result(20))[-1][1]["code"] == "switched-off"
            assert [export(client).status_code for client in (acme, other)] == [423, 202]
        finally:
            pause.release()
        assert events_in(turns[1].result())[-1] == ("done", {"state": "idle"})

        worker = stack.worker()
        eventually(lambda: [*map(calls, NAMES)] == [["approved"], ["done", "done"]], timeout=60)
        switch("enable")
        eventually(lambda: calls("acme") == ["done"], timeout=60)
        assert export(acme).status_code == 202
        eventually(lambda: calls("acme") == ["done", "done"], timeout=60)
    for name in NAMES:
        assert sql(stack.folder / name, "SELECT name FROM project_effect")[1:] == ["Exported"] * 2
    assert "no such table" not in server.output() + worker.output()
