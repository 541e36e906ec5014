"""MCP's wire format, in both its eras. It knows nothing of tools, and nothing else imports `mcp_types`."""

import json
from base64 import b64encode
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, TYPE_CHECKING, Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import CsrfViewMiddleware
from drf_spectacular.settings import spectacular_settings
from rest_framework.parsers import BaseParser
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.conf import conf
from kizuna_tools.extras import lazy_module, require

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

__all__ = ["mcp_types", "methods", "pydantic_core", "versions"]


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
    """The HTTP request is at fault, whatever its body says."""
    return ProtocolError(mcp_types.INVALID_REQUEST, message, status=status)


def invalid_params(message: str) -> ProtocolError:
    """The message is well formed, so HTTP has no complaint."""
    return ProtocolError(mcp_types.INVALID_PARAMS, message, status=200)


def internal_error() -> ProtocolError:
    return ProtocolError(mcp_types.INTERNAL_ERROR, "The server failed. The error is in its log.", status=200)


# Since 2026, a request names its version and client in `_meta`, and repeats what it asks in headers.
#
# A gateway may have let a request through by its headers, so they have to agree with its body.


VERSION_HEADER = "HTTP_MCP_PROTOCOL_VERSION"


def check(request: "mcp_types.JSONRPCRequest", meta: Mapping[str, Any]) -> None:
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
    name = params.get("name") if request.method == "tools/call" else None
    if name is not None and meta.get("HTTP_MCP_NAME") not in _spellings(name):
        raise _mismatch("Mcp-Name", "name")


