"""What a view can learn about the tool call that it is serving."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from django.utils.translation import gettext_lazy as _
from rest_framework.exceptions import APIException

from kizuna_tools.values.calls import Progress


class Source(StrEnum):
    THREAD = "thread"
    API = "api"
    MCP = "mcp"


class EntryPoint(StrEnum):
    """The way that a call or an answer came in."""

    CHAT = "chat"
    STREAM = "stream"
    API = "api"
    MCP = "mcp"
    PAGE = "page"
    ADMIN = "admin"
    COMMAND = "command"
    PYTHON = "python"

    @property
    def source(self) -> Source:
        if self in (EntryPoint.CHAT, EntryPoint.STREAM):
            return Source.THREAD
        return Source.MCP if self is EntryPoint.MCP else Source.API


class Cancelled(APIException):
    """Leaves a view whose call was cancelled. As for any `APIException`, DRF rolls its request back."""

    status_code = 409
    default_detail = _("The call was cancelled.")
    default_code = "cancelled"


@dataclass
class Cancellation:
    """Whether a running call was asked to stop, and whether its view did."""

    requested: bool = False
    accepted: bool = False


@dataclass(frozen=True)
class ToolContext:
    source: Source
    call_id: str
    thread_id: str | None = None
    device: str | None = None
    approved_by: Any = None
    """Who approved the call, when that was not the person who asked."""
    _depth: int = field(default=1, repr=False)
    _report: Callable[[Progress], None] | None = field(default=None, repr=False, compare=False)
    is_check: bool = False
    """Whether this request only checks the call, or reads for its card, and so must change nothing."""
    _cancellation: Cancellation = field(default_factory=Cancellation, repr=False, compare=False)

    @property
    def cancel_requested(self) -> bool:
        """Whether the person has asked for this background call to stop."""
        return self._cancellation.requested

    def raise_if_cancelled(self) -> None:
        """Call it wherever the view can safely stop. The call then ends as cancelled."""
        if self._cancellation.requested:
            self._cancellation.accepted = True
            raise Cancelled

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        """Tell the person how far along the call is. `fraction` runs from 0 to 1."""
        if fraction is not None:
            fraction = min(max(float(fraction), 0.0), 1.0) if math.isfinite(fraction) else None
        if self._report:
            self._report(Progress(str(message), fraction))


current_context: ContextVar[ToolContext | None] = ContextVar("kizuna_tools.context", default=None)
"""The call being served, for code that is handed no request."""


def tool_context(request: Any) -> ToolContext | None:
    """The tool call behind a request, or None for an ordinary request."""
    context = getattr(request, "_kizuna_context", None)
    return context if isinstance(context, ToolContext) else None
