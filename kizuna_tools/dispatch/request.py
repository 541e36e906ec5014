"""What a request to a view is made from: its `Route`, the `Parts` of the input, and the `Caller`."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from io import BytesIO
from itertools import islice, product
from typing import Any, Self

from django.conf import settings
from django.core.handlers.wsgi import WSGIRequest
from django.http import QueryDict
from django.http.request import HttpHeaders, MediaType
from django.utils import translation
from django.utils.functional import cached_property
from django.utils.regex_helper import normalize
from rest_framework.permissions import SAFE_METHODS
from rest_framework.settings import api_settings
from rest_framework.views import APIView

from kizuna_tools.conf import conf
from kizuna_tools.runtime import internals
from kizuna_tools.types import Refusal

DEVICE_HEADER = "Kizuna-Device"
MAX_DEVICE_CHARS = 200

_ALTERNATIVES = re.compile(r"\(\?:([^()|]*)\|[^()]*\)")
_PLACEHOLDERS = ("0", "00000000-0000-0000-0000-000000000000", "x", "0000", "2000-01-01")
_DEVICE_KEY = HttpHeaders.to_wsgi_name(DEVICE_HEADER)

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
_DROPPED_FAMILIES = "CONTENT_|IF_|SEC_WEBSOCKET_|MCP_"
_KEPT = re.compile(f"HTTP_(?!{_DROPPED_FAMILIES})|REMOTE_|SERVER_|SSL_|HTTPS")


@dataclass(frozen=True, eq=False)
class Route:
    """One HTTP method of one view, and where the URLconf has it."""

    callback: Callable[..., Any]
    """The view function in the URLconf, with any decorators around it."""
    view: type[APIView]
    method: str
    patterns: tuple[Any, ...] = ()
    """The `pattern` of each resolver from the root to the view. None at all for a view with no URL."""
    initkwargs: Mapping[str, Any] = field(default_factory=dict)
    actions: Mapping[str, str] = field(default_factory=dict)
    """For a viewset, the action for each method on this URL, as `as_view` took them."""
    name: str | None = None
    """The URL's name, with its namespaces."""

    @property
    def action(self) -> str:
        """The name of the view's method that serves the route."""
        return self.actions.get(self.method.lower(), self.method.lower())

    @property
    def is_safe(self) -> bool:
        return self.method in SAFE_METHODS

    @cached_property
    def parameters(self) -> Mapping[str, bool]:
        """The names of the path's values, and whether each is required."""
        found: dict[str, bool] = {}
        for pattern in self.patterns:
            forms = [names for _, names in _forms(pattern.regex.pattern)]
            found |= {name: all(name in form for form in forms) for names in forms for name in names}
        return found

    @cached_property
    def lookup(self) -> str | None:
        """The path parameter by which a generic view finds its object, if this route has it."""
        for setting in ("lookup_url_kwarg", "lookup_field"):
            if name := self.initkwargs.get(setting, getattr(self.view, setting, None)):
                return name if name in self.parameters else None
        return "pk" if "pk" in self.parameters else None

    def placeholders(self, known: Mapping[str, str]) -> dict[str, str] | None:
        """Make up values that name no object, for the path parameters that are not known.

        Return None unless those come after the known ones, since middleware may read the tenant from the
        first.
        """
        names = [name for name, required in self.parameters.items() if required]
        missing = [name for name in names if name not in known]
        if missing not in ([], [self.lookup]) and (missing == names or missing != names[-len(missing) :]):
            return None
        for values in islice(product(_PLACEHOLDERS, repeat=len(missing)), 200):
            with suppress(Refusal):
                found = dict(zip(missing, values, strict=True))
                self.path({**known, **found})
                return found
        return None

    @property
    def is_reversible(self) -> bool:
        """Whether a path can be written out from the route's patterns."""
        regexes = (pattern.regex for pattern in self.patterns if "|" in str(pattern))
        return all(_forms(regex.pattern) != [("", [])] or regex.search("") for regex in regexes)

    def path(self, params: Mapping[str, str]) -> str:
        """Write out the path with these values, in the active language and not percent-encoded."""
        return "/" + "".join(_fill(pattern.regex, params) for pattern in self.patterns)

    def instantiate(self) -> Any:
        """Make an instance of the view, set up as `as_view` would."""
        view: Any = self.view(**self.initkwargs)
        if self.actions:
            view.action_map = dict(self.actions)
            for method, action in self.actions.items():
                setattr(view, method, getattr(view, action))
        return view


