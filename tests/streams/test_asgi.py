"""HTTP requests that pass through `with_tool_streams`."""

import asyncio
import json
import threading

import pytest
from asgiref.sync import iscoroutinefunction
from channels.routing import ProtocolTypeRouter
from channels.testing import HttpCommunicator
from django.core import signals
from django.core.handlers.asgi import ASGIHandler
from django.utils.decorators import sync_and_async_middleware

from kizuna_tools.streams import with_tool_streams
from tests.mcp import wire

pytestmark = [pytest.mark.urls("tests.runtime.site"), pytest.mark.django_db(transaction=True)]


@sync_and_async_middleware
def name_chain(get_response):
    def named(response, chain):
        response["X-Chain"] = chain
        return response

    async def in_async_chain(request):
        return named(await get_response(request), "async")

    if iscoroutinefunction(get_response):
        return in_async_chain
    return lambda request: named(get_response(request), "sync")


@pytest.fixture(autouse=True)
def middleware(settings):
    settings.MIDDLEWARE = [f"{__name__}.name_chain", *settings.MIDDLEWARE]


async def send(application, path, body, headers):
    content = json.dumps(body).encode()
    headers = {"Host": "testserver", "Content-Type": "application/json", **headers}
    headers["Content-Length"] = str(len(content))
    pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
    client = HttpCommunicator(with_tool_streams(application), "POST", path, content, pairs)
    await client.send_input({"type": "http.request", "body": content})
    return client


async def post(*request):
    """The status, the middleware chain that served the request, and the body."""
    client = await send(*request)
    start, body, message = await client.receive_output(60), b"", {"more_body": True}
    while message.get("more_body"):
        body += (message := await client.receive_output(60)).get("body", b"")
    await client.wait(60)
    return start["status"], dict(start["headers"])[b"X-Chain"].decode(), body.decode()


def mcp_call(token, name="notes_list", **params):
    body, headers = wire.request("tools/call", {"name": name, **params})
    return "/mcp/", body, {**headers, "Authorization": f"Token {token}"}


@pytest.mark.parametrize("wrap", [lambda http: http, lambda http: ProtocolTypeRouter({"http": http})])
async def test_only_mcp_requests_take_the_sync_chain(alice, wrap):
    application = wrap(ASGIHandler())
    status, chain, body = await post(application, *mcp_call(alice.token))
    assert (status, chain, json.loads(body)["result"]["isError"]) == (200, "sync", False)
    assert (await post(application, *mcp_call("wrong")))[:2] == (401, "sync")
    assert (await post(application, "/api/notes/", {}, {}))[1] == "async"


async def test_progress_still_streams_there(alice):
    call = mcp_call(
        alice.token, "jobs_plain", arguments={"body": {"seconds": 0.01}}, _meta={"progressToken": 1}
    )
    _, chain, body = await post(ASGIHandler(), *call)
    assert chain == "sync"
    assert body.index("notifications/progress") < body.index('"result"')


async def test_a_projects_own_asgi_middleware_sees_mcp_requests(alice):
    django, seen = ASGIHandler(), []

    async def guard(scope, receive, send):
        seen.append(scope["path"])
        await django(scope, receive, send)

    assert (await post(guard, *mcp_call(alice.token)))[:2] == (200, "async")
    assert seen == ["/mcp/"]


async def test_an_idle_stream_holds_no_thread_and_each_thread_gets_both_signals(alice):
    started, finished = [], []
    receivers = {
        signals.request_started: lambda **kwargs: started.append(threading.current_thread()),
        signals.request_finished: lambda **kwargs: finished.append(threading.current_thread()),
    }
    for signal, receiver in receivers.items():
        signal.connect(receiver)
    try:
        headers = {"Authorization": f"Token {alice.token}"}
        client = await send(ASGIHandler(), "/async/", {"steps": ["open", 600.0]}, headers)
        assert (await client.receive_output(60))["status"] == 200
        assert b"open" in (await client.receive_output(60))["body"]
        [thread] = started
        await asyncio.to_thread(thread.join, 60)
        assert not thread.is_alive()
        await client.send_input({"type": "http.disconnect"})
        await client.wait(60)
    finally:
        for signal, receiver in receivers.items():
            signal.disconnect(receiver)
    assert started == finished
