"""The pool, the loop and the shutdown under real servers, on PostgreSQL."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from uuid import uuid4

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.mcp import wire
from tests.support.calls import call
from tests.support.examples import example
from tests.support.programs import Program, eventually, free_port, need, running
from tests.support.sse import each_event, events_in
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

HEADERS = {"Authorization": "Token alice"}


def respond(request):
    if any(block["type"] == "tool_result" for block in request["messages"][-1]["content"]):
        return "Rested."
    return tool_use("jobs_nap")


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres):
    with ScriptedModel(responder=respond).serve() as model:
        env = {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": model}
        folder = tmp_path_factory.mktemp("servers")
        with Stack(folder, postgres=postgres, env=env, ROOT_URLCONF="tests.runtime.site") as stack:
            stack.token("alice", key="alice")
            yield stack


@pytest.fixture
def serve(stack):
    """Start a server for one test, and return a client of it."""
    clients = []

    def start(name, **settings):
        server = getattr(stack, name)(**settings)
        clients.append(
            client := httpx2.Client(base_url=server.url, headers=HEADERS, timeout=60, trust_env=False)
        )
        client.server = server
        return client

    yield start
    for client in clients:
        client.close()
        client.server.kill()


def at_once(count, work):
    with ThreadPoolExecutor(count) as clients:
        return list(clients.map(work, range(count)))


def test_calls_with_progress_do_not_deadlock_djangos_pool(stack, serve):
    database = {"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1", "USER": "kizuna"}
    database |= {"PORT": stack.env["TEST_POSTGRES_PORT"], "NAME": stack.env["TEST_DATABASE"]}
    client = serve("uvicorn", DATABASES={"default": {**database, "OPTIONS": {"pool": True}}})

    def work(number):
        params = {"name": "jobs_plain", "arguments": {"body": {"name": str(number), "seconds": 0.2}}}
        body, headers = wire.request("tools/call", {**params, "_meta": {"progressToken": 1}})
        return events_in(client.post("/mcp/", json=body, headers=headers))[-1][1]["result"]

    assert [wire.body(result)["ran"] for result in at_once(8, work)] == list("01234567")


@pytest.mark.parametrize("name", ["uvicorn", "daphne", "gunicorn"])
def test_sigterm_lets_a_write_finish_and_ends_an_idle_stream(stack, serve, name):
    client, job = serve(name), uuid4().hex
    asked = client.post("/tools/run/jobs.gated/", json={"body": {"name": job, "seconds": 2}}).json()
    with client.stream("POST", "/async/", json={"steps": ["open", 600.0]}) as idle:
        events = each_event(idle)
        assert next(events) == ("delta", {"text": "open"})
        # Its client leaves, so that the server has no request of its own to wait for.
        with client.stream("POST", "/async/", json={"answer": {"call": asked, "approved": True}}):
            eventually(lambda: stack.sql("SELECT 1 FROM project_effect WHERE name = %s", job))
        client.server.process.send_signal(signal.SIGTERM)
        assert list(events) == [], "a stream that ends without `done` is one to resume"
    client.close()
    client.server.process.wait(25)
    assert stack.sql("SELECT state FROM kizuna_tools_toolcall WHERE id = %s", asked["recordId"]) == [
        ("done",)
    ]


def test_under_gevent_chats_and_streams_work_and_so_does_the_site(serve):
    client = serve("gunicorn", kind="gevent")

    def work(number):
        conversation = client.post("/assistant/conversations/", json={}).json()["id"]
        chat = client.post(f"/assistant/conversations/{conversation}/messages/", json={"prompt": "Nap"})
        stream = client.post("/async/", json={"steps": [0.05, call("jobs.plain", {"seconds": 0.05})]})
        outcomes = ["tool_result" in dict(events_in(response)) for response in (chat, stream)]
        return outcomes, client.get("/api/notes/").status_code

    assert at_once(4, work) == [([True, True], 200)] * 4, client.server.output()


@pytest.mark.release
def test_a_socket_that_stops_reading_is_closed_and_a_slow_one_is_not(serve):
    def megabytes(server):
        return (
            int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
            / 1000
        )

    def flood(server):
        def read(blocks, pause):
            options = {"additional_headers": HEADERS, "proxy": None, "compression": None, "max_queue": 1}
            with connect(f"ws://127.0.0.1:{server.port}/", **options) as socket:
                socket.send(json.dumps({"stream": 1, "path": "/flood/", "body": {"blocks": blocks}}))
                socket.recv(30)
                pause()
                return [json.loads(socket.recv(30))["event"] for _ in range(blocks)][-1]

        assert read(200, lambda: time.sleep(1)) == "done"
        before = megabytes(server)
        with pytest.raises(ConnectionClosed):
            read(3000, lambda: eventually(lambda: "3000 has ended" in server.output(), timeout=60))
        assert megabytes(server) - before < 50

    servers = [serve(name).server for name in ("daphne", "uvicorn")]
    at_once(2, lambda number: flood(servers[number]))


def test_the_nginx_example_carries_an_upload_a_stream_and_a_socket(stack, serve, tmp_path):
    nginx = need(
        "nginx", how="install nginx (apt-get install nginx-light)", path=f"{os.environ['PATH']}:/usr/sbin"
    )
    client, port = serve("uvicorn", MEDIA_ROOT=str(tmp_path / "media")), free_port()
    location = example("deployment.md", "proxy_pass").replace(":8000", f":{client.server.port}")
    folders = "".join(
        f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; error_log stderr; events {}"
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    command = [nginx, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"]
    with running(Program(command, log=tmp_path / "log", port=port)) as proxy:
        client.base_url = proxy.url
        conversation = client.post("/assistant/conversations/", json={}).json()["id"]
        path, content = (
            f"/assistant/conversations/{conversation}/attachments/",
            Random(0).randbytes(4_000_000),
        )
        uploaded = client.post(path, files={"file": ("scan.bin", content)})
        assert client.get(f"{path}{uploaded.json()['id']}/").content == content

        with client.stream("POST", "/async/", json={"steps": ["at once", 600.0]}) as response:
            assert next(each_event(response)) == ("delta", {"text": "at once"})

        with connect(
            f"ws://127.0.0.1:{port}/", origin=proxy.url, additional_headers=HEADERS, proxy=None
        ) as socket:
            socket.send(json.dumps({"stream": 1, "path": "/async/"}))
            assert json.loads(socket.recv(30))["event"] == "done"
