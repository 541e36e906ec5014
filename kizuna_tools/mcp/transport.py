"""What streamable HTTP demands of a request, before its body means anything."""

from collections.abc import Mapping
from typing import IO, Any

from django.http import HttpRequest, HttpResponse, QueryDict
from django.middleware.csrf import CsrfViewMiddleware
from rest_framework.parsers import BaseParser

from kizuna_tools.conf import conf
from kizuna_tools.mcp.protocol.errors import unacceptable

JSON = "application/json"


class Unparsed(BaseParser):
    """Authenticators look in `request.POST`, which must neither use up the body nor judge it."""

    media_type = "*/*"

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        return QueryDict()


def check_origin(request: HttpRequest) -> None:
    """Only a browser sends one, and a page on another site must not reach the tools through it."""
    if "HTTP_ORIGIN" in request.META:
        csrf: Any = CsrfViewMiddleware(lambda request: HttpResponse())
        if not csrf._origin_verified(request):
            raise unacceptable(403, "This Origin is neither the site’s own nor in CSRF_TRUSTED_ORIGINS.")


def body_of(request: HttpRequest) -> bytes:
    if request.content_type != JSON:
        raise unacceptable(400, f"The Content-Type must be {JSON}.")
    if JSON not in request.META.get("HTTP_ACCEPT", JSON) and not request.accepts(JSON):
        raise unacceptable(406, f"The client must accept {JSON}.")
    # A chunked request names no length, so the limit has not been applied yet.
    limit = conf.MAX_INPUT_BYTES
    body = request.read(limit + 1)
    if len(body) > limit:
        raise unacceptable(413, f"The request is over the limit of {limit} bytes.")
    request._body = body  # as Django keeps it, for an authenticator or middleware that looks later
    return body
