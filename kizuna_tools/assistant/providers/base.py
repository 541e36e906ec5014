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

from kizuna_tools.assistant.providers.messages import (
    FAULT,
    Block,
    is_blank,
    keep_files,
    text_block,
    with_latest_system,
    with_system_messages,
    with_valid_calls,
)
from kizuna_tools.types import is_deeper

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
    "serviceUnavailableException": 503,
    "throttlingException": 429,
    "validationException": 400,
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
        """When the model last wrote anything, a call's input included, or was seen to be thinking."""
        self.response_model: str | None = None
        """The model's name as the server gives it."""
        self.answered_by: tuple[str, str] | None = None
        """The provider and the model that answered, where one of several may."""
        self.chars = 0
        self._on_text, self._on_thinking = on_text, on_thinking
        self._text: list[str] = []
        self._half = ""

    @property
    def text(self) -> str:
        return "".join(self._text)

    def add_text(self, text: str) -> None:
        if text := self._whole_characters(text):
            self._text.append(text)
            self._on_text(text)

    def add_thinking(self, text: str) -> None:
        if text := self._whole_characters(text):
            self._on_thinking(text)

    def add_output(self, text: str = "") -> None:
        """Note that the model is at work, and count what it wrote."""
        self.heard_at = time.monotonic()
        self.chars += len(text)

    def _whole_characters(self, text: str) -> str:
        """Count text, and hold back the first half of a surrogate pair until its second half comes."""
        self.add_output(text)
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return without_surrogates(text)


class Provider(ABC):
    """Asks one model. A subclass speaks one API, and `ask` makes its reply safe to store."""

    name: str
    """Who serves the model, such as "anthropic" or "openai"."""
    model: str
    context_window: int | None = None
    """How many tokens the model can read, if that is known."""
    takes_system_messages = False
    """Whether the model obeys a system message within the history."""
    legal_id = re.compile(r".{1,40}")
    """Matches the call ids that it takes. OpenAI's Chat Completions allows the shortest."""

    async def ask(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """Stream one reply, or log the cause and raise `ModelError`. Cancelling the task hangs up."""
        request, reply = ModelRequest(**encodable(vars(request))), None
        try:
            reply = _storable(await self.stream(await self._valid(request), progress))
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

    async def _valid(self, request: ModelRequest) -> ModelRequest:
        """Return the request with a history that this provider takes."""
        system, messages = request.system, keep_files(request.messages, await self.media_types())
        if self.takes_system_messages:
            messages = list(with_system_messages(messages))
        else:
            system, messages = with_latest_system(system, messages)
        return replace(request, system=system, messages=list(with_valid_calls(messages, self.legal_id)))

    @abstractmethod
    async def media_types(self) -> Collection[str]:
        """Return the kinds of picture and document that the model is expected to read."""

    @abstractmethod
    async def stream(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """Return the reply as the model wrote it, with each call's `input` still as JSON text."""

    @abstractmethod
    def code_of(self, error: Exception) -> str:
        """Return the failed turn's code for an exception that `stream` raised."""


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


def encodable(value: T) -> T:
    """Replace each half of a surrogate pair, which JSON can spell but UTF-8 cannot encode."""
    text = json.dumps(value, ensure_ascii=False)
    return value if (clean := without_surrogates(text)) == text else json.loads(clean)


def without_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def known_context_window(model: str) -> int | None:
    import genai_prices  # It comes with either provider's extra, and is slow to import.

    # Bedrock's names for Claude, such as eu.anthropic.claude-…, are listed under Bedrock alone.
    provider = "bedrock" if "anthropic." in model else None
    try:
        return genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider).model.context_window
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
    content = [block for block in reply.content if not is_blank(block)]
    if reply.stop_reason not in (StopReason.CALLS, StopReason.DONE):
        # Its thinking may be unsigned, and its calls half written.
        content = [text_block(block["text"]) for block in content if block["type"] == "text"]
        return replace(reply, content=encodable(content))
    content = [_parsed(block) if block["type"] == "tool_use" else block for block in content]
    # Several servers give the same reason whether or not the reply has calls.
    return ModelReply(encodable(content), StopReason.CALLS if reply.calls else StopReason.DONE)


def _parsed(call: Block) -> Block:
    """Return a call with its input as an object, or else with no input and the reason."""
    # No reason quotes the input, which may hold what `redact` hides.
    fault = f"it is not an object, or is nested more than {_MAX_INPUT_DEPTH} deep"
    try:
        input = json.loads(call["input"].strip() or "{}", parse_constant=_finite, parse_float=_finite)
    except ValueError as error:
        fault = f"it is not valid JSON ({error})"
    except RecursionError:
        pass
    else:
        if isinstance(input, dict) and not is_deeper(input, _MAX_INPUT_DEPTH):
            return {**call, "input": input}
    return {**call, "input": {}, FAULT: f"The input could not be read: {fault}. Nothing ran. Call again."}


def _finite(text: str) -> float:
    """Parse a number, but refuse NaN and 1e999, with which no later request could be encoded."""
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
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
