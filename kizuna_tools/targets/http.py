"""Send a target's request to another server, with a deadline and a size limit.

The connections are pooled, and nothing else is kept from one person's request to the next.
"""

import logging
import os
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from socket import gaierror
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _
from rest_framework.permissions import SAFE_METHODS

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.response import RawResponse, model_headers, read_body, says_csv
from kizuna_tools.extras import lazy_module
from kizuna_tools.targets.templates import Mask, PreparedRequest
from kizuna_tools.types import Refusal, is_deeper, problem

if TYPE_CHECKING:
    import httpx2
else:
    httpx2 = lazy_module("httpx2")

logger = logging.getLogger("kizuna_tools")

# Common servers drop an idle connection after five seconds. A write that met that would end as unknown.
KEEP_ALIVE_SECONDS = 4
WRITE_BYTES = 16_384
MAX_DEPTH = 100

_CHATTY_LOGGERS = ("httpx2", *(f"httpcore2.{part}" for part in ("connection", "http11", "proxy", "socks")))
_ORDINARY_URL = re.compile(
    r"https?://(?!.*xn--)([a-z][a-z0-9.-]*|127\.0\.0\.1)(:[1-5]?\d{1,4})?(/[\w./-]*)?", re.ASCII
)
_HEADERS = {
    "accept": b"application/json, */*",
    "accept-encoding": b"gzip, deflate",
    "user-agent": b"kizuna_tools",
}


def is_base_url(url: str) -> bool:
    """Whether requests can be sent under this address: http or https, a host, and at most a path."""
    if _ORDINARY_URL.fullmatch(url):  # Targets are declared at start-up, which need not import httpx2.
        return True
    try:
        parsed = httpx2.URL(url)
        host = parsed.host
    except (httpx2.InvalidURL, UnicodeError):
        return False
    plain_host = host and "%" not in host and (parsed.port or 0) < 2**16
    return bool(parsed.scheme in ("http", "https") and plain_host and not parsed.userinfo) and (
        set(url).isdisjoint("?#{}\\ ")
    )


def fetch(base: str, prepared: PreparedRequest, name: str) -> RawResponse:
    """Send a request once, and return the reply, or a 502 or 504 that names the cause.

    `name` is what messages and logs call the far end. They never hold the address, or an error's text.
    """
    exchange = Exchange(_request(base, prepared))
    writes = prepared.method not in SAFE_METHODS
    try:
        response, content = exchange.run()
        body = _body(response.headers, content, prepared.mask)
    except (httpx2.RequestError, TooLarge, LookupError, ValueError) as error:
        logger.warning("%s to %s failed: %s.", prepared.method, name, type(error).__name__)
        status = 504 if isinstance(error, httpx2.TimeoutException) else 502
        detail = _cause(error, exchange.sent) % {
            "name": name,
            "seconds": f"{conf.TARGET_TIMEOUT.total_seconds():g}",
            "bytes": f"{conf.MAX_TARGET_BYTES:,}",
        }
        return RawResponse(status, problem(status, detail), uncertain=writes and exchange.sent)
    logger.log(
        logging.WARNING if response.status_code >= 500 else logging.DEBUG,
        "%s to %s was answered with %d.",
        *(prepared.method, name, response.status_code),
    )
    reply = _reply(response.status_code, body, name, writes)
    # A redirect is not followed, so the model is not pointed at it either.
    return (
        reply
        if response.is_redirect
        else replace(
            reply, headers=prepared.mask(model_headers(response.headers)), is_csv=says_csv(response.headers)
        )
    )


def _request(base: str, prepared: PreparedRequest) -> "httpx2.Request":
    url = base + prepared.path + (f"?{prepared.query}" if prepared.query else "")
    headers = {name.encode(): value for name, value in {**_HEADERS, **prepared.headers}.items()}
    try:
        return httpx2.Request(prepared.method, url, headers=headers, content=prepared.body)
    except httpx2.InvalidURL:
        raise Refusal(414, _("The input makes the address too long. Nothing was sent.")) from None


def _body(headers: Mapping[str, str], content: bytes, mask: Mask) -> Any:
    described = headers.get("Content-Type", "text/plain"), headers.get("Content-Disposition", "")
    body = read_body(content, *described)
    if is_deeper(body, MAX_DEPTH):  # it parsed, but may be too deep for whatever walks it next
        body = read_body(content, "text/plain")
    elif mask and isinstance(body, dict) and "base64" in body and body.get("size") == len(content):
        body = read_body(mask.in_bytes(content), *described)
    return mask(body)


def _reply(status: int, body: Any, name: str, writes: bool) -> RawResponse:
    """Pass on a success or a 4xx as it is, and put any other status into words."""
    facts = {"name": name, "status": status}
    if 200 <= status < 300 or 400 <= status < 500:
        return RawResponse(status, body)
    if 300 <= status < 400:
        detail = _("%(name)s answered with a redirect (%(status)d), which is never followed.") % facts
        if writes and status in (302, 303):
            detail += " " + _("It may have acted on the request, so check before sending it again.")
        return RawResponse(502, problem(502, detail))
    known = status if 500 <= status <= 504 else 502
    # As with a view, only an outage that is reported on purpose keeps its body.
    if status == 500 or not isinstance(body, dict):
        body = problem(known, _("%(name)s failed with status %(status)d.") % facts)
    # A gateway that gave up waiting knows no more than we do.
    return RawResponse(known, body, uncertain=writes and status == 504)


def _cause(error: Exception, sent: bool) -> str:
    if isinstance(error, TooLarge):
        return _("The reply from %(name)s is too large: the limit is %(bytes)s bytes.")
    if isinstance(error, httpx2.TimeoutException):
        if sent:
            return _("The request timed out: %(name)s did not finish its reply within %(seconds)s s.")
        return _("Could not connect to %(name)s: it timed out after %(seconds)s s. Nothing was sent.")
    if isinstance(error, httpx2.TransportError) and sent:
        return _("The connection to %(name)s broke before a whole reply came.")
    if sent:
        return _("The reply from %(name)s could not be decoded.")
    if _caused_by(error, ssl.SSLError):
        return _("Could not connect to %(name)s: its TLS certificate or handshake failed. Nothing was sent.")
    if _caused_by(error, gaierror):
        return _("Could not connect to %(name)s: its host name was not found. Nothing was sent.")
    return _("Could not connect to %(name)s: it is down or refused the connection. Nothing was sent.")


def _caused_by(error: BaseException | None, kind: type[Exception]) -> bool:
    while error and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None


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
    """Make a connection keep to the request's deadline, even if the server drips bytes.

    httpx2 would time each read alone.
    """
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
