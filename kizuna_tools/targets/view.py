"""The one way in: a real request, made in this process, through the project's middleware."""

import contextvars
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, cast

from django.core.handlers.base import BaseHandler
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import Http404, HttpRequest, HttpResponseBase
from django.urls import Resolver404, ResolverMatch, set_script_prefix
from django.utils import translation

from kizuna_tools.targets.replies import read_response
from kizuna_tools.targets.routes import Parts, Route, not_found
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.context import ToolContext, current_context
from kizuna_tools.values.targets import Reply


@dataclass
class _Aim:
    """The route that a request is meant for, and the function that is to serve it there."""

    route: Route
    callback: Callable[..., Any]
    missed: bool = False


class _Handler(BaseHandler):
    def resolve_request(self, request: HttpRequest) -> ResolverMatch:
        aim: _Aim | None = getattr(request, "_kizuna_aim", None)
        if aim is None:
            return super().resolve_request(request)
        if not aim.route.patterns:
            request.resolver_match = ResolverMatch(aim.route.callback, (), {})
        elif not self._reaches(request, aim.route):
            aim.missed = True
            raise Http404
        match = cast(ResolverMatch, request.resolver_match)
        return match if aim.callback is match.func else ResolverMatch(aim.callback, match.args, match.kwargs)

    def _reaches(self, request: HttpRequest, route: Route) -> bool:
        # Asked here and not beforehand, since middleware may choose the URLconf.
        try:
            match = super().resolve_request(request)
        except Resolver404:
            return False
        return match.func is route.callback


@cache
def _handler() -> _Handler:
    handler = _Handler()
    handler.load_middleware()
    return handler


@receiver(setting_changed)
def _forget_handler(**kwargs: Any) -> None:
    # Middleware reads its settings when it is made.
    _handler.cache_clear()


def respond(request: HttpRequest) -> HttpResponseBase:
    """Django's response to a request, leaving this thread's language, URLconf and time zone alone."""
    return contextvars.copy_context().run(_respond, request)


def send(
    route: Route,
    parts: Parts,
    caller: Caller,
    context: ToolContext | None,
    *,
    callback: Callable[..., Any] | None = None,
) -> Reply:
    """Make the caller's request to a route. `callback` serves it in place of the route's own function."""
    aim = _Aim(route, callback or route.callback)
    return contextvars.copy_context().run(_send, aim, parts, caller, context)


def _send(aim: _Aim, parts: Parts, caller: Caller, context: ToolContext | None) -> Reply:
    if caller.language and caller.language != translation.get_language():
        translation.activate(caller.language)
    path = aim.route.path(parts.params) if aim.route.patterns else caller.path
    request: Any = caller.request(aim.route.method, path, parts.query, parts.body, parts.content_type)
    request._kizuna_aim, request._kizuna_context = aim, context
    current_context.set(context)
    response = _respond(request)
    if aim.missed:
        raise not_found(parts.params)
    return replace(read_response(response, request), user=_authenticated(response))


def _respond(request: HttpRequest) -> HttpResponseBase:
    set_script_prefix(request.META["SCRIPT_NAME"] or "/")
    return _handler().get_response(request)


def _authenticated(response: HttpResponseBase) -> Any:
    """Whom DRF authenticated, without making it try if it has not."""
    request = getattr(response, "renderer_context", {}).get("request")
    user = vars(request).get("_user") if request else None
    return user if getattr(user, "is_authenticated", False) else None
