"""Turn a URL or app target's template into one request, and hide the secrets that it used in the reply."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlencode

from django.utils.http import parse_header_parameters
from django.utils.translation import gettext as _
from rest_framework.permissions import SAFE_METHODS
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.conf import conf
from kizuna_tools.targets.base import Invocation, Target
from kizuna_tools.targets.references import (
    Reference,
    Resolver,
    as_text,
    check_references,
    pieces,
    references_in,
    spelled,
)
from kizuna_tools.types import Refusal

METHODS = (*SAFE_METHODS, "POST", "PUT", "PATCH", "DELETE")
FORM = "application/x-www-form-urlencoded"
HIDDEN = "[hidden]"

# A value this short turns up inside other words by chance, so it is hidden only where it stands alone.
_SHORT_SECRET_CHARS = 3

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\x85\u2028\u2029]")
_FRAMING = ("content-length", "transfer-encoding", "connection", "upgrade")
_URL_SYNTAX = "/?%:@!$&'()*+,;="


class Mask:
    """Hides secrets in a reply, however the far end has escaped them."""

    def __init__(self, secrets: Iterable[Any]) -> None:
        # The longest first, so that one secret inside another cannot leave the rest showing.
        texts = sorted(set(filter(None, _texts(list(secrets)))), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, texts))) if texts else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def __call__(self, value: Any) -> Any:
        """Return JSON data with each secret hidden, in keys and numbers too."""
        if self._pattern is None or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self(name): self(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        text, found = self._pattern.subn(HIDDEN, str(value))
        return text if found else value

    def in_bytes(self, content: bytes) -> bytes:
        text: str = self(content.decode("latin-1"))
        return text.encode("latin-1")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield as_text(value).strip()


def _pattern(text: str) -> str:
    pattern = "".join(map(_spellings, text))
    return rf"(?<![^\W_]){pattern}(?![^\W_])" if len(text) <= _SHORT_SECRET_CHARS else pattern


def _spellings(character: str) -> str:
    """Return a pattern for every way to write a character, since encoders differ in what they escape."""
    if character.isascii() and character.isalnum():
        return character
    raw = character.encode(errors="replace")
    percent = "".join(f"%{byte:02x}" for byte in raw)
    code = ord(character)
    forms = {
        character,
        raw.decode("latin-1"),
        *(percent, percent.replace("%", "%25"), quote_plus(raw)),
        *(json.dumps(text)[1:-1] for text in (character, raw.decode("latin-1"))),
        *(f"\\{character}", f"\\u{code:04x}"),
        *(escape(character), f"&#{code};", f"&#x{code:x};"),
    }
    return "(?i:" + "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) + ")"


@dataclass(frozen=True)
class PreparedRequest:
    """A request that is ready to send, with its `path` and `query` percent-encoded.

    It holds secrets, so never store or log it.
    """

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


@dataclass(frozen=True)
class RequestTemplate:
    """All of a target's request that comes after the origin. Making a wrong one raises `ValueError`."""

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
        """Raise `ValueError` if the template sets one of these headers."""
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

    def fill(self, invocation: Invocation, *, slashes: bool) -> PreparedRequest:
        """Fill in the references. `slashes` lets a path value hold a slash, which is sent as `%2F`."""
        resolver = Resolver({} if invocation.input is None else invocation.input)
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
        if invocation.idempotency_key is not None and self.method not in SAFE_METHODS:
            headers.setdefault("idempotency-key", invocation.idempotency_key.encode())
        return PreparedRequest(self.method, path, query, headers, body, tuple(resolver.secrets))

    def _body(self, resolver: Resolver) -> str:
        if self._is_json:
            return json.dumps(resolver.value(self.body), separators=(",", ":"))
        if self._media_type == FORM:
            return _pairs(resolver.value(self.body))
        # A value that is the whole body is the document itself. Inside markup, a value is text.
        inside_markup = self._media_type.endswith(("xml", "html")) and len(pieces(self.body)) > 1
        return resolver.text(self.body, escape if inside_markup else str)


class HttpTarget(Target):
    """A target that makes a request. Subclasses are frozen dataclasses with these fields."""

    query: Any
    headers: Any
    body: Any

    def __post_init__(self) -> None:
        method = str(self.method or ("GET" if self.body is None else "POST")).upper()
        # Copies, so that what was checked here is what is sent later.
        query, headers, body = plain([self.query or {}, self.headers or {}, self.body])
        vars(self).update(method=method, query=query, headers=headers, body=body)

    @property
    @abstractmethod
    def request_template(self) -> RequestTemplate: ...

    @property
    def references(self) -> list[tuple[str, ...]]:
        return self.request_template.references

    def problems(self) -> list[str]:
        unset = (found for found in self.references if found[0] == "env" and conf.ENV.get(found[1]) is None)
        return [f'{spelled(found)} has no value in KIZUNA_TOOLS["ENV"].' for found in dict.fromkeys(unset)]


def plain(value: Any) -> Any:
    """Copy a value as JSON data, with dates, UUIDs and lazy text written as DRF writes them."""
    return json.loads(json.dumps(value, cls=JSONEncoder, allow_nan=False))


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
    """Encode values as a query or a form. A list repeats its name, and null is left out."""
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
