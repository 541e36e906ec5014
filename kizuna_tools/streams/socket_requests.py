"""Turn a socket's handshake and its client's frames into requests to stream views."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any, Self
from urllib.parse import unquote, urlencode

from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponseBase
from django.http.request import HttpHeaders
from django.utils.encoding import iri_to_uri

from kizuna_tools.calls.input.encoding import check_value_count
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import respond
from kizuna_tools.dispatch.request import DEVICE_HEADER, Caller, credential_keys
from kizuna_tools.dispatch.response import read_response
from kizuna_tools.events import Event, error_event
from kizuna_tools.runtime import internals
from kizuna_tools.streams.views import EventStreamResponse, ToolStreamView
from kizuna_tools.types import Refusal, message_in

StreamId = int | str

_EXAMPLE = '{"stream": 1, "path": "/reply/", "body": {}}'
_MAX_ID_CHARS = 100
# A proxy in front of the site never sees a frame, so a frame may not set what a proxy vouches for.
_HARMLESS = {HttpHeaders.to_wsgi_name(name) for name in (DEVICE_HEADER, "Accept-Language")}
_IMPLIED = {HttpHeaders.to_wsgi_name(name) for name in ("Accept", "Content-Type")}


def caller_of(scope: Any) -> Caller | None:
    """Return who is opening a socket, or None if it is a page on another site.

    A browser would let such a page open one with the person's cookies.
    """
    secure = scope.get("scheme") in ("wss", "https")
    request = ASGIRequest({**scope, "method": "GET", "scheme": "https" if secure else "http"}, BytesIO())
    try:
        host = request.get_host()
    except DisallowedHost:
        return None
    caller = Caller.of(request)
    origin = request.META.get("HTTP_ORIGIN")
    if origin is None:
        # Not a browser. It has proved nothing, so a write with its cookies still needs a CSRF token.
        return caller
    if origin == f"https://{host}":
        # Daphne does not say that a socket came over TLS.
        return replace(caller, scheme="https", same_site=True)
    return replace(caller, same_site=True) if internals.is_trusted_origin(request) else None


def read_frame(text: str | None) -> tuple[StreamId, dict[str, Any]]:
    if text is None:
        raise Refusal(400, f"A frame is JSON text, not bytes, such as {_EXAMPLE}.")
    if len(text) > conf.MAX_INPUT_BYTES:
        raise Refusal(413, f"The frame is larger than the limit of {conf.MAX_INPUT_BYTES} bytes.")
    check_value_count(text.encode(errors="replace"))
    try:
        frame = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The frame could not be read as JSON: {error}") from None
    stream = frame.get("stream") if isinstance(frame, dict) else None
    if type(stream) not in (int, str) or len(str(stream)) > _MAX_ID_CHARS:
        raise Refusal(400, f"A frame is an object whose “stream” is a number or short text: {_EXAMPLE}.")
    return frame["stream"], frame


@dataclass(frozen=True)
class SocketRequest:
    """What one frame asks for, in the terms of HTTP."""

    caller: Caller
    method: str | None
    path: str
    query: str
    body: Any

    @classmethod
    def of(cls, frame: Mapping[str, Any], caller: Caller) -> Self:
        address, method = frame.get("path"), frame.get("method")
        if not (isinstance(address, str) and address.startswith("/") and address.isprintable()):
            raise Refusal(400, f"A frame needs a “path” that starts with a slash: {_EXAMPLE}.")
        if method not in (None, "GET", "POST"):
            raise Refusal(400, "A frame’s “method” is GET or POST.")
        path, _, query = iri_to_uri(address).partition("?")
        path = unquote(path).removeprefix(caller.script_name.rstrip("/"))
        caller = replace(caller, meta={**caller.meta, **_meta(frame.get("headers"))}, path=path)
        return cls(caller, method, path, query, frame.get("body"))

    def open(self) -> EventStreamResponse | Event:
        """Put the request through the project's middleware and the view's own checks."""
        response = self._respond(self.method or "POST")
        if response.status_code == 405 and self.method is None:
            response = self._respond("GET")
        if isinstance(response, EventStreamResponse):
            return response
        reply = read_response(response, self.caller.request("GET", self.path))
        message = message_in(reply.body) if reply.status >= 400 and not isinstance(reply.body, str) else ""
        message = message or f"The view answered with status {reply.status}, not with a stream."
        return error_event(message, reply.status, reply.body)

    def _respond(self, method: str) -> HttpResponseBase:
        request: Any
        body = {} if self.body is None else self.body
        if method == "POST":
            content = json.dumps(body).encode()
            request = self.caller.request(method, self.path, self.query, content, "application/json")
        else:
            request = self.caller.request(
                method, self.path, "&".join(filter(None, (self.query, _query(body))))
            )
        request._kizuna_socket = True
        return respond(request, only=_is_stream_view)


def _query(body: Any) -> str:
    if not isinstance(body, dict):
        raise Refusal(400, "The “body” of a GET frame is an object of query parameters.")
    given = {name: value for name, value in body.items() if value is not None}
    return urlencode(given, doseq=True, errors="replace")


def _is_stream_view(view: Any) -> bool:
    return issubclass(getattr(view, "cls", object), ToolStreamView)


def _meta(headers: Any) -> dict[str, str]:
    """Turn a frame's headers into entries of `request.META`, and refuse any that it may not set."""
    if headers is None:
        return {}
    if not isinstance(headers, dict):
        raise Refusal(400, "A frame’s “headers” is an object of names and text values.")
    allowed = (credential_keys() | _HARMLESS) - {"HTTP_COOKIE"}
    meta = {}
    for name, value in headers.items():
        key = HttpHeaders.to_wsgi_name(name)
        if key in _IMPLIED or key == "CONTENT_TYPE":
            continue
        if key not in allowed:
            hint = 'To allow a credential header, list it in KIZUNA_TOOLS["CREDENTIAL_HEADERS"].'
            raise Refusal(400, f"A frame may not set the header “{name[:100]}”. {hint}")
        if not (isinstance(value, str) and value.isprintable()):
            raise Refusal(400, f"The header “{name}” needs one line of text.")
        # HTTP carries a header as bytes, which WSGI reads as Latin-1.
        meta[key] = value if max(value, default="") <= "\xff" else value.encode().decode("latin-1")
    return meta
