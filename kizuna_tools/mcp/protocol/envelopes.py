"""Since 2026, a request names its version and client in `_meta`, and repeats what it asks in headers.

A gateway may have let a request through by its headers, so they have to agree with its body.
"""

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from kizuna_tools.mcp.protocol import mcp_types, versions
from kizuna_tools.mcp.protocol.errors import ProtocolError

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
