import json

import pytest
from rest_framework.throttling import BaseThrottle

from kizuna_tools.mcp import MCPView
from tests.mcp.wire import LEGACY, Wire, status
from tests.support.calls import effects

NOTICE = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def job(id):
    params = {
        "name": "jobs_plain",
        "arguments": {"body": {"name": f"job {id}"}},
        "_meta": {"progressToken": id},
    }
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def post(person, batch, **headers):
    client = Wire(person, headers=headers)
    return client.http.post("/mcp", json.dumps(batch), "application/json", headers=client.headers)


def test_each_request_gets_its_reply_whatever_the_others_do(alice):
    unknown = {"jsonrpc": "2.0", "id": "x", "method": "nope"}
    first, missing, malformed, last = post(alice, [job(1), NOTICE, unknown, 7, job(2)]).json()
    assert [(each["id"], status(each["result"])) for each in (first, last)] == [(1, 200), (2, 200)]
    assert [(each["id"], each["error"]["code"]) for each in (missing, malformed)] == [
        ("x", -32601),
        (None, -32600),
    ]
    assert effects() == ["job 1", "job 2"]


def test_notifications_alone_get_no_body(alice):
    response = post(alice, [NOTICE, NOTICE])
    assert (response.status_code, response.content) == (202, b"")


@pytest.mark.parametrize(
    ("batch", "headers"),
    [([], {}), ([job(n) for n in range(51)], {}), ([job(1)], {"MCP-Protocol-Version": LEGACY})],
)
def test_an_empty_or_huge_batch_and_one_in_a_later_revision_are_refused(alice, batch, headers):
    response = post(alice, batch, **headers)
    assert (response.status_code, response.json()["error"]["code"], effects()) == (400, -32600, [])


def test_each_message_spends_the_endpoint_s_throttle(alice, monkeypatch):
    allowed = iter([True, True, False])

    class Twice(BaseThrottle):
        def allow_request(self, request, view):
            return next(allowed)

    monkeypatch.setattr(MCPView, "throttle_classes", [Twice])
    assert "throttled" in post(alice, [job(1), job(2), job(3)]).json()[2]["error"]["message"]
    assert effects() == ["job 1", "job 2"]
