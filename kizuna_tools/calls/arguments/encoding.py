"""A cleaned body, written the way one of the view's parsers reads it."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from secrets import token_hex
from typing import Any
from urllib.parse import quote, urlencode

from kizuna_tools.calls.arguments.files import Upload, is_upload, upload_from
from kizuna_tools.calls.arguments.keys import Path
from kizuna_tools.calls.arguments.values import as_text, to_json
from kizuna_tools.catalog.schemas.bodies import FORM, MULTIPART, Body
from kizuna_tools.catalog.schemas.formats import written
from kizuna_tools.catalog.schemas.shapes import JSON, Shape
from kizuna_tools.targets.routes import Parts
from kizuna_tools.values.problems import Refusal

Field = tuple[str, str | Upload]


def encode_body(value: Any, body: Body, parts: Parts) -> Parts:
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


def _for_view(value: Any, shape: Shape, path: Path, body: Body, uploads: list[Upload]) -> Any:
    """The value with real names in place of aliases, and with its files read."""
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
    """DRF's notation for HTML forms: `address.city`, `lines[0]sku`, and a repeated name for a plain list."""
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
    """As a browser writes a field's name, so that it cannot end the header."""
    return name.replace("\r", "%0D").replace("\n", "%0A").replace('"', "%22")


def _filename(upload: Upload) -> str:
    return f"filename*=utf-8''{quote(upload.name, safe='')}"
