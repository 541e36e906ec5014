"""Read a POST as a JSON-RPC request. A malformed one is answered as the official SDK answers it."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kizuna_tools.mcp.protocol import envelopes, mcp_types, methods, pydantic_core, versions
from kizuna_tools.mcp.protocol.errors import ProtocolError

# What a client means by sending no version header.
_UNNAMED_VERSION = "2025-03-26"

MAX_BATCH = 50


@dataclass(frozen=True)
class Message:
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
    version = meta.get(envelopes.VERSION_HEADER, _UNNAMED_VERSION)
    if not (isinstance(data, list) and data and version == _UNNAMED_VERSION):
        return False
    if len(data) > MAX_BATCH:
        detail = f"A batch may hold {MAX_BATCH} messages, and this has {len(data)}. Nothing ran."
        raise ProtocolError(mcp_types.INVALID_REQUEST, detail)
    return True


def read(data: Any, meta: Mapping[str, Any], served: Collection[str]) -> Message | None:
    """None for a message that expects no reply. `meta` is the request's `META`."""
    version = meta.get(envelopes.VERSION_HEADER, _UNNAMED_VERSION)
    modern = version not in versions.HANDSHAKE_PROTOCOL_VERSIONS
    request = _request(data, modern=modern)
    if modern:
        if request:
            envelopes.check(request, meta)
        envelopes.check_version(version)
    if request is None:
        return None
    if request.method not in served or (request.method, version) not in methods.CLIENT_REQUESTS:
        detail = f"This server has no method “{request.method[:100]}” in protocol version {version}."
        raise ProtocolError(mcp_types.METHOD_NOT_FOUND, detail, status=404 if modern else 200)
    if fault := _fault(request.method, version, request.params):
        # Discovery takes nothing but the envelope, so it tells a bad envelope from bad params.
        status = 400 if modern and _fault("server/discover", version, request.params) else 200
        raise ProtocolError(mcp_types.INVALID_PARAMS, fault, status=status)
    return Message(request.id, request.method, request.params or {}, version)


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
