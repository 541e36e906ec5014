"""A token that has scopes needs the write scope to answer a call, to chat or to delete."""

from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _

from kizuna_tools.conf import conf
from kizuna_tools.values.problems import Refusal

# As RFC 6749 and RFC 9068 name them, and as some issuers do.
_NAMES = ("scope", "scp", "scopes")


def require_write_scope(request: Any) -> None:
    if not may_write(request):
        raise Refusal(403, missing_scope_message())


def may_write(request: Any) -> bool:
    """A project that sets `PERMISSION_CLASSES` has its own rule in place of this one."""
    return conf.PERMISSION_CLASSES is not None or has_write_scope(request)


def has_write_scope(request: Any) -> bool:
    scopes = _scopes_of(getattr(request, "auth", None))
    return scopes is None or _write_scope() in scopes


def missing_scope_message() -> str:
    return _("This needs a token with the “%(scope)s” scope.") % {"scope": _write_scope()}


def _write_scope() -> str:
    return str(getattr(settings, "OAUTH2_PROVIDER", {}).get("WRITE_SCOPE", "write"))


def _scopes_of(token: Any) -> list[str] | None:
    """None for a credential that has no scopes, whether as attributes or as claims."""
    for name in _NAMES:
        scopes = token.get(name) if hasattr(token, "get") else getattr(token, name, None)
        if isinstance(scopes, str):
            return scopes.split()
        if isinstance(scopes, list | tuple | set | frozenset | dict):
            return [str(scope) for scope in scopes]
    return None