def unsent_copy(outer: Any, method: str) -> Any:
    """Copy a Django or DRF request as a Django request with this method, and with no query or body."""
    plain = copy(getattr(outer, "_request", outer))
    plain.method, plain.GET = method, QueryDict()
    plain.META = {**plain.META, "REQUEST_METHOD": method, "CONTENT_LENGTH": "0"}
    return plain


def too_large() -> Refusal:
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    return Refusal(413, f"The request is larger than DATA_UPLOAD_MAX_MEMORY_SIZE, which is {limit} bytes.")


def not_found(params: Mapping[str, str]) -> Refusal:
    values = ", ".join(f"“{value[:200]}”" for value in params.values()) or "this tool"
    return Refusal(404, f"Not found: no address of this tool has {values} in its path.")


@lru_cache(maxsize=20_000)
def _forms(regex: str) -> list[tuple[str, list[str]]]:
    """List the ways to write a pattern out, those that take the most values first."""
    # Django cannot write out `(?:a|b)`. Any one of its alternatives leads to the view.
    return sorted(normalize(_ALTERNATIVES.sub(r"(?:\1)", regex)), key=lambda form: -len(form[1]))


def _fill(regex: re.Pattern[str], params: Mapping[str, str]) -> str:
    for template, names in _forms(regex.pattern):
        if not params.keys() >= set(names):
            continue
        text = template % params
        # Reading the text back shows a value that the pattern would cut short or split differently.
        match = regex.search(text)
        if match and all(_group(match, name) == params[name] for name in names):
            return text
    raise not_found(params)


def _group(match: re.Match[str], name: str) -> str | None:
    return match[name] if name in match.re.groupindex else match[int(name[1:]) + 1]


@dataclass(frozen=True)
class Parts:
    """A call's input, encoded for HTTP."""

    params: Mapping[str, str] = field(default_factory=dict)
    """Path values, by the names that the URL pattern gives them (`pk`; `_0` for an unnamed group)."""
    query: str = ""
    body: bytes = b""
    content_type: str = ""
    disposition: str = ""
    """The `Content-Disposition` header, for a body that is one file."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request headers that the input sets, by their HTTP names (`If-Match`)."""

    def to_json(self) -> dict[str, Any]:
        return {
            "params": dict(self.params),
            "query": self.query,
            "body": b64encode(self.body).decode(),
            "content_type": self.content_type,
            "disposition": self.disposition,
            "headers": dict(self.headers),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            params=data["params"],
            query=data["query"],
            body=b64decode(data["body"]),
            content_type=data["content_type"],
            disposition=data["disposition"],
            headers=data["headers"],
        )


@dataclass(frozen=True)
class Caller:
    """What is kept of a person's request, so that more requests can be made as them.

    It holds their credentials, so store it only sealed, and never log it.
    """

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
        meta = {key: str(http.META[key]) for key in filter(_KEPT.match, http.META) if key not in _DROPPED}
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
        """Build a new request from this caller. `path` is not percent-encoded and has no script prefix."""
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
            internals.skip_csrf_check(request)
        return request

    def to_json(self) -> dict[str, Any]:
        """Return the stored format. Keys may be added, with a default in `from_json`, and never renamed."""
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
            prefix=data["prefix"],
        )


def credential_keys() -> set[str]:
    """Return the `META` keys that say who the caller is."""
    names = ("Authorization", "Cookie", *conf.CREDENTIAL_HEADERS)
    return {settings.CSRF_HEADER_NAME, *map(HttpHeaders.to_wsgi_name, names)}


def stripped_prefix(request: Any) -> str:
    """Return what middleware took off the front of `path_info` and did not move to the script prefix."""
    script = (request.META.get("SCRIPT_NAME") or "").rstrip("/")
    for whole in (request.path, request.META.get("PATH_INFO", "")):
        if whole.endswith(request.path_info):
            prefix = whole.removesuffix(request.path_info).removeprefix(script).rstrip("/")
            if prefix:
                return str(prefix)
    return ""


def _accept(outer: str) -> str:
    """Ask for JSON, in the API version that the outer request named, if it named one."""
    name = api_settings.VERSION_PARAM
    if name in outer:
        for part in outer.split(","):
            if version := MediaType(part).params.get(name):
                return f"application/json; {name}={version!s}, */*"
    return "application/json, */*"


def _proved_same_site(request: Any) -> bool:
    if internals.skips_csrf_check(request):
        return True
    # Django marks a safe request as processed without checking anything.
    checked = request.method not in ("GET", "HEAD", "OPTIONS", "TRACE")
    return checked and bool(getattr(request, "csrf_processing_done", False))
