"""A call's result as MCP carries it: content for the model, and `{status, body}` for programs."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from kizuna_tools.mcp.protocol import replies
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Result, State

# The model reads these. Calling again is this door's one way to hear how a call ended.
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
_OLD_NEWS = "That is how this same call ended when it was made earlier. Nothing ran just now."
_TOO_LARGE = {"omitted": "The body is too large for a reply that follows progress. See the text content."}

_FILE = {"contentType", "filename", "size", "base64"}


def output_schema(body: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """A client fails a call whose output misses this, even a write that is done. So it only describes."""
    if body is None:
        return None
    parts = {"status": {"type": ["integer", "null"]}, "body": {"anyOf": [body, {}]}}
    return {"type": "object", "properties": parts, "required": ["status", "body"]}


def reply(
    message: Message,
    result: Result,
    *,
    page: str | None = None,
    is_old_news: bool = False,
    limit: int | None = None,
) -> bytes:
    """`page` is the address at which a waiting call can be answered."""
    text = result.content if result.state.is_settled else _next_step(result, page)
    body = result.body
    if result.status is None:
        # No view has answered. Some clients show the model only this part, so it has to say why.
        body = {"state": result.state.value, "detail": text, "recordId": result.record_id}
        body |= {"approvalUrl": page} if page else {}
    texts = [{"type": "text", "text": each} for each in ([text, _OLD_NEWS] if is_old_news else [text])]
    whole = _reply(message, result, [*texts, *_attachments(body)], body)
    return whole if limit is None or len(whole) <= limit else _reply(message, result, texts, _TOO_LARGE)


def _reply(message: Message, result: Result, content: list[dict[str, Any]], body: Any) -> bytes:
    structured = replies.encode({"status": result.status, "body": body})
    if not replies.is_readable(structured):
        structured = replies.encode({"status": result.status, "body": replies.encode(body).decode()})
    shell = {"content": content, "isError": result.is_error}
    return replies.reply(message, shell, structuredContent=structured)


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


def _attachments(body: Any) -> list[dict[str, Any]]:
    """A file in the form in which a client can show it to a model."""
    if not (isinstance(body, dict) and body.keys() == _FILE and isinstance(body["base64"], str)):
        return []
    media_type = str(body["contentType"] or "application/octet-stream")
    kind = media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return [{"type": kind, "mimeType": media_type, "data": body["base64"]}]
    uri = f"attachment:///{quote(str(body['filename'] or 'file'), safe='', errors='replace')}"
    return [{"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": body["base64"]}}]
