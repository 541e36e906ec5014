"""Which tools a person's permissions rule out, whatever the input.

Every call is still checked by its view, so when in doubt a tool stays in the list.

A view's `check_permissions` is first run on a copy of the person's request. That copy has the wrong path, and
lacks what middleware and the view's `initial` would add. So if those may have mattered, it is run again
within a real request.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.views import APIView

from kizuna_tools.catalog.routes import has_own_initial
from kizuna_tools.catalog.schemas.cache import Audience
from kizuna_tools.catalog.schemas.views import view_for
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.probe import rehearse
from kizuna_tools.dispatch.request import unsent_copy
from kizuna_tools.dispatch.watching import (
    ABSENT,
    Lookups,
    WatchedDict,
    watch_attributes,
    watch_query,
    watched_object,
)
from kizuna_tools.runtime import internals

# The attributes of a request, by what they tell of.
_PERSON = frozenset(("user", "auth", "authenticators", "successful_authenticator", "resolver_match"))
_INPUT = frozenset(("data", "body", "stream", "POST", "FILES", "content_type", "_kizuna_context"))
_HEADERS = frozenset(("META", "headers"))
_PATH = frozenset(("path", "path_info", "get_full_path", "build_absolute_uri", "version", "url_name"))

_REFUSALS = (
    *(exceptions.PermissionDenied, exceptions.NotAuthenticated, exceptions.NotFound),
    *(PermissionDenied, Http404),
)
# These differ from view to view, and what is read through them is noted in other ways.
_NOTED_OTHERWISE = ("request", "kwargs", "get_permissions", "permission_denied")


@dataclass(frozen=True)
class _Verdict:
    """What a view's `check_permissions` said, and what it read to say so."""

    allows: bool | None
    """None if it failed."""
    needs_call: bool
    of_request: frozenset[str]
    of_view: Mapping[str, Any]

    @property
    def hides(self) -> bool:
        return self.allows is False and not self.needs_call

    @property
    def is_by_person(self) -> bool:
        """Whether it read nothing of the request but who is asking."""
        return self.allows is not None and self.of_request <= _PERSON

    def needs_real_request(self, view_has_own_initial: bool) -> bool:
        """Whether the path, middleware or the view's `initial` might lead to another verdict."""
        if self.needs_call:
            return False
        if self.of_request & _PATH:
            return True
        return not self.allows and (view_has_own_initial or not self.is_by_person)

    def holds_for(self, view: Any) -> bool:
        """Whether another view has the same value for each attribute that was read."""
        return all(_is_same(getattr(view, name, ABSENT), value) for name, value in self.of_view.items())


def permitted(audiences: Mapping[Tool, Audience], request: Any) -> list[Tool]:
    """Return the tools that the caller may be able to use. No handler or throttle runs."""
    checker = _Checker(request)
    return [tool for tool, audience in audiences.items() if not checker.hides(tool, audience)]


class _Checker:
    """Remembers who the caller is and what was said to them, so that many tools cost few queries."""

    def __init__(self, outer: Any) -> None:
        self.outer = outer
        self.identities: dict[tuple[type, ...], tuple[Any, Any, Any]] = {}
        self.verdicts: dict[Any, list[_Verdict]] = defaultdict(list)

    def hides(self, tool: Tool, audience: Audience) -> bool:
        route = tool.route
        try:
            view = self._view(tool, audience)
            authenticators = tuple(map(type, view.request.authenticators))
            # A view's own `get_permissions` may choose by the call, and DRF's reads nothing.
            reads = _Reads() if route.view.get_permissions is APIView.get_permissions else _watch(view)
            rules = tuple(map(_comparable, view.get_permissions()))
        except Exception:
            return False
        if reads.needs_call(tool, audience):
            return False

        # Views that check in the same way share their verdicts.
        guards = authenticators, rules, route.view.check_permissions, route.view.initial
        inputs = (
            route.method,
            tuple(route.parameters),
            bool(tool.options.headers),
            frozenset(reads.of_request),
        )
        anywhere = self.verdicts[guards, inputs]
        # What middleware adds to a real request may depend on where the view is routed.
        nearby = self.verdicts[guards, inputs, route.patterns[:-1]]
        for verdict in (*anywhere, *nearby):
            if verdict.holds_for(view):
                return verdict.hides

        verdict, shared = _check(view, tool, audience), anywhere
        has_initial = has_own_initial(route.view)
        if verdict.needs_real_request(has_initial):
            if real := _check_within_request(tool, audience):
                verdict, shared = real, nearby
            elif not verdict.is_by_person or (has_initial and verdict.of_view):
                return False
        if not verdict.of_request & _PATH:
            shared.append(verdict)
        return verdict.hides

    def _view(self, tool: Tool, audience: Audience) -> Any:
        view = view_for(tool.route, self.outer, audience.params)
        internals.set_authenticated(view.request, *self._identity(view.request.authenticators))
        return view

    def _identity(self, authenticators: list[Any]) -> tuple[Any, Any, Any]:
        """The user, the token and the authenticator that a view with these authenticators would find."""
        kinds = tuple(map(type, authenticators))
        if kinds not in self.identities:
            source = self.outer
            if type(getattr(source, "successful_authenticator", None)) not in kinds:
                # As a GET, since listing needs no CSRF token.
                own = Request(unsent_copy(source, "GET"), authenticators=authenticators)
                signed_in = getattr(getattr(source, "user", None), "is_authenticated", False)
                source = own if own.successful_authenticator or not signed_in else source
            found = (getattr(source, name, None) for name in ("auth", "successful_authenticator"))
            self.identities[kinds] = (source.user, next(found), next(found))
        return self.identities[kinds]


