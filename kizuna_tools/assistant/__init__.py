"""A chat assistant over a toolset. Add "kizuna_tools.assistant" to INSTALLED_APPS to use it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant

__all__ = ["Assistant"]


def __getattr__(name: str) -> Any:
    # Django imports this package before models can be loaded.
    if name != "Assistant":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from kizuna_tools.assistant.assistant import Assistant

    return Assistant
