"""Signing in at an MCP endpoint: the challenge that says how, and not authenticating one read twice."""

import time
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from django.apps import apps
from django.urls import get_script_prefix
from django.utils.encoding import escape_uri_path
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.views import APIView

from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.models import identity_of

METADATA_PATH = ".well-known/oauth-protected-resource"

_REMEMBERED_SECONDS = 300
_MAX_REMEMBERED = 4096
_CREDENTIALS_AND_ADDRESS = (
    *("HTTP_AUTHORIZATION", "QUERY_STRING", "HTTP_HOST", "SERVER_NAME", "SERVER_PORT"),
    *("HTTP_X_FORWARDED_HOST", "HTTP_X_FORWARDED_PORT"),
)

_accepted: dict[bytes | None, tuple[str | None, float]] = {}


def challenge(request: Request) -> str:
    """Return the `WWW-Authenticate` of a 401, which MCP needs.

    DRF asks only the first authenticator, and answers 403 if that is the session's.
    """
    authenticators: Iterable[Any] = request.authenticators or ()
    if takes_oauth(authenticators):
        return _oauth_challenge(request)
    offers = (authenticator.authenticate_header(request) for authenticator in authenticators)
    return next(filter(None, offers), "Bearer")


def takes_oauth(authenticators: Iterable[Any]) -> bool:
    if not apps.is_installed("oauth2_provider"):
        return False
    from oauth2_provider.contrib.rest_framework import OAuth2Authentication

    return any(isinstance(authenticator, OAuth2Authentication) for authenticator in authenticators)


def _oauth_challenge(request: Request) -> str:
    from oauth2_provider.scopes import get_scopes_backend
    from oauth2_provider.www_authenticate import build_bearer_challenge

    # The toolkit's own challenge names the whole site, and a token for that would open the REST API too.
    endpoint = "" if request.path_info == "/" else request.path_info
    path = escape_uri_path(f"{get_script_prefix()}{METADATA_PATH}{endpoint}")
    # The description is translated, and a header has no room for most languages.
    error = (
        getattr(request, "oauth2_error", {}).get("error") if "HTTP_AUTHORIZATION" in request.META else None
    )
    url = request.build_absolute_uri(path)
    # Each view asks for its own scopes, so the client is told of all that there are.
    scope = " ".join(sorted(get_scopes_backend().get_available_scopes()))
    given = {name: value for name, value in (("error", error), ("scope", scope)) if value}
    return str(build_bearer_challenge(request, given, resource_metadata_url=url))


class DeferringAPIView(BaseAPIView):
    """A view that can let a tool's view authenticate first.

    A tool's view authenticates every call. Where it uses the endpoint's own classes, all that the endpoint
    adds is that the credentials are meant for its address, and that does not change. So once the endpoint has
    accepted them, it need check again only if the view does not find that same person. What is remembered
    here never lets anybody in: no message is answered before `authenticate` has passed.
    """

    expected: str | None = None
    """While the checks are put off, whom these credentials were lately taken for."""
    _key: bytes | None = None

    def may_defer(self) -> bool:
        """Return whether the endpoint's only rule is that somebody is signed in."""
        return not self.throttle_classes and list(map(type, self.get_permissions())) == [IsAuthenticated]

    def authenticate(self, found_by_view: Any = None) -> None:
        """Make the checks that were put off, unless a tool's view has just found the same person."""
        expected, self.expected = self.expected, None
        if expected and found_by_view and identity_of(found_by_view) == expected:
            self.request.user = found_by_view  # for middleware that logs who asked
        elif expected:
            _accepted.pop(self._key, None)
            self.perform_authentication(self.request)
            self.check_permissions(self.request)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        # A cookie may be a session, which has a check of its own against CSRF.
        http = request._request
        if http.META.get("HTTP_AUTHORIZATION") and not http.META.get("HTTP_COOKIE") and self.may_defer():
            parts = [http.scheme, http.path, *map(http.META.get, _CREDENTIALS_AND_ADDRESS)]
            self._key = sha256(ascii(parts).encode()).digest()
            identity, until = _accepted.get(self._key, (None, 0.0))
            self.expected = identity if time.monotonic() < until else None
        super().initial(request, *args, **kwargs)

    def perform_authentication(self, request: Request) -> None:
        if not self.expected:
            super().perform_authentication(request)

    def check_permissions(self, request: Request) -> None:
        if self.expected:
            return
        super().check_permissions(request)
        if self._key:
            if len(_accepted) >= _MAX_REMEMBERED:
                _accepted.clear()
            _accepted[self._key] = identity_of(request.user), time.monotonic() + _REMEMBERED_SECONDS

    def get_authenticate_header(self, request: Request) -> str:
        return challenge(request)


def is_plain_read(tool: Tool, authenticators: Iterable[Any]) -> bool:
    """Return whether a call only reads, at once, through a view that has just these authenticators."""
    if tool.declared or tool.may_need_row:
        return False
    view = tool.route.view
    if view.get_authenticators is not APIView.get_authenticators:
        return False
    classes = tool.route.initkwargs.get("authentication_classes", view.authentication_classes)
    return list(classes) == [type(each) for each in authenticators]
