"""Real credentials for a named user, where no client has brought any: on the command line and in tests."""

from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib import auth
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest
from django.http.request import HttpHeaders
from rest_framework.authentication import SessionAuthentication, TokenAuthentication

from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.tenants import ANY_SITE
from kizuna_tools.values.caller import Caller


class CannotSignIn(Exception):
    """The tool's view takes no kind of credential that can be made from a user alone."""


def request_from(user: Any, headers: Mapping[str, str]) -> HttpRequest:
    """An outer request. The view never sees its `user`: it authenticates the headers for itself."""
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
    """Credentials that the tool's view accepts. `cleanup` ends a session that was made for them."""
    authenticators = tool.route.instantiate().get_authenticators()
    for authenticator in authenticators:
        if isinstance(authenticator, SessionAuthentication):
            return {"Cookie": f"{settings.SESSION_COOKIE_NAME}={_session_key(user, cleanup)}"}
    for authenticator in authenticators:
        if credential := _authorization(authenticator, user, make_token):
            return {"Authorization": credential}
    if not authenticators:
        return {}
    names = ", ".join(type(authenticator).__name__ for authenticator in authenticators)
    raise CannotSignIn(f"{tool.key} authenticates with {names}, and {user} has no such credential to use.")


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
