"""Read a view's response as a reply that JSON can carry."""

import json
import logging
import math
import time
from base64 import b64encode
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from typing import Any

from asgiref.sync import async_to_sync
from django.http import HttpRequest
from django.utils.http import parse_header_parameters
from rest_framework.response import Response

from kizuna_tools.conf import conf
from kizuna_tools.targets.responses import ActionRequired, ToolResponse
from kizuna_tools.values.problems import problem
from kizuna_tools.values.targets import Reply

logger = logging.getLogger("kizuna_tools")

_TEXT_ENDINGS = ("json", "xml", "yaml", "csv", "javascript", "jsonl", "urlencoded")


def server_error(status: int = 500) -> Reply:
    return Reply(status, {**problem(500, "The server failed. The error is in its log."), "status": status})


def read_response(response: Any, request: HttpRequest) -> Reply:
    try:
        return _read(response)
    except Exception:
        # A streaming view does its work while it is read.
        logger.exception("Reading the response to %s %s failed.", request.method, request.resolver_match)
        return server_error()
    finally:
        # `response.close()` would also send `request_finished`, which closes the caller's connection.
        while response._resource_closers:
            with suppress(Exception):
                response._resource_closers.pop()()


def _read(response: Any) -> Reply:
    status = response.status_code
    # Only an outage that a view reports on purpose keeps its body. Any other may hold exception text.
    if status == 500 or (status > 500 and not isinstance(response, Response)):
        return server_error(status)
    if 300 <= status < 400 and response.has_header("Location"):
        return Reply(status, {"location": response["Location"]})
    if response.streaming:
        content, whole = _drain(response)
    else:
        content, whole = b"" if status == 204 else response.content, True
    body = read_body(content, response.get("Content-Type", ""), response.get("Content-Disposition", ""))
    if not whole:
        body = {"incomplete": "The response was too large or never ended. This is its start.", "start": body}
    rich = response.rich if isinstance(response, ToolResponse) else None
    return Reply(status, body, rich, response.card if isinstance(response, ActionRequired) else None)


def read_body(content: bytes, content_type: str, disposition: str = "") -> Any:
    """JSON as data, text as a string, anything else as a file in base64, and nothing as None."""
    if not content:
        return None
    media_type, parameters = parse_header_parameters(content_type)
    if media_type.endswith(("/json", "+json")):
        with suppress(ValueError, RecursionError):
            # NaN and Infinity are not JSON, so they travel as text.
            return json.loads(content, parse_constant=str, parse_float=_finite)
    if media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS):
        return content.decode(parameters.get("charset", "utf-8"), errors="replace")
    return {
        "contentType": media_type,
        "filename": parse_header_parameters(disposition)[1].get("filename"),
        "size": len(content),
        "base64": b64encode(content).decode(),
    }


def _finite(number: str) -> float | str:
    return value if math.isfinite(value := float(number)) else number


class _Buffer:
    def __init__(self) -> None:
        self.content = bytearray()
        self._deadline = time.monotonic() + conf.TARGET_TIMEOUT.total_seconds()
        self._limit = conf.MAX_OUTPUT_BYTES

    def add(self, chunk: bytes) -> bool:
        """False when reading has to stop."""
        self.content += chunk
        return len(self.content) <= self._limit and time.monotonic() < self._deadline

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
    return bytes(buffer.content[: conf.MAX_OUTPUT_BYTES]), whole
