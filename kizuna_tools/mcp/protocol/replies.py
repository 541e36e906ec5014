"""Write what the server says, in the shape of the version that the client speaks."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from drf_spectacular.settings import spectacular_settings
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.conf import conf
from kizuna_tools.mcp.protocol import mcp_types, methods, pydantic_core, versions
from kizuna_tools.mcp.protocol.messages import Message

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


def reply(message: Message, result: Mapping[str, Any], **rendered: bytes) -> bytes:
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


def call_result(message: Message, blocks: list[bytes], structured: bytes | None, *, is_error: bool) -> bytes:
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


def introduction(message: Message, instructions: str) -> bytes:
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
