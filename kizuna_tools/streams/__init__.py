"""Named events from a view to a client, as server-sent events or over a WebSocket."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kizuna_tools.streams.asgi import with_tool_streams

if TYPE_CHECKING:
    from kizuna_tools.calls.serializers import ToolAnswerSerializer
    from kizuna_tools.streams.views import ToolStreamView

__all__ = ["ToolAnswerSerializer", "ToolStreamView", "with_tool_streams"]

# `asgi.py` imports this package before Django's apps are ready, and these two need them.
_HOMES = {"ToolAnswerSerializer": "calls.serializers", "ToolStreamView": "streams.views"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"kizuna_tools.{_HOMES[name]}"), name)
