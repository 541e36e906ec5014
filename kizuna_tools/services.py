"""For a service that an `AppTarget` calls: learn who is calling, and from where.

A service needs only the package installed. It does not add it to `INSTALLED_APPS`.
"""

from typing import Any

from django.core.exceptions import ImproperlyConfigured
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from kizuna_tools.targets.identity import CONTEXT_HEADER, Identity, InvalidIdentity, verify_identity

__all__ = ["Identity", "IdentityAuthentication", "InvalidIdentity", "component_key", "verify_identity"]


def component_key(name: str) -> str:
    """Return the key to give to the service of this name. Call it in the project that makes the calls."""
    from kizuna_tools.targets.app import Component  # It needs Django's settings, which a service may lack.

    return Component.named(name).key


class IdentityAuthentication(BaseAuthentication):
    """Subclass it to say which service this is. `request.auth` is then the caller's `Identity`."""

    component: str = ""
    key: str | None = None
    """None for a service that shares the project's settings, and so can look its key up."""
    installation: str | None = None
    """Set it to refuse the tokens of any other installation."""

    def authenticate(self, request: Request) -> tuple[Any, Identity] | None:
        if not self.component:
            raise ImproperlyConfigured(f"{type(self).__name__} needs a `component`: this service's name.")
        # Any other bearer token is left to the view's other authentication classes.
        if CONTEXT_HEADER not in request.headers:
            return None
        key = component_key(self.component) if self.key is None else self.key
        try:
            identity = verify_identity(
                request.headers, component=self.component, key=key, installation=self.installation
            )
        except InvalidIdentity as error:
            raise AuthenticationFailed(str(error)) from None
        # This is where `tool_context(request)` looks.
        request._request._kizuna_context = identity.context  # type: ignore[attr-defined]
        return self.get_user(identity), identity

    def get_user(self, identity: Identity) -> Any:
        """What `request.user` is. A service with accounts of its own looks one up here."""
        return identity

    def authenticate_header(self, request: Request) -> str:
        return f'Bearer realm="{self.component}"'
