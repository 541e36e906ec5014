"""Read a view's response as data that JSON can carry. The two responses that only tools use are here too."""

import json
import logging
import math
import time
from base64 import b64encode
from collections.abc import AsyncIterable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit

from asgiref.sync import async_to_sync
from django.http import HttpRequest
from django.http.request import split_domain_port, validate_host
from django.utils.http import parse_header_parameters
from rest_framework.response import Response

from kizuna_tools import files
from kizuna_tools.conf import conf
from kizuna_tools.runtime import internals
from kizuna_tools.types import ActionCard, Button, Source, current_context, problem

logger = logging.getLogger("kizuna_tools")

_TEXT_ENDINGS = (
    *("json", "jsonl", "json-seq", "xml", "yaml", "toml", "csv"),
    *("javascript", "urlencoded", "sql", "graphql", "rfc822"),
)
# White space, escapes, what is not JSON, and the marks of another encoding.
_NOT_COMPACT = (b"\n", b"\r", b'": ', b"\\u", b"NaN", b"Infinity", b"\0", b"\xef\xbb\xbf")
_MODEL_HEADERS = {name.lower(): name for name in ("Link", "Location", "ETag", "Retry-After")}


@dataclass(frozen=True)
class Rich:
    """A rich result: content for the model, Markdown for the person, and a page to embed."""

    content: Any
    markdown: str | None = None
    embed_url: str | None = None


@dataclass(frozen=True)
class RawResponse:
    """What a view or a target answered, before anything in it is hidden or shortened."""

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
    is_csv: bool = False
    """Whether the response says that its text is a table."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the library tells the model beside the body. A rich result goes without."""
    serializer: Any = field(default=None, repr=False, compare=False)
    """The serializer whose errors the body holds, if that is known."""


class ToolResponse(Response):
    """A response with content for the model, and Markdown or a page for the person.

    An HTTP caller gets all three as a JSON object.
    """

    def __init__(
        self, content: Any, markdown: str | None = None, embed_url: str | None = None, **kwargs: Any
    ) -> None:
        self.rich = Rich(content, None if markdown is None else str(markdown), embed_url)
        channels = {"markdown": self.rich.markdown, "embedUrl": embed_url}
        super().__init__({"content": content} | {k: v for k, v in channels.items() if v}, **kwargs)


class ActionRequired(Response):
    """Pause the conversation and show a card. Anywhere else nobody could press a button, so it is a 409."""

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
    """Return the body of the 409 for a card that was raised outside a conversation."""
    return problem(409, f"“{card.title}” needs the person to choose on a card, which only a chat can show.")


def is_web_url(url: Any) -> bool:
    """Whether this is an absolute http or https address."""
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() else None
    except ValueError:
        return False
    return bool(parts and parts.scheme in ("http", "https") and parts.hostname)


def is_trusted_host(host: str, site: Collection[str]) -> bool:
    """Whether any link to a host may be live, since it is one of `site` or in `LINK_HOSTS`."""
    domain, _port = split_domain_port(host)
    return host.lower() in site or bool(domain and validate_host(domain, conf.LINK_HOSTS))


def server_error(status: int = 500) -> RawResponse:
    """Return a response that says that the server failed, and nothing of why."""
    return RawResponse(
        status, {**problem(500, "The server failed. The error is in its log."), "status": status}
    )


def model_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Pick the headers that the model reads, from a mapping that takes lower-case names."""
    return {name: headers[key] for key, name in _MODEL_HEADERS.items() if key in headers}


def says_csv(headers: Mapping[str, str]) -> bool:
    """Whether a response's type or file name is that of CSV, from a mapping that takes lower-case names."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    disposition = headers.get("content-disposition")
    name = parse_header_parameters(disposition)[1].get("filename", "") if disposition else ""
    return files.is_csv(media_type, name)


def read_response(response: Any, request: HttpRequest) -> RawResponse:
    """Read a response to its end and close it. A failure while reading becomes a 500."""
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
    headers = internals.headers_in_lower_case(response)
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
    return RawResponse(
        status,
        body,
        rich,
        card,
        user=user,
        headers=model_headers(headers),
        source=source,
        is_csv=not is_json and says_csv(headers),
        serializer=getattr(getattr(response, "data", None), "serializer", None) if status == 400 else None,
    )


def _compact(content: bytes) -> str | None:
    """Return the content as text if a model can read it as it stands, which saves encoding it again."""
    if len(content) > conf.MAX_CONTENT_CHARS or any(map(content.__contains__, _NOT_COMPACT)):
        return None
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None


def _authenticated(response: Any) -> Any:
    """Return the user whom DRF authenticated, without making it try if it has not."""
    request = getattr(response, "renderer_context", {}).get("request")
    user = internals.user_if_authenticated(request) if request else None
    return user if getattr(user, "is_authenticated", False) else None


def read_body(content: bytes, content_type: str, disposition: str = "") -> Any:
    """Parse JSON as data, text as a string, anything else as a file in base64, and nothing as None."""
    if not content:
        return None
    media_type, parameters = parse_header_parameters(content_type)
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            if "charset" in parameters:
                return _parse_json(_text(content, parameters["charset"]))
            return _parse_json(content.decode(json.detect_encoding(content), "surrogatepass"))
    if media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS):
        return _text(content, parameters.get("charset", ""))
    return {
        "contentType": media_type,
        "filename": parse_header_parameters(disposition)[1].get("filename"),
        "size": len(content),
        "base64": b64encode(content).decode(),
    }


def _text(content: bytes, charset: str) -> str:
    """Decode what is said to be text. Bytes that are not text show as U+FFFD."""
    with suppress(files.Unreadable):  # The log names the library that is missing.
        if (text := files.decode(content, charset)) is not None:
            return text
    return content.decode(errors="replace")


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
    """Collects a streamed body until it is too large or has taken too long."""

    def __init__(self) -> None:
        self.content = bytearray()
        self._deadline = time.monotonic() + conf.TARGET_TIMEOUT.total_seconds()
        self._limit = conf.MAX_OUTPUT_BYTES

    def add(self, chunk: bytes) -> bool:
        """Keep a chunk, and return whether reading may go on."""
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
    """Read a streaming response, and return its content and whether that is all of it."""
    buffer = _Buffer()
    fill = async_to_sync(buffer.afill) if response.is_async else buffer.fill
    whole = fill(response.streaming_content)
    return buffer.kept(), whole
