"""The models that an assistant can ask. An SDK is imported when the first turn needs it."""

import os
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from kizuna_tools import extras
from kizuna_tools.assistant.providers.base import (
    ModelError,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyProgress,
    StopReason,
    Usage,
    estimate_tokens,
    known_context_window,
    text_of,
)
from kizuna_tools.assistant.providers.messages import FAULT, FROM_OPERATOR, Block, is_thinking, text_block
from kizuna_tools.conf import conf

__all__ = [
    "FAULT",
    "FROM_OPERATOR",
    "Block",
    "ModelError",
    "ModelReply",
    "ModelRequest",
    "Provider",
    "ReplyProgress",
    "StopReason",
    "Usage",
    "check_arguments",
    "estimate_tokens",
    "get_provider",
    "is_thinking",
    "text_block",
    "text_of",
]

# Options that the SDKs are known to take, so that start-up need not import one to ask it.
_ANTHROPIC_OPTIONS = {
    *("cache_control", "container", "extra_body", "extra_headers", "extra_query", "inference_geo"),
    *("metadata", "output_config", "service_tier", "stop_sequences", "thinking", "timeout", "tool_choice"),
}
_PYDANTIC_AI_OPTIONS = {
    *("extra_body", "extra_headers", "frequency_penalty", "logit_bias", "parallel_tool_calls"),
    *("presence_penalty", "seed", "service_tier", "stop_sequences", "temperature", "thinking", "timeout"),
    *("tool_choice", "top_p"),
}


def get_provider(model: Any, client: Any, options: Mapping[str, Any]) -> Provider:
    """Return the provider for an assistant's arguments, once those that are functions have been called.

    It opens no connection and needs no key yet. The first call imports an SDK, so keep it off an event loop.
    """
    model = model or conf.MODEL
    with extras.importing:
        provider = _make_provider(model, client, options)
        if isinstance(model, str):
            provider.context_window = known_context_window(provider.model)
        # The SDKs would import these in their first request, on the event loop.
        import_module("httpcore2")
        import_module("anyio._backends._asyncio")
    return provider


def check_arguments(model: Any, client: Any, options: Mapping[str, Any]) -> None:
    """Raise `ImproperlyConfigured` for what is already known to be wrong. Functions are not called.

    An SDK takes seconds to import, so it is only asked about arguments that are not familiar.
    """
    if own := sorted(options.keys() & {"max_tokens", "messages", "model", "stream", "system", "tools"}):
        raise ImproperlyConfigured(f"options= cannot set {', '.join(own)}: the assistant does that.")
    if callable(client) or (callable(model) and client is None):
        return
    model = conf.MODEL if callable(model) or not model else model
    if not (client is None and isinstance(model, str) and _is_familiar(model, options)):
        _make_provider(model, client, options)


def _is_familiar(model: str, options: Mapping[str, Any]) -> bool:
    """Say, without importing an SDK, whether one is installed that takes this name and these options."""
    prefix, colon, _name = model.partition(":")
    if colon and _has_pydantic_ai_provider(prefix):
        # A setting of one provider begins with its name, as openai_reasoning_effort does.
        others = options.keys() - _PYDANTIC_AI_OPTIONS
        own = f"{prefix.partition('-')[0]}_"
        return all(key.startswith(own) for key in others) and not isinstance(options.get("thinking"), Mapping)
    if colon and "ANTHROPIC_BASE_URL" not in os.environ:
        return False
    return options.keys() <= _ANTHROPIC_OPTIONS and find_spec("anthropic") is not None


def _has_pydantic_ai_provider(prefix: str) -> bool:
    package = find_spec("pydantic_ai")
    if package is None or package.origin is None:
        return False
    name = "openai" if prefix in ("openai-chat", "openai-responses") else prefix.replace("-", "_")
    return Path(package.origin).with_name("providers").joinpath(f"{name}.py").is_file()


def _make_provider(model: Any, client: Any, options: Mapping[str, Any]) -> Provider:
    if _is_for_pydantic_ai(model, client):
        from kizuna_tools.assistant.providers.pydantic_ai import PydanticAIProvider

        return PydanticAIProvider(model, options)
    extras.require("anthropic", extra="anthropic")
    from kizuna_tools.assistant.providers.anthropic import AnthropicProvider

    return AnthropicProvider(model, client, options)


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