def check_version(version: str) -> None:
    if version not in versions.MODERN_PROTOCOL_VERSIONS:
        data = {"supported": list(versions.MODERN_PROTOCOL_VERSIONS), "requested": version}
        raise ProtocolError(mcp_types.UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", data=data)


def _spellings(name: Any) -> tuple[str, ...]:
    """How a header may carry a name."""
    if not isinstance(name, str):
        return ()
    encoded = f"=?base64?{b64encode(name.encode()).decode()}?="
    return (encoded,) if name.startswith("=?base64?") else (name, encoded)


def _mismatch(header: str, part: str) -> ProtocolError:
    return ProtocolError(mcp_types.HEADER_MISMATCH, f"The {header} header does not match the body’s {part}.")


# What a client means by sending no version header.
_UNNAMED_VERSION = "2025-03-26"

MAX_BATCH = 50


@dataclass(frozen=True)
class RPCMessage:
    """A request whose params fit its method."""

    id: int | str
    method: str
    params: Mapping[str, Any]
    version: str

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


def parse(body: bytes) -> Any:
    try:
        return pydantic_core.from_json(body)
    except ValueError as error:
        raise ProtocolError(mcp_types.PARSE_ERROR, f"The body is not JSON: {error}.") from None


def is_batch(data: Any, meta: Mapping[str, Any]) -> bool:
    """Only 2025-03-26 has batches. In any other version, `read` refuses a list."""
    version = meta.get(VERSION_HEADER, _UNNAMED_VERSION)
    if not (isinstance(data, list) and data and version == _UNNAMED_VERSION):
        return False
    if len(data) > MAX_BATCH:
        detail = f"A batch may hold {MAX_BATCH} messages, and this has {len(data)}. Nothing ran."
        raise ProtocolError(mcp_types.INVALID_REQUEST, detail)
    return True


def read(data: Any, meta: Mapping[str, Any], served: Collection[str]) -> RPCMessage | None:
    """None for a message that expects no reply. `meta` is the request's `META`."""
    version = meta.get(VERSION_HEADER, _UNNAMED_VERSION)
    modern = version not in versions.HANDSHAKE_PROTOCOL_VERSIONS
    request = _request(data, modern=modern)
    if modern:
        if request:
            check(request, meta)
        check_version(version)
    if request is None:
        return None
    if request.method not in served or (request.method, version) not in methods.CLIENT_REQUESTS:
        detail = f"This server has no method “{request.method[:100]}” in protocol version {version}."
        raise ProtocolError(mcp_types.METHOD_NOT_FOUND, detail, status=404 if modern else 200)
    if fault := _fault(request.method, version, request.params):
        # Discovery takes nothing but the envelope, so it tells a bad envelope from bad params.
        status = 400 if modern and _fault("server/discover", version, request.params) else 200
        raise ProtocolError(mcp_types.INVALID_PARAMS, fault, status=status)
    return RPCMessage(request.id, request.method, request.params or {}, version)


def id_in(body: bytes) -> int | str | None:
    """The id to send an error to, if the body is enough of a request to have one."""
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
        detail = f"The body must be one JSON-RPC 2.0 request or notification. {_first(error)}"
        raise ProtocolError(mcp_types.INVALID_REQUEST, detail) from None
    return None


def _is_notification(data: Any, *, modern: bool) -> bool:
    if not isinstance(data, dict) or "id" not in data:
        return isinstance(data, dict)
    # Some older clients write a notification's missing id as null.
    return not modern and data["id"] is None and str(data.get("method")).startswith("notifications/")


def _fault(method: str, version: str, params: Mapping[str, Any] | None) -> str | None:
    try:
        methods.validate_client_request(method, version, params)
        # The SDK also reads params into types that span all versions, which are stricter in places.
        shared = mcp_types.CallToolRequestParams if method == "tools/call" else mcp_types.RequestParams
        shared.model_validate(params or {})
    except pydantic_core.ValidationError as error:
        return f"The params do not fit {method}. {_first(error)}"
    return None


def _first(error: "pydantic_core.ValidationError") -> str:
    first = error.errors(include_input=False, include_url=False)[0]
    return f"{'.'.join(map(str, first['loc']))[:200] or 'Body'}: {first['msg']}."


# Every older version drops these. What a person is offered is theirs alone, and a deploy soon shows.
_MODERN_DEFAULTS = {"resultType": "complete", "cacheScope": "private", "ttlMs": 60_000}

_SAFE_DEPTH = 190

_dump = JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(data: Any) -> bytes:
    # Escaping a lone surrogate would make the official client drop the whole reply.
    return _dump(data).encode(errors="replace")


def text_block(text: str) -> bytes:
    # Pydantic takes bytes for text, and escapes them several times faster than `json` does.
    return b'{"type":"text","text":%b}' % pydantic_core.to_json(text.encode(errors="replace"))


def is_shallow(text: bytes) -> bool:
    """Whether JSON has too few brackets to be deeper than a client can parse."""
    return text.count(b"{") + text.count(b"[") < _SAFE_DEPTH


def parsed(text: bytes) -> Any:
    """JSON that is to go inside a result. None if the official client could not parse it there.

    That client gives up on JSON that is very deep.
    """
    try:
        data = pydantic_core.from_json(text, allow_inf_nan=False)
        if not is_shallow(text):
            pydantic_core.from_json(b"[[[[%b]]]]" % text)
    except ValueError:
        return None
    return data


def reply(message: RPCMessage, result: Mapping[str, Any], **rendered: bytes) -> bytes:
    """The response to a request. `rendered` are members of its result that are already JSON.

    They replace members of the same name, which may stand in for them while the result is validated.
    """
    shaped = _shaped(message.method, message.version, result)
    if not rendered:
        return encode({"jsonrpc": "2.0", "id": message.id, "result": shaped})
    rest = {name: value for name, value in shaped.items() if name not in rendered}
    members = [b'"%b":%b' % (name.encode(), value) for name, value in rendered.items()]
    members += [encode(rest)[1:-1]] if rest else []
    return b'{"jsonrpc":"2.0","id":%b,"result":{%b}}' % (encode(message.id), b",".join(members))


def call_result(
    message: RPCMessage, blocks: list[bytes], structured: bytes | None, *, is_error: bool
) -> bytes:
    """The reply to `tools/call`, from parts that are already JSON."""
    shell = _call_shell(message.version, is_error, *_server().values())
    if structured is not None:
        shell = b'"structuredContent":%b,%b' % (structured, shell)
    members = b'"content":[%b],%b' % (b",".join(blocks), shell)
    return b'{"jsonrpc":"2.0","id":%b,"result":{%b}}' % (encode(message.id), members)


@lru_cache(maxsize=32)
def _call_shell(version: str, is_error: bool, *server: str) -> bytes:
    """The members that are the same for every call."""
    shaped = _shaped("tools/call", version, {"content": [], "isError": is_error})
    return encode({name: value for name, value in shaped.items() if name != "content"})[1:-1]


def _shaped(method: str, version: str, result: Mapping[str, Any]) -> dict[str, Any]:
    if version in versions.MODERN_PROTOCOL_VERSIONS:
        result = {**_MODERN_DEFAULTS, "_meta": {mcp_types.SERVER_INFO_META_KEY: _server()}, **result}
    return methods.serialize_server_result(method, version, result)


def introduction(message: RPCMessage, instructions: str) -> bytes:
    """The reply to `initialize`, or to `server/discover`."""
    asked = message.params.get("protocolVersion")
    is_spoken = asked in versions.HANDSHAKE_PROTOCOL_VERSIONS
    result = {
        "protocolVersion": asked if is_spoken else versions.LATEST_HANDSHAKE_VERSION,
        "supportedVersions": list(versions.MODERN_PROTOCOL_VERSIONS),
        "serverInfo": _server(),
        "capabilities": {"tools": {"listChanged": False}},
        "instructions": instructions or None,
    }
    return reply(message, result)


def tool(described: Mapping[str, Any]) -> bytes:
    """One entry of `tools/list`, which is the same in every version."""
    return encode(mcp_types.Tool.model_validate(described).model_dump(by_alias=True, exclude_none=True))


def progress(params: Mapping[str, Any]) -> bytes:
    notification = mcp_types.ProgressNotification.model_validate({"params": params})
    return encode({"jsonrpc": "2.0", **notification.model_dump(by_alias=True, exclude_none=True)})


def _server() -> dict[str, str]:
    return {"name": conf.MCP_NAME, "version": str(spectacular_settings.VERSION or "0.0.0")}


JSON = "application/json"


class Unparsed(BaseParser):
    """Authenticators look in `request.POST`, which must neither use up the body nor judge it."""

    media_type = "*/*"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        return QueryDict()


def check_origin(request: HttpRequest) -> None:
    """Only a browser sends one, and a page on another site must not reach the tools through it."""
    if "HTTP_ORIGIN" in request.META:
        csrf: Any = CsrfViewMiddleware(lambda request: HttpResponse())
        if not csrf._origin_verified(request):
            raise unacceptable(403, "This Origin is neither the site’s own nor in CSRF_TRUSTED_ORIGINS.")


def body_of(request: HttpRequest) -> bytes:
    if request.content_type != JSON:
        raise unacceptable(400, f"The Content-Type must be {JSON}.")
    if JSON not in request.META.get("HTTP_ACCEPT", JSON) and not request.accepts(JSON):
        raise unacceptable(406, f"The client must accept {JSON}.")
    # A chunked request names no length, so the limit has not been applied yet.
    limit = conf.MAX_INPUT_BYTES
    body = request.read(limit + 1)
    if len(body) > limit:
        raise unacceptable(413, f"The request is over the limit of {limit} bytes.")
    request._body = body  # as Django keeps it, for an authenticator or middleware that looks later
    return body
