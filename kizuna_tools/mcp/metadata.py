"""Tell a client how to sign in to an MCP endpoint: the endpoint's challenges and its RFC 9728 metadata.

This module is also a URLconf. Include it at the root, where clients look for metadata.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from django.apps import apps
from django.contrib.auth.decorators import login_not_required
from django.http import Http404, HttpRequest, JsonResponse
from django.urls import get_script_prefix, re_path, resolve
from django.utils.encoding import escape_uri_path
from django.views.decorators.http import require_safe
from rest_framework.request import Request

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.endpoints import is_mcp_view
from kizuna_tools.mcp.tokens import OFFLINE_ACCESS, AudienceMixin

METADATA_PATH = ".well-known/oauth-protected-resource"


def takes_oauth(authenticators: Iterable[Any]) -> bool:
    return any(isinstance(each, AudienceMixin) or is_toolkits(each) for each in authenticators)


def is_toolkits(authenticator: Any) -> bool:
    """Return whether an authenticator is django-oauth-toolkit's."""
    if not apps.is_installed("oauth2_provider"):
        return False
    from oauth2_provider.contrib.rest_framework import OAuth2Authentication

    return isinstance(authenticator, OAuth2Authentication)


def scopes_for(authenticators: Iterable[Any]) -> Sequence[str]:
    """Return the scopes that clients are told to ask for. Each view says which of them it needs."""
    if conf.MCP_SCOPES is not None or not any(map(is_toolkits, authenticators)):
        return conf.MCP_SCOPES or ()
    from oauth2_provider.scopes import get_scopes_backend

    return sorted(set(get_scopes_backend().get_available_scopes()) - {OFFLINE_ACCESS})


def challenge(request: Request) -> str:
    """Return the `WWW-Authenticate` of a 401, which MCP needs.

    DRF asks only the first authenticator, and answers 403 if that is the session's.
    """
    authenticators: Iterable[Any] = request.authenticators or ()
    if takes_oauth(authenticators):
        has_token = request.headers.get("Authorization", "").lower().startswith("bearer ")
        return bearer_challenge(request, "invalid_token" if has_token else "", scopes_for(authenticators))
    offers = (authenticator.authenticate_header(request) for authenticator in authenticators)
    return next(filter(None, offers), "Bearer")


def bearer_challenge(request: Request, error: str, scopes: Iterable[str]) -> str:
    # The metadata is the endpoint's own, since a token for the whole site would open the REST API too.
    endpoint = "" if request.path_info == "/" else request.path_info
    url = request.build_absolute_uri(escape_uri_path(f"{get_script_prefix()}{METADATA_PATH}{endpoint}"))
    given = {"error": error, "scope": " ".join(scopes), "resource_metadata": url}
    return "Bearer " + ",".join(f'{name}="{value}"' for name, value in given.items() if value)


@login_not_required
@require_safe
def resource_metadata(request: HttpRequest, endpoint: str = "") -> JsonResponse:
    """Name an endpoint's authorization servers and scopes."""
    route: Any = resolve(endpoint or "/").func
    authenticators = []
    if is_mcp_view(getattr(route, "view_class", None)):
        view = route.view_class(**route.view_initkwargs)
        view.setup(request)
        authenticators = view.get_authenticators()
    issuers = [each.get_issuer() for each in authenticators if isinstance(each, AudienceMixin)]
    if not issuers:
        raise Http404("No MCP endpoint at this path has an authentication class that names an issuer.")
    resource = request.build_absolute_uri(escape_uri_path(get_script_prefix() + endpoint[1:]))
    document = {
        "resource": resource,
        "authorization_servers": issuers,
        "bearer_methods_supported": ["header"],
    }
    if scopes := scopes_for(authenticators):
        document["scopes_supported"] = scopes
    return JsonResponse(document, headers={"Access-Control-Allow-Origin": "*"})


urlpatterns = [re_path(r"^\.well-known/oauth-protected-resource(?P<endpoint>/.*)?$", resource_metadata)]
