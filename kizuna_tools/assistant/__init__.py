"""A chat assistant over a toolset. Add "kizuna_tools.assistant" to INSTALLED_APPS to use it."""

from typing import TYPE_CHECKING

from kizuna_tools.extras import lazy_names

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant

__all__ = ["Assistant"]

# Django imports this package before models can be loaded.
__getattr__ = lazy_names(__name__, {"Assistant": "assistant.assistant"})
