"""Read a view's response as a reply that JSON can carry."""

import json
import logging
import math
import time
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import AsyncIterable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import async_to_sync
from django.http import HttpRequest
from django.utils.http import parse_header_parameters
from rest_framework.response import Response

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.runtime import internals
from kizuna_tools.types import ActionCard, Button, Source, ToolContext, current_context, problem


@dataclass(frozen=True)
class Rich:
    """A result's three channels: for the model, for the tool's card, and for an iframe."""

    content: Any
    markdown: str | None = None
    embed_url: str | None = None


@dataclass(frozen=True)
class RawResponse:
    status: int
    body: Any = None
    rich: Rich | None = None
    card: ActionCard | None = None
    handler: str | None = None
    """The name of a handler in the person's browser, which is to give the result."""
    uncertain: bool = False
    """A write was sent and no reply came."""
    user: Any = None
    """Whom the view authenticated, if anyone."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The headers of the response that the model reads, such as `Link`."""
    undeclared: tuple[str, ...] = ()
    """Names in the input that were sent, though the view was not seen to read them."""
    source: tuple[Any, str] | None = field(default=None, repr=False, compare=False)
    """A body, and the compact JSON that it was parsed from. It does not hold for any other body."""


@dataclass(frozen=True)
class Invocation:
    """A call that has passed its checks."""

    input: Any
    caller: Caller
    user: Any
    context: ToolContext
    idempotency_key: str | None = None


class Target(ABC):
    """Where a declared tool or a card's button is carried out."""

    method: str
    """The HTTP method that says whether running it may change something."""

    @property
    def needs_thread(self) -> bool:
        """Whether it can only run while a person is watching a stream."""
        return False

    @property
    def references(self) -> list[tuple[str, ...]]:
        """What its request reads, such as `("input", "folder")` and `("env", "KEY")`."""
        return []

    def problems(self) -> list[str]:
        """Mistakes that show only once the settings and the URLconf have loaded, for a system check."""
        return []

    @abstractmethod
    def run(self, invocation: Invocation) -> RawResponse:
        """Report a failure as a `RawResponse`, or raise `Refusal` if nothing was sent."""


class ToolResponse(Response):
    """A result with three channels. An HTTP caller gets them as a JSON object."""

    def __init__(
        self, content: Any, markdown: str | None = None, embed_url: str | None = None, **kwargs: Any
    ) -> None:
        self.rich = Rich(content, None if markdown is None else str(markdown), embed_url)
        channels = {"markdown": self.rich.markdown, "embedUrl": embed_url}
        super().__init__({"content": content} | {k: v for k, v in channels.items() if v}, **kwargs)


class ActionRequired(Response):
    """Pause the thread and show a card. Outside a thread nobody could press it, so it is a 409."""

    def __init__(
        self,
        title: str,
        description: str = "",
        buttons: Iterable[Button] = (),
        assignee: str | None = None,
    ) -> None:
        self.card = ActionCard(str(title), str(description), tuple(buttons), assignee)
        context = current_context.get()
        if context and context.source is Source.THREAD:
            super().__init__({"type": "action_required", **self.card.to_json()})
        else:
            super().__init__(no_thread(self.card), status=409)


def no_thread(card: ActionCard) -> dict[str, Any]:
    return problem(409, f"“{card.title}” needs the person to choose on a card, which only a chat can show.")


def is_web_url(url: Any) -> bool:
    """Whether this is an absolute http or https address."""
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() else None
    except ValueError:
        return False
    return bool(parts and parts.scheme in ("http", "https") and parts.hostname)


logger = logging.getLogger("kizuna_tools")

_TEXT_ENDINGS = (
    *("json", "jsonl", "json-seq", "xml", "yaml", "toml", "csv"),
    *("javascript", "urlencoded", "sql", "graphql", "rfc822"),
)
# White space, escapes, what is not JSON, and the marks of another encoding.
_NOT_COMPACT = (b"\n", b"\r", b'": ', b"\\u", b"NaN", b"Infinity", b"\0", b"\xef\xbb\xbf")
_MODEL_HEADERS = {name.lower(): name for name in ("Link", "Location", "ETag", "Retry-After")}


def server_error(status: int = 500) -> RawResponse:
    return RawResponse(
        status, {**problem(500, "The server failed. The error is in its log."), "status": status}
    )


def model_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Those of a response's headers, which are looked up in lower case, that the model reads."""
    return {name: headers[key] for key, name in _MODEL_HEADERS.items() if key in headers}


