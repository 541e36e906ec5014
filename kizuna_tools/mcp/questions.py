"""Ask for approval in the client's own prompt, and read the answer from the retry that follows."""

import json
from dataclasses import dataclass
from typing import Any

from django.core import signing
from django.utils.translation import gettext as _

from kizuna_tools.calls import scopes
from kizuna_tools.conf import conf
from kizuna_tools.mcp.protocol import errors, replies
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Answer, Presentation, Result
from kizuna_tools.values.previews import Change, Preview

# A prompt that is longer is not read, and one that is cut would hide part of what it approves.
MAX_QUESTION_CHARS = 8000

_KEY = "approval"


@dataclass(frozen=True)
class Retry:
    """A call that comes back from the person."""

    record_id: str
    answer: Answer
    is_final: bool
    """They closed the question, or were offered the page, so asking again would only loop."""


def in_form(message: Message, result: Result, request: Any, *, changed: bool) -> bytes | None:
    """None if this call has to go to the approval page."""
    if conf.MCP_FORCE_APPROVAL_PAGE or not (message.can_show_form and scopes.may_write(request)):
        return None
    text = _question(result.shown)
    if changed:
        text = f"{_('This call has changed since it was shown, so nothing ran. Look at it again.')}\n\n{text}"
    if len(text) > MAX_QUESTION_CHARS:
        return None
    # The form has no fields, so the client's own Accept and Decline are the answer.
    form = {"message": text, "requestedSchema": {"type": "object", "properties": {}}}
    return _ask(message, request.user, form, {"call": result.record_id, "version": result.shown.version})


def on_page(message: Message, result: Result, page: str, request: Any) -> bytes | None:
    """Have the client offer to open the approval page. None if it cannot."""
    if not message.can_open_page:
        return None
    invitation = _("Nothing has run yet. Open this page to approve or decline.")
    text = f"{_one_line(result.shown.confirm[:500])}\n\n{invitation}"
    offer = {"mode": "url", "url": page, "message": text}
    return _ask(message, request.user, offer, {"call": result.record_id, "page": True})


def retry_in(message: Message, request: Any) -> Retry | None:
    """None for a new call. Only the state that was signed for a form makes an answer count."""
    signed = message.params.get("requestState") if message.is_modern else None
    if signed is None:
        return None
    try:
        state = signing.loads(signed, salt=_binding(message, request.user))
    except signing.BadSignature:
        raise errors.invalid_params(
            "This requestState was not issued to this person for this call."
        ) from None
    if isinstance(state, str):  # as 0.1.0 signed it
        state = {"call": state}
    action = (message.params.get("inputResponses") or {}).get(_KEY, {}).get("action")
    # To accept a page is only to open it. The setting also stops a form from before it was switched on.
    counts = action in ("accept", "decline") and not (state.get("page") or conf.MCP_FORCE_APPROVAL_PAGE)
    answer = Answer(approved=action == "accept", version=state.get("version")) if counts else Answer()
    return Retry(state["call"], answer, is_final=action == "cancel" or bool(state.get("page")))


def _ask(message: Message, user: Any, params: dict[str, Any], state: dict[str, Any]) -> bytes:
    question = {
        "resultType": "input_required",
        "inputRequests": {_KEY: {"method": "elicitation/create", "params": params}},
        "requestState": signing.dumps(state, salt=_binding(message, user)),
    }
    return replies.reply(message, question)


def _binding(message: Message, user: Any) -> str:
    call = [str(getattr(user, "pk", None)), message.params["name"], message.params.get("arguments") or {}]
    return f"kizuna_tools.mcp.state:{json.dumps(call, sort_keys=True)}"


def _question(shown: Presentation) -> str:
    preview = shown.preview or Preview()
    changes, details = list(map(_line, preview.fields)), list(map(_line, preview.details))
    input = [_("Input: %(json)s") % {"json": replies.encode(shown.input).decode()}] if shown.input else []
    paragraphs = ([shown.confirm], changes, details and [f"{_('It now holds')}:", *details], input)
    return "\n\n".join("\n".join(map(_one_line, lines)) for lines in paragraphs if lines)


def _line(change: Change) -> str:
    value = change.value if change.old in (None, change.value) else f"{change.old} → {change.value}"
    return f"{change.label}: {value}" if change.label else value


def _one_line(text: str) -> str:
    """The model wrote the values, and must not be able to forge a line or reorder one."""
    spaced = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{NARROW NO-BREAK SPACE}", " ")
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in spaced)
