"""`MCPView`, which routes each message by its method, and streams the progress of a slow call."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ImproperlyConfigured, RequestDataTooBig
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, HttpResponseBase, StreamingHttpResponse
from rest_framework.exceptions import APIException, PermissionDenied
from rest_framework.request import Request

from kizuna_tools.api.base import ASCIIJSONRenderer
from kizuna_tools.calls import builtin, permissions
from kizuna_tools.calls.builtin import call_many, search_tools
from kizuna_tools.calls.streaming import StreamedCall
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import too_large
from kizuna_tools.events import EVENT_STREAM_HEADERS, Event
from kizuna_tools.mcp import protocol, scopes
from kizuna_tools.mcp.authentication import DeferringAPIView, is_plain_read
from kizuna_tools.mcp.batches import BatchExchange
from kizuna_tools.mcp.calling import Exchange
from kizuna_tools.mcp.listing import list_search_tools, list_tools
from kizuna_tools.mcp.metadata import bearer_challenge, scopes_for
from kizuna_tools.mcp.protocol import ProtocolError, RPCMessage
from kizuna_tools.mcp.ui import resources
from kizuna_tools.runtime import Share, tracing
from kizuna_tools.types import Call, EntryPoint, Refusal, Result

logger = logging.getLogger("kizuna_tools")

# The official Python client fails a call whose reply is a longer event than 1 MiB.
MAX_EVENT_BYTES = 1_000_000
# Clients and proxies give up on a request that is silent for a minute, and some for half of one.
KEEP_ALIVE_SECONDS = 10.0

_METHODS = ("initialize", "server/discover", "ping", "tools/list", "tools/call", *resources.METHODS)


class MCPView(DeferringAPIView):
    """An MCP server for a toolset. It keeps no session, so any worker can answer any request."""

    toolset = Toolset("*")
    page_size = 500
    search = False
    """Whether to list three tools that search, describe and call the others, in place of them all."""

    entry_point = EntryPoint.MCP
    needs_write_scope = False
    http_method_names = ["post"]
    parser_classes = [protocol.Unparsed]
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
        body = protocol.body_of(request._request)
        try:
            data = protocol.parse(body)
            if protocol.is_batch(data, request.META):
                self.authenticate()
                reply: Any = self._serve_batch(data)
            else:
                reply = self._serve(data, is_alone=True)
        except ProtocolError as error:
            reply = _refusal(error, protocol.id_in(body))
        self.authenticate()
        if reply is None:
            return HttpResponse(status=202)
        return reply if isinstance(reply, HttpResponseBase) else _json(reply)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        protocol.check_origin(request._request)
        super().initial(request, *args, **kwargs)

    def may_defer(self) -> bool:
        # A subclass may have rules of its own anywhere.
        return type(self) is MCPView and not conf.RECORD_READS and super().may_defer()

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return ASCIIJSONRenderer(), protocol.JSON

    def handle_exception(self, exc: Exception) -> Any:
        try:
            # The project's own code may have failed because these credentials no longer name anybody.
            self.authenticate()
        except APIException as refusal:
            exc = refusal
        is_denied = isinstance(exc, PermissionDenied) and not self.has_checked_permissions
        if is_denied and (missing := scopes.missing_for_endpoint(self, self.request)):
            return self._insufficient_scope(missing, None)
        if isinstance(exc, RequestDataTooBig):
            exc = too_large()
        if isinstance(exc, Refusal) and exc.status == 413:
            exc = protocol.unacceptable(413, exc.detail)
        return _refusal(exc, None) if isinstance(exc, ProtocolError) else super().handle_exception(exc)

    def _serve(self, data: Any, *, is_alone: bool) -> Any:
        """Return a reply as bytes, a stream, or None for a message that expects no reply."""
        message = protocol.read(data, self.request.META, _METHODS)
        if message is None:
            return None
        tools = self.get_toolset().bind(self.request, entry_point=self.entry_point)
        if message.method == "tools/call":
            return self._call_tool(self._exchange_for(message, tools), is_alone)
        self.authenticate()
        match message.method:
            case "tools/list" if self.search:
                return list_search_tools(message, tools)
            case "tools/list":
                return list_tools(message, tools, self.page_size)
            case "ping":
                return protocol.reply(message, {})
            case method if method in resources.METHODS:
                return resources.serve(message, tools)
        self.headers |= protocol.session_headers(message)
        texts = (
            conf.MCP_INSTRUCTIONS,
            str(tools.instructions),
            search_tools.INSTRUCTIONS if self.search else "",
        )
        return protocol.introduction(message, "\n\n".join(text for text in texts if text))

    def _serve_batch(self, batch: list[Any]) -> bytes | None:
        """Serve messages in order. One message's failure does not cost the others their replies."""
        answers = []
        for index, data in enumerate(batch):
            try:
                if index:
                    self.check_throttles(self.request)
                answers.append(self._serve(data, is_alone=False))
            except Exception as error:
                answers.append(protocol.encode(_as_protocol_error(error).to_json(protocol.id_of(data))))
        return b"[%b]" % b",".join(filter(None, answers)) if any(answers) else None

    def _exchange_for(self, message: RPCMessage, tools: BoundToolset) -> Exchange:
        """Find what a `tools/call` is for. Only a plain read may leave authentication to its view."""
        # The call gets an id of its own, since every client counts its requests from the same start.
        asked = Call.of({"name": message.params["name"], "input": message.params.get("arguments")})
        call, built_in = builtin.resolve(asked, tools, search=self.search)
        if self.expected:
            tool = None if built_in or "requestState" in message.params else tools.get(call.name)
            if not (tool and is_plain_read(tool, self.request.authenticators or ())):
                self.authenticate()
        return (BatchExchange if built_in is call_many.TOOL else Exchange)(message, tools, call, built_in)

    def _call_tool(self, exchange: Exchange, is_alone: bool) -> HttpResponseBase | bytes:
        token = exchange.message.meta.get("progressToken")
        with tracing.under(exchange.message.meta.get("traceparent")):
            may_stream = token is not None or exchange.can_be_cancelled
            if may_stream and is_alone and self.request.accepts("text/event-stream"):
                get_share = partial(exchange.tools.share, exchange.call, self.expected)
                stream = _ProgressStream(exchange, token, get_share)
                outcome = _stream_if_slow(stream, self.request._request)
            else:
                outcome = exchange.perform()
        if not isinstance(outcome, Result):
            return outcome
        self.authenticate(outcome._user)
        if outcome.status == 413 and outcome.body == too_large().problem:
            raise protocol.invalid_params(too_large().detail)
        if outcome.status == 403 and is_alone and (missing := exchange.missing_scopes(outcome)):
            return self._insufficient_scope(missing, exchange.message.id)
        return exchange.reply(outcome)

    def _insufficient_scope(self, missing: list[str], request_id: int | str | None) -> HttpResponse:
        """Have the client ask the person for more scopes, without losing those that it has."""
        error = protocol.unacceptable(403, f"The token lacks these scopes: {' '.join(missing)}.")
        held = permissions.scopes_of(self.request.auth) or []
        offered = scopes_for(self.request.authenticators or ())
        wanted = [*(scope for scope in held if scope in offered), *missing]
        response = _refusal(error, request_id)
        response["WWW-Authenticate"] = bearer_challenge(self.request, "insufficient_scope", wanted)
        return response


