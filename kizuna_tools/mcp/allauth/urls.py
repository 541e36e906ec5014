"""allauth's provider routes and the endpoints' metadata. Include them at the root, where clients look."""

import json
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from allauth.idp.oidc import views
from allauth.idp.oidc.adapter import get_adapter
from django.http import HttpRequest, HttpResponseRedirect
from django.urls import include, path
from oauthlib.common import add_params_to_uri

from kizuna_tools.mcp.allauth import keep_to_mcp


@wraps(views.authorization)
def authorize(request: HttpRequest) -> Any:
    """Name the issuer in each answer to a client, as RFC 9207 wants.

    A client with a metadata document has one redirect URI for all servers, so it may insist on this.
    """
    response = views.authorization(request)
    # allauth uses Django's class only to redirect within the site, since it refuses a program's own scheme.
    if (target := response.get("Location")) and not isinstance(response, HttpResponseRedirect):
        issuer = [("iss", get_adapter().get_issuer())]
        response["Location"] = add_params_to_uri(target, issuer, fragment=bool(urlsplit(target).fragment))
    return response


@wraps(views.token)
def token(request: HttpRequest) -> Any:
    """Limit a token before its client gets it. allauth stores tokens in bulk, which sends no signal."""
    response = views.token(request)
    if request.method == "POST" and response.status_code == 200:
        keep_to_mcp(json.loads(response.content)["access_token"], request.build_absolute_uri("/"))
    return response


urlpatterns = [
    path("identity/o/api/token", token),
    path("identity/o/authorize", authorize, name="kizuna_tools_authorize"),
    path("", include("allauth.idp.urls")),
    path("", include("kizuna_tools.mcp.metadata")),
]