def read_response(response: Any, request: HttpRequest) -> RawResponse:
    try:
        return _read(response)
    except Exception:
        # A streaming view does its work while it is read.
        logger.exception("Reading the response to %s %s failed.", request.method, request.resolver_match)
        return replace(server_error(), user=_authenticated(response))
    finally:
        internals.close_resources(response)


def _read(response: Any) -> RawResponse:
    status, user = response.status_code, _authenticated(response)
    headers = {name.lower(): value for name, value in response.items()}
    # Only an outage that a view reports on purpose keeps its body. Any other may hold exception text.
    if status == 500 or (status > 500 and not isinstance(response, Response)):
        return replace(server_error(status), user=user, headers=model_headers(headers))
    if 300 <= status < 400 and "location" in headers:
        return RawResponse(status, {"location": headers["location"]}, user=user)
    if response.streaming:
        content, whole = _drain(response)
    else:
        content, whole = b"" if status == 204 else response.content, True
    if content and "content-encoding" in headers:
        content, whole = _decompressed(content, headers["content-encoding"], whole)
    body = read_body(content, headers.get("content-type", ""), headers.get("content-disposition", ""))
    is_json = headers.get("content-type") == "application/json" and isinstance(body, dict | list)
    source = (body, text) if is_json and (text := _compact(content)) else None
    if not whole:
        body = {"incomplete": "The response was too large or never ended. This is its start.", "start": body}
    rich = response.rich if isinstance(response, ToolResponse) else None
    card = response.card if isinstance(response, ActionRequired) else None
    return RawResponse(status, body, rich, card, user=user, headers=model_headers(headers), source=source)


def _compact(content: bytes) -> str | None:
    """JSON that a model can read as it stands, so that its body need not be encoded again."""
    if len(content) > conf.MAX_CONTENT_CHARS or any(map(content.__contains__, _NOT_COMPACT)):
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _authenticated(response: Any) -> Any:
    """Whom DRF authenticated, without making it try if it has not."""
    request = getattr(response, "renderer_context", {}).get("request")
    user = internals.user_if_authenticated(request) if request else None
    return user if getattr(user, "is_authenticated", False) else None


def read_body(content: bytes, content_type: str, disposition: str = "") -> Any:
    """JSON as data, text as a string, anything else as a file in base64, and nothing as None."""
    if not content:
        return None
    media_type, parameters = parse_header_parameters(content_type)
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            if "charset" in parameters:
                return _parse_json(_text(content, content_type))
            return _parse_json(content.decode(json.detect_encoding(content), "surrogatepass"))
    if media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS):
        return _text(content, content_type)
    return {
        "contentType": media_type,
        "filename": parse_header_parameters(disposition)[1].get("filename"),
        "size": len(content),
        "base64": b64encode(content).decode(),
    }


def _text(content: bytes, content_type: str) -> str:
    import httpx2  # slow to import, and most projects' views return only JSON

    text = httpx2.Response(200, headers={"Content-Type": content_type}, content=content).text
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _decompressed(content: bytes, encoding: str, whole: bool) -> tuple[bytes, bool]:
    import httpx2

    buffer = _Buffer()
    packed = httpx2.Response(200, headers={"Content-Encoding": encoding}, stream=httpx2.ByteStream(content))
    whole = buffer.fill(packed.iter_bytes()) and whole
    return buffer.kept(), whole


def _finite(number: str) -> float | str:
    return value if math.isfinite(value := float(number)) else number


# NaN and Infinity are not JSON, so they travel as text.
_parse_json = json.JSONDecoder(parse_constant=str, parse_float=_finite).decode


class _Buffer:
    def __init__(self) -> None:
        self.content = bytearray()
        self._deadline = time.monotonic() + conf.TARGET_TIMEOUT.total_seconds()
        self._limit = conf.MAX_OUTPUT_BYTES

    def add(self, chunk: bytes) -> bool:
        """False when reading has to stop."""
        self.content += chunk
        return len(self.content) <= self._limit and time.monotonic() < self._deadline

    def kept(self) -> bytes:
        del self.content[self._limit :]
        return bytes(self.content)

    def fill(self, chunks: Iterable[bytes]) -> bool:
        return all(map(self.add, chunks))

    async def afill(self, chunks: AsyncIterable[bytes]) -> bool:
        async for chunk in chunks:
            if not self.add(chunk):
                return False
        return True


def _drain(response: Any) -> tuple[bytes, bool]:
    buffer = _Buffer()
    fill = async_to_sync(buffer.afill) if response.is_async else buffer.fill
    whole = fill(response.streaming_content)
    return buffer.kept(), whole
