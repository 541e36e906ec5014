"""Which tools a person's permissions rule out, whatever the input.

This only tidies a list. Every call is still checked by its view, so when in doubt a tool stays.
"""

from collections.abc import Iterable
from copy import copy
from inspect import iscoroutine
from typing import Any

from django.core.exceptions import PermissionDenied
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.views import APIView

from kizuna_tools.catalog.tools import Tool

# What only the call itself can tell.
_UNKNOWN = frozenset(
    (
        *("data", "query_params", "body", "stream", "GET", "POST", "FILES", "content_type"),
        *("path", "path_info", "get_full_path", "build_absolute_uri", "resolver_match", "parser_context"),
        *("version", "_kizuna_context"),
    )
)


class _Doubt(BaseException):
    """Not an `Exception`, so that a permission's own `except` cannot turn it into a no."""


class _Request(Request):
    def __init__(self, request: Any) -> None:
        super().__init__(request)
        self.is_made = True

    def __getattribute__(self, name: str) -> Any:
        if name in _UNKNOWN and "is_made" in vars(self):
            raise _Doubt
        return super().__getattribute__(name)


class _Unknown:
    """Stands for a URL's arguments."""

    def _doubt(self, *args: Any) -> Any:
        raise _Doubt

    __getattr__ = __getitem__ = __contains__ = __iter__ = __len__ = _doubt


class _Watched:
    """A view that notes whether a permission looked at it."""

    def __init__(self, view: Any, looks: list[str]) -> None:
        object.__setattr__(self, "seen", (view, looks))

    def __getattribute__(self, name: str) -> Any:
        view, looks = object.__getattribute__(self, "seen")
        looks.append(name)
        return getattr(view, name)


def permitted(tools: Iterable[Tool], request: Any) -> list[Tool]:
    """The tools that the caller may be able to use. No handler or throttle runs."""
    judge = _Judge(request)
    return [tool for tool in tools if judge.allows(tool)]


class _Judge:
    """Remembers who the caller is and what each permission said, so that many tools cost no more queries."""

    def __init__(self, outer: Any) -> None:
        self.outer = outer
        self.identities: dict[tuple[type, ...], tuple[Any, Any, Any]] = {}
        self.verdicts: dict[Any, bool] = {}

    def allows(self, tool: Tool) -> bool:
        route = tool.route
        if route.view.check_permissions is not APIView.check_permissions:
            return True
        try:
            view = route.instantiate()
            view.args = view.kwargs = _Unknown()
            view.format_kwarg, view.headers = None, {}
            if route.actions:
                view.action = route.action
            request: Any = _Request(self._plain(route.method))
            view.request = request
            identity = self._identity(view.get_authenticators())
            request.user, request.auth, request._authenticator = identity
            return all(
                self._verdict(each, view, (route.method, id(identity))) for each in view.get_permissions()
            )
        except (_Doubt, Exception):
            return True

    def _verdict(self, permission: Any, view: Any, situation: tuple[Any, ...]) -> bool:
        key = (_essence(permission), *situation)
        if key in self.verdicts:
            return self.verdicts[key]
        looks: list[str] = []
        try:
            verdict = permission.has_permission(view.request, _Watched(view, looks))
        except (exceptions.PermissionDenied, exceptions.NotAuthenticated, PermissionDenied):
            verdict = False
        if iscoroutine(verdict):
            verdict.close()
        if not looks:
            self.verdicts[key] = bool(verdict)
        return bool(verdict)

    def _identity(self, authenticators: list[Any]) -> tuple[Any, Any, Any]:
        """The user, the token and the authenticator that a view with these authenticators would find."""
        kinds = tuple(map(type, authenticators))
        if kinds not in self.identities:
            source = self.outer
            if type(getattr(source, "successful_authenticator", None)) not in kinds:
                # As a GET, since listing needs no CSRF token.
                own = Request(self._plain("GET"), authenticators=authenticators)
                signed_in = getattr(getattr(source, "user", None), "is_authenticated", False)
                source = own if own.successful_authenticator or not signed_in else source
            found = (getattr(source, name, None) for name in ("auth", "successful_authenticator"))
            self.identities[kinds] = (source.user, next(found), next(found))
        return self.identities[kinds]

    def _plain(self, method: str) -> Any:
        plain = copy(getattr(self.outer, "_request", self.outer))
        plain.method = method
        return plain


def _essence(permission: Any) -> Any:
    """Equal for permissions that are the same rule, also when joined with `|` and `&`."""
    if not hasattr(permission, "has_permission"):
        return repr(permission) if isinstance(permission, str | int | tuple | list | None) else object()
    return type(permission), *((name, _essence(value)) for name, value in vars(permission).items())
