"""Send a prepared request to another server, and say what came of it without giving a secret away."""

import logging
import re
import ssl
from collections.abc import Mapping
from dataclasses import replace
from socket import gaierror
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _
from rest_framework.permissions import SAFE_METHODS

from kizuna_tools.conf import conf
from kizuna_tools.extras import lazy_module
from kizuna_tools.targets.masking import Mask
from kizuna_tools.targets.outgoing import Exchange, TooLarge
from kizuna_tools.targets.replies import model_headers, read_body
from kizuna_tools.targets.request_templates import PreparedRequest
from kizuna_tools.values.problems import Refusal, problem
from kizuna_tools.values.targets import Reply

if TYPE_CHECKING:
    import httpx2
else:
    httpx2 = lazy_module("httpx2")

logger = logging.getLogger("kizuna_tools")

MAX_DEPTH = 100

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


def fetch(base: str, prepared: PreparedRequest, name: str) -> Reply:
    """`name` is what messages and logs call the far end. They never hold the address, or an error's text."""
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
        return Reply(status, problem(status, detail), uncertain=writes and exchange.sent)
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
        else replace(reply, headers=prepared.mask(model_headers(response.headers)))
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
    if isinstance(body, dict | list) and _too_deep(body):
        body = read_body(content, "text/plain")
    elif mask and isinstance(body, dict) and "base64" in body and body.get("size") == len(content):
        body = read_body(mask.in_bytes(content), *described)
    return mask(body)


def _too_deep(body: Any) -> bool:
    """JSON that parses may still be too deep for whatever walks it next."""
    level = [body]
    for _depth in range(MAX_DEPTH):
        nests = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for nest in nests for item in nest if isinstance(item, dict | list)]
    return bool(level)


def _reply(status: int, body: Any, name: str, writes: bool) -> Reply:
    facts = {"name": name, "status": status}
    if 200 <= status < 300 or 400 <= status < 500:
        return Reply(status, body)
    if 300 <= status < 400:
        detail = _("%(name)s answered with a redirect (%(status)d), which is never followed.") % facts
        if writes and status in (302, 303):
            detail += " " + _("It may have acted on the request, so check before sending it again.")
        return Reply(502, problem(502, detail))
    known = status if 500 <= status <= 504 else 502
    # As with a view, only an outage that is reported on purpose keeps its body.
    if status == 500 or not isinstance(body, dict):
        body = problem(known, _("%(name)s failed with status %(status)d.") % facts)
    # A gateway that gave up waiting knows no more than we do.
    return Reply(known, body, uncertain=writes and status == 504)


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
