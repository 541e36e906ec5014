from typing import Any

from kizuna_tools.mcp.protocol import mcp_types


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
