"""The `WWW-Authenticate` header, from which a client learns how to sign in."""

from collections.abc import Iterable
from typing import Any

from django.apps import apps
from django.urls import get_script_prefix
from django.utils.encoding import escape_uri_path
from rest_framework.request import Request

METADATA_PATH = ".well-known/oauth-protected-resource"


def challenge(request: Request) -> str:
    """DRF asks only the first authenticator, and answers 403 if that is the session's. MCP needs a 401."""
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
