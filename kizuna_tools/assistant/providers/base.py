"""What the assistant needs from a model, whoever makes it."""

import json
import logging
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from typing import Any

from kizuna_tools.assistant.providers import blocks
from kizuna_tools.assistant.providers.blocks import Block, text_block

logger = logging.getLogger("kizuna_tools")

_MAX_INPUT_DEPTH = 100
_ABOUT_A_FILE = re.compile(r"image|vision|multimodal|pdf|media", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    system: list[Block]
    tools: list[dict[str, Any]]
    """Each has a `name`, a `description` and an `input_schema`."""
    messages: list[dict[str, Any]]
    """Each has a `role` and a list of blocks as its `content`."""
    max_tokens: int


@dataclass(frozen=True)
class Usage:
    """Tokens, each counted once: `input_tokens` leaves out those read from or written to the cache."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class StopReason(StrEnum):
    DONE = "done"
    CALLS = "calls"
    CUT_OFF = "cut-off"
    TOO_LONG = "too-long"
    REFUSED = "refused"


@dataclass(frozen=True)
class ModelReply:
    content: list[Block]
    """Blocks that the provider takes back. Only a reply that stopped for its calls has any."""
    stop_reason: StopReason

    @property
    def calls(self) -> list[Block]:
        return [block for block in self.content if block["type"] == "tool_use"]


class ModelError(Exception):
    """A request that got no usable reply. `code` is that of the failed turn, such as "overloaded"."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(detail or code)
        self.code = code


class Progress:
    """Passes a reply on as it arrives, and keeps what is known of it if it is stopped or breaks off."""

    def __init__(
        self,
        on_text: Callable[[str], object] = lambda text: None,
        on_thinking: Callable[[str], object] = lambda text: None,
    ) -> None:
        self.usage = Usage()
        self.heard_at = time.monotonic()
        """When the model last wrote anything, a call's input included. A keep-alive does not count."""
        self.chars = 0
        self._on_text, self._on_thinking = on_text, on_thinking
        self._text: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    def add_text(self, text: str) -> None:
        if text := self.add_output(text):
            self._text.append(text)
            self._on_text(text)

    def add_thinking(self, text: str) -> None:
        if text := self.add_output(text):
            self._on_thinking(text)

    def add_output(self, text: str) -> str:
        self.heard_at = time.monotonic()
        self.chars += len(text)
        return blocks.without_surrogates(text)


class Provider(ABC):
    name: str
    """Who serves the model, such as "anthropic" or "openai"."""
    model: str
    context_window: int | None = None
    """How many tokens the model can read, if that is known."""

    async def ask(self, request: ModelRequest, progress: Progress) -> ModelReply:
        """Stream one reply, or log the cause and raise `ModelError`. Cancelling the task hangs up."""
        request, reply = ModelRequest(**blocks.encodable(vars(request))), None
        try:
            reply = _storable(await self._stream_with_files(request, progress))
        except ModelError as error:
            logger.error("The request to the model failed: %s", error)
            raise
        except Exception as error:
            logger.exception("The request to the model failed.")
            raise ModelError(self.code_of(error)) from error
        finally:
            if progress.chars and not (reply and progress.usage.total):
                progress.usage = _estimated(progress, request)
        return reply

    async def _stream_with_files(self, request: ModelRequest, progress: Progress) -> ModelReply:
        """A file that the server refuses stays in the history, and would fail every later request too."""
        messages = blocks.keep_files(request.messages, await self.media_types())
        try:
            return await self.stream(replace(request, messages=messages), progress)
        except Exception as error:
            plain = blocks.keep_files(messages, ())
            if (
                progress.chars
                or plain == messages
                or not _ABOUT_A_FILE.search(str(getattr(error, "body", "")))
            ):
                raise
            logger.warning("The model refused a file, and is asked again without any: %s", error)
        return await self.stream(replace(request, messages=plain), progress)

    @abstractmethod
    async def media_types(self) -> Collection[str]:
        """The kinds of picture and document that the model is expected to read."""

    @abstractmethod
    async def stream(self, request: ModelRequest, progress: Progress) -> ModelReply:
        """The reply as the model wrote it, with each call's `input` still as JSON text."""

    @abstractmethod
    def code_of(self, error: Exception) -> str:
        """The failed turn's code for an exception that `stream` raised."""


def known_context_window(model: str) -> int | None:
    import genai_prices  # It comes with either provider's extra, and is slow to import.

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model).model.context_window
    except LookupError:
        return None


def _estimated(progress: Progress, request: ModelRequest) -> Usage:
    """Counts come at a reply's end, if at all, and a reply that was stopped is paid for all the same."""
    usage = progress.usage
    if usage.total == usage.output_tokens:
        usage = replace(usage, input_tokens=blocks.estimate_tokens(vars(request)))
    return replace(usage, output_tokens=max(usage.output_tokens, progress.chars // blocks.CHARS_PER_TOKEN, 1))


def _storable(reply: ModelReply) -> ModelReply:
    # Models send blank text, but APIs do not take it back.
    content = [block for block in reply.content if block["type"] != "text" or block["text"].strip()]
    match reply.stop_reason:
        case StopReason.CALLS:
            content = [_parsed(block) if block["type"] == "tool_use" else block for block in content]
        case StopReason.DONE:
            content = [block for block in content if block["type"] != "tool_use"]
        case _:  # Its thinking may be unsigned, and its calls half written.
            content = [text_block(block["text"]) for block in content if block["type"] == "text"]
    return replace(reply, content=blocks.encodable(content))


def _parsed(call: Block) -> Block:
    # No message quotes the input, which may hold what `redact` hides.
    try:
        input = json.loads(call["input"].strip() or "{}", parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        input = None
    if not isinstance(input, dict) or _is_deeper(input, _MAX_INPUT_DEPTH):
        raise ModelError("broken", f"The input of a call to {call['name']!r} could not be read as an object.")
    return {**call, "input": input}


def _finite(text: str) -> float:
    """No later request could be encoded with NaN or 1e999 in its history."""
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)
