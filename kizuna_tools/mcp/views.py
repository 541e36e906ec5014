import logging
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse, HttpResponseBase
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.api.base import ASCIIJSONRenderer
from kizuna_tools.calls import searching
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import conf
from kizuna_tools.mcp import listing, progress, transport
from kizuna_tools.mcp.authentication import DeferringAPIView, is_plain_read
from kizuna_tools.mcp.calling import Exchange
from kizuna_tools.mcp.protocol import errors, messages, replies
from kizuna_tools.mcp.protocol.errors import ProtocolError
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Call, Result
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal

logger = logging.getLogger("kizuna_tools")

_METHODS = ("initialize", "server/discover", "ping", "tools/list", "tools/call")


class MCPView(DeferringAPIView):
    """An MCP server for a toolset. It keeps no session, so any worker can answer any request."""

    toolset = Toolset("*")
    page_size = 500
    search = False
    """Whether to list three tools that search, describe and call the others, in place of them all."""

    door = EntryPoint.MCP
    needs_write_scope = False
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
            data = messages.parse(body)
            if messages.is_batch(data, request.META):
                self.authenticate()
                reply: Any = self._serve_batch(data)
            else:
                reply = self._serve(data, may_stream=True)
        except ProtocolError as error:
            reply = _refusal(error, messages.id_in(body))
        self.authenticate()
        if reply is None:
            return HttpResponse(status=202)
        return reply if isinstance(reply, HttpResponseBase) else _json(reply)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        transport.check_origin(request._request)
        super().initial(request, *args, **kwargs)

    def may_defer(self) -> bool:
        # A subclass may have rules of its own anywhere.
        return type(self) is MCPView and not conf.RECORD_READS and super().may_defer()

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return ASCIIJSONRenderer(), transport.JSON

    def handle_exception(self, exc: Exception) -> Any:
        try:
            # The project's own code may have failed because these credentials no longer name anybody.
            self.authenticate()
        except APIException as refusal:
            exc = refusal
        return _refusal(exc, None) if isinstance(exc, ProtocolError) else super().handle_exception(exc)

    def _serve(self, data: Any, *, may_stream: bool) -> Any:
        """A reply as bytes, a stream, or None for a message that expects no reply."""
        message = messages.read(data, self.request.META, _METHODS)
        if message is None:
            return None
        tools = self.get_toolset().bind(self.request, door=self.door)
        if self.expected and not self._is_plain_read(message, tools):
            self.authenticate()
        match message.method:
            case "tools/call":
                return self._call_tool(Exchange(message, tools, search=self.search), may_stream)
            case "tools/list" if self.search:
                return listing.list_search_tools(message, tools)
            case "tools/list":
                return listing.list_tools(message, tools, self.page_size)
            case "ping":
                return replies.reply(message, {})
        texts = (conf.MCP_INSTRUCTIONS, str(tools.instructions), self.search and searching.INSTRUCTIONS)
        return replies.introduction(message, "\n\n".join(text for text in texts if text))

    def _serve_batch(self, batch: list[Any]) -> bytes | None:
        """In order. One message's failure does not cost the others their replies."""
        answers = []
        for index, data in enumerate(batch):
            try:
                if index:
                    self.check_throttles(self.request)
                answers.append(self._serve(data, may_stream=False))
            except Exception as error:
                answers.append(replies.encode(_as_protocol_error(error).to_json(messages.id_of(data))))
        return b"[%b]" % b",".join(filter(None, answers)) if any(answers) else None

    def _call_tool(self, exchange: Exchange, may_stream: bool) -> HttpResponseBase | bytes:
        token = exchange.message.meta.get("progressToken")
        if token is not None and may_stream and self.request.accepts("text/event-stream"):
            outcome = progress.watch(exchange, token, self.request._request)
        else:
            outcome = exchange.perform()
        if not isinstance(outcome, Result):
            return outcome
        self.authenticate(outcome._user)
        return exchange.reply(outcome)

    def _is_plain_read(self, message: Message, tools: BoundToolset) -> bool:
        if message.method != "tools/call" or "requestState" in message.params:
            return False
        name = message.params["name"]
        if self.search:
            name = searching.unwrap(Call("", name, message.params.get("arguments"))).name
        try:
            return is_plain_read(tools.find(name), self.request.authenticators or ())
        except Refusal:
            return False


def _as_protocol_error(error: Exception) -> ProtocolError:
    if isinstance(error, APIException | Refusal):
        return errors.unacceptable(400, str(error.detail))
    if isinstance(error, ProtocolError):
        return error
    logger.error("A message in an MCP batch failed.", exc_info=error)
    return errors.internal_error()


def _json(content: bytes, status: int = 200) -> HttpResponse:
    return HttpResponse(content, content_type=transport.JSON, status=status)


def _refusal(error: ProtocolError, request_id: int | str | None) -> HttpResponse:
    return _json(replies.encode(error.to_json(request_id)), error.status)
