"""Write what the server says, in the shape of the version that the client speaks."""

from collections.abc import Mapping
from typing import Any

import mcp_types
from drf_spectacular.settings import spectacular_settings
from mcp_types import methods
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic_core import from_json
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.conf import conf
from kizuna_tools.mcp.protocol.messages import Message

# Every older version drops these. What a person is offered is theirs alone, and a deploy soon shows.
_MODERN_DEFAULTS = {"resultType": "complete", "cacheScope": "private", "ttlMs": 60_000}

_SAFE_DEPTH = 190

_dump = JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def encode(data: Any) -> bytes:
    # Escaping a lone surrogate would make the official client drop the whole reply.
    return _dump(data).encode(errors="replace")


def is_readable(member: bytes) -> bool:
    """Whether the official client can parse a member of a result. It gives up on JSON that is very deep."""
    if member.count(b"{") + member.count(b"[") < _SAFE_DEPTH:
        return True
    try:
        from_json(b"[[%b]]" % member)
    except ValueError:
        return False
    return True


def reply(message: Message, result: Mapping[str, Any], **rendered: bytes) -> bytes:
    """The response to a request. `rendered` are members of its result that are already JSON.

    They replace members of the same name, which may stand in for them while the result is validated.
    """
    if message.is_modern:
        result = {**_MODERN_DEFAULTS, "_meta": {mcp_types.SERVER_INFO_META_KEY: _server()}, **result}
    shaped = methods.serialize_server_result(message.method, message.version, result)
    if not rendered:
        return encode({"jsonrpc": "2.0", "id": message.id, "result": shaped})
    rest = {name: value for name, value in shaped.items() if name not in rendered}
    members = [b'"%b":%b' % (name.encode(), value) for name, value in rendered.items()]
    members += [encode(rest)[1:-1]] if rest else []
    return b'{"jsonrpc":"2.0","id":%b,"result":{%b}}' % (encode(message.id), b",".join(members))


def introduction(message: Message, instructions: str) -> bytes:
    """The reply to `initialize`, or to `server/discover`."""
    asked = message.params.get("protocolVersion")
    result = {
        "protocolVersion": asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION,
        "supportedVersions": list(MODERN_PROTOCOL_VERSIONS),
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
