"""Signing in at an MCP endpoint without authenticating one read twice."""

import time
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.views import APIView

from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.mcp.metadata import challenge
from kizuna_tools.models import identity_of

_REMEMBERED_SECONDS = 300
_MAX_REMEMBERED = 4096
_CREDENTIALS_AND_ADDRESS = (
    *("HTTP_AUTHORIZATION", "QUERY_STRING", "HTTP_HOST", "SERVER_NAME", "SERVER_PORT"),
    *("HTTP_X_FORWARDED_HOST", "HTTP_X_FORWARDED_PORT"),
)

_accepted: dict[bytes | None, tuple[str | None, float]] = {}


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
