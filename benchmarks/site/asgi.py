"""Our consumer, and beside it two that do as little as they can."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from wsgiref.util import setup_testing_defaults

from anthropic import AsyncAnthropic
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.urls import path, re_path

from kizuna_tools.streams import with_tool_streams


class Relay(AsyncJsonWebsocketConsumer):
    """From the model to a socket."""

    client = AsyncAnthropic()

    async def receive_json(self, frame):
        messages = [{"role": "user", "content": [{"type": "text", "text": frame["body"]["prompt"]}]}]
        async with self.client.messages.stream(model="any", max_tokens=100, messages=messages) as stream:
            async for text in stream.text_stream:
                await self.send_json({"stream": 1, "event": "delta", "data": {"text": text}})
        await self.send_json({"stream": 1, "event": "done", "data": {}})


class Requests(AsyncJsonWebsocketConsumer):
    """Makes one request for each frame, or two, on a thread."""

    pool, handler = ThreadPoolExecutor(20), get_wsgi_application()

    async def dispatch(self, message):
        # Channels would first visit the one thread that all its consumers share.
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def receive_json(self, frame):
        count = self.scope["url_route"]["kwargs"]["count"]
        await asyncio.wrap_future(self.pool.submit(self.get, *["/person/", "/nap/"][-count:]))
        for event in ("tool_result", "done"):
            await self.send_json({"stream": 1, "event": event, "data": {}})

    def get(self, *paths):
        token = dict(self.scope["headers"])[b"authorization"].decode()
        for each in paths:
            setup_testing_defaults(environ := {"PATH_INFO": each, "HTTP_AUTHORIZATION": token})
            response = self.handler(environ, lambda status, headers: None)
            response.close()
            assert response.status_code == 200, response.content


django = get_asgi_application()
sockets = URLRouter(
    [
        path("relay/", Relay.as_asgi()),
        path("requests/<int:count>/", Requests.as_asgi()),
        re_path("", with_tool_streams(django)),
    ]
)
application = ProtocolTypeRouter({"http": django, "websocket": sockets})
