"""A request as its author wrote it, and the request that it becomes for one call."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Self
from urllib.parse import quote, unquote, urlencode

from django.utils.http import parse_header_parameters
from django.utils.translation import gettext as _
from rest_framework.permissions import SAFE_METHODS
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.conf import conf
from kizuna_tools.targets.masking import Mask
from kizuna_tools.targets.references import (
    Reference,
    Resolver,
    as_text,
    check_references,
    pieces,
    references_in,
    spelled,
)
from kizuna_tools.values.problems import Refusal

METHODS = (*SAFE_METHODS, "POST", "PUT", "PATCH", "DELETE")
FORM = "application/x-www-form-urlencoded"

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_FRAMING = ("content-length", "transfer-encoding", "connection", "upgrade")
_URL_SYNTAX = "/?%:@!$&'()*+,;="


def plain(value: Any) -> Any:
    """A copy as JSON data, with dates, UUIDs and lazy text written as DRF writes them."""
    return json.loads(json.dumps(value, cls=JSONEncoder, allow_nan=False))


@dataclass(frozen=True)
class PreparedRequest:
    """Holds resolved secrets: never store or log it. `path` and `query` are percent-encoded."""

    method: str
    path: str = field(repr=False)
    query: str = field(repr=False)
    headers: Mapping[str, bytes] = field(repr=False)
    """By lower-case name."""
    body: bytes = field(repr=False)
    secrets: tuple[Any, ...] = field(repr=False)

    @property
    def mask(self) -> Mask:
        return Mask(self.secrets)

    def with_key(self, idempotency_key: str | None) -> Self:
        """A write carries its call's key, unless the target sets one."""
        if idempotency_key is None or self.method in SAFE_METHODS:
            return self
        return replace(self, headers={"idempotency-key": idempotency_key.encode(), **self.headers})


@dataclass(frozen=True)
class RequestTemplate:
    """What URL and app targets have in common: everything after the origin. A mistake is a `ValueError`."""

    address: str
    """The path, and any query that is written after it."""
    method: str
    query: Any
    headers: Mapping[str, Any]
    body: Any

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"A target's method is literal, and one of {', '.join(METHODS)}.")
        if "#" in self.address or _CONTROL.search(self.address):
            raise ValueError("A target's address cannot have a fragment or a control character.")
        if _climbs(self.path):
            raise ValueError("A target's path cannot have a “.” or “..” segment.")
        self._check_query()
        self._check_headers()
        self._check_body()
        check_references(self._templates)
        if any("/" in spelled(reference) for reference in references_in(self.path)):
            raise ValueError("A reference in a path cannot have a slash in its name.")

    def _check_query(self) -> None:
        if not isinstance(self.query, Mapping) and self.query != "${input}":
            raise ValueError("A target's query is a mapping, or “${input}” for each field of the input.")
        written = [pair.partition("=")[0] for pair in self.address.partition("?")[2].split("&")]
        if references_in([*written, *(self.query if isinstance(self.query, Mapping) else ())]):
            raise ValueError("The name of a query parameter is literal.")

    def _check_headers(self) -> None:
        if not isinstance(self.headers, Mapping):
            raise ValueError("A target's headers are a mapping.")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name) or _CONTROL.search(as_text(value)):
                raise ValueError(f"The header {name!r} needs a literal name and a value on one line.")
        self.forbid(*_FRAMING)

    def _check_body(self) -> None:
        if references_in(self._content_type):
            raise ValueError("A target's Content-Type is literal.")
        if self.body is None or self._is_json:
            return
        if self._media_type == FORM:
            if not isinstance(self.body, Mapping) and self.body != "${input}":
                raise ValueError("A form body is a mapping, or “${input}” for each field of the input.")
        elif not isinstance(self.body, str) or self._media_type.startswith("multipart/"):
            raise ValueError(
                f"A body is JSON, a form or text. This one cannot be sent as {self._media_type}."
            )

    def forbid(self, *names: str) -> None:
        # WSGI servers may read an underscore as a hyphen.
        written = {name.lower().replace("_", "-"): name for name in self.headers}
        for name in names:
            if name.lower() in written:
                raise ValueError(f"This target cannot set the {written[name.lower()]} header.")

    @property
    def path(self) -> str:
        return self.address.partition("?")[0]

    @property
    def references(self) -> list[Reference]:
        return references_in(self._templates)

    @property
    def _templates(self) -> list[Any]:
        return [*self.address.split("?", 1), self.query, self.headers, self.body]

    @property
    def _content_type(self) -> str:
        given = (as_text(value) for name, value in self.headers.items() if name.lower() == "content-type")
        return next(given, "application/json")

    @property
    def _media_type(self) -> str:
        return parse_header_parameters(self._content_type)[0]

    @property
    def _is_json(self) -> bool:
        return self._media_type.endswith(("/json", "+json"))

    def problems(self) -> list[str]:
        unset = (found for found in self.references if found[0] == "env" and conf.ENV.get(found[1]) is None)
        return [f'{spelled(found)} has no value in KIZUNA_TOOLS["ENV"].' for found in dict.fromkeys(unset)]

    def fill(self, input: Any, *, slashes: bool) -> PreparedRequest:
        """`slashes` lets a path value hold a slash, which is sent as `%2F`."""
        resolver = Resolver({} if input is None else input)
        try:
            path = "/".join(_segment(part, resolver, slashes) for part in self.path.split("/"))
            written = _encoded(self.address.partition("?")[2], resolver)
            query = "&".join(filter(None, [written, _pairs(resolver.value(self.query))]))
            headers = _headers(resolver.value(self.headers))
            body = b"" if self.body is None else self._body(resolver).encode()
        except UnicodeEncodeError:
            raise Refusal(400, _("The input has text that is not valid Unicode. Nothing was sent.")) from None
        if self.body is not None:
            headers["content-type"] = self._content_type.encode()
        return PreparedRequest(self.method, path, query, headers, body, tuple(resolver.secrets))

    def _body(self, resolver: Resolver) -> str:
        if self._is_json:
            return json.dumps(resolver.value(self.body), separators=(",", ":"))
        if self._media_type == FORM:
            return _pairs(resolver.value(self.body))
        # A value that is the whole body is the document itself. Inside markup, a value is text.
        inside_markup = self._media_type.endswith(("xml", "html")) and len(pieces(self.body)) > 1
        return resolver.text(self.body, escape if inside_markup else str)


