"""Sign-in for MCP clients through django-allauth's OpenID Connect provider."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Q
from django.db.models.signals import post_delete, pre_save
from django.dispatch import receiver
from django.urls import resolve, reverse
from django.utils.translation import gettext as _
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied

from kizuna_tools.dispatch.endpoints import is_mcp_path, path_in_site
from kizuna_tools.extras import require
from kizuna_tools.mcp import tokens
from kizuna_tools.runtime import internals
from kizuna_tools.types import Reason

require("allauth", extra="allauth")

from allauth.idp.oidc import app_settings  # noqa: E402
from allauth.idp.oidc.adapter import DefaultOIDCAdapter, get_adapter  # noqa: E402
from allauth.idp.oidc.contrib.rest_framework import authentication  # noqa: E402
from allauth.idp.oidc.models import Client, Token  # noqa: E402

__all__ = ["Adapter", "TokenAuthentication"]

_ANONYMOUS = "registered_anonymously"
_ONLY_MCP = "mcp+"
"""Before a resource, this makes a scheme that no request has, so that allauth's classes refuse the token."""


class _Verification(authentication.TokenAuthentication):  # type: ignore[misc]
    """Verifies a token as allauth does, but leaves it to a subclass to say where one for MCP works."""

    def authenticate(self, request: Any) -> Any:
        try:
            return super().authenticate(request)
        except PermissionDenied as refusal:
            token = internals.verified_allauth_token()
            if token and _is_for_mcp(token, request.build_absolute_uri(request.path)):
                return token.user, token
            if is_mcp_path(request.path_info):
                # Only a 401 makes an MCP client sign in again.
                raise AuthenticationFailed(refusal.detail) from None
            raise


class TokenAuthentication(tokens.AudienceMixin, _Verification):
    """Takes allauth's access tokens, and keeps an MCP client's to MCP. Use it in place of allauth's class."""

    needs_middleware = False  # allauth's own classes read what a token was issued for.

    def get_issuer(self) -> str:
        return str(get_adapter().get_issuer())

    def get_audiences(self, token: Any) -> Sequence[str]:
        return list(token.get_resources())

    def allows(self, url: str, token: Any) -> bool:
        # Such a client chooses whether to name a resource, so its token cannot be left to say.
        if _is_self_registered(token.client) and not (token.user and tokens.is_through_mcp(url)):
            return False
        return not tokens.endpoints_among(self.get_audiences(token)) or super().allows(url, token)


class Adapter(DefaultOIDCAdapter):  # type: ignore[misc]
    """Limits clients that register themselves. Name it, or a subclass, in `IDP_OIDC_ADAPTER`."""

    redirect_schemes: Sequence[str] = ("https",)
    """The schemes that such a client may be redirected to, besides HTTP to a loopback address."""

    def validate_client_registration(self, *, client: Client, **kwargs: Any) -> None:
        super().validate_client_registration(client=client, **kwargs)
        if app_settings.DCR_REQUIRES_INITIAL_ACCESS_TOKEN:
            return
        if not all(tokens.is_safe_redirect(uri, self.redirect_schemes) for uri in client.get_redirect_uris()):
            raise ValidationError(tokens.UNSAFE_REDIRECT)
        client.data = {**(client.data or {}), _ANONYMOUS: True}

    def populate_server_metadata(self, data: dict[str, Any]) -> None:
        super().populate_server_metadata(data)
        route = resolve(path_in_site(reverse("idp:oidc:authorization")))
        data["authorization_response_iss_parameter_supported"] = route.url_name == "kizuna_tools_authorize"

    def get_scope_choices(self) -> list[tuple[str, Any]]:
        choices = list(super().get_scope_choices())
        if tokens.OFFLINE_ACCESS in dict(choices):
            return choices
        return [*choices, (tokens.OFFLINE_ACCESS, _("Stay connected"))]


def keep_to_mcp(access_token: str, site: str) -> None:
    """Make a self-registered client's new token useless at every view that does not have our class."""
    token = Token.objects.lookup(Token.Type.ACCESS_TOKEN, access_token)
    if token and _is_self_registered(token.client):
        asked = token.get_resources() or [site]
        token.set_resources(tokens.endpoints_among(asked) or [_ONLY_MCP + each for each in asked])
        token.save()


def _is_for_mcp(token: Token, url: str) -> bool:
    resources = token.get_resources()
    is_under = any(f"{_ONLY_MCP}{url}/".startswith(f"{each.rstrip('/')}/") for each in resources)
    return is_under or bool(tokens.endpoints_among(resources))


def _is_self_registered(client: Client) -> bool:
    data = client.data if isinstance(client.data, dict) else {}
    return bool(data.get("cimd") or data.get(_ANONYMOUS))


@receiver(pre_save, sender=Client)
def _limit_to_code_flow(instance: Client, **kwargs: Any) -> None:
    """Register less than a client asks for, as RFC 7591 allows. No adapter method sees every document."""
    adapter = get_adapter()
    if not (isinstance(adapter, Adapter) and _is_self_registered(instance)):
        return
    schemes = adapter.redirect_schemes
    instance.set_redirect_uris(
        [u for u in instance.get_redirect_uris() if tokens.is_safe_redirect(u, schemes)]
    )
    instance.set_grant_types([grant for grant in instance.get_grant_types() if grant in tokens.CODE_FLOW])
    instance.set_response_types([kind for kind in instance.get_response_types() if kind == "code"])
    instance.set_scopes(list(dict.fromkeys([*instance.get_scopes(), tokens.OFFLINE_ACCESS])))


@receiver(post_delete, sender=Client)
def _on_client_deleted(instance: Client, **kwargs: Any) -> None:
    # DRF imports this module while it defines its base view, which the store's imports need.
    from kizuna_tools.calls.store import withdraw_all

    withdraw_all(Q(client_id=instance.pk), Reason.CLIENT_REVOKED)
