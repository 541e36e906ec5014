"""Keep a token that was issued for MCP to its endpoint and the tool calls made through it.

DRF imports authentication classes while it defines its base view, so this module imports no view.
"""

from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.encoding import escape_uri_path
from django.utils.translation import gettext as _
from rest_framework.exceptions import AuthenticationFailed

from kizuna_tools.dispatch.endpoints import is_mcp_endpoint, path_in_site
from kizuna_tools.types import Source, current_context

CODE_FLOW = ("authorization_code", "refresh_token")
LOOPBACK = ("localhost", "127.0.0.1", "::1")
OFFLINE_ACCESS = "offline_access"
UNSAFE_REDIRECT = "A redirect URI must use HTTPS, or HTTP to a loopback address."
MIDDLEWARE = "kizuna_tools.mcp.middleware.AudienceMiddleware"
NO_MIDDLEWARE = f'Add "{MIDDLEWARE}" to MIDDLEWARE. Without it, other views may take a token for MCP.'

_DEFAULT_PORTS = {"http": 80, "https": 443}


class WrongAudience(AuthenticationFailed):
    """The token is valid, but not at this address."""


class AudienceMixin:
    """Makes a DRF authentication class serve MCP. List it before the class that verifies the token.

    An MCP endpoint then takes only tokens whose audience is its address. Those work there and in the tool
    calls made through it, and `AudienceMiddleware` keeps them from every other view.
    """

    issuer: str
    """The authorization server's issuer identifier, to which the endpoint's metadata sends clients."""
    needs_middleware = True

    def authenticate(self, request: Any) -> Any:
        if self.lacks_middleware():
            raise ImproperlyConfigured(NO_MIDDLEWARE)
        found = super().authenticate(request)  # type: ignore[misc]
        if found and not self.allows(request.build_absolute_uri(escape_uri_path(request.path)), found[1]):
            raise WrongAudience(_("This token was not issued for this address."))
        return found

    def lacks_middleware(self) -> bool:
        return self.needs_middleware and MIDDLEWARE not in settings.MIDDLEWARE

    def get_issuer(self) -> str:
        return self.issuer

    def get_audiences(self, token: Any) -> Sequence[str]:
        """Return what a verified token was issued for. By default that is its `aud` claim."""
        audiences = token.get("aud") or []
        return [audiences] if isinstance(audiences, str) else audiences

    def allows(self, url: str, token: Any) -> bool:
        if endpoints := endpoints_among(self.get_audiences(token)):
            return any(reaches(endpoint, url) for endpoint in endpoints)
        return not is_mcp_endpoint(url)


def endpoints_among(audiences: Sequence[str]) -> list[str]:
    return [audience for audience in audiences if _origin(audience) and is_mcp_endpoint(audience)]


def reaches(endpoint: str, url: str) -> bool:
    """Return whether a token for this MCP endpoint is good for the request to this URL."""
    is_here = in_call() or path_in_site(url) == path_in_site(endpoint)
    origin = _origin(url)
    return is_here and origin is not None and origin == _origin(endpoint)


def is_through_mcp(url: str) -> bool:
    """Return whether a request is to an MCP endpoint, or is a tool call that came through one."""
    return in_call() or is_mcp_endpoint(url)


def is_safe_redirect(uri: str, schemes: Collection[str]) -> bool:
    """Return whether a client that registers itself may be sent its code at this URI."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return False
    # A browser takes a backslash for the end of the host, and `urlsplit` does not.
    return "\\" not in uri and (
        parts.hostname in LOOPBACK if parts.scheme == "http" else parts.scheme in schemes
    )


def in_call() -> bool:
    """Return whether this request is a tool call that came through an MCP endpoint."""
    context = current_context.get()
    return context is not None and context.source is Source.MCP


def _origin(url: str) -> tuple[str, str | None, int] | None:
    """Return a URL's scheme, host and port, or None if it is not an HTTP address."""
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme]
    except (KeyError, ValueError):
        return None