def _climbs(path: str) -> bool:
    """Whether a server that decodes a path before it tidies it would leave the segment."""
    return any(part.partition(";")[0] in (".", "..") for part in re.split(r"[/\\]", unquote(path)))


def _encoded(template: str, resolver: Resolver) -> str:
    return "".join(
        quote(piece, safe=_URL_SYNTAX)
        if isinstance(piece, str)
        else quote(as_text(resolver.look_up(piece)), safe="")
        for piece in pieces(template)
    )


def _segment(template: str, resolver: Resolver, slashes: bool) -> str:
    segment = _encoded(template, resolver)
    for reference in references_in(template):
        value = resolver.look_up(reference)
        if value is None or isinstance(value, dict | list) or not segment:
            reason = _("%(name)s goes into an address, so it has to be a number or some text.")
        elif _climbs(segment):
            reason = _("%(name)s goes into an address, where “.” and “..” would lead somewhere else.")
        elif "/" in as_text(value) and not slashes:
            reason = _("%(name)s goes into one segment of an address, so it cannot have a slash.")
        else:
            continue
        raise Refusal(400, reason % {"name": f"“{'.'.join(reference)}”"})
    return segment


def _pairs(values: Any) -> str:
    """A list repeats its name, and null is left out."""
    if not isinstance(values, Mapping):
        raise Refusal(400, _("The input has to be an object. Nothing was sent."))
    pairs = [
        (name, as_text(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs, quote_via=quote)


def _headers(values: Mapping[str, Any]) -> dict[str, bytes]:
    texts = {name: as_text(value).strip() for name, value in values.items() if value is not None}
    for name, text in texts.items():
        if _CONTROL.search(text):
            detail = _("The value for the %(name)s header has a line break or a control character.")
            raise Refusal(400, detail % {"name": name})
    return {name.lower(): text.encode() for name, text in texts.items()}
