"""Scripted models that plug into the real SDKs, and `run_turn`, for tests and evaluations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kizuna_tools import extras
from kizuna_tools.assistant.testing.base import Failure, Pause, Reply, text, thinking, tool_use

if TYPE_CHECKING:
    from kizuna_tools.assistant.testing.anthropic import ScriptedModel
    from kizuna_tools.assistant.testing.openai import ScriptedChatModel
    from kizuna_tools.assistant.testing.turns import TurnResult, run_turn

__all__ = [
    "Failure",
    "Pause",
    "Reply",
    "ScriptedChatModel",
    "ScriptedModel",
    "TurnResult",
    "run_turn",
    "text",
    "thinking",
    "tool_use",
]

_SDK_AND_EXTRA = {"ScriptedModel": ("anthropic", "anthropic"), "ScriptedChatModel": ("openai", "pydantic-ai")}


def __getattr__(name: str) -> Any:
    if name in ("TurnResult", "run_turn"):  # These need Django's models, which a scripted model does not.
        return getattr(import_module(f"{__name__}.turns"), name)
    # A project may have only one of the SDKs.
    if name not in _SDK_AND_EXTRA:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    sdk, extra = _SDK_AND_EXTRA[name]
    extras.require(sdk, extra=extra)
    return getattr(import_module(f"{__name__}.{sdk}"), name)
