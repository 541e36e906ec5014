"""Read and write MCP's messages. This module knows nothing of tools, and no other imports `mcp_types`.

Versions before 2026 begin with a handshake. In the "modern" ones, each request describes its own client.
"""

import json
from base64 import b64encode
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any
from uuid import uuid4

from django.http import HttpRequest, QueryDict
from drf_spectacular.settings import spectacular_settings
from rest_framework.parsers import BaseParser
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.calls.input.encoding import check_value_count
from kizuna_tools.conf import conf
from kizuna_tools.extras import lazy_module, require
from kizuna_tools.runtime import internals

require("mcp_types", extra="mcp")

if TYPE_CHECKING:
    import mcp_types
    import pydantic_core
    from mcp_types import methods
    from mcp_types import version as versions
else:
    mcp_types = lazy_module("mcp_types")
    methods = lazy_module("mcp_types.methods")
    versions = lazy_module("mcp_types.version")
    pydantic_core = lazy_module("pydantic_core")

JSON = "application/json"
VERSION_HEADER = "HTTP_MCP_PROTOCOL_VERSION"
MAX_BATCH = 50
APP = "text/html;profile=mcp-app"

# What a client means by sending no version header.
_UNNAMED_VERSION = "2025-03-26"
# Every older version drops these. What a person is offered is theirs alone, and a deploy soon shows.
_MODERN_DEFAULTS = {"resultType": "complete", "cacheScope": "private", "ttlMs": 60_000}
_SAFE_DEPTH = 190
_APPS_EXTENSION = "io.modelcontextprotocol/ui"
_APPS_SESSION = "apps-"
_OLDER_NOT_FOUND = -32002
_NAMED_BY = {"tools/call": "name", "resources/read": "uri"}

