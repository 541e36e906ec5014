"""The models that an assistant can ask. An SDK is imported only when an assistant uses it."""

from collections.abc import Mapping
from typing import Any

from kizuna_tools import extras
from kizuna_tools.assistant.providers.base import (
    Block,
    ModelError,
    ModelReply,
    ModelRequest,
    Progress,
    Provider,
    StopReason,
    Usage,
    estimate_tokens,
    text_block,
)
from kizuna_tools.conf import conf

__all__ = [
    "Block",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "Progress",
    "Provider",
    "StopReason",
    "Usage",
    "check_arguments",
    "estimate_tokens",
    "get_provider",
    "text_block",
]


def get_provider(model: Any, client: Any, options: Mapping[str, Any]) -> Provider:
    """The provider for an assistant's arguments, once those that are functions have been called.

    It opens no connection and needs no key yet. The first call imports an SDK, so keep it off an event loop.
    """
    model = model or conf.MODEL
    extras.require("anthropic", extra="anthropic")
    from kizuna_tools.assistant.providers.anthropic import AnthropicProvider

    return AnthropicProvider(model, client, options)


def check_arguments(model: Any, client: Any, options: Mapping[str, Any]) -> None:
    """Raise `ImproperlyConfigured` for what is already known to be wrong. Functions are not called."""
    if not callable(model) and not callable(client):
        get_provider(model, client, options)
