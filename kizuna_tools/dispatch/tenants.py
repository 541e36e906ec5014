"""Which tenant and which site a request belongs to, and which of the library's rows it may see."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.db.models import Q
from django.http.request import split_domain_port
from django.urls import Resolver404, URLResolver, get_resolver
from rest_framework.settings import api_settings

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import stripped_prefix

MAX_NAME_CHARS = 255

ANY_SITE = ""
"""The site of a call that was asked on none, as from the command."""

_HASHED = "sha256:"


def tenant_of(request: Any) -> str | None:
    """Return the value for a row's `tenant` column: None without `TENANT`, and "" outside any tenant."""
    if conf.TENANT is None:
        return None
    # The function may read what middleware has set up, which is gone by the time that a stream asks.
    if "_kizuna_tenant" not in vars(request):
        request._kizuna_tenant = _storable(current_tenant(request))
    return str(request._kizuna_tenant)


def current_tenant(request: Any) -> str:
    """Ask the `TENANT` function now, on this thread."""
    tenant = name_tenant(request) if (name_tenant := conf.TENANT) else None
    return "" if tenant is None else str(tenant)


def own_rows(request: Any) -> Q:
    """Select which of their own rows a person sees: this tenant's, and those from before `TENANT` was set."""
    tenant = tenant_of(request)
    return Q() if tenant is None else Q(tenant=tenant) | Q(tenant__isnull=True)


def visible_to(request: Any, own: Q) -> Q:
    """The rows of this request's tenant. `own` selects the person's own rows.

    A row from before `TENANT` was set could be any tenant's, so only its owner and superusers see it.
    """
    tenant = tenant_of(request)
    if tenant is None or is_superuser(request):
        return own_rows(request)
    return Q(tenant=tenant) | (Q(tenant__isnull=True) & own)


def is_superuser(request: Any) -> bool:
    return bool(getattr(request.user, "is_superuser", False))


def site_of(request: Any) -> str:
    """The host and the path prefix that a request came to, such as `example.com/shop`.

    The prefix is what a site's chat, Tools API and admin all have in front of their own routes: the script
    prefix, whatever middleware took off the path, and the values of `_prefix_parameters`.
    """
    request = getattr(request, "_request", request)
    if "_kizuna_site" not in vars(request):
        script = (request.META.get("SCRIPT_NAME") or "").rstrip("/")
        values = "".join(f"/{quote(value, safe='')}" for value in _prefix_values(request))
        request._kizuna_site = _storable(_host(request.META) + script + stripped_prefix(request) + values)
    return str(request._kizuna_site)


def _host(meta: Mapping[str, str]) -> str:
    """The host that Django sees, without its port. All loopback addresses are `localhost`."""
    forwarded = settings.USE_X_FORWARDED_HOST and meta.get("HTTP_X_FORWARDED_HOST")
    given = forwarded or meta.get("HTTP_HOST") or meta.get("SERVER_NAME") or "localhost"
    host = split_domain_port(given)[0] or given.lower()
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        if address.is_loopback or address.is_unspecified:
            return "localhost"
    return host


def _prefix_values(request: Any) -> list[str]:
    resolver = get_resolver(getattr(request, "urlconf", None))
    names = _prefix_parameters(resolver) - {api_settings.VERSION_PARAM}
    if not names:
        return []
    try:
        match = request.resolver_match or resolver.resolve(request.path_info)
    except Resolver404:
        return []
    return [str(match.kwargs[name]) for name in sorted(names) if name in match.kwargs]


@lru_cache(maxsize=1000)
def _prefix_parameters(resolver: URLResolver) -> frozenset[str]:
    """The path parameters in front of the Tools API and of admin, which is where approvers answer.

    Any other, such as the id of the page that a chat is on, would keep a call from all of its approvers.
    """

    def leading(each: URLResolver, names: frozenset[str]) -> frozenset[str]:
        names = names.union(each.pattern.regex.groupindex)
        if each.app_name in ("kizuna_tools", "admin"):
            return names
        children = (child for child in each.url_patterns if isinstance(child, URLResolver))
        return frozenset().union(*(leading(child, names) for child in children))

    return leading(resolver, frozenset())


def _storable(name: str) -> str:
    """Return a name that a column can hold, or else its digest. It may come straight from a header."""
    if len(name) <= MAX_NAME_CHARS and name.isprintable() and not name.startswith(_HASHED):
        return name
    return _HASHED + sha256(name.encode(errors="surrogatepass")).hexdigest()
