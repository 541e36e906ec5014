"""Which tenant a request belongs to, and which of the library's rows that tenant may see."""

from typing import Any

from django.db.models import Q

from kizuna_tools.conf import conf


def tenant_of(request: Any) -> str | None:
    """What a row's `tenant` column holds: None without the `TENANT` setting, and "" outside any tenant."""
    if conf.TENANT is None:
        return None
    # The function may read what middleware has set up, which is gone by the time that a stream asks.
    if "_kizuna_tenant" not in vars(request):
        request._kizuna_tenant = current_tenant(request)
    return str(request._kizuna_tenant)


def current_tenant(request: Any) -> str:
    """What the `TENANT` function says now, on this thread."""
    tenant = name_tenant(request) if (name_tenant := conf.TENANT) else None
    return "" if tenant is None else str(tenant)


def visible_to(request: Any) -> Q:
    """The rows of this request's tenant, and those from before `TENANT` was set."""
    tenant = tenant_of(request)
    return Q() if tenant is None else Q(tenant=tenant) | Q(tenant__isnull=True)
