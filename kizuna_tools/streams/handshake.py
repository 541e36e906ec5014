"""Who opened a socket, and from where."""

from dataclasses import replace
from io import BytesIO
from typing import Any

from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from django.middleware.csrf import CsrfViewMiddleware

from kizuna_tools.values.caller import Caller


def caller_of(scope: Any) -> Caller | None:
    """None for a page on another site, which a browser would let open a socket with the person's cookies."""
    secure = scope.get("scheme") in ("wss", "https")
    request = ASGIRequest({**scope, "method": "GET", "scheme": "https" if secure else "http"}, BytesIO())
    try:
        host = request.get_host()
    except DisallowedHost:
        return None
    caller = Caller.of(request)
    origin = request.META.get("HTTP_ORIGIN")
    if origin is None:
        # Not a browser. It has proved nothing, so a write with its cookies still needs a CSRF token.
        return caller
    if origin == f"https://{host}":
        # Daphne does not say that a socket came over TLS.
        return replace(caller, scheme="https", same_site=True)
    csrf: Any = CsrfViewMiddleware(lambda request: HttpResponse())
    return replace(caller, same_site=True) if csrf._origin_verified(request) else None
