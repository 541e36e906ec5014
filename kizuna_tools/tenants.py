"""Which tenant a request belongs to, and which of the library's rows that tenant may see."""

from typing import Any

from django.db.models import Q

from kizuna_tools.conf import conf


def tenant_of(request: Any) -> str | None:
    """What a row's `tenant` column holds: None without the `TENANT` setting, and "" outside any tenant."""
    if (name_tenant := conf.TENANT) is None:
        return None
    tenant = name_tenant(request)
    return "" if tenant is None else str(tenant)


def visible_to(request: Any) -> Q:
    """The rows of this request's tenant, and those from before `TENANT` was set."""
    tenant = tenant_of(request)
    return Q() if tenant is None else Q(tenant=tenant) | Q(tenant__isnull=True)
