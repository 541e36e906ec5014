"""Ask for approval in the client's own prompt, and read the answer from the retry that follows."""

import json
from dataclasses import dataclass
from typing import Any

from django.core import signing
from django.utils.translation import gettext as _

from kizuna_tools.conf import conf
from kizuna_tools.mcp.protocol import errors, replies
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Answer, Presentation, Result

# A prompt that is longer is not read, and one that is cut would hide part of what it approves.
MAX_QUESTION_CHARS = 8000

_KEY = "approval"
_ANSWERS = {"accept": Answer(approved=True), "decline": Answer(approved=False)}


@dataclass(frozen=True)
class Retry:
    """A call that comes back from the person."""

    record_id: str
    answer: Answer
    dismissed: bool
    """They closed the question without answering, so asking again would only loop."""


def ask(message: Message, result: Result, user: Any) -> bytes | None:
    """None if this call has to go to the approval page."""
    if conf.MCP_FORCE_APPROVAL_PAGE or result.shown.needs_approver or not message.can_show_form:
        return None
    text = _question(result.shown)
    if len(text) > MAX_QUESTION_CHARS:
        return None
    # The form has no fields, so the client's own Accept and Decline are the answer.
    form = {"message": text, "requestedSchema": {"type": "object", "properties": {}}}
    question = {
        "resultType": "input_required",
        "inputRequests": {_KEY: {"method": "elicitation/create", "params": form}},
        "requestState": signing.dumps(result.record_id, salt=_binding(message, user)),
    }
    return replies.reply(message, question)


def retry_in(message: Message, user: Any) -> Retry | None:
    """None for a new call. Only the state that `ask` signed makes an answer count."""
    state = message.params.get("requestState") if message.is_modern else None
    if state is None:
        return None
    try:
        record_id = signing.loads(state, salt=_binding(message, user))
    except signing.BadSignature:
        raise errors.invalid_params(
            "This requestState was not issued to this person for this call."
        ) from None
    action = (message.params.get("inputResponses") or {}).get(_KEY, {}).get("action")
    # The setting also stops a question that was put before it was switched on.
    answer = None if conf.MCP_FORCE_APPROVAL_PAGE else _ANSWERS.get(str(action))
    return Retry(record_id, answer or Answer(), dismissed=action == "cancel")


def _binding(message: Message, user: Any) -> str:
    call = [str(getattr(user, "pk", None)), message.params["name"], message.params.get("arguments") or {}]
    return f"kizuna_tools.mcp.state:{json.dumps(call, sort_keys=True)}"


def _question(shown: Presentation) -> str:
    changes = [
        f"{change.label}: {change.value}"
        if change.old in (None, change.value)
        else f"{change.label}: {change.old} → {change.value}"
        for change in (shown.preview.fields if shown.preview else ())
    ]
    input = [_("Input: %(json)s") % {"json": replies.encode(shown.input).decode()}] if shown.input else []
    paragraphs = ([shown.confirm], changes, input)
    return "\n\n".join("\n".join(map(_one_line, lines)) for lines in paragraphs if lines)


def _one_line(text: str) -> str:
    """The model wrote the values, and must not be able to forge a line or reorder one."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)
