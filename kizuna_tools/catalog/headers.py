"""Which request headers a model may set."""

import re
from contextlib import suppress

from django.conf import settings
from django.http import HttpRequest
from django.http.request import HttpHeaders

from kizuna_tools.catalog.observation import WatchedDict
from kizuna_tools.conf import conf
from kizuna_tools.values.caller import credential_keys

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_CREDENTIALS = re.compile(
    r"HTTP_(X_)?(.*AUTHORIZATION|API_?KEY|AUTH_.*|ACCESS_TOKEN|REMOTE_USER|DPOP|SSL_.*)"
)
_ROUTING = re.compile(
    r"HTTP_(X_)?(HOST|ORIGIN|REFERER|VIA|FORWARDED.*|REAL_IP|(TRUE_|CLUSTER_)?CLIENT_IP|CF_CONNECTING_IP"
    r"|ORIGINAL_.*|REWRITE_URL|SCRIPT_NAME|SCHEME|(HTTP_)?METHOD(_OVERRIDE)?)"
)
_TRANSPORT = re.compile(
    r"HTTP_(CONTENT_(TYPE|LENGTH|ENCODING|DISPOSITION)|TRANSFER_ENCODING|ACCEPT_ENCODING|CONNECTION|UPGRADE"
    r"|SEC_.*|KIZUNA_.*)"
)


def why_forbidden(name: str) -> str | None:
    """Why a model may never set a header, or None if it may."""
    key = HttpHeaders.to_wsgi_name(name)
    if not _TOKEN.fullmatch(name):
        return "it is not a header's name"
    if key in credential_keys() or _CREDENTIALS.fullmatch(key):
        return "it carries credentials"
    if _ROUTING.fullmatch(key) or key == (settings.SECURE_PROXY_SSL_HEADER or ("",))[0]:
        return "it says where a request comes from or goes to"
    if _TRANSPORT.fullmatch(key):
        return "the library sets it"
    return "it names the tenant" if key in _read_by_tenant() else None


def _read_by_tenant() -> set[str]:
    """The `META` keys that the `TENANT` function looks up. A call checks for those of middleware."""
    if conf.TENANT is None:
        return set()
    request, meta, headers = HttpRequest(), WatchedDict(), WatchedDict()
    vars(request).update(META=meta, headers=headers)
    with suppress(Exception):
        conf.TENANT(request)
    return {*meta.lookups.names, *map(HttpHeaders.to_wsgi_name, headers.lookups.names)}
