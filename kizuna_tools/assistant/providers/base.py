"""What every provider shares: the request, the reply, error codes and portable tool schemas.

A message's content is a list of blocks in the form of Anthropic's Messages API, whichever provider is asked.
That is also how it is stored.
"""

import json
import logging
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import astuple, dataclass, replace
from enum import StrEnum
from typing import Any, TypeVar

from kizuna_tools.types import is_deeper

Block = dict[str, Any]
T = TypeVar("T")

ORIGIN = "origin"
"""The key of a block under which a provider other than Anthropic keeps what it must be sent again."""

PICTURES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
PDF = "application/pdf"
CHARS_PER_TOKEN = 4
_TOKENS_PER_FILE = 1500

logger = logging.getLogger("kizuna_tools")

_MAX_INPUT_DEPTH = 100

# These causes come with a status that suggests another, such as 429 for an account with no credit.
_CAUSES = {
    "no-credit": re.compile(
        r"billing_error|spend_limit_reached|insufficient_quota|billing_hard_limit|credit balance"
        r"|specified (workspace )?API usage limits|spending cap|credits are depleted",
        re.IGNORECASE,
    ),
    # Two error codes, and what the Messages API has in place of one. They only put shortening first.
    "too-long": re.compile(r"context_length_exceeded|exceed_context_size_error|prompt is too long"),
    "misconfigured": re.compile(r"API_KEY_INVALID|organization_on_hold"),
    "refused": re.compile(r"content_filter|content_policy_violation"),
}
# An error in the middle of a stream has the status 200, and only its type says more.
_STATUS_OF_TYPE = {
    "authentication_error": 401,
    "invalid_request_error": 400,
    "not_found_error": 404,
    "overloaded_error": 529,
    "permission_error": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "request_too_large": 413,
}
_CODE_OF_STATUS = {
    400: "rejected",
    401: "misconfigured",
    402: "no-credit",
    403: "misconfigured",
    404: "misconfigured",
    413: "too-long",
    422: "rejected",
    429: "rate-limited",
    503: "overloaded",
    529: "overloaded",
}

_MAX_REPEATS = 255
_MAX_BOUND = 2**31
_REPEATS = {"maxItems", "maxLength", "minItems", "minLength"}
_BOUNDS = {"exclusiveMaximum", "exclusiveMinimum", "maximum", "minimum"}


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
        self.code, self.detail = code, detail


class ReplyProgress:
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
        """Count text that the model wrote, and return it in a form that can be encoded."""
        self.heard_at = time.monotonic()
        self.chars += len(text)
        return without_surrogates(text)


