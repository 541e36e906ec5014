"""A call's result as MCP carries it: what the model may read, as text and again as `{status, body}`."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from kizuna_tools.calls.content import File, file_in
from kizuna_tools.catalog.hidden import HiddenFields, hidden_fields
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.mcp.protocol import replies
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Result, State

# The model reads these. Calling again is an MCP client's one way to hear how a call ended.
_AGAIN = "call this tool again with exactly the same input to get the result. That will not run it twice."
_RUNNING = "Running in the background.{progress} Wait a little, then " + _AGAIN
_ASKER = (
    "Nothing has run yet: this call needs approval. Ask the person to open {url} and answer. Then " + _AGAIN
)
_APPROVER = (
    "Nothing has run yet: someone other than the person who asked has to approve this call, at {url}\n"
    "Tell the person. Once it is answered, " + _AGAIN
)
_NO_PAGE = (
    "Nothing has run: this call needs approval, it cannot be given in this client, and the site has no "
    "approval page. Tell the person. The site’s developer can add the page with "
    'include("kizuna_tools.urls"). If it is approved some other way, ' + _AGAIN
)
_STALE = (
    "Approved, but nothing has run: the tool did not accept these credentials. "
    "Ask the person to sign in again, then " + _AGAIN
)
_REPEAT = "That is how this same call ended when it was made earlier. Nothing ran just now."
_NOT_ATTACHED = "The file is too large for a reply that follows progress, so it is not attached."

# Codex shows its model no picture of a result that also has `structuredContent`.
_DROPS_PICTURES = "codex-mcp-client/"

_RICH = {"type": "object", "properties": {"content": {}}}
_SECRET = {"description": "A secret. Its value is given as [hidden]."}
_BESIDE_CONTENT = {"editedInput", "note", "headers", "undeclared", "fieldsNotFound", "truncated"}


def output_schema(tool: Tool, body: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """A client fails a call whose output misses this, even a write that is done. So it only describes."""
    if body is None:
        return None
    body = _RICH if tool.options.present else _as_sent(body, hidden_fields(tool.options), ())
    shared = {"$defs": body["$defs"]} if "$defs" in body else {}
    own = {key: value for key, value in body.items() if key not in shared}
    parts = {"status": {"type": ["integer", "null"]}, "body": {"anyOf": [own, {}]}}
    return {"type": "object", "properties": parts, "required": ["status", "body"], **shared}


def _as_sent(schema: Any, hidden: HiddenFields, path: tuple[str, ...]) -> Any:
    """Without hidden fields, and with none required, since `fields` or a cut may leave any out."""
    if isinstance(schema, list):
        return [_as_sent(each, hidden, path) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    sent = {key: value for key, value in schema.items() if key != "required"}
    for key in sent.keys() & {"items", "additionalProperties", "anyOf", "oneOf", "allOf"}:
        sent[key] = _as_sent(sent[key], hidden, path)
    if "$defs" in sent:
        sent["$defs"] = {name: _as_sent(each, hidden, ()) for name, each in sent["$defs"].items()}
    if "properties" in sent:
        sent["properties"] = {
            name: _SECRET
            if _is_masked(each, hidden, (*path, name))
            else _as_sent(each, hidden, (*path, name))
            for name, each in sent["properties"].items()
            if not hidden.removes((*path, name))
        }
    return sent


def _is_masked(schema: Any, hidden: HiddenFields, path: tuple[str, ...]) -> bool:
    return hidden.masks(path) and "boolean" not in schema.get("type", ())


def reply(
    message: Message,
    result: Result,
    *,
    page: str | None = None,
    is_repeat: bool = False,
    limit: int | None = None,
    user_agent: str = "",
) -> bytes:
    """`page` is the address at which a waiting call can be answered."""
    text = result.content if result.state.is_settled else _next_step(result, page)
    structured = _structured(result, text, page)
    notes = [_REPEAT] if is_repeat else []
    file = file_in(result)
    if file and limit is not None and len(file.base64) + 3 * len(text) > limit:
        file, notes = None, [*notes, _NOT_ATTACHED]
    if notes:
        structured = b'%b,"notice":%b}' % (structured[:-1], replies.encode(" ".join(notes)))
    blocks = [*map(replies.text_block, (text, *notes)), *([replies.encode(_block(file))] if file else [])]
    is_dropped = file and file.is_picture and user_agent.startswith(_DROPS_PICTURES)
    return replies.call_result(message, blocks, None if is_dropped else structured, is_error=result.is_error)


def _structured(result: Result, text: str, page: str | None) -> bytes:
    """Some clients give the model this in place of the text, so it is made from the text and says no more."""
    if result.status is None:
        body = {"state": result.state.value, "detail": text, "recordId": result.record_id}
        return replies.encode({"status": None, "body": body | ({"approvalUrl": page} if page else {})})
    encoded = text.encode(errors="replace").strip()
    start = f'{{"status":{result.status},"body":'
    if result._is_json and text.startswith(start) and replies.is_shallow(encoded):
        return encoded
    match data := replies.parsed(encoded):
        case {"status": result.status, "body": _}:
            # An event of a stream is one line, and JSON means the same without its line breaks.
            return encoded.replace(b"\n", b"").replace(b"\r", b"")
        case {"status": result.status, "truncated": _}:
            whole = {**data, "body": None}
        case {"content": content, **beside} if beside and beside.keys() <= _BESIDE_CONTENT:
            whole = {"status": result.status, "body": {"content": content}, **beside}
        case None if text.startswith(start):
            whole = {"status": result.status, "body": text}  # too deep for a client to parse
        case _:
            content = data if isinstance(data, dict | list) else text
            whole = {"status": result.status, "body": {"content": content}}
    return replies.encode(whole)


def _next_step(result: Result, page: str | None) -> str:
    if result.state is State.RUNNING:
        return _RUNNING.format(progress=_progress(result))
    if result.state is State.APPROVED:
        return _STALE
    if page is None:
        return _NO_PAGE
    return (_APPROVER if result.shown.needs_approver else _ASKER).format(url=page)


def _progress(result: Result) -> str:
    if (progress := result.shown.progress) is None:
        return ""
    percent = "" if progress.fraction is None else f"{progress.fraction:.0%}"
    return f" Progress: {' '.join(filter(None, (percent, progress.message))).rstrip('.')}."


def _block(file: File) -> dict[str, Any]:
    """Clients hand an image block straight to their model, so any other picture goes as a resource."""
    if file.is_picture or file.media_type.startswith("audio/"):
        kind = "image" if file.is_picture else "audio"
        return {"type": kind, "mimeType": file.media_type, "data": file.base64}
    uri = f"attachment:///{quote(str(file.filename or 'file'), safe='', errors='replace')}"
    resource = {"uri": uri, "mimeType": file.media_type, "blob": file.base64}
    # Of all other files, models read only PDF.
    audience = {} if file.media_type == "application/pdf" else {"annotations": {"audience": ["user"]}}
    return {"type": "resource", "resource": resource, **audience}
