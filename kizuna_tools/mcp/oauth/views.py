"""The toolkit's views, where an MCP client or its person needs more of them."""

import json
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.http import HttpRequest, HttpResponse
from oauth2_provider import views
from oauth2_provider.settings import oauth2_settings as toolkit
from oauthlib.common import add_params_to_uri

from kizuna_tools.mcp.oauth.validators import for_code_flow

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class ConsentView(views.AuthorizationView):  # type: ignore[misc]
    """A client chooses its own name, so the page also says where the access will go."""

    template_name = "kizuna_tools/mcp/consent.html"

    def get_context_data(self, **kwargs: Any) -> Any:
        target = urlsplit(kwargs.get("redirect_uri", ""))
        on_the_web = target.scheme in ("http", "https") and target.hostname not in _LOOPBACK
        destination = _ascii_host(target.geturl()) if on_the_web else None
        return super().get_context_data(
            **kwargs, destination=destination, publisher=publisher_of(kwargs.get("application"))
        )

    def redirect(self, redirect_to: str, application: Any) -> Any:
        """The toolkit names the issuer only when all went well. RFC 9207 wants it with an error too."""
        if toolkit.COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS:
            query = parse_qs(urlsplit(redirect_to).query)
            if "error" in query and "iss" not in query:
                issuer = toolkit.oauth2_authorization_server_issuer(self.request)
                redirect_to = add_params_to_uri(redirect_to, [("iss", issuer)])
        return super().redirect(redirect_to, application)


class RegistrationView(views.DynamicClientRegistrationView):  # type: ignore[misc]
    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # The toolkit reads the body itself, and is the one to say what is wrong with it.
        with suppress(ValueError, RecursionError):
            request._body = json.dumps(for_code_flow(json.loads(request.body))).encode()
        response: HttpResponse = super().post(request, *args, **kwargs)
        return response


class ResourceMetadataView(views.OAuthProtectedResourceMetadataView):  # type: ignore[misc]
    def get_resource(self, request: HttpRequest) -> str:
        """RFC 9728 wants the very address that the client used, so a slash at its end stays."""
        resource: str = super().get_resource(request)
        keeps_slash = request.path.endswith("/") and not toolkit.OAUTH2_PROTECTED_RESOURCE_IDENTIFIER
        return f"{resource}/" if keeps_slash else resource


def publisher_of(application: Any) -> str | None:
    """The host that serves a client's metadata document. Unlike its name, it cannot be made up."""
    is_published = application and application.registration_source == application.RegistrationSource.CIMD
    return _ascii_host(application.client_id) if is_published else None


def _ascii_host(url: str) -> str:
    """In ASCII, so that a look-alike letter shows."""
    return (urlsplit(url).hostname or "").encode("ascii", "backslashreplace").decode()
