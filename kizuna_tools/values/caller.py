"""The parts of a person's request that a tool call repeats."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Any, Self

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http.request import HttpHeaders, MediaType
from django.utils import translation
from rest_framework.settings import api_settings

from kizuna_tools.conf import conf

DEVICE_HEADER = "Kizuna-Device"
MAX_DEVICE_CHARS = 200

_DEVICE_KEY = HttpHeaders.to_wsgi_name(DEVICE_HEADER)
_KEPT = ("HTTP_", "REMOTE_", "SERVER_", "SSL_", "HTTPS")

# These describe the outer body, negotiate the outer response, or belong to the outer connection.
_DROPPED = frozenset(
    HttpHeaders.to_wsgi_name(name)
    for name in (
        *("Accept", "Accept-Charset", "Accept-Encoding", "Prefer", "Range", "TE", "Last-Event-ID"),
        *("Digest", "Expect", "Idempotency-Key", "X-Idempotency-Key", "Repr-Digest", "Trailer"),
        *("Connection", "Keep-Alive", "Transfer-Encoding", "Upgrade"),
        *("X-HTTP-Method", "X-HTTP-Method-Override", "X-Method-Override"),
    )
)
_DROPPED_FAMILIES = ("HTTP_CONTENT_", "HTTP_IF_", "HTTP_SEC_WEBSOCKET_", "HTTP_MCP_")


def credential_keys() -> set[str]:
    """The `META` keys that say who the caller is."""
    names = ("Authorization", "Cookie", *conf.CREDENTIAL_HEADERS)
    return {settings.CSRF_HEADER_NAME, *map(HttpHeaders.to_wsgi_name, names)}


def stripped_prefix(request: Any) -> str:
    """What middleware took off the front of `path_info`, and did not move to the script prefix."""
    script = (request.META.get("SCRIPT_NAME") or "").rstrip("/")
    for whole in (request.path, request.META.get("PATH_INFO", "")):
        if whole.endswith(request.path_info):
            prefix = whole.removesuffix(request.path_info).removeprefix(script).rstrip("/")
            if prefix:
                return str(prefix)
    return ""


@dataclass(frozen=True)
class Caller:
    """Holds credentials: store it only sealed, and never log it."""

    meta: Mapping[str, str] = field(repr=False)
    scheme: str = "http"
    script_name: str = ""
    path: str = "/"
    language: str | None = None
    same_site: bool = False
    """Whether the request proved that it came from the project's own pages."""
    prefix: str = ""
    """What middleware took off the path. Each new request has it again, for that middleware to read."""

    @classmethod
    def of(cls, request: Any) -> Self:
        # DRF's request hands each attribute on through a failed look-up, which is slow.
        http = getattr(request, "_request", request)
        meta = {
            key: str(value)
            for key, value in http.META.items()
            if key.startswith(_KEPT) and key not in _DROPPED and not key.startswith(_DROPPED_FAMILIES)
        }
        meta["HTTP_ACCEPT"] = _accept(http.META.get("HTTP_ACCEPT", ""))
        return cls(
            meta=meta,
            scheme=http.scheme,
            script_name=http.META.get("SCRIPT_NAME") or "",
            path=http.path_info,
            language=getattr(request, "LANGUAGE_CODE", None) or translation.get_language(),
            same_site=_proved_same_site(request),
            prefix=stripped_prefix(http),
        )

    @property
    def device(self) -> str | None:
        return self.meta.get(_DEVICE_KEY, "")[:MAX_DEVICE_CHARS] or None

    def with_credentials_of(self, other: "Caller") -> Self:
        keys = credential_keys()
        meta = {key: value for key, value in self.meta.items() if key not in keys}
        meta.update((key, value) for key, value in other.meta.items() if key in keys)
        return replace(self, meta=meta, same_site=other.same_site)

    def request(
        self, method: str, path: str, query: str = "", body: bytes = b"", content_type: str = ""
    ) -> WSGIRequest:
        """A new request from this caller. `path` is not percent-encoded and has no script prefix."""
        environ = {
            **self.meta,
            "REQUEST_METHOD": method,
            # WSGI carries a path as UTF-8 bytes read as Latin-1.
            "SCRIPT_NAME": self.script_name.encode().decode("latin-1"),
            "PATH_INFO": (self.prefix + path).encode(errors="replace").decode("latin-1"),
            "QUERY_STRING": query,
            "wsgi.input": BytesIO(body),
            "wsgi.url_scheme": self.scheme,
        }
        if content_type:
            environ.update(CONTENT_TYPE=content_type, CONTENT_LENGTH=str(len(body)))
        request = WSGIRequest(environ)
        if self.same_site:
            request._dont_enforce_csrf_checks = True  # type: ignore[attr-defined]
        return request

    def to_json(self) -> dict[str, Any]:
        """The stored format. Keys may be added, with a default in `from_json`, and never renamed."""
        return {
            "meta": dict(self.meta),
            "scheme": self.scheme,
            "script_name": self.script_name,
            "path": self.path,
            "language": self.language,
            "same_site": self.same_site,
            "prefix": self.prefix,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            meta=data["meta"],
            scheme=data["scheme"],
            script_name=data["script_name"],
            path=data["path"],
            language=data["language"],
            same_site=data["same_site"],
            prefix=data.get("prefix", ""),
        )


def _accept(outer: str) -> str:
    """Ask for JSON, in the API version that the outer request named, if it named one."""
    name = api_settings.VERSION_PARAM
    if name in outer:
        for part in outer.split(","):
            if version := MediaType(part).params.get(name):
                return f"application/json; {name}={version!s}, */*"
    return "application/json, */*"


def _proved_same_site(request: Any) -> bool:
    if getattr(request, "_dont_enforce_csrf_checks", False):
        return True
    # Django marks a safe request as processed without checking anything.
    checked = request.method not in ("GET", "HEAD", "OPTIONS", "TRACE")
    return checked and bool(getattr(request, "csrf_processing_done", False))