def _check_within_request(tool: Tool, audience: Audience) -> _Verdict | None:
    """Check within a real request. Return None if it does not get as far as its permissions."""
    verdicts: list[_Verdict] = []

    def before_view(view: Any, request: Any) -> None:
        def check_permissions(request: Request) -> None:
            verdicts.append(_check(view, tool, audience))
            # The rest of the view's `initial` is of no interest.
            raise exceptions.PermissionDenied

        view.check_permissions = check_permissions

    rehearse(tool.route, audience.params, {}, audience.caller, before_view=before_view)
    return next(iter(verdicts), None)


def _check(view: Any, tool: Tool, audience: Audience) -> _Verdict:
    """Run a view's `check_permissions`, and note what it reads of the request and of the view."""
    reads = _watch(view)
    of_view: dict[str, Any] = {}
    allows: bool | None = True
    try:
        type(view).check_permissions(watched_object(view, of_view), view.request)
    except Exception as error:
        allows = False if isinstance(error, _REFUSALS) else None
    of_view = {name: value for name, value in of_view.items() if name not in _NOTED_OTHERWISE}
    return _Verdict(allows, reads.needs_call(tool, audience), frozenset(reads.of_request), of_view)


@dataclass
class _Reads:
    """What has been read of a request: its path parameters, its query and its attributes."""

    path: Lookups = field(default_factory=Lookups)
    query: Lookups = field(default_factory=Lookups)
    of_request: set[str] = field(default_factory=set)

    def needs_call(self, tool: Tool, audience: Audience) -> bool:
        """Whether something was read that only a call has, such as the query or an object's id."""
        read_whole_path = self.path.whole or self.of_request & (_PATH - {"url_name"})
        unknown = tool.route.parameters.keys() - audience.params.keys()
        return bool(
            any(read_whole_path or name in self.path for name in unknown)
            or (self.query.names or self.query.whole or self.of_request & _INPUT)
            or (tool.options.headers and self.of_request & _HEADERS)
        )


def _watch(view: Any) -> _Reads:
    """Note what is read of a view's request from now on."""
    request, plain, reads = view.request, view.request._request, _Reads()
    match, note = plain.resolver_match, reads.of_request.add
    view.kwargs = request.parser_context["kwargs"] = match.kwargs = WatchedDict(view.kwargs, reads.path)
    watch_query(plain, reads.query)
    watch_attributes(plain, note)
    watch_attributes(request, note)
    watch_attributes(match, lambda name: None if name == "kwargs" else note("url_name"))
    return reads


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, str | tuple | list) and one == other)


def _comparable(permission: Any) -> Any:
    """Give a value that is equal for permissions that are the same rule, also when joined with `|` or `&`."""
    if not hasattr(permission, "has_permission"):
        return repr(permission) if isinstance(permission, str | int | tuple | list | None) else object()
    return type(permission), *((name, _comparable(value)) for name, value in vars(permission).items())
