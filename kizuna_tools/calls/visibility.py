"""Which tools a person's permissions rule out, whatever the input.

This only tidies a list. Every call is still checked by its view, so when in doubt a tool stays.

Permission classes are first watched on a copy of the person's request. If they turn out to need a path or
something that middleware attaches, and the path is known, they are watched again within a real request.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from inspect import iscoroutine
from typing import Any, Self

from django.core.exceptions import PermissionDenied
from django.http import QueryDict
from django.urls import ResolverMatch
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.views import APIView

from kizuna_tools.catalog.observation import (
    ABSENT,
    Lookups,
    WatchedDict,
    watch_attributes,
    watch_query,
    watched_object,
)
from kizuna_tools.catalog.schemas.variants import Audience
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.targets.probe import rehearse

_OF_THE_INPUT = frozenset(("data", "body", "stream", "POST", "FILES", "content_type", "_kizuna_context"))
_OF_THE_PATH = frozenset(("path", "path_info", "get_full_path", "build_absolute_uri", "version"))


@dataclass
class _Verdict:
    """What a view's permission classes said, and all that they looked at to say it."""

    allows: bool | None = None
    """None if they failed."""
    request: set[str] = field(default_factory=set)
    view: dict[str, Any] = field(default_factory=dict)
    path: Lookups = field(default_factory=Lookups)
    query: Lookups = field(default_factory=Lookups)
    lacked: bool = False
    """Whether they looked for something that the request did not have."""

    @property
    def needs_input(self) -> bool:
        return bool(self.query.names or self.query.whole or self.request & _OF_THE_INPUT)

    def so_far(self) -> Self:
        """A copy that leaves out what middleware goes on to read from the request."""
        return replace(self, request=set(self.request), path=deepcopy(self.path), query=deepcopy(self.query))

    def needs_path(self, unknown: Iterable[str]) -> bool:
        read_all = self.path.whole or self.request & _OF_THE_PATH
        return any(read_all or name in self.path for name in unknown)


def permitted(audiences: Mapping[Tool, Audience], request: Any) -> list[Tool]:
    """The tools that the caller may be able to use. No handler or throttle runs."""
    judge = _Judge(request)
    return [tool for tool, audience in audiences.items() if judge.allows(tool, audience)]


class _Judge:
    """Remembers who the caller is and what was said to them, so that many tools cost few queries."""

    def __init__(self, outer: Any) -> None:
        self.outer = outer
        self.identities: dict[tuple[type, ...], tuple[Any, Any, Any]] = {}
        self.settled: dict[Any, list[tuple[dict[str, Any], bool]]] = {}

    def allows(self, tool: Tool, audience: Audience) -> bool:
        route = tool.route
        if route.view.check_permissions is not APIView.check_permissions:
            return True
        try:
            view, verdict = self._view(tool, audience), _Verdict()
            _watch(view, view.request, verdict)
            rules = tuple(map(_essence, view.get_permissions()))
        except Exception:
            return True
        if verdict.needs_input:
            return True
        situation = rules, route.method, tuple(map(type, view.get_authenticators())), *route.parameters
        earlier = self.settled.setdefault(situation, [])
        for seen, allows in earlier:
            if all(_is_same(getattr(view, name, ABSENT), value) for name, value in seen.items()):
                return allows

        unknown = route.parameters.keys() - audience.params.keys()
        _ask(view, verdict)
        is_unsure = verdict.allows is None or verdict.lacked or verdict.request & _OF_THE_PATH
        if is_unsure and not (verdict.needs_input or verdict.needs_path(unknown)):
            verdict = _within_request(tool, audience) or _Verdict(view=verdict.view)
        allows = verdict.allows is not False or verdict.needs_input or verdict.needs_path(unknown)
        if not verdict.request & {*_OF_THE_PATH, "url_name"}:
            earlier.append((verdict.view, allows))
        return allows

    def _view(self, tool: Tool, audience: Audience) -> Any:
        route, view = tool.route, tool.route.instantiate()
        view.args, view.kwargs = (), {name: audience.params.get(name, "0") for name in route.parameters}
        view.format_kwarg, view.headers = None, {}
        if route.actions:
            view.action = route.action
        plain = self._plain(route.method)
        *namespaces, name = (route.name or "").split(":")
        plain.resolver_match = ResolverMatch(route.callback, (), {}, name, namespaces=list(namespaces))
        request: Any = Request(plain, parser_context={"view": view})
        view.request = request
        request.user, request.auth, request._authenticator = self._identity(view.get_authenticators())
        return view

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
        plain.method, plain.GET = method, QueryDict()
        plain.META = {**plain.META, "CONTENT_LENGTH": "0"}
        return plain


def _within_request(tool: Tool, audience: Audience) -> _Verdict | None:
    verdicts: list[_Verdict] = []

    def before_view(view: Any, request: Any) -> None:
        def check_permissions(request: Request) -> None:
            _watch(view, request, verdict := _Verdict())
            _ask(view, verdict)
            verdicts.append(verdict.so_far())
            # The rest of the view's `initial` is of no interest.
            raise exceptions.PermissionDenied

        view.check_permissions = check_permissions

    rehearse(tool.route, audience.params, {}, audience.caller, before_view=before_view)
    return next(iter(verdicts), None)


def _watch(view: Any, request: Any, verdict: _Verdict) -> None:
    plain = request._request
    view.kwargs = WatchedDict(view.kwargs, verdict.path)
    request.parser_context["kwargs"] = plain.resolver_match.kwargs = view.kwargs
    watch_query(plain, verdict.query)

    def note(name: str) -> None:
        verdict.request.add(name)
        places = (object.__getattribute__(each, "__dict__") for each in (request, plain))
        is_there = (
            any(name in each for each in places) or hasattr(Request, name) or hasattr(type(plain), name)
        )
        verdict.lacked |= not is_there

    def note_match(name: str) -> None:
        # A rule that goes by the URL's name says nothing about another URL.
        if name != "kwargs":
            verdict.request.add("url_name")

    for each in (plain, request):
        watch_attributes(each, note)
    watch_attributes(plain.resolver_match, note_match)


def _ask(view: Any, verdict: _Verdict) -> None:
    with suppress(Exception):
        try:
            watched = watched_object(view, verdict.view)
            verdict.allows = all(_says(each, view.request, watched) for each in view.get_permissions())
        except (exceptions.PermissionDenied, exceptions.NotAuthenticated, PermissionDenied):
            verdict.allows = False
    # What is read from these two is noted name by name.
    verdict.view = {name: value for name, value in verdict.view.items() if name not in ("request", "kwargs")}


def _says(permission: Any, request: Any, view: Any) -> bool:
    answer = permission.has_permission(request, view)
    if iscoroutine(answer):
        answer.close()
    return bool(answer)


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, str | tuple | list) and one == other)


def _essence(permission: Any) -> Any:
    """Equal for permissions that are the same rule, also when joined with `|` and `&`."""
    if not hasattr(permission, "has_permission"):
        return repr(permission) if isinstance(permission, str | int | tuple | list | None) else object()
    return type(permission), *((name, _essence(value)) for name, value in vars(permission).items())
