"""The pooled HTTP client: one request, one deadline, one size limit, and nothing kept between people."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING, Any

from kizuna_tools.conf import conf
from kizuna_tools.extras import lazy_module

if TYPE_CHECKING:
    import httpx2
else:
    httpx2 = lazy_module("httpx2")

# Common servers drop an idle connection after five seconds. A write that met that would end as unknown.
KEEP_ALIVE_SECONDS = 4
WRITE_BYTES = 16_384

_CHATTY_LOGGERS = ("httpx2", *(f"httpcore2.{part}" for part in ("connection", "http11", "proxy", "socks")))


class TooLarge(Exception):
    """The reply is past `MAX_TARGET_BYTES`."""


@dataclass
class Exchange:
    """One request and its reply. It is never retried."""

    request: "httpx2.Request"
    sent: bool = False
    """Whether any of the request may have reached the far end."""
    _deadline: float = 0

    def run(self) -> tuple["httpx2.Response", bytes]:
        seconds = conf.TARGET_TIMEOUT.total_seconds()
        self._deadline = time.monotonic() + seconds
        self.request.extensions = {"timeout": httpx2.Timeout(seconds).as_dict(), "trace": self._trace}
        token = _current.set(self)
        try:
            with closing(_client().send(self.request, stream=True)) as response:
                return response, self._read(response)
        finally:
            _current.reset(token)

    def seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise httpx2.TimeoutException("The deadline passed.")
        return left

    def _read(self, response: "httpx2.Response") -> bytes:
        # One layer inside another could unpack for hours and yield nothing for the limit to count.
        if len(response.headers.get_list("Content-Encoding", split_commas=True)) > 1:
            raise httpx2.DecodingError("The reply is compressed more than once.")
        content, limit = bytearray(), conf.MAX_TARGET_BYTES
        # The chunks are decompressed, a bounded piece at a time.
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > limit:
                raise TooLarge
        return bytes(content)

    def _trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            _hold_to_deadline(info["return_value"])
            self.request.extensions["timeout"]["connect"] = self.seconds_left()
        elif event.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
            self.sent = True


_current: ContextVar[Exchange] = ContextVar("kizuna_tools.exchange")


def _hold_to_deadline(stream: Any) -> None:
    """httpx2 times each read alone, so a server that drips bytes would never run out of time."""
    read: Callable[[int, float], bytes] = stream.read
    write: Callable[[bytes, float], None] = stream.write

    def timed_read(max_bytes: int, timeout: float | None = None) -> bytes:
        return read(max_bytes, _current.get().seconds_left())

    def timed_write(buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            write(buffer[start : start + WRITE_BYTES], _current.get().seconds_left())

    stream.read, stream.write = timed_read, timed_write


def _is_not_ours(record: logging.LogRecord) -> bool:
    return _current.get(None) is None


@cache
def _client() -> "httpx2.Client":
    # These log URLs and headers, which may hold secrets. The project's own requests are logged as before.
    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).addFilter(_is_not_ours)
    return httpx2.Client(
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        follow_redirects=False,
        # With a cap on connections, one slow host could make calls to all the others wait.
        limits=httpx2.Limits(
            max_connections=None, max_keepalive_connections=50, keepalive_expiry=KEEP_ALIVE_SECONDS
        ),
    )


if hasattr(os, "register_at_fork"):
    # A child that shared its parent's sockets could read a reply that was meant for somebody else.
    os.register_at_fork(after_in_child=_client.cache_clear)