def _as_protocol_error(error: Exception) -> ProtocolError:
    if isinstance(error, APIException | Refusal):
        return protocol.unacceptable(400, str(error.detail))
    if isinstance(error, ProtocolError):
        return error
    logger.error("A message in an MCP batch failed.", exc_info=error)
    return protocol.internal_error()


def _json(content: bytes, status: int = 200) -> HttpResponse:
    return HttpResponse(content, content_type=protocol.JSON, status=status)


def _refusal(error: ProtocolError, request_id: int | str | None) -> HttpResponse:
    return _json(protocol.encode(error.to_json(request_id)), error.status)


def _stream_if_slow(stream: "_ProgressStream", request: Any) -> StreamingHttpResponse | Result:
    """Run a call. Return its result, or a stream if it first reports progress or takes long."""
    if (first := stream.first()) is None:
        return stream.run.result
    chunks = stream.achunks(first) if isinstance(request, ASGIRequest) else stream.chunks(first)
    return StreamingHttpResponse(chunks, headers=EVENT_STREAM_HEADERS)


class _ProgressStream:
    """Writes a call's progress and then its reply, as server-sent events."""

    def __init__(self, exchange: Exchange, token: int | str | None, get_share: Callable[[], Share]) -> None:
        # The call runs in the pool, so a client that hangs up cannot cut a write short.
        self.run = StreamedCall(exchange.perform, None, exchange.tools.hung_up, get_share)
        self._exchange, self._token = exchange, token
        self._reached: float | None = None
        self._last: dict[str, Any] = {"fraction": None, "message": ""}

    def first(self) -> bytes | None:
        with closing(self.run.events(KEEP_ALIVE_SECONDS)) as events:
            return next(filter(None, map(self._notice, events)), None)

    def chunks(self, first: bytes) -> Iterator[bytes]:
        try:
            yield first
            with closing(self.run.events(KEEP_ALIVE_SECONDS)) as events:
                yield from filter(None, map(self._notice, events))
            yield self._reply()
        except Exception:
            yield self._failure()
        finally:
            self._exchange.tools.hung_up.set()

    async def achunks(self, first: bytes) -> AsyncIterator[bytes]:
        try:
            yield first
            async with aclosing(self.run.aevents(KEEP_ALIVE_SECONDS)) as events:
                async for event in events:
                    if notice := self._notice(event):
                        yield notice
            yield await sync_to_async(self._reply)()
        except Exception:
            yield self._failure()
        finally:
            self._exchange.tools.hung_up.set()

    def _notice(self, event: Event | None) -> bytes | None:
        """Write a notification of progress. For None, which means silence, repeat the last one."""
        if event:
            if event.name != "tool_progress":
                return None
            self._last = dict(event.data)
        if self._token is None:
            return b":\n\n"  # Only by writing does a WSGI server learn that the client has gone.
        # The protocol wants a number that rises with every notification, whatever the view reports.
        fraction = self._last["fraction"]
        least = 0 if self._reached is None else self._reached + (1 if fraction is None else 0.001)
        self._reached = round(max(least, 100 * (fraction or 0)), 3)
        params = {
            "progressToken": self._token,
            "progress": self._reached,
            "total": None if fraction is None else max(100, self._reached),
            "message": self._last["message"].encode(errors="replace").decode() or None,
        }
        return _event(protocol.progress(params))

    def _reply(self) -> bytes:
        return _event(self._exchange.reply(self.run.result, limit=MAX_EVENT_BYTES))

    def _failure(self) -> bytes:
        logger.exception("An MCP call failed after its response had begun.")
        return _event(protocol.encode(protocol.internal_error().to_json(self._exchange.message.id)))


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
