"""Find out whether a request was refused for want of a scope, so that the client can ask the person for it.

A 403 does not say why, and each project has its own permission classes. So the view's permissions are checked
again, on copies of the token that have more scopes. No handler runs with such a copy.
"""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.calls import permissions
from kizuna_tools.calls.input import prepare
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.dispatch.probe import check_context, probe
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.mcp.metadata import scopes_for, takes_oauth
from kizuna_tools.types import Call, Refusal


def missing_for_call(tools: BoundToolset, call: Call, *, is_answer: bool) -> list[str]:
    """Return the scopes with which a refused call, or an answer to one, would be let in."""
    request = tools.request
    if not _has_scopes(request):
        return []
    if is_answer and not permissions.may_write(request):
        return [permissions.write_scope()]
    with suppress(Refusal):
        tool, caller = tools.find(call.name), Caller.of(request)
        parts = prepare(tool, call.input, request, pinned=tools.params).parts
        inspect = partial(_missing, scopes_for(request.authenticators))
        context = check_context(caller)
        return (
            probe(tool.route, parts, caller, context, inspect=inspect, permissions=False, silent=True).seen
            or []
        )
    return []


def missing_for_endpoint(view: Any, request: Request) -> list[str]:
    """Return the scopes with which the endpoint's own permission classes would let a request in."""
    return _missing(scopes_for(request.authenticators or ()), view, request) if _has_scopes(request) else []


def _has_scopes(request: Any) -> bool:
    return takes_oauth([request.successful_authenticator]) and permissions.scopes_of(request.auth) is not None


def _missing(offered: Sequence[str], view: Any, request: Request) -> list[str]:
    """Return the fewest of the offered scopes that get the request past the view's permissions, if any do."""
    token = request.auth
    held = permissions.scopes_of(token)
    if held is None:
        return []

    def passes(added: list[str]) -> bool:
        request.auth = _with_scopes(token, [*held, *added])
        try:
            return all(each.has_permission(request, view) for each in view.get_permissions())
        except (APIException, Http404, PermissionDenied):
            return False
        finally:
            request.auth = token

    missing = [scope for scope in offered if scope not in held]
    if not (missing and passes(missing)) or passes([]):
        return []
    # The last are dropped first, since a project lists its wider scopes after its narrower ones.
    for scope in reversed(missing):
        if passes(fewer := [each for each in missing if each != scope]):
            missing = fewer
    return missing


def _with_scopes(token: Any, scopes: list[str]) -> Any:
    """Return a copy of a token that has these scopes, where and how the token keeps its own."""
    name, held = permissions.scope_field(token)
    value = " ".join(scopes) if isinstance(held, str) else scopes
    wider = copy(token)
    if hasattr(token, "set_scopes"):  # allauth's
        wider.set_scopes(scopes)
    elif isinstance(getattr(token, "payload", None), dict):  # Simple JWT's
        wider.payload = {**token.payload, name: value}
    elif hasattr(token, "get"):
        wider = {**token, name: value}
    else:
        vars(wider)[name] = value
    return wider
