"""Our consumer, and beside it a bare relay from the model to a socket."""

from anthropic import AsyncAnthropic
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.routing import ProtocolTypeRouter, URLRouter
from django.core.asgi import get_asgi_application
from django.urls import path, re_path

from kizuna_tools.streams import with_tool_streams


class Relay(AsyncJsonWebsocketConsumer):
    client = AsyncAnthropic()

    async def receive_json(self, frame):
        messages = [{"role": "user", "content": [{"type": "text", "text": frame["body"]["prompt"]}]}]
        async with self.client.messages.stream(model="any", max_tokens=100, messages=messages) as stream:
            async for text in stream.text_stream:
                await self.send_json({"stream": 1, "event": "delta", "data": {"text": text}})
        await self.send_json({"stream": 1, "event": "done", "data": {}})


django = get_asgi_application()
sockets = URLRouter([path("relay/", Relay.as_asgi()), re_path("", with_tool_streams(django))])
application = ProtocolTypeRouter({"http": django, "websocket": sockets})
