"""Call and answer tools in your own tests, through the same path as in production.

`force_authenticate` cannot reach a tool's view, which authenticates its own request. These functions sign
the user in for real instead: with a session, a DRF token or a simplejwt token, as the view requires.
The `call` command signs its user in the same way.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest
from django.http.request import HttpHeaders
from rest_framework.authentication import SessionAuthentication, TokenAuthentication

from kizuna_tools.calls import store
from kizuna_tools.calls.running import CannotRun, Plan
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import DEVICE_HEADER, Caller
from kizuna_tools.dispatch.tenants import ANY_SITE
from kizuna_tools.events import Event
from kizuna_tools.types import Answer, EntryPoint, Result

__all__ = ["approve", "call_tool", "decline", "press", "read_events"]


def call_tool(
    name: str,
    input: Any = None,
    *,
    user: Any = None,
    headers: Mapping[str, str] | None = None,
    in_thread: bool = False,
) -> Result:
    """Call a tool as `user`. `headers` replace the credentials that would be made for them.

    With `in_thread` the call comes as from a chat, so that it may show a card.
    """
    if headers is None:
        tool = get_catalog().find(name)
        headers = headers_for(user, tool, ExitStack(), make_token=True) if user and tool else {}
    tools = Toolset("*").bind(
        request_from(user, headers), entry_point=EntryPoint.STREAM if in_thread else EntryPoint.PYTHON
    )
    return tools.call({"name": name, "input": input})


def approve(result: Result, *, user: Any = None, note: str = "", input: Any = None) -> Result:
    """Say yes as `user`, by default the person who asked. Raises `Refusal` if they may not."""
    return _answer(result, Answer(approved=True, note=note, input=input), user)


def decline(result: Result, *, user: Any = None, note: str = "") -> Result:
    """Say no, or skip a card."""
    return _answer(result, Answer(approved=False, note=note), user)


def press(result: Result, button: str, *, device: str = "") -> Result:
    """Press a button on the card that a call is showing."""
    return _answer(result, Answer(button=button), None, {DEVICE_HEADER: device})


def read_events(response: Any) -> list[Event]:
    """Return the events in a test client's response from a `ToolStreamView`."""
    if not response.streaming:
        raise AssertionError(f"Not a stream: {response.status_code} {response.content[:500]!r}")
    blocks = b"".join(response.streaming_content).decode().split("\n\n")
    fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks if block]
    return [Event(f["event"], json.loads(f["data"]), seq=int(f["id"])) for f in fields if "event" in f]


def _answer(result: Result, said: Answer, user: Any, headers: Mapping[str, str] | None = None) -> Result:
    record = store.find_record(result.record_id)
    if record is None:
        raise AssertionError(f"The call is not waiting for an answer: {result.state}, {result.content}")
    # As on the approval page of the site that it was asked on, the call keeps its own credentials.
    asked: dict[str, str] = {}
    with suppress(CannotRun):
        asked.update(HttpHeaders(Plan.of(record).caller.with_credentials_of(Caller({})).meta))
    request = request_from(user or record.user, asked | dict(headers or {}))
    vars(request)["_kizuna_site"] = record.site or ""
    return Toolset("*").bind(request, entry_point=EntryPoint.PAGE).answer(record.pk, said)


# Signing in


class CannotSignIn(Exception):
    """The tool's view takes no kind of credential that can be made from a user alone."""


def request_from(user: Any, headers: Mapping[str, str]) -> HttpRequest:
    """Make a request to bind a toolset to. The view ignores its `user`, and authenticates the headers."""
    hosts = [host.lstrip(".") for host in settings.ALLOWED_HOSTS if host != "*"]
    meta = {"HTTP_HOST": [*hosts, "localhost"][0], "REMOTE_ADDR": "127.0.0.1", "SERVER_PORT": "80"}
    meta.update(HttpHeaders.to_wsgi_names(headers))
    scheme = "https" if settings.SECURE_SSL_REDIRECT else "http"
    request = Caller(meta, scheme, same_site=True).request("POST", "/")
    request.user = user or AnonymousUser()
    if "Host" not in HttpHeaders(HttpHeaders.to_wsgi_names(headers)):
        vars(request)["_kizuna_site"] = ANY_SITE
    return request


def headers_for(user: Any, tool: Tool, cleanup: ExitStack, *, make_token: bool = False) -> dict[str, str]:
    """Make credentials that the tool's view accepts. `cleanup` ends a session that was made for them."""
    return headers_for_view(user, tool.route.instantiate(), tool.key, cleanup, make_token=make_token)


def headers_for_view(
    user: Any, view: Any, name: str, cleanup: ExitStack, *, make_token: bool = False
) -> dict[str, str]:
    """Make credentials that a view accepts. An error calls the view by `name`."""
    authenticators = view.get_authenticators()
    for authenticator in authenticators:
        if isinstance(authenticator, SessionAuthentication):
            return {"Cookie": f"{settings.SESSION_COOKIE_NAME}={_session_key(user, cleanup)}"}
    for authenticator in authenticators:
        if credential := _authorization(authenticator, user, make_token):
            return {"Authorization": credential}
    if not authenticators:
        return {}
    names = ", ".join(type(authenticator).__name__ for authenticator in authenticators)
    raise CannotSignIn(f"{name} authenticates with {names}, and {user} has no such credential to use.")


def _session_key(user: Any, cleanup: ExitStack) -> str:
    # `auth.login` would also record a sign-in that the person never made.
    session = import_module(settings.SESSION_ENGINE).SessionStore()
    session[auth.SESSION_KEY] = user._meta.pk.value_to_string(user)
    session[auth.BACKEND_SESSION_KEY] = next(
        path for path in settings.AUTHENTICATION_BACKENDS if _finds(auth.load_backend(path), user)
    )
    session[auth.HASH_SESSION_KEY] = user.get_session_auth_hash()
    session.set_expiry(int(conf.EXPIRES_IN.total_seconds()))
    session.save()
    cleanup.callback(session.delete)
    return str(session.session_key)


def _finds(backend: Any, user: Any) -> bool:
    # No backend finds an inactive user. Any will do then, and the view refuses the session.
    return hasattr(backend, "get_user") and (not user.is_active or backend.get_user(user.pk) is not None)


def _authorization(authenticator: Any, user: Any, make_token: bool) -> str | None:
    if isinstance(authenticator, TokenAuthentication):
        tokens = authenticator.get_model()._default_manager
        token: Any = tokens.get_or_create(user=user)[0] if make_token else tokens.filter(user=user).first()
        return token and f"{authenticator.keyword} {token.key}"
    if any(cls.__module__ == "rest_framework_simplejwt.authentication" for cls in type(authenticator).mro()):
        jwt = import_module("rest_framework_simplejwt.settings").api_settings
        keyword = import_module("rest_framework_simplejwt.authentication").AUTH_HEADER_TYPES[0]
        return f"{keyword} {jwt.AUTH_TOKEN_CLASSES[0].for_user(user)}"
    return None
