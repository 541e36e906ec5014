"""People who ask, answer twice, and reconnect to any server when theirs goes away."""

import json
import time
from collections import Counter
from random import Random

import httpx2
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from kizuna_tools import State, read_tool_calls
from kizuna_tools.assistant.testing import Reply, tool_use

PATIENCE = 180
ENDING = "The call has settled, and this reply takes a while to stream."


def respond(request):
    """The model: it makes the calls that the prompt spells out, in its first reply."""
    blocks = [block for message in request["messages"] for block in message["content"]]
    if any(block["type"] == "tool_use" for block in blocks):
        return Reply(ENDING, delay=0.03)
    name, input, times = json.loads(blocks[0]["text"])
    return Reply("I will ask first. ", *(tool_use(name, input) for _ in range(times)), delay=0.03)


def folded(events):
    """What a person sees: the reply's text, and the calls."""
    deltas = []
    for event in events:
        if event["event"] == "delta":
            deltas.append(event)
        elif event["event"] == "retract":
            deltas = [delta for delta in deltas if delta["seq"] <= event["data"]["after"]]
    return "".join(delta["data"]["text"] for delta in deltas), read_tool_calls(events)


class Client:
    """One story. Even numbers use a chat, odd ones the Tools API, and half of each run on a worker."""

    def __init__(self, number, servers, token, http):
        self.name, self.in_chat = f"job {number}", number % 2 == 0
        self.tool = "jobs_gated_export" if number % 4 > 1 else "jobs_gated"
        self.input = {"body": {"name": self.name, "seconds": 0.3}}
        self.troubles, self.events = Counter(), []
        self._servers, self._http, self._chance = servers, http, Random(number)
        self._headers = {"Authorization": f"Token {token}"}

    def run(self):
        self._deadline = time.monotonic() + PATIENCE
        self.record_id, self.state = self._chat() if self.in_chat else self._call()
        return self

    def replay(self):
        self._deadline = time.monotonic() + PATIENCE
        return list(self._stream("events/", {"after": 0}))

    def _call(self):
        record_id = self._request("POST", f"/tools/run/{self.tool}/", self.input)["recordId"]
        for _ in range(2):
            call = self._request("POST", f"/tools/calls/{record_id}/answer/", {"approved": True})
        while not State(call["state"]).is_settled:
            time.sleep(0.3)
            call = self._request("GET", f"/tools/calls/{record_id}/")
        return record_id, call["state"]

    def _chat(self):
        self._path = (
            f"/assistant/conversations/{self._request('POST', '/assistant/conversations/', {})['id']}/"
        )
        state, seq = None, 0
        while state != "idle" or not self.events:
            if not self.events:
                route, body = "messages/", {"prompt": json.dumps([self.tool, self.input, 1]), "promptId": "1"}
            elif state == "waiting":
                answer = {"call": folded(self.events)[1][-1], "approved": True}
                route, body = "messages/", {"answer": answer}
            elif state == "failed":
                self.troubles["turns retried"] += 1
                route, body = "messages/", {"retry": True}
            else:
                route, body = "events/", {}
            state = None
            for event in self._stream(route, {**body, "after": seq}):
                if event["event"] in ("done", "error"):
                    state = event["data"].get("state")
                else:
                    assert event["seq"] > seq, f"{self.name} was sent an event again: {event}"
                    self.events.append(event)
                seq = event["seq"] if state or event["event"] != "error" else seq
        last = [event for event in self.events if event["event"] in ("tool_result", "tool_error")][-1]
        return folded(self.events)[1][-1]["recordId"], last["data"].get("state", "done")

    def _stream(self, route, body):
        frame = {"stream": 1, "path": self._path + route, "body": body, "headers": self._headers}
        try:
            with connect(self._any_server().replace("http", "ws"), proxy=None, open_timeout=30) as socket:
                socket.send(json.dumps(frame))
                while True:
                    event = json.loads(socket.recv(PATIENCE))
                    if event["stream"] == 1:
                        yield event
                        if event["event"] in ("done", "error"):
                            return
        except (ConnectionError, WebSocketException):
            self._lost()

    def _request(self, method, path, body=None):
        while True:
            try:
                response = self._http.request(
                    method, self._any_server() + path, json=body, headers=self._headers
                )
            except httpx2.TransportError:
                self._lost()
            else:
                assert response.status_code in (200, 201, 202, 409), (self.name, path, response.text)
                return response.json()

    def _any_server(self):
        assert time.monotonic() < self._deadline, f"{self.name} never ended: {self.events[-5:]}"
        return self._chance.choice(self._servers).url

    def _lost(self):
        self.troubles["connections lost or refused"] += 1
        time.sleep(0.1)
