"""Encode a call's input for HTTP: its path, query and headers, and its body as JSON, a form or a file.

Each value is first read as DRF would read it, so that an approval rule and a person see what the view
will act on. Nothing is taken out.
"""

import binascii
import json
import math
import mimetypes
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import islice
from secrets import token_hex
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urlencode

from django.core.serializers.json import DjangoJSONEncoder
from rest_framework.fields import BooleanField
from rest_framework.settings import api_settings

from kizuna_tools.calls.secrets import HIDDEN
from kizuna_tools.catalog.names import Path, did_you_mean, dotted, folded, listing
from kizuna_tools.catalog.schemas.formats import written
from kizuna_tools.catalog.schemas.inputs import FORM, MULTIPART, Body
from kizuna_tools.catalog.schemas.parameters import Parameter, Parameters
from kizuna_tools.catalog.schemas.shapes import ANYTHING, FILE_FIELDS, JSON, JSON_TYPES, Document, Shape
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Parts, not_found
from kizuna_tools.types import Refusal, is_deeper

_ANY = Document().shape(ANYTHING)

MAX_NAMED = 5
ONE_VALUE = "The filter “{}” takes one value, not a list. Make one call for each."

MAX_SHOWN_BASE64_CHARS = 4000
MAX_NUMBER_CHARS = 1000

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*?(;base64)?,(.*)", re.DOTALL)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)
_JSON_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
_JSON_VALUE = re.compile(rb"(?:%b\s*+:\s*+)?(?:%b|[\[{]|[\w.+-]+)" % (_JSON_STRING, _JSON_STRING), re.DOTALL)
"""Matches the start of each value, with its name if it has one."""

MAX_HEADER_CHARS = 4096


@dataclass(frozen=True)
class Upload:
    name: str
    content_type: str
    content: bytes


Field = tuple[str, str | Upload]


