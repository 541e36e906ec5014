import asyncio
import json
import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace
from uuid import uuid4

import pytest
from asgiref.sync import sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from channels.testing import WebsocketCommunicator
from django.test import Client
from django.urls import path

from kizuna_tools.models import ToolCall
from kizuna_tools.streams import backpressure, with_tool_streams
from tests.project import views
from tests.project.asgi import application
from tests.support.calls import answer, ask, call, effects

pytestmark = pytest.mark.django_db(transaction=True)

SAME_SITE = {"host": "testserver", "origin": "http://testserver"}


class Socket(WebsocketCommunicator):
    def __init__(self, headers, app=application, at="/any/path/"):
        super().__init__(app, at, [(name.encode(), value.encode()) for name, value in headers.items()])

    async def read(self):
        return await self.receive_json_from(20)

    async def ask(self, path="/sync/", headers=None, **body):
        """The frames of one stream, and whatever is pushed meanwhile."""
        await self.send_json_to({"stream": 1, "path": path, "body": body, "headers": headers})
        frames = [await self.read()]
        while frames[-1]["event"] not in ("done", "error"):
            frames.append(await self.read())
        return frames


@asynccontextmanager
async def opened(headers):
    socket = Socket(headers)
    assert (await socket.connect(20))[0]
    yield socket
    await socket.disconnect()


@pytest.fixture
def session(alice):
    client = Client()
    client.force_login(alice)
    client.cookie = {**SAME_SITE, "cookie": f"sessionid={client.session.session_key}"}
    return client


def token(person):
    return {"Authorization": f"Token {person.token}"}


@pytest.mark.parametrize("view", ["/sync/", "/async/"])
async def test_a_browser_asks_and_approves_on_one_socket(session, view):
    async with opened(session.cookie) as socket:
        asked = await socket.ask(view, steps=[call("jobs.gated", {"name": "x"})])
        assert [(f["stream"], f["event"], f["seq"]) for f in asked] == [
            (1, "tool_call", 1),
            (1, "delta", 2),
            (1, "done", 3),
        ]
        resumed = await socket.ask(view, answer={"call": asked[0]["data"], "approved": True})
        assert resumed[1]["data"]["output"]["as"] == "alice"
        assert await socket.receive_nothing(0.3), "what a stream has told is not pushed as well"


async def test_a_token_goes_in_the_frame(alice):
    async with opened({"host": "testserver"}) as socket:
        assert (await socket.ask())[0]["data"]["status"] == 401
        assert (await socket.ask(headers=token(alice), steps=[call("jobs.plain")]))[1][
            "event"
        ] == "tool_result"


@pytest.mark.parametrize(
    "changed",
    [
        {"origin": "http://other.example.com"},
        {"origin": "null"},
        {"host": "other.test", "origin": "http://other.test"},
    ],
)
async def test_a_page_on_another_site_cannot_connect(session, changed):
    assert not (await Socket(session.cookie | changed).connect(20))[0]


async def test_a_trusted_origin_can(session, settings):
    settings.CSRF_TRUSTED_ORIGINS = ["https://app.example.com"]
    async with opened(session.cookie | {"origin": "https://app.example.com"}) as socket:
        assert (await socket.ask())[0]["event"] == "done"


async def test_cookies_without_an_origin_prove_nothing(session):
    async with opened({"host": "testserver", "cookie": session.cookie["cookie"]}) as socket:
        assert "CSRF" in (await socket.ask())[0]["data"]["message"]


async def test_after_logging_out_nothing_runs_and_nothing_is_pushed(session, alice):
    async with opened(session.cookie) as socket:
        [asked, *_] = await socket.ask(steps=[call("jobs.gated")])
        await sync_to_async(session.logout)()
        assert (await socket.ask(answer={"call": asked["data"], "approved": True}))[0]["event"] == "error"
        assert (await socket.ask(steps=[call("jobs.plain")]))[0]["event"] == "error"
        await sync_to_async(ask)(alice)
        assert await socket.receive_nothing(0.4)
    assert await sync_to_async(effects)() == []


async def test_a_malformed_frame_is_an_error_and_the_socket_lives_on(session):
    frames = [
        *("{", "[]", "7", "[" * 100_000, "{}", '{"stream": true}', '{"stream": {}}', '{"stream": 1}'),
        *(
            json.dumps({"stream": 1, "path": "/sync/", **fault})
            for fault in (
                {"path": 7},
                {"path": "/nowhere/"},
                {"path": "/api/jobs/plain/"},
                {"path": "/tools/run/jobs.plain/"},
                {"path": "/sync/\n"},
                {"method": "DELETE"},
                {"body": "text"},
                {"headers": []},
                {"headers": {"Authorization": 7}},
                {"headers": {"Authorization": "a\r\nb"}},
                {"headers": {"X-Forwarded-For": "127.0.0.2"}},
                {"headers": {"Cookie": "a=b"}},
            )
        ),
    ]
    async with opened(session.cookie) as socket:
        for frame in frames:
            await socket.send_to(frame)
            reply = await socket.read()
            assert (reply["event"], reply["data"]["status"] in (400, 404)) == ("error", True), frame[:80]
        await socket.send_to(bytes_data=b"\xff")
        assert "not bytes" in (await socket.read())["data"]["message"]
        assert (await socket.ask())[0]["event"] == "done"
    assert await sync_to_async(effects)() == []


