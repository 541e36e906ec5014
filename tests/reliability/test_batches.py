"""A server is killed or shut down in the middle of a batch. No call runs twice, and none is lost."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from websockets.sync.client import connect

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.assistant.chat import Events, parse, results
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

COUNT, HANGING = 12, 4
OUTCOMES = ["unknown" if number == HANGING else "done" for number in range(COUNT)]


def inputs(batch):
    return [{"body": {"name": f"{batch} {n}", "seconds": 60 if n == HANGING else 0}} for n in range(COUNT)]


def over_a_socket(server, headers, path, body):
    """Send a request, and read until the connection breaks."""
    with connect(f"ws://127.0.0.1:{server.port}/", additional_headers=headers, proxy=None) as socket:
        socket.send(json.dumps({"stream": 1, "path": path, "body": body}))
        while True:
            socket.recv(90)


def test_the_rest_keep_their_yes_and_are_carried_on(tmp_path, postgres):
    model = ScriptedModel([tool_use("call_many", {"name": "jobs_gated", "inputs": inputs("chat")})], "Done.")
    with model.serve() as url:
        env = {"ANTHROPIC_API_KEY": "sample", "ANTHROPIC_BASE_URL": url}
        with Stack(tmp_path, postgres=postgres, env=env, ROOT_URLCONF="tests.chaos.urls") as stack:
            server, headers = stack.uvicorn(), {"Authorization": f"Token {stack.token('alice')}"}
            client = httpx2.Client(base_url=server.url, headers=headers, timeout=90, trust_env=False)
            stack.enter_context(client)

            def effects(batch):
                query = "SELECT name FROM project_effect WHERE name LIKE %s ORDER BY id"
                return [name for (name,) in stack.sql(query, f"{batch} %")]

            chat = "/assistant/conversations/{id}/".format(**client.post("/assistant/conversations/").json())
            asked = Events(parse([client.post(f"{chat}messages/", json={"prompt": "Do these"}).content]))
            in_chat = [{"call": row, "approved": True} for row in asked.rows[1:]]
            calls = [client.post("/tools/run/jobs_gated/", json=input).json() for input in inputs("api")]
            by_api = [{"recordId": call["recordId"], "approved": True} for call in calls]

            with ThreadPoolExecutor(2) as pool:
                cut = [
                    pool.submit(over_a_socket, server, headers, f"{chat}messages/", {"answers": in_chat}),
                    pool.submit(client.post, "/tools/calls/answer/", json={"answers": by_api}),
                ]
                eventually(lambda: len(effects("chat")) == len(effects("api")) == HANGING + 1, timeout=60)
                server.restart()
                assert all(request.exception() for request in cut)

            # Nobody says yes again: one client follows the chat, and the other reads its last call.
            events = Events(parse([client.get(f"{chat}events/").content]))
            last = f"/tools/calls/{calls[-1]['recordId']}/"
            eventually(lambda: client.get(last).json()["state"] == "done", timeout=60)

            assert (events.text, events.end) == ("Done.", {"state": "idle"})
            assert '"counts":{"done":11,"unknown":1}' in results(model.requests[-1])[0]["content"]
            for answers in (
                by_api,
                [{"recordId": each["call"]["recordId"], "approved": True} for each in in_chat],
            ):
                again = client.post("/tools/calls/answer/", json={"answers": answers}).json()["results"]
                assert [call["state"] for call in again] == OUTCOMES
            for batch in ("chat", "api"):
                assert effects(batch) == [f"{batch} {number}" for number in range(COUNT)]


@contextmanager
def asked_in_a_chat(tool, inputs, folder, **services):
    """Yield the stack, its server, a client, the chat's address, and a yes to each call of a `call_many`."""
    model = ScriptedModel([tool_use("call_many", {"name": tool, "inputs": inputs})], "Done.")
    with model.serve() as url:
        env = {"ANTHROPIC_API_KEY": "sample", "ANTHROPIC_BASE_URL": url}
        with Stack(folder, **services, env=env, ROOT_URLCONF="tests.chaos.urls") as stack:
            server, headers = stack.uvicorn(), {"Authorization": f"Token {stack.token('alice')}"}
            client = httpx2.Client(base_url=server.url, headers=headers, timeout=90, trust_env=False)
            stack.enter_context(client)
            chat = "/assistant/conversations/{id}/".format(**client.post("/assistant/conversations/").json())
            asked = Events(parse([client.post(f"{chat}messages/", json={"prompt": "Do these"}).content]))
            yield stack, server, client, chat, [{"call": row, "approved": True} for row in asked.rows[1:]]
    assert f'"counts":{{"done":{len(inputs)}}}' in results(model.requests[-1])[0]["content"]


def effects_in(stack):
    return [name for (name,) in stack.sql("SELECT name FROM project_effect ORDER BY id")]


def test_a_shutdown_finishes_the_running_call_and_leaves_the_rest(tmp_path, postgres):
    jobs = [{"body": {"name": name, "seconds": 3 if name == "b" else 0}} for name in "abcd"]
    with asked_in_a_chat("jobs_gated", jobs, tmp_path, postgres=postgres) as asked:
        stack, server, client, chat, answers = asked
        with ThreadPoolExecutor(1) as pool:
            pool.submit(client.post, f"{chat}messages/", json={"answers": answers})
            eventually(lambda: effects_in(stack) == ["a", "b"])
            server.process.send_signal(signal.SIGTERM)
            server.process.wait(30)
        states = [
            state for (state,) in stack.sql("SELECT state FROM kizuna_tools_toolcall ORDER BY batch_row")
        ]
        assert states == ["done", "done", "approved", "approved"]
        server.restart()
        assert Events(parse([client.get(f"{chat}events/").content])).text == "Done."
        assert effects_in(stack) == list("abcd")


def test_background_calls_go_to_a_worker_and_the_model_waits_for_them(tmp_path, postgres, redis):
    jobs = [{"body": {"name": name, "seconds": 0}} for name in "abcd"]
    with asked_in_a_chat("jobs_gated_export", jobs, tmp_path, postgres=postgres, redis=redis) as asked:
        stack, _server, client, chat, answers = asked
        with ThreadPoolExecutor(1) as pool:
            pool.submit(client.post, f"{chat}messages/", json={"answers": answers})
            sent = "SELECT id FROM kizuna_tools_toolcall WHERE state = 'running' AND started_at IS NULL"
            eventually(lambda: len(stack.sql(sent)) == 4)
            assert effects_in(stack) == []
            stack.worker()
            eventually(
                lambda: Events(parse([client.get(f"{chat}events/").content])).text == "Done.", timeout=90
            )
        assert sorted(effects_in(stack)) == list("abcd")
