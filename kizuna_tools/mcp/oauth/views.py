"""The toolkit's views as MCP clients need them, and the page on which a person disconnects a client."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.contrib.auth.mixins import LoginRequiredMixin
from django.db import router, transaction
from django.db.models import Q
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.generic import TemplateView
from oauth2_provider import models, views
from oauth2_provider.settings import oauth2_settings as toolkit
from oauthlib.common import add_params_to_uri

from kizuna_tools.calls.store import withdraw_all
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.endpoints import is_mcp_endpoint
from kizuna_tools.mcp.oauth.validators import are_safe_redirects, for_code_flow
from kizuna_tools.mcp.tokens import LOOPBACK, UNSAFE_REDIRECT
from kizuna_tools.runtime import internals
from kizuna_tools.types import Reason

_PAGE = "oauth2_provider:authorized-token-list"


class ConsentView(views.AuthorizationView):  # type: ignore[misc]
    """Asks for consent, and says where the access will go, since a client chooses its own name."""

    template_name = "kizuna_tools/mcp/consent.html"

    def get_context_data(self, **kwargs: Any) -> Any:
        target = urlsplit(kwargs.get("redirect_uri", ""))
        on_the_web = target.scheme in ("http", "https") and target.hostname not in LOOPBACK
        destination = _ascii_host(target.geturl()) if on_the_web else None
        return super().get_context_data(
            **kwargs, destination=destination, publisher=publisher_of(kwargs.get("application"))
        )

    def redirect(self, redirect_to: str, application: Any) -> Any:
        """Name the issuer with an error too, as RFC 9207 wants. The toolkit does so only on success."""
        if toolkit.COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS:
            query = parse_qs(urlsplit(redirect_to).query)
            if "error" in query and "iss" not in query:
                issuer = toolkit.oauth2_authorization_server_issuer(self.request)
                redirect_to = add_params_to_uri(redirect_to, [("iss", issuer)])
        return super().redirect(redirect_to, application)


class RegistrationView(views.DynamicClientRegistrationView):  # type: ignore[misc]
    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return _limit_registration(request) or super().post(request, *args, **kwargs)


class RegistrationManagementView(views.DynamicClientRegistrationManagementView):  # type: ignore[misc]
    def put(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return _limit_registration(request) or super().put(request, *args, **kwargs)


def _limit_registration(request: HttpRequest) -> HttpResponse | None:
    """Leave the other grants out of a registration for the code flow. Refuse one with an unsafe redirect."""
    # The toolkit reads the body itself, and is the one to say what else is wrong with it.
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        metadata = for_code_flow(json.loads(request.body))
        internals.set_body(request, json.dumps(metadata).encode())
        uris = metadata["redirect_uris"]
        if isinstance(uris, list) and not are_safe_redirects(" ".join(uris)):
            return JsonResponse(
                {"error": "invalid_redirect_uri", "error_description": UNSAFE_REDIRECT}, status=400
            )
    return None


class ResourceMetadataView(views.OAuthProtectedResourceMetadataView):  # type: ignore[misc]
    def get_resource(self, request: HttpRequest) -> str:
        """Keep a slash at the end, since RFC 9728 wants the very address that the client used."""
        resource: str = super().get_resource(request)
        keeps_slash = request.path.endswith("/") and not toolkit.OAUTH2_PROTECTED_RESOURCE_IDENTIFIER
        return f"{resource}/" if keeps_slash else resource

    def get_scopes_supported(self) -> Any:
        if conf.MCP_SCOPES is not None and is_mcp_endpoint(self.get_resource(self.request)):
            return conf.MCP_SCOPES
        return super().get_scopes_supported()


def publisher_of(application: Any) -> str | None:
    """Return the host that serves a client's metadata document. Unlike its name, that cannot be made up."""
    is_published = application and application.registration_source == application.RegistrationSource.CIMD
    return _ascii_host(application.client_id) if is_published else None


