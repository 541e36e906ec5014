import pytest
from asgiref.sync import async_to_sync
from channels.testing import WebsocketCommunicator
from django.test import RequestFactory
from rest_framework.test import APIClient

from kizuna_tools import Toolset
from kizuna_tools.testing import read_events
from tests.project.asgi import application
from tests.support.parity import CASES, differences

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True)]


def post(path, body, headers):
    return APIClient(enforce_csrf_checks=True).post(path, body, headers=headers)


def bound(headers):
    return Toolset("*").bind(RequestFactory().post("/", headers=headers))


def python(name, input, headers):
    result = bound(headers).call({"name": name, "input": input})
    return result.status, result.body


def async_python(name, input, headers):
    result = async_to_sync(bound(headers).acall)({"name": name, "input": input})
    return result.status, result.body


def tools_api(name, input, headers):
    result = post(f"/tools/run/{name}/", input, headers).json()
    return result["status"], result["body"]


def told(events):
    """The outcome of a stream, whose tool events must agree with it."""
    outcome = events["outcome"]
    if outcome["status"] < 400:
        assert events["tool_result"]["output"] == outcome["body"]
    else:
        assert events["tool_error"]["status"] == outcome["status"]
    return outcome["status"], outcome["body"]


def server_sent_events(name, input, headers):
    events = read_events(post("/outcome/", {"name": name, "input": input}, headers))
    return told({event.name: event.data for event in events})


@async_to_sync
async def websocket(name, input, headers):
    # As a browser does: the language and the tenant come with the handshake, the token with the frame.
    opening = {"Host": "testserver", "Origin": "http://testserver", **headers}
    token = {"Authorization": opening.pop("Authorization")}
    socket = WebsocketCommunicator(
        application, "/ws/", [(key.lower().encode(), value.encode()) for key, value in opening.items()]
    )
    await socket.connect(20)
    body = {"name": name, "input": input}
    await socket.send_json_to({"stream": 1, "path": "/outcome/", "body": body, "headers": token})
    events = {}
    while not events.keys() & {"done", "error"}:
        frame = await socket.receive_json_from(20)
        events[frame["event"]] = frame["data"]
    await socket.disconnect()
    return told(events)


@pytest.mark.parametrize("entry_point", [python, async_python, tools_api, server_sent_events])
def test_calls_match_http(entry_point, person):
    assert differences(entry_point, person) == {}


def test_calls_over_a_websocket_match_http(person):
    assert differences(websocket, person) == {}


def test_approved_calls_match_http(person):
    waited = []

    def approved(name, input, headers):
        result = post(f"/tools/run/{name}/", input, headers).json()
        if result["state"] == "needs-approval":
            waited.append(result["recordId"])
            result = post(f"/tools/calls/{result['recordId']}/answer/", {"approved": True}, headers).json()
        else:
            assert result["status"] >= 400, "only a call that is bound to fail skips the wait"
        return result["status"], result["body"]

    assert differences(approved, person, group="gated") == {}
    assert len(waited) > len(CASES) / 2


def test_an_entry_point_that_drops_the_query_or_the_write_is_caught(person):
    def careless(name, input, headers):
        if name == "products_destroy":
            return 204, None
        return python(name, {part: value for part, value in input.items() if part != "query"}, headers)

    found = differences(careless, person)
    assert list(found["a false filter"]) == ["body"]
    assert list(found["a cascading delete"]) == ["database"]