class Provider(ABC):
    """Asks one model. A subclass speaks one API, and `ask` makes its reply safe to store."""

    name: str
    """Who serves the model, such as "anthropic" or "openai"."""
    model: str
    context_window: int | None = None
    """How many tokens the model can read, if that is known."""

    async def ask(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """Stream one reply, or log the cause and raise `ModelError`. Cancelling the task hangs up."""
        request, reply = ModelRequest(**encodable(vars(request))), None
        try:
            messages = keep_files(request.messages, await self.media_types())
            reply = _storable(await self.stream(replace(request, messages=messages), progress))
        except ModelError as error:
            logger.warning("The request to the model failed: %s", error)
            raise
        except Exception as error:
            logger.warning("The request to the model failed.", exc_info=True)
            raise ModelError(self.code_of(error), str(getattr(error, "body", None) or repr(error))) from error
        finally:
            if progress.chars and not (reply and progress.usage.total):
                progress.usage = _estimated(progress, request)
        return reply

    @abstractmethod
    async def media_types(self) -> Collection[str]:
        """Return the kinds of picture and document that the model is expected to read."""

    @abstractmethod
    async def stream(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """Return the reply as the model wrote it, with each call's `input` still as JSON text."""

    @abstractmethod
    def code_of(self, error: Exception) -> str:
        """Return the failed turn's code for an exception that `stream` raised."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_of(content: Iterable[Block]) -> str:
    """Join the text blocks, and leave out the rest."""
    return "\n\n".join(block["text"] for block in content if block["type"] == "text")


def estimate_tokens(value: Any) -> int:
    """Roughly count the tokens in blocks, messages or tools. A file counts as a fixed number."""
    if isinstance(value, dict):
        if value.get("type") == "base64":
            return _TOKENS_PER_FILE
        return sum(1 + estimate_tokens(item) for item in value.values())
    if isinstance(value, list):
        return sum(map(estimate_tokens, value))
    return len(str(value).encode(errors="replace")) // CHARS_PER_TOKEN


def keep_files(messages: list[dict[str, Any]], media_types: Collection[str]) -> list[dict[str, Any]]:
    """Keep the pictures and documents of these types, and put a line of text in place of any other."""

    def readable(block: Block) -> Block:
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            return {**block, "content": [readable(part) for part in block["content"]]}
        source = block.get("source", {})
        if source.get("type") == "base64" and source["media_type"] not in media_types:
            return text_block(f"[A file of type {source['media_type']} is here, but you cannot be shown it.]")
        return block

    return [{**message, "content": list(map(readable, message["content"]))} for message in messages]


def encodable(value: T) -> T:
    """Replace each half of a surrogate pair, which JSON can spell but UTF-8 cannot encode."""
    text = json.dumps(value, ensure_ascii=False)
    return value if (clean := without_surrogates(text)) == text else json.loads(clean)


def without_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def known_context_window(model: str) -> int | None:
    import genai_prices  # It comes with either provider's extra, and is slow to import.

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model).model.context_window
    except LookupError:
        return None


def _estimated(progress: ReplyProgress, request: ModelRequest) -> Usage:
    """Estimate the usage of a reply that ended without its counts, since it is paid for all the same."""
    usage = progress.usage
    if usage.total == usage.output_tokens:
        usage = replace(usage, input_tokens=estimate_tokens(vars(request)))
    return replace(usage, output_tokens=max(usage.output_tokens, progress.chars // CHARS_PER_TOKEN, 1))


def _storable(reply: ModelReply) -> ModelReply:
    """Keep the blocks that can be sent back to the model, and parse the input of each call."""
    # Models send blank text, but APIs do not take it back.
    content = [block for block in reply.content if block["type"] != "text" or block["text"].strip()]
    match reply.stop_reason:
        case StopReason.CALLS:
            content = [_parsed(block) if block["type"] == "tool_use" else block for block in content]
        case StopReason.DONE:
            content = [block for block in content if block["type"] != "tool_use"]
        case _:  # Its thinking may be unsigned, and its calls half written.
            content = [text_block(block["text"]) for block in content if block["type"] == "text"]
    return replace(reply, content=encodable(content))


def _parsed(call: Block) -> Block:
    # No message quotes the input, which may hold what `redact` hides.
    try:
        input = json.loads(call["input"].strip() or "{}", parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        input = None
    if not isinstance(input, dict) or is_deeper(input, _MAX_INPUT_DEPTH):
        raise ModelError("broken", f"The input of a call to {call['name']!r} could not be read as an object.")
    return {**call, "input": input}


def _finite(text: str) -> float:
    """Parse a number, but refuse NaN and 1e999, with which no later request could be encoded."""
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def cause_in(body: Any) -> str | None:
    """Return the failed turn's code if an error's body names a known cause."""
    return next((code for code, words in _CAUSES.items() if words.search(str(body))), None)


def code_of_response(status: int, body: Any) -> str:
    """Return the failed turn's code for an error response, or for an error event in a stream."""
    if status == 200:
        status = next((status for type, status in _STATUS_OF_TYPE.items() if type in str(body)), 500)
    return cause_in(body) or _CODE_OF_STATUS.get(status, "broken")


def portable(schema: Any) -> Any:
    """Rewrite a tool schema so that every provider accepts it.

    Servers such as llama.cpp and vLLM compile a schema to a grammar. A long `maxLength`, a pattern in
    Python's dialect or a 64-bit bound makes that fail, for all the tools of the request. So such limits
    become words in the description. The view enforces them either way.
    """
    if isinstance(schema, list):
        return list(map(portable, schema))
    if not isinstance(schema, dict):
        return {} if schema else {"not": {}}  # Ollama cannot read the schemas `true` and `false`.
    result: dict[str, Any] = {}
    notes = []
    for key, value in schema.items():
        if key in ("$defs", "properties"):
            result[key] = {name: portable(inner) for name, inner in value.items()}
        elif key == "additionalProperties" and isinstance(value, bool):
            result[key] = value
        elif key in ("additionalProperties", "allOf", "anyOf", "items", "oneOf", "prefixItems"):
            result[key] = portable(value)
        elif _breaks_grammars(key, value):
            notes.append(f"{key}: {value if isinstance(value, str) else json.dumps(value)}")
        else:
            result[key] = value
    if notes:
        result["description"] = f"{schema.get('description', '')} ({', '.join(notes)})".lstrip()
    if "array" in result.get("type", ()):
        result.setdefault("items", {})  # OpenAI and Gemini refuse an array without.
    return result


def _breaks_grammars(key: str, value: Any) -> bool:
    if key in _REPEATS | _BOUNDS:
        limit = _MAX_REPEATS if key in _REPEATS else _MAX_BOUND
        return not isinstance(value, int | float) or abs(value) > limit
    return key == "pattern"
