from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse, HttpResponseBase
from rest_framework.request import Request

from kizuna_tools.api.base import ASCIIJSONRenderer, BaseAPIView
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import conf
from kizuna_tools.mcp import listing, progress, transport
from kizuna_tools.mcp.calling import Exchange
from kizuna_tools.mcp.challenges import challenge
from kizuna_tools.mcp.protocol import messages, replies
from kizuna_tools.mcp.protocol.errors import ProtocolError
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.context import EntryPoint

_HANDLERS = {
    "initialize": "_introduce",
    "server/discover": "_introduce",
    "ping": "_ping",
    "tools/list": "_list_tools",
    "tools/call": "_call_tool",
}


class MCPView(BaseAPIView):
    """An MCP server for a toolset. It keeps no session, so any worker can answer any request."""

    toolset = Toolset("*")
    page_size = 500

    door = EntryPoint.MCP
    http_method_names = ["post"]
    parser_classes = [transport.Unparsed]
    schema = None

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        if not isinstance(toolset := initkwargs.get("toolset", cls.toolset), Toolset):
            raise ImproperlyConfigured(
                f'{cls.__name__} needs a toolset such as Toolset("notes"), not {toolset!r}.'
            )
        return super().as_view(**initkwargs)

    def get_toolset(self) -> Toolset:
        """Override this to choose the tools by `self.request`."""
        return self.toolset

    def post(self, request: Request, *args: Any, **kwargs: Any) -> HttpResponseBase:
        body = transport.body_of(request._request)
        try:
            message = messages.read(body, request.META, _HANDLERS)
            if message is None:
                return HttpResponse(status=202)
            tools = self.get_toolset().bind(request, door=self.door)
            response: HttpResponseBase = getattr(self, _HANDLERS[message.method])(message, tools)
        except ProtocolError as error:
            return _refusal(error, messages.id_in(body))
        return response

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        transport.check_origin(request._request)
        super().initial(request, *args, **kwargs)

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return ASCIIJSONRenderer(), transport.JSON

    def get_authenticate_header(self, request: Request) -> str:
        return challenge(request)

    def handle_exception(self, exc: Exception) -> Any:
        return _refusal(exc, None) if isinstance(exc, ProtocolError) else super().handle_exception(exc)

    def _introduce(self, message: Message, tools: BoundToolset) -> HttpResponse:
        instructions = "\n\n".join(filter(None, (conf.MCP_INSTRUCTIONS, str(tools.instructions))))
        return _json(replies.introduction(message, instructions))

    def _ping(self, message: Message, tools: BoundToolset) -> HttpResponse:
        return _json(replies.reply(message, {}))

    def _list_tools(self, message: Message, tools: BoundToolset) -> HttpResponse:
        return _json(listing.list_tools(message, tools, self.page_size))

    def _call_tool(self, message: Message, tools: BoundToolset) -> HttpResponseBase:
        exchange, token = Exchange(message, tools), message.meta.get("progressToken")
        if token is None or not self.request.accepts("text/event-stream"):
            return _json(exchange.reply(exchange.perform()))
        watched = progress.watch(exchange, token, self.request._request)
        return _json(watched) if isinstance(watched, bytes) else watched


def _json(content: bytes, status: int = 200) -> HttpResponse:
    return HttpResponse(content, content_type=transport.JSON, status=status)


def _refusal(error: ProtocolError, request_id: int | str | None) -> HttpResponse:
    return _json(replies.encode(error.to_json(request_id)), error.status)