def path(
    given: dict[str, Any], takes: Parameters, pinned: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the path's cleaned values by alias, and their text by the URL pattern's names."""
    given = _by_alias(given, takes, "params")
    if strays := [key for key in given if key not in takes.by_alias]:
        free = (alias for alias, each in takes.by_alias.items() if each.name not in pinned)
        raise unknown("path parameter", ("params",), strays, free)
    cleaned, texts = {}, {}
    for alias, parameter in takes.by_alias.items():
        value = given.get(alias)
        if isinstance(value, dict | list):
            raise Refusal(400, f"params.{alias} must be one string or number.")
        if (fixed := pinned.get(parameter.name)) is not None:
            if value not in (None, "") and as_text(value) != fixed:
                raise Refusal(400, f"params.{alias} is “{fixed}” here, and cannot be changed. Leave it out.")
            value = fixed
        if value is not None and value != "":
            cleaned[alias] = converted(value, parameter.shape, 2)
            texts[parameter.name] = as_text(cleaned[alias])
        elif parameter.required:
            raise Refusal(400, f"The path parameter “{alias}” is missing. Send it in “params”.")
        elif parameter.default:
            texts[parameter.name] = parameter.default
    if any("\0" in text for text in texts.values()):
        raise not_found({name: text.replace("\0", r"\0") for name, text in texts.items()})
    return cleaned, texts


def query(given: dict[str, Any], takes: Parameters) -> tuple[dict[str, Any], str]:
    """Return the cleaned filters by alias, and the query string."""
    cleaned: dict[str, Any] = {}
    pairs: list[tuple[str, str]] = []
    for key, value in _by_alias(given, takes, "query").items():
        alias, parameter = _filter_for(key, takes)
        value = _clean_filter(alias, value, parameter)
        if value is not None and value != []:
            if alias in cleaned:
                raise given_twice(("query",), alias)
            cleaned[alias] = value
            pairs += _pairs(alias, value, parameter)
    return cleaned, urlencode(pairs) if pairs else ""


def headers(given: dict[str, Any], takes: Parameters) -> dict[str, str]:
    """Return the headers as text, by their HTTP names."""
    found = _by_alias({key.lower(): value for key, value in given.items()}, takes, "headers")
    if strays := [key for key in found if key not in takes.by_alias]:
        raise unknown("header", ("headers",), strays, takes.by_alias)
    texts = {name: as_text(value).strip() for name, value in found.items() if value != ""}
    for name, text in texts.items():
        is_plain = text.isascii() and text.isprintable() and not isinstance(found[name], dict | list)
        if not is_plain or len(text) > MAX_HEADER_CHARS:
            limit = f"at most {MAX_HEADER_CHARS} characters"
            raise Refusal(400, f"headers.{name} must be one line of ASCII text, of {limit}.")
    return texts


def clean_body(value: Any, body: Body, path: Path) -> Any:
    """Give each field one key and its own type, so that an approval rule sees what the view will."""
    wants_text = body.writer or (body.certain and ("string" in body.shape.types or body.shape.is_file))
    if isinstance(value, str) and not wants_text:
        value = _body_from_text(value, body)
    return _clean(value, body.shape, path, body) if body.certain or body.renaming_parser else value


def encode_body(value: Any, body: Body, parts: Parts) -> Parts:
    """Add the body to a request's parts, in a format that the view reads."""
    if body.is_raw and not (body.writer and isinstance(value, dict | list)):
        return parts if value is None else _raw(value, body, parts)
    if value is None:
        # No body at all reads as an empty form, in which DRF takes a missing boolean for false.
        value = [] if "object" not in body.shape.types else {}
    uploads: list[Upload] = []
    value = _for_view(value, body.shape, ("body",), body, uploads)
    if body.writer:
        return replace(parts, body=written(body.writer, value), content_type=body.writer.media_type)
    if body.json_type and not uploads:
        return replace(parts, body=to_json(value), content_type=body.json_type)
    if not isinstance(value, dict | list):
        raise Refusal(400, "“body” must be a JSON object.")
    fields = list(_fields("", value, body.shape, ""))
    if isinstance(value, dict):
        fields += _omissions(value, body)
    if FORM in body.media_types and not uploads:
        return replace(parts, body=urlencode(fields).encode(), content_type=FORM)
    return _multipart(fields, parts)


def _filter_for(key: str, takes: Parameters) -> tuple[str, Parameter]:
    if key in takes.by_alias:
        return key, takes.by_alias[key]
    # Middleware may know `isActive` for `is_active`. It is sent as it was written, and the call is watched.
    alike = [alias for alias in takes.by_alias if folded(alias) == folded(key)]
    if len(alike) == 1:
        return alike[0], replace(takes.by_alias[alike[0]], name=key)
    return key, Parameter(key, _ANY, declared=False)


def _by_alias(given: dict[str, Any], takes: Parameters, part: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in given.items():
        alias = key if key in takes.by_alias else takes.aliases.get(key, key)
        if value is None:
            continue
        if found.setdefault(alias, value) != value:
            raise given_twice((part,), alias)
    return found


def _clean_filter(alias: str, value: Any, parameter: Parameter) -> Any:
    shape = parameter.shape
    value = converted(value, shape, 2, exact="boolean" not in shape.types)
    if value is None:
        return None
    if shape.types - {"null"} == {"array"} and not isinstance(value, list):
        splits = parameter.separator and isinstance(value, str)
        value = [] if value == "" else value.split(parameter.separator) if splits else [value]
    if not isinstance(value, list):
        return value
    values = [each for item in value if (each := converted(item, shape.items, 3)) is not None]
    if "array" in shape.types or not values:
        return values
    if parameter.name == api_settings.ORDERING_PARAM:
        return ",".join(map(as_text, values))
    if len(values) > 1 and not parameter.declared:
        return values
    if len(values) > 1:
        # Django would use the last and say nothing.
        raise Refusal(400, ONE_VALUE.format(alias))
    return _clean_filter(alias, values[0], parameter)


def _pairs(alias: str, value: Any, parameter: Parameter) -> Iterator[tuple[str, str]]:
    name, separator = parameter.name, parameter.separator
    if isinstance(value, dict) and parameter.style == "deepObject":
        for key, inner in value.items():
            if inner is not None:
                yield from _pairs(alias, inner, Parameter(f"{name}[{key}]", _ANY, style="deepObject"))
        return
    if isinstance(value, dict) and "object" not in parameter.shape.types and parameter.declared:
        raise Refusal(400, f"The filter “{alias}” takes a plain value, not an object.")
    values = value if isinstance(value, list) else [value]
    texts = [to_json(each).decode() if isinstance(each, dict | list) else as_text(each) for each in values]
    if separator and isinstance(value, list):
        if any(separator in text for text in texts):
            raise Refusal(
                400, f"A value of the filter “{alias}” has “{separator}”, which separates its values."
            )
        texts = [separator.join(texts)]
    yield from ((name, text) for text in texts)


def _body_from_text(text: str, body: Body) -> Any:
    try:
        value = decoded(text, 1)
    except ValueError as error:
        if body.certain or text.lstrip().startswith(("{", "[")):
            raise not_json("“body”", error) from None
        return text
    return value if isinstance(value, dict | list) else text


def _clean(value: Any, shape: Shape, path: Path, body: Body) -> Any:
    if not shape.flat or shape.is_file or shape.flag("readOnly"):
        return value
    if body.certain:
        value = converted(value, shape, len(path), exact=shape.is_custom)
    if isinstance(value, list) and "array" in shape.types:
        return [_clean(item, shape.items, (*path, index), body) for index, item in enumerate(value)]
    if not (isinstance(value, dict) and "object" in shape.types):
        return value
    cleaned = {}
    for key, item in value.items():
        name: str = shape.names.get(key) or (shape.fields and shape.names.get(body.parsed_name(key))) or key
        alias: str = shape.aliases.get(name) or key
        field = shape.fields.get(name, shape.extras)
        if alias in cleaned:
            raise given_twice(path, alias)
        cleaned[alias] = _clean(item, field, (*path, alias), body)
    return cleaned


def _for_view(value: Any, shape: Shape, path: Path, body: Body, uploads: list[Upload]) -> Any:
    """Replace aliases by real names, and read the files into `uploads`."""
    # Where nothing is declared, only a view that reads no JSON can be taken to mean a file.
    guessed = not body.certain and not body.json_type and len(path) > 1 and is_upload(value)
    if (shape.is_file or guessed) and MULTIPART in body.media_types and value not in (None, ""):
        uploads.append(upload_from(value, path))
        return uploads[-1]
    if shape.flat.get("format") == "byte" and is_upload(value):
        return b64encode(upload_from(value, path).content).decode()
    if not shape.flat and body.json_type:
        return value
    if isinstance(value, list):
        return [_for_view(item, shape.items, (*path, at), body, uploads) for at, item in enumerate(value)]
    if isinstance(value, dict):
        named = ((shape.names.get(key) or key, key, item) for key, item in value.items())
        return {
            name: _for_view(item, shape.fields.get(name, shape.extras), (*path, key), body, uploads)
            for name, key, item in named
        }
    return value


def _fields(name: str, value: Any, shape: Shape, dot: str = ".") -> Iterator[Field]:
    """Yield a form's fields as DRF names them: `address.city`, `lines[0]sku`, or one name for a list."""
    if shape.flat.get(JSON):
        yield name, to_json(value).decode()
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(f"{name}{dot}{key}", item, shape.fields.get(key, shape.extras))
    elif isinstance(value, list):
        for at, item in enumerate(value):
            yield from _fields(
                f"{name}[{at}]" if isinstance(item, dict | list) else name, item, shape.items, ""
            )
    elif value is not None:
        yield name, value if isinstance(value, Upload) else as_text(value)
    elif "null" in shape.types:
        yield name, ""


def _omissions(value: dict[str, Any], body: Body) -> Iterator[Field]:
    """Keep a form from meaning something other than the same JSON would."""
    for name, shape in body.shape.fields.items():
        if shape.flag("readOnly"):
            continue
        if body.whole and name not in value and shape.types == {"boolean"}:
            # DRF takes a boolean that a form lacks for false, and one that is blank for not given.
            yield name, ""
        elif body.partial and value.get(name) == [] and not shape.flat.get(JSON):
            advice = " Empty it in a call that has no file." if body.json_type else ""
            raise Refusal(400, f"This call goes as a form, which cannot say that “{name}” is empty.{advice}")


def _multipart(fields: list[Field], parts: Parts) -> Parts:
    boundary = token_hex(16)
    chunks = []
    for name, value in fields:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{_quoted(name)}"'
        if isinstance(value, Upload):
            head += f"; {_filename(value)}\r\nContent-Type: {value.content_type}"
        content = value.content if isinstance(value, Upload) else value.encode()
        chunks += [head.encode(), b"\r\n\r\n", content, b"\r\n"]
    chunks.append(f"--{boundary}--\r\n".encode())
    return replace(parts, body=b"".join(chunks), content_type=f"{MULTIPART}; boundary={boundary}")


def _raw(value: Any, body: Body, parts: Parts) -> Parts:
    media_type = body.writer.media_type if body.writer else next(iter(body.media_types), "*/*")
    if body.shape.is_file or is_upload(value):
        upload = upload_from(value, ("body",))
        media_type = upload.content_type if "*" in media_type else media_type
        disposition = f"attachment; {_filename(upload)}"
        return replace(parts, body=upload.content, content_type=media_type, disposition=disposition)
    if not isinstance(value, str):
        raise Refusal(400, f"“body” must be a string of {media_type}, which is all that this tool reads.")
    return replace(parts, body=value.encode(), content_type="text/plain" if "*" in media_type else media_type)


def _quoted(name: str) -> str:
    """Escape a field's name as a browser does, so that it cannot end the header."""
    return name.replace("\r", "%0D").replace("\n", "%0A").replace('"', "%22")


def _filename(upload: Upload) -> str:
    return f"filename*=utf-8''{quote(upload.name, safe='')}"


def without_large_files(value: Any) -> Any:
    """Return input for a row or an event, without base64 that may run to megabytes."""
    if is_upload(value) and isinstance(data := value.get("base64"), str):
        return {**value, "base64": HIDDEN} if len(data) > MAX_SHOWN_BASE64_CHARS else value
    if isinstance(value, Mapping):
        return {name: without_large_files(item) for name, item in value.items()}
    return [without_large_files(item) for item in value] if isinstance(value, list) else value


def is_upload(value: Any) -> bool:
    """Say whether a value is unmistakably a file, for a body that has no schema to say so."""
    if not isinstance(value, dict):
        return False
    return (
        "name" in value and value.keys() <= FILE_FIELDS.keys() and len(value.keys() & {"text", "base64"}) == 1
    )


def upload_from(value: Any, path: Path) -> Upload:
    """Read the object that the schema describes, or its JSON text, a `data:` URL, or bare base64."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            value = decoded(value, len(path))
    if isinstance(value, str):
        url = _DATA_URL.fullmatch(value)
        if url and not url[2]:
            return _upload(None, url[1], unquote_to_bytes(url[3]))
        value = {"content_type": url[1], "base64": url[3]} if url else {"base64": value}
    if not isinstance(value, dict):
        raise _malformed(path)
    value = {key: item for key, item in value.items() if item is not None}
    if strays := [key for key in value if key not in FILE_FIELDS]:
        raise unknown("key", path, strays, FILE_FIELDS)
    if len(value.keys() & {"text", "base64"}) != 1 or not all(
        isinstance(item, str) for item in value.values()
    ):
        raise _malformed(path)
    try:
        content = value["text"].encode() if "text" in value else _from_base64(value["base64"])
    except (binascii.Error, ValueError):
        raise _malformed(path, "is not valid base64") from None
    return _upload(value.get("name"), value.get("content_type", ""), content)


def _from_base64(text: str) -> bytes:
    text = text.replace("\n", "").replace("\r", "").strip()
    return b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)


def _upload(name: str | None, content_type: str, content: bytes) -> Upload:
    given = _MEDIA_TYPE.match(content_type)
    kind = given[0] if given else mimetypes.guess_type(name or "")[0] or "application/octet-stream"
    return Upload(name or f"upload{mimetypes.guess_extension(kind) or ''}", kind, content)


def _malformed(path: Path, fault: str = "is not a file") -> Refusal:
    forms = '{"name": "notes.txt", "text": "…"} or {"name": "photo.png", "base64": "…"}'
    return Refusal(400, f"{dotted(path)} {fault}. Send a file as {forms}.")


def unknown(kind: str, path: Path, keys: Sequence[str], known: Iterable[str]) -> Refusal:
    """Make the refusal for unknown keys, which names the near matches and the known ones."""
    known = list(known)
    where = f" in {dotted(path)}" if path else ""
    found = [f"Unknown {kind} “{key[:200]}”{where}.{did_you_mean(key, known)}" for key in keys[:MAX_NAMED]]
    choices = f"It takes: {listing(known, 40)}." if known else "It takes none."
    return Refusal(400, f"{' '.join(found)} {choices}")


def given_twice(path: Path, alias: str) -> Refusal:
    return Refusal(400, f"{dotted((*path, alias))} is given twice, under two spellings. Send “{alias}” only.")


class _Encoder(DjangoJSONEncoder):
    def default(self, o: Any) -> Any:
        return dict(o) if isinstance(o, Mapping) else super().default(o)


_encode = _Encoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def to_json(value: Any) -> bytes:
    return _encode(value).encode()


class AttachedBase64(str):
    """The content of an attachment. It has passed its own limit, so it does not count toward an input's."""


def _attached_in(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        return set().union(*map(_attached_in, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, AttachedBase64) else set()


def bounded(value: Any, depth: int = 0, *, is_stored: bool = False) -> Any:
    """Copy a value into JSON's own types, or refuse it if it is too large or too deep.

    `depth` is how many levels down in the input it lies. A stored input's size was checked when it came.
    """
    try:
        data = to_json(value)
    except RecursionError:
        raise _too_deep() from None
    except UnicodeEncodeError:
        raise Refusal(400, "The input holds half of a surrogate pair, which is not valid Unicode.") from None
    except (TypeError, ValueError) as error:
        raise Refusal(400, f"The input is not JSON: {error}.") from None
    limit = conf.MAX_INPUT_BYTES
    if len(data) > limit and not is_stored and len(data) - sum(map(len, _attached_in(value))) > limit:
        raise Refusal(
            413, f"The input is {len(data):,} bytes, and the limit is {limit:,}. Send less at a time."
        )
    if not is_stored:
        check_value_count(data)
    room = conf.MAX_INPUT_DEPTH - depth
    if data.count(b"{") + data.count(b"[") > room and is_deeper(value, room):
        raise _too_deep()
    return json.loads(data)


def check_value_count(data: bytes) -> None:
    """Refuse JSON that holds too many values, without parsing it. Each costs far more than its bytes."""
    limit = conf.MAX_INPUT_VALUES
    if sum(map(data.count, b",[{")) >= limit and any(islice(_JSON_VALUE.finditer(data), limit, None)):
        raise Refusal(413, f"The input has more than the limit of {limit:,} values. Send less at a time.")


def decoded(text: str, depth: int) -> Any:
    """Parse JSON text within the bounds of an input. Raise `ValueError` if it is not JSON."""
    try:
        check_value_count(text.encode(errors="replace"))
        return bounded(json.loads(text), depth)
    except RecursionError:
        raise _too_deep() from None


def as_object(value: Any, label: str) -> dict[str, Any]:
    """Read an object that is given as one, as JSON text, or as any empty value."""
    if isinstance(value, str) and value.strip():
        try:
            value = decoded(value, 1)
        except ValueError as error:
            raise not_json(label, error) from None
    elif isinstance(value, str):
        return {}
    if isinstance(value, dict):
        return value
    if value is None or value == []:
        return {}
    raise Refusal(400, f"{label} must be a JSON object, not a value of type {JSON_TYPES[type(value)]}.")


def not_json(label: str, error: ValueError) -> Refusal:
    return Refusal(400, f"{label} must be a JSON object, but is text that is not valid JSON: {error}.")


def converted(value: Any, shape: Shape, depth: int, *, exact: bool = False) -> Any:
    """Convert a value to a type that the shape allows. If there is none, leave it for the view to judge.

    `exact` is for a value that the project's own code reads, to which "007" or "yes" may mean something else.
    """
    types = shape.types
    if JSON_TYPES[type(value)] in types:
        return value
    if isinstance(value, str):
        read = _from_text(value, types, depth)
        is_respelled = isinstance(read, int) and as_text(read) != value.strip().lower().removesuffix(".0")
        return value if exact and is_respelled else read
    if isinstance(value, float) and value.is_integer() and "integer" in types:
        return int(value)
    if isinstance(value, int | float) and value in (0, 1) and "boolean" in types:
        return bool(value)
    return value


def as_text(value: Any) -> str:
    """Write a number, a boolean or a string as in a URL or a form."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _from_text(text: str, types: frozenset[str], depth: int) -> Any:
    word = text.strip()
    if len(word) <= MAX_NUMBER_CHARS:
        if "integer" in types:
            with suppress(ValueError):
                return int(word if "number" in types else re.sub(r"\.0*$", "", word))
        if "number" in types:
            with suppress(ValueError):
                # A decimal field keeps more digits than a float has.
                is_exact = math.isfinite(number := float(word)) and Decimal(repr(number)) == Decimal(word)
                return number if is_exact else text
        if "boolean" in types and word.lower() in BooleanField.TRUE_VALUES | BooleanField.FALSE_VALUES:
            return word.lower() in BooleanField.TRUE_VALUES
    if word.startswith(("{", "[", "null")):
        with suppress(ValueError):
            value = decoded(word, depth)
            return value if JSON_TYPES[type(value)] in types else text
    return text


def _too_deep() -> Refusal:
    return Refusal(400, f"The input is nested more than {conf.MAX_INPUT_DEPTH} levels deep. Flatten it.")
