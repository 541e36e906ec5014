"""A server is killed in the middle of a batch. No call runs twice, and none is lost."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from websockets.sync.client import connect

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.assistant.chat import Events, parse, results
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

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