_dump = JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class ProtocolError(Exception):
    """A JSON-RPC error, and the HTTP status that it travels with."""

    def __init__(self, code: int, message: str, *, status: int = 400, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.status, self.data = code, status, data

    def to_json(self, request_id: int | str | None) -> dict[str, Any]:
        error = {"code": self.code, "message": str(self), "data": self.data}
        frame = mcp_types.JSONRPCError.model_validate({"jsonrpc": "2.0", "id": request_id, "error": error})
        # An id that could not be read is sent as null, and not left out.
        return {**frame.model_dump(exclude_none=True), "id": request_id}


def unacceptable(status: int, message: str) -> ProtocolError:
    """Make the error for an HTTP request that is at fault, whatever its body says."""
    return ProtocolError(mcp_types.INVALID_REQUEST, message, status=status)


def invalid_params(message: str) -> ProtocolError:
    """Make the error for a well-formed message with wrong params. Its HTTP status is 200."""
    return ProtocolError(mcp_types.INVALID_PARAMS, message, status=200)


def no_such_resource(message: "RPCMessage") -> ProtocolError:
    code = mcp_types.INVALID_PARAMS if message.is_modern else _OLDER_NOT_FOUND
    return ProtocolError(code, "There is no such resource.", status=200, data={"uri": message.params["uri"]})


def internal_error() -> ProtocolError:
    return ProtocolError(mcp_types.INTERNAL_ERROR, "The server failed. The error is in its log.", status=200)


@dataclass(frozen=True)
class RPCMessage:
    """A request whose params fit its method."""

    id: int | str
    method: str
    params: Mapping[str, Any]
    version: str
    shows_apps: bool = False
    """Whether the client has declared the MCP Apps extension."""

    @property
    def is_modern(self) -> bool:
        """Whether it is of the era that has no handshake, in which each request describes its client."""
        return self.version in versions.MODERN_PROTOCOL_VERSIONS

    @property
    def meta(self) -> Mapping[str, Any]:
        return self.params.get("_meta") or {}

    @property
    def can_show_form(self) -> bool:
        """Whether the client can put a question to the person. An older one would need a session for it."""
        modes = self._elicitation
        # Naming no mode means forms.
        return modes is not None and (modes.get("form") is not None or modes.get("url") is None)

    @property
    def can_open_page(self) -> bool:
        """Whether the client can offer the person an address to open."""
        return (self._elicitation or {}).get("url") is not None

    @property
    def _elicitation(self) -> Any:
        return (
            self.meta[mcp_types.CLIENT_CAPABILITIES_META_KEY].get("elicitation") if self.is_modern else None
        )


# Reading a request


class Unparsed(BaseParser):
    """Leaves the body alone when an authenticator looks in `request.POST`."""

    media_type = "*/*"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        return QueryDict()


def check_origin(request: HttpRequest) -> None:
    """Refuse a request from a page on another site. Only a browser sends an Origin."""
    if "HTTP_ORIGIN" in request.META and not internals.is_trusted_origin(request):
        raise unacceptable(403, "This Origin is neither the site’s own nor in CSRF_TRUSTED_ORIGINS.")


def body_of(request: HttpRequest) -> bytes:
    """Read a request's body, after checking its content types and its size."""
    if request.content_type != JSON:
        raise unacceptable(400, f"The Content-Type must be {JSON}.")
    if JSON not in request.META.get("HTTP_ACCEPT", JSON) and not request.accepts(JSON):
        raise unacceptable(406, f"The client must accept {JSON}.")
    # A chunked request names no length, so the limit has not been applied yet.
    limit = conf.MAX_INPUT_BYTES
    body = request.read(limit + 1)
    if len(body) > limit:
        raise unacceptable(413, f"The request is over the limit of {limit} bytes.")
    internals.set_body(request, body)  # for an authenticator or middleware that looks later
    return body


def parse(body: bytes) -> Any:
    check_value_count(body)
    try:
        return pydantic_core.from_json(body)
    except ValueError as error:
        raise ProtocolError(mcp_types.PARSE_ERROR, f"The body is not JSON: {error}.") from None


def is_batch(data: Any, meta: Mapping[str, Any]) -> bool:
    """Return whether this is a batch. Only 2025-03-26 has those. In any other, `read` refuses a list."""
    version = meta.get(VERSION_HEADER, _UNNAMED_VERSION)
    if not (isinstance(data, list) and data and version == _UNNAMED_VERSION):
        return False
    if len(data) > MAX_BATCH:
        detail = f"A batch may hold {MAX_BATCH} messages, and this has {len(data)}. Nothing ran."
        raise ProtocolError(mcp_types.INVALID_REQUEST, detail)
    return True


def read(data: Any, meta: Mapping[str, Any], served: Collection[str]) -> RPCMessage | None:
    """Check a message against its version. Return None if it expects no reply. `meta` is `request.META`."""
    version = meta.get(VERSION_HEADER, _UNNAMED_VERSION)
    modern = version not in versions.HANDSHAKE_PROTOCOL_VERSIONS
    request = _request(data, modern=modern)
    if modern:
        if request:
            _check_envelope(request, meta)
        _check_version(version)
    if request is None:
        return None
    shows_apps = _shows_apps(request, meta, modern=modern)
    # The only resources are the pages of MCP Apps, so to other clients the server has none.
    is_served = request.method in served and (shows_apps or not request.method.startswith("resources/"))
    if not is_served or (request.method, version) not in methods.CLIENT_REQUESTS:
        detail = f"This server has no method “{request.method[:100]}” in protocol version {version}."
        raise ProtocolError(mcp_types.METHOD_NOT_FOUND, detail, status=404 if modern else 200)
    if fault := _fault(request.method, version, request.params):
        # Discovery takes nothing but the envelope, so it tells a bad envelope from bad params.
        status = 400 if modern and _fault("server/discover", version, request.params) else 200
        raise ProtocolError(mcp_types.INVALID_PARAMS, fault, status=status)
    return RPCMessage(request.id, request.method, request.params or {}, version, shows_apps)


def session_headers(message: RPCMessage) -> dict[str, str]:
    """Return the headers for the response to a request.

    An older client declares MCP Apps only in its handshake, and the server remembers nothing. So the client
    is given a session id that says so, which it has to send with each request. The id grants no access.
    """
    is_needed = message.shows_apps and message.method == "initialize"
    return {"Mcp-Session-Id": f"{_APPS_SESSION}{uuid4().hex}"} if is_needed else {}


def _shows_apps(request: "mcp_types.JSONRPCRequest", meta: Mapping[str, Any], *, modern: bool) -> bool:
    if not modern and request.method != "initialize":
        return bool(meta.get("HTTP_MCP_SESSION_ID", "").startswith(_APPS_SESSION))
    params = request.params or {}
    match params["_meta"][mcp_types.CLIENT_CAPABILITIES_META_KEY] if modern else params.get("capabilities"):
        case {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": list(types)}}}:
            return APP in types
    return False


def id_in(body: bytes) -> int | str | None:
    """Return the id to send an error to, if the body is enough of a request to have one."""
    with suppress(ValueError, RecursionError):
        # This parser reads some of what the strict one refuses, such as a lone surrogate.
        request_id = id_of(json.loads(body))
        str(request_id).encode()
        return request_id
    return None


def id_of(data: Any) -> int | str | None:
    match data:
        case {"id": int() | str() as request_id, "method": _} if not isinstance(request_id, bool):
            return request_id
    return None


def _request(data: Any, *, modern: bool) -> "mcp_types.JSONRPCRequest | None":
    try:
        if _is_notification(data, modern=modern):
            mcp_types.JSONRPCNotification.model_validate(data)
        elif modern or (isinstance(data, dict) and "method" in data):
            return mcp_types.JSONRPCRequest.model_validate(data)
        else:
            # An older client may post a response.
            mcp_types.jsonrpc_message_adapter.validate_python(data)
    except pydantic_core.ValidationError as error:
        detail = f"The body must be one JSON-RPC 2.0 request or notification. {_first_error(error)}"
        raise ProtocolError(mcp_types.INVALID_REQUEST, detail) from None
    return None


def _is_notification(data: Any, *, modern: bool) -> bool:
    if not isinstance(data, dict) or "id" not in data:
        return isinstance(data, dict)
    # Some older clients write a notification's missing id as null.
    return not modern and data["id"] is None and str(data.get("method")).startswith("notifications/")


def _fault(method: str, version: str, params: Mapping[str, Any] | None) -> str | None:
    """Return what is wrong with a request's params, or None."""
    try:
        methods.validate_client_request(method, version, params)
        # The SDK also reads params into types that span all versions, which are stricter in places.
        shared = mcp_types.CallToolRequestParams if method == "tools/call" else mcp_types.RequestParams
        shared.model_validate(params or {})
    except pydantic_core.ValidationError as error:
        return f"The params do not fit {method}. {_first_error(error)}"
    return None


def _first_error(error: "pydantic_core.ValidationError") -> str:
    first = error.errors(include_input=False, include_url=False)[0]
    return f"{'.'.join(map(str, first['loc']))[:200] or 'Body'}: {first['msg']}."


def _check_envelope(request: "mcp_types.JSONRPCRequest", meta: Mapping[str, Any]) -> None:
    """Check that a modern request names its version and client, and that its headers agree with its body.

    A gateway may have let the request through by its headers alone.
    """
    params = request.params or {}
    envelope = params.get("_meta")
    required = (mcp_types.PROTOCOL_VERSION_META_KEY, mcp_types.CLIENT_CAPABILITIES_META_KEY)
    if missing := [key for key in required if not isinstance(envelope, dict) or key not in envelope]:
        detail = f"params._meta must be an object with {' and '.join(missing)}."
        raise ProtocolError(mcp_types.INVALID_PARAMS, detail)
    if meta[VERSION_HEADER] != params["_meta"][mcp_types.PROTOCOL_VERSION_META_KEY]:
        raise _mismatch("MCP-Protocol-Version", "protocol version")
    if meta.get("HTTP_MCP_METHOD") != request.method:
        raise _mismatch("Mcp-Method", "method")
    named = _NAMED_BY.get(request.method)
    name = params.get(named) if named else None
    if name is not None and meta.get("HTTP_MCP_NAME") not in _spellings(name):
        raise _mismatch("Mcp-Name", str(named))


def _check_version(version: str) -> None:
    if version not in versions.MODERN_PROTOCOL_VERSIONS:
        data = {"supported": list(versions.MODERN_PROTOCOL_VERSIONS), "requested": version}
        raise ProtocolError(mcp_types.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", data=data)


def _spellings(name: Any) -> tuple[str, ...]:
    """Return the ways in which a header may carry a name."""
    if not isinstance(name, str):
        return ()
    encoded = f"=?base64?{b64encode(name.encode()).decode()}?="
    return (encoded,) if name.startswith("=?base64?") else (name, encoded)


def _mismatch(header: str, part: str) -> ProtocolError:
    return ProtocolError(mcp_types.HEADER_MISMATCH, f"The {header} header does not match the body’s {part}.")


# Writing a reply


def encode(data: Any) -> bytes:
    try:
        return pydantic_core.to_json(data, inf_nan_mode="strings")  # twice as fast as `json`
    except pydantic_core.PydanticSerializationError:
        # It holds a lone surrogate. Escaping that would make the official client drop the whole reply.
        return _dump(data).encode(errors="replace")


def is_shallow(text: str) -> bool:
    """Return whether JSON has too few brackets to be deeper than a client can parse."""
    return text.count("{") + text.count("[") < _SAFE_DEPTH


def parse_for_client(text: str) -> Any:
    """Parse JSON that is to go inside a result. Return None if the official client could not read it there.

    That client gives up on JSON that is very deep.
    """
    encoded = text.encode(errors="replace")
    try:
        data = pydantic_core.from_json(encoded, allow_inf_nan=False)
        if not is_shallow(text):
            pydantic_core.from_json(b"[[[[%b]]]]" % encoded)
    except ValueError:
        return None
    return data


def reply(message: RPCMessage, result: Mapping[str, Any]) -> bytes:
    """Write the response to a request, with only those members of `result` that its version has."""
    if message.is_modern:
        result = {**_MODERN_DEFAULTS, "_meta": {mcp_types.SERVER_INFO_META_KEY: _server()}, **result}
    shaped = methods.serialize_server_result(message.method, message.version, result)
    return encode({"jsonrpc": "2.0", "id": message.id, "result": shaped})


def call_reply(message: RPCMessage, result: dict[str, Any]) -> bytes:
    """Write the response to a call. Its members are in every version, so no time goes into checking them."""
    if message.is_modern:
        meta = {mcp_types.SERVER_INFO_META_KEY: _server(), **result.get("_meta", {})}
        result = {**result, "resultType": "complete", "_meta": meta}
    return encode({"jsonrpc": "2.0", "id": message.id, "result": result})


def list_reply(message: RPCMessage, entries: list[bytes], cursor: str | None = None) -> bytes:
    """Write the response to `tools/list` from encoded entries. Encoding 500 takes longer than a request."""
    before, _, after = reply(message, {"tools": [], "nextCursor": cursor}).partition(b'"tools":[')
    # The list may be a megabyte long, so it is copied only once.
    parts = list(entries) or [b""]
    parts[0] = b'%b"tools":[%b' % (before, parts[0])
    parts[-1] += after
    return b",".join(parts)


def introduction(message: RPCMessage, instructions: str) -> bytes:
    """Write the response to `initialize`, or to `server/discover`."""
    asked = message.params.get("protocolVersion")
    is_spoken = asked in versions.HANDSHAKE_PROTOCOL_VERSIONS
    apps: dict[str, Any] = (
        {"resources": {}, "extensions": {_APPS_EXTENSION: {}}} if message.shows_apps else {}
    )
    result = {
        "protocolVersion": asked if is_spoken else versions.LATEST_HANDSHAKE_VERSION,
        "supportedVersions": list(versions.MODERN_PROTOCOL_VERSIONS),
        "serverInfo": _server(),
        "capabilities": {"tools": {"listChanged": False}, **apps},
        "instructions": instructions or None,
    }
    return reply(message, result)


def list_entry(described: Mapping[str, Any]) -> bytes:
    """Encode one entry of `tools/list`, which is the same in every version."""
    return encode(mcp_types.Tool.model_validate(described).model_dump(by_alias=True, exclude_none=True))


def progress(params: Mapping[str, Any]) -> bytes:
    notification = mcp_types.ProgressNotification.model_validate({"params": params})
    return encode({"jsonrpc": "2.0", **notification.model_dump(by_alias=True, exclude_none=True)})


def _server() -> dict[str, str]:
    return {"name": conf.MCP_NAME, "version": str(spectacular_settings.VERSION or "0.0.0")}
