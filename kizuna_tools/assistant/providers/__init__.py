"""The models that an assistant can ask. An SDK is imported only when an assistant uses it."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from kizuna_tools import extras
from kizuna_tools.assistant.providers.base import (
    ModelError,
    ModelReply,
    ModelRequest,
    Progress,
    Provider,
    StopReason,
    Usage,
)
from kizuna_tools.assistant.providers.blocks import Block, estimate_tokens, text_block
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
    if _is_for_pydantic_ai(model, client):
        from kizuna_tools.assistant.providers.pydantic_ai import PydanticAIProvider

        return PydanticAIProvider(model, options)
    extras.require("anthropic", extra="anthropic")
    from kizuna_tools.assistant.providers.anthropic import AnthropicProvider

    return AnthropicProvider(model, client, options)


def check_arguments(model: Any, client: Any, options: Mapping[str, Any]) -> None:
    """Raise `ImproperlyConfigured` for what is already known to be wrong. Functions are not called."""
    if own := sorted(options.keys() & {"max_tokens", "messages", "model", "stream", "system", "tools"}):
        raise ImproperlyConfigured(f"options= cannot set {', '.join(own)}: the assistant does that.")
    if callable(client):
        return
    if not callable(model):
        get_provider(model, client, options)
    elif client is not None:
        get_provider(None, client, options)


def _is_for_pydantic_ai(model: Any, client: Any) -> bool:
    if not isinstance(model, str):
        if not any(kind.__module__ == "pydantic_ai.models" for kind in type(model).__mro__):
            raise ImproperlyConfigured(f"model= takes a name or a pydantic-ai Model: {model!r}.")
        if client is not None:
            raise ImproperlyConfigured("A pydantic-ai Model has its own client, so leave client= out.")
        return True
    prefix, colon, _name = model.partition(":")
    # Bedrock's names have colons too, and so may those of a server that speaks the Messages API.
    if client is not None or not colon:
        return False
    elsewhere = "ANTHROPIC_BASE_URL" in os.environ
    if elsewhere and not find_spec("pydantic_ai"):
        return False
    extras.require("pydantic_ai", extra="pydantic-ai")
    from kizuna_tools.assistant.providers.pydantic_ai import PydanticAIProvider

    if not (known := PydanticAIProvider.knows(prefix)) and not elsewhere:
        raise ImproperlyConfigured(
            f"model= begins with “{prefix}:”, which is no provider that pydantic-ai knows. "
            "Some that it does are anthropic, google, ollama, openai and openai-chat."
        )
    return known
