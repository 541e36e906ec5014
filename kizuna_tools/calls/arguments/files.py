"""A file, as JSON carries it."""

import binascii
import mimetypes
import re
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote_to_bytes

from kizuna_tools.calls.arguments import keys
from kizuna_tools.calls.arguments.keys import Path
from kizuna_tools.calls.arguments.values import decoded
from kizuna_tools.catalog.schemas.rendering import FILE_FIELDS
from kizuna_tools.values.problems import Refusal

_DATA_URL = re.compile(r"data:([^;,]*)[^,]*?(;base64)?,(.*)", re.DOTALL)
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


@dataclass(frozen=True)
class Upload:
    name: str
    content_type: str
    content: bytes


def is_upload(value: Any) -> bool:
    """Whether a value is unmistakably a file, for a body that has no schema to say so."""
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
        raise keys.unknown("key", path, strays, FILE_FIELDS)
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
    return Refusal(400, f"{keys.dotted(path)} {fault}. Send a file as {forms}.")