def _ascii_host(url: str) -> str:
    """Return a URL's host in ASCII, so that a look-alike letter shows."""
    return (urlsplit(url).hostname or "").encode("ascii", "backslashreplace").decode()


@dataclass
class Connection:
    application: Any
    """None for tokens that were made by hand, with no application."""
    renewed_at: datetime
    scopes: dict[str, str] = field(default_factory=dict)

    @property
    def publisher(self) -> str | None:
        return publisher_of(self.application)


def connections_of(user: Any) -> list[Connection]:
    """Return each application that can still act as the person, by an access or a refresh token."""
    access = _access_tokens(user).filter(expires__gt=timezone.now())
    refresh = models.get_refresh_token_model().objects.filter(user=user, revoked=None)
    tokens = [(token, token) for token in access.select_related("application")]
    tokens += [(token, token.access_token) for token in refresh.select_related("application", "access_token")]
    found: dict[Any, Connection] = {}
    for token, scoped in sorted(tokens, key=lambda pair: pair[0].created, reverse=True):
        connection = found.setdefault(token.application_id, Connection(token.application, token.created))
        connection.scopes |= scoped.scopes if scoped else {}
    return list(found.values())


def disconnect(user: Any, application: Any) -> None:
    """Delete an application's tokens for a person, and withdraw its waiting calls.

    Revoking is not enough, since the toolkit may honour a revoked refresh token for a while.
    """
    with transaction.atomic(router.db_for_write(models.get_access_token_model())):
        for model in (
            models.get_grant_model(),
            models.get_refresh_token_model(),
            models.get_id_token_model(),
        ):
            model.objects.filter(user=user, application=application).delete()
        _access_tokens(user).filter(application=application).delete()
    if application:
        withdraw_all(Q(user=user.pk, client_id=str(application.pk)), Reason.CLIENT_REVOKED)


@receiver(post_delete, sender=toolkit.APPLICATION_MODEL)
def _on_application_deleted(instance: Any, **kwargs: Any) -> None:
    withdraw_all(Q(client_id=str(instance.pk)), Reason.CLIENT_REVOKED)


def _access_tokens(user: Any) -> Any:
    # A registration's own token manages that registration, and does not act as the person.
    tokens = models.get_access_token_model().objects.filter(user=user)
    return tokens.exclude(scope=toolkit.DCR_REGISTRATION_SCOPE)


@method_decorator([never_cache, csrf_protect], name="dispatch")
class ConnectionsView(LoginRequiredMixin, TemplateView):
    template_name = "kizuna_tools/mcp/connections.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(**kwargs, connections=connections_of(self.request.user))

    def post(self, request: HttpRequest) -> HttpResponse:
        """Disconnect an application. The form names no token, so it still holds after a refresh."""
        for connection in connections_of(request.user):
            if str(getattr(connection.application, "pk", "")) == request.POST.get("application"):
                disconnect(request.user, connection.application)
        return redirect(_PAGE)


class RevokeTokenView(views.RevokeTokenView):  # type: ignore[misc]
    """Revokes a token, and disconnects the client if that was its last."""

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        checksum = sha256(request.POST.get("token", "").encode(errors="replace")).hexdigest()
        kinds = (models.get_access_token_model(), models.get_refresh_token_model())
        found = (kind.objects.filter(token_checksum=checksum).first() for kind in kinds)
        token = next(filter(None, found), None)
        user, application = (token.user, token.application) if token else (None, None)
        response: HttpResponse = super().post(request, *args, **kwargs)
        is_revoked = response.status_code == 200 and user and application
        if is_revoked and all(each.application != application for each in connections_of(user)):
            disconnect(user, application)
        return response


class TokenDeleteView(views.AuthorizedTokenDeleteView):  # type: ignore[misc]
    """Disconnects a client at the toolkit's own route, on which a project may have built a page."""

    def post(self, request: HttpRequest, pk: str) -> HttpResponse:
        for token in self.get_queryset().select_related("application"):
            if str(token.pk) == pk:
                disconnect(request.user, token.application)
        return redirect(_PAGE)
