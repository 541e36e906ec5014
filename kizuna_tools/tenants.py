"""Which tenant a request belongs to, and which of the library's rows that tenant may see."""

from hashlib import sha256
from typing import Any

from django.db.models import Q

from kizuna_tools.conf import conf

MAX_NAME_CHARS = 255

_HASHED = "sha256:"


def tenant_of(request: Any) -> str | None:
    """What a row's `tenant` column holds: None without the `TENANT` setting, and "" outside any tenant."""
    if conf.TENANT is None:
        return None
    # The function may read what middleware has set up, which is gone by the time that a stream asks.
    if "_kizuna_tenant" not in vars(request):
        request._kizuna_tenant = _storable(current_tenant(request))
    return str(request._kizuna_tenant)


def current_tenant(request: Any) -> str:
    """What the `TENANT` function says now, on this thread."""
    tenant = name_tenant(request) if (name_tenant := conf.TENANT) else None
    return "" if tenant is None else str(tenant)


def visible_to(request: Any) -> Q:
    """The rows of this request's tenant, and those from before `TENANT` was set."""
    tenant = tenant_of(request)
    return Q() if tenant is None else Q(tenant=tenant) | Q(tenant__isnull=True)


def _storable(name: str) -> str:
    """A name may come straight from a header. One that a column cannot hold is stored as its digest."""
    if len(name) <= MAX_NAME_CHARS and name.isprintable() and not name.startswith(_HASHED):
        return name
    return _HASHED + sha256(name.encode(errors="surrogatepass")).hexdigest()