async def test_a_stream_can_be_cancelled_and_its_number_used_again(session):
    async with opened(session.cookie) as socket:
        frame = {"stream": 1, "path": "/async/", "body": {"steps": ["first", 60.0]}}
        await socket.send_json_to(frame)
        await socket.read()
        await socket.send_json_to(frame)
        busy = await socket.read()
        assert (busy["stream"], busy["data"]["status"]) == (None, 409)
        await socket.send_json_to({"stream": 1, "cancel": True})
        assert (await socket.ask())[0]["event"] == "done"


async def test_changes_made_elsewhere_are_pushed_to_their_person_only(session, alice, bob):
    async with opened(session.cookie) as socket, opened({"host": "testserver"} | token(bob)) as other:
        record_id = await sync_to_async(ask)(alice)
        assert (await socket.read())["data"]["recordId"] == record_id
        await sync_to_async(answer)(alice, record_id)
        while (push := await socket.read())["event"] != "tool_result":
            pass
        assert (push["stream"], push["data"]["recordId"]) == (None, record_id)
        assert await other.receive_nothing()


async def test_an_answer_to_a_whole_batch_is_pushed_for_each_of_its_calls(session, alice):
    record = await ToolCall.objects.aget(pk=await sync_to_async(ask)(alice))
    columns = {field.attname: getattr(record, field.attname) for field in ToolCall._meta.concrete_fields}
    copies = await ToolCall.objects.abulk_create(ToolCall(**columns | {"id": uuid4()}) for _ in range(600))
    ids = {str(each.pk) for each in copies}
    async with opened(session.cookie) as socket:
        answers = [{"recordId": id, "approved": False} for id in ids]
        await sync_to_async(alice.api.post)("/tools/calls/answer/", {"answers": answers})
        pushes = [await socket.read() for _ in ids]
        assert {(push["event"], push["data"]["recordId"]) for push in pushes} == {
            ("tool_error", id) for id in ids
        }
        assert await socket.receive_nothing(0.3)


async def test_a_call_that_expires_is_pushed_although_nothing_else_reads_it(session, alice, settings):
    settings.KIZUNA_TOOLS = {"EXPIRES_IN": 1}
    async with opened(session.cookie) as socket:
        record_id = await sync_to_async(ask)(alice)
        while (push := await socket.read())["event"] != "tool_error":
            pass
        assert (push["data"]["recordId"], push["data"]["state"]) == (record_id, "expired")


async def test_a_disconnect_does_not_cut_an_approved_call(session, alice):
    record_id = await sync_to_async(ask)(alice, body={"seconds": 0.3})
    async with opened(session.cookie) as socket:
        body = {"answer": {"call": {"recordId": record_id}, "approved": True}}
        await socket.send_json_to({"stream": 1, "path": "/async/", "body": body})
        await socket.read()
    async with asyncio.timeout(20):
        while (await sync_to_async(alice.api.get)(f"/tools/calls/{record_id}/")).json()["state"] != "done":
            await asyncio.sleep(0.05)
    assert await sync_to_async(effects)() == ["job"]


@pytest.mark.parametrize("view", ["/sync/", "/async/"])
async def test_sockets_do_not_queue_behind_each_other(session, view, monkeypatch):
    # Each view naps until all ten are napping.
    together = threading.Barrier(10)
    monkeypatch.setattr(views, "time", SimpleNamespace(sleep=lambda seconds: together.wait(60)))

    async def nap():
        async with opened(session.cookie) as socket:
            return (await socket.ask(view, steps=[call("jobs.nap")]))[1]["event"]

    assert set(await asyncio.gather(*(nap() for _ in range(10)))) == {"tool_result"}


async def test_a_slow_reader_loses_nothing(session):
    texts = [str(number) for number in range(1500)]
    async with opened(session.cookie) as socket:
        frames = await socket.ask(steps=[*texts, call("notes.list")])
    assert [frame["data"]["text"] for frame in frames[:1500]] == texts
    assert [frame["seq"] for frame in frames] == list(range(1, 1505))


def taking(seconds):
    """The application, for a client that takes this long to read each frame."""

    async def app(scope, receive, send):
        async def slowly(message):
            await asyncio.sleep(seconds if message["type"] == "websocket.send" else 0)
            await send(message)

        await application(scope, receive, slowly)

    return app


async def test_a_client_that_has_stopped_reading_is_closed(alice, monkeypatch):
    monkeypatch.setattr(backpressure, "_STALL_SECONDS", 0.1)
    socket = Socket(SAME_SITE, taking(60))
    await socket.connect(20)
    await socket.send_json_to({"stream": 1, "path": "/sync/", "body": {"steps": []}, "headers": token(alice)})
    assert await socket.receive_output(20) == {"type": "websocket.close", "code": 4008}
    await socket.wait(20)


async def test_the_time_to_read_is_for_each_frame(alice, monkeypatch):
    monkeypatch.setattr(backpressure, "_STALL_SECONDS", 0.5)
    socket = Socket(SAME_SITE, taking(0.02))
    await socket.connect(20)
    frames = await socket.ask(steps=["word"] * 40, headers=token(alice))
    assert [frame["event"] for frame in frames] == [*["delta"] * 40, "done"]
    await socket.disconnect()


async def test_the_projects_own_sockets_keep_their_paths():
    class Own(AsyncWebsocketConsumer):
        async def receive(self, text_data):
            await self.send('{"event": "own"}')

    app = with_tool_streams(ProtocolTypeRouter({"websocket": URLRouter([path("own/", Own.as_asgi())])}))
    for at, expected in (("/own/", "own"), ("/other/", "error")):
        socket = Socket(SAME_SITE, app, at)
        await socket.connect(20)
        await socket.send_to("{")
        assert (await socket.read())["event"] == expected
        await socket.disconnect()
