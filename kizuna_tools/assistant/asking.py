"""One request to the model."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anthropic
from anthropic.lib.streaming import MessageStream

from kizuna_tools.assistant.history import Block

logger = logging.getLogger("kizuna_tools")

_CODE_OF_ERROR = {
    "authentication_error": "misconfigured",
    "billing_error": "misconfigured",
    "invalid_request_error": "rejected",
    "not_found_error": "misconfigured",
    "overloaded_error": "overloaded",
    "permission_error": "misconfigured",
    "rate_limit_error": "rate-limited",
    "request_too_large": "too-long",
}
_CODE_OF_STATUS = {401: "misconfigured", 413: "too-long", 429: "rate-limited", 529: "overloaded"}
_CODE_OF_STOP = {
    None: "unreachable",
    "end_turn": None,
    "max_tokens": "cut-off",
    "model_context_window_exceeded": "too-long",
    "pause_turn": None,
    "refusal": "refused",
    "stop_sequence": None,
    "tool_use": None,
}


@dataclass(frozen=True)
class ModelReply:
    content: list[Block] = field(default_factory=list)
    stop_reason: str | None = None
    failure: str | None = None
    """A code from `failures`, if the reply cannot be used as it is."""


class Question:
    """`ask` streams on one thread, and `cancel` cuts it short from another."""

    def __init__(
        self, client: Callable[[], Any], request: dict[str, Any], on_text: Callable[[str], None]
    ) -> None:
        self._client, self._request, self._on_text = client, request, on_text
        self._lock = threading.Lock()
        self._cancelled = False
        self._stream: MessageStream[Any] | None = None
        self._usage: anthropic.types.Usage | None = None
        self._said: list[str] = []

    @property
    def said(self) -> str:
        """The text that the person has been shown."""
        return "".join(self._said)

    @property
    def tokens(self) -> dict[str, int]:
        """What it has cost so far, by the conversation's field names."""
        if not (usage := self._usage):
            return {}
        return {
            "input_tokens": usage.input_tokens or 0,
            "output_tokens": usage.output_tokens or 0,
            "cache_read_tokens": usage.cache_read_input_tokens or 0,
            "cache_write_tokens": usage.cache_creation_input_tokens or 0,
        }

    def ask(self) -> ModelReply:
        try:
            with self._client().messages.stream(**self._request) as stream:
                return self._read(stream)
        except Exception as error:
            if not self._cancelled:
                _log(error)
            return ModelReply(failure=_code_of(error))

    def cancel(self) -> None:
        """No text is passed on after this returns."""
        with self._lock:
            self._cancelled = True
            response = self._stream and self._stream.response
            # Closing a socket would not wake the thread that reads it. HTTP/2 requests share theirs.
            if response and not response.is_closed and response.http_version.startswith("HTTP/1"):
                with suppress(KeyError, OSError):
                    response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    def _read(self, stream: MessageStream[Any]) -> ModelReply:
        self._stream = stream
        for event in () if self._cancelled else stream:
            if self._cancelled:
                break
            if event.type == "text":
                self._say(event.text)
            elif event.type == "message_start":
                self._usage = stream.current_message_snapshot.usage
            elif event.type == "content_block_start" and event.content_block.type == "server_tool_use":
                # A search has no row in the chat to part the text before it from the text after.
                self._say("\n\n" if self._said else "")
        if self._cancelled or not self._usage:
            return ModelReply(failure="unreachable")
        message = stream.current_message_snapshot
        blocks: list[Block] = [block.to_dict(mode="json") for block in message.content]
        # The API sends blank text, but does not take it back.
        content = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        return ModelReply(content, message.stop_reason, _CODE_OF_STOP.get(message.stop_reason, "broken"))

    def _say(self, text: str) -> None:
        with self._lock:
            if text and not self._cancelled:
                self._said.append(text)
                self._on_text(text)


def _log(error: Exception) -> None:
    if type(error) is ValueError:
        # The SDK's message quotes a call's malformed input, which may hold what `redact` hides.
        logger.error("The model's reply could not be read: %s", str(error).partition(" JSON: ")[0])
    else:
        logger.error("The request to the model failed.", exc_info=error)


def _code_of(error: Exception) -> str:
    if isinstance(error, anthropic.APIStatusError):
        # An error in the middle of a stream has the status 200, so its type comes first.
        code = _CODE_OF_ERROR.get(error.type or "") or _CODE_OF_STATUS.get(error.status_code, "broken")
        outgrown = any(words in error.message for words in ("prompt is too long", "context limit"))
        return "too-long" if code == "rejected" and outgrown else code
    if isinstance(error, anthropic.APIConnectionError):
        return "unreachable"
    # The SDK raises TypeError when it has no key, or does not know an option.
    return "misconfigured" if isinstance(error, TypeError | anthropic.CredentialsError) else "broken"
