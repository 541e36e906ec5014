"""Answer `tools/call`: make the call or take the person's answer to it, then say where it stands."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from django.core import signing
from django.urls import NoReverseMatch, reverse
from django.utils.translation import gettext as _

from kizuna_tools.calls import approvals, builtin, permissions, repeats, running
from kizuna_tools.calls.output.file_bodies import File, file_in
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.conf import conf
from kizuna_tools.events import Emit
from kizuna_tools.mcp import protocol, scopes
from kizuna_tools.mcp.protocol import RPCMessage
from kizuna_tools.mcp.ui.results import meta_for
from kizuna_tools.types import Answer, Call, Change, Presentation, Preview, Refusal, Result, State

# A prompt that is longer is not read, and one that is cut would hide part of what it approves.
MAX_QUESTION_CHARS = 8000

_KEY = "approval"
# No question has this version, so it cannot count as the yes to a call that has just been asked again.
RESUME = Answer(approved=True, version="resume")

# The model reads these. Calling again is an MCP client's one way to hear how a call ended.
_AGAIN = "call this tool again with exactly the same input to get the result. That will not run it twice."
_RUNNING = "Running in the background.{progress} Wait a little, then " + _AGAIN
_PAUSED = "Paused: this tool has been switched off for now. Tell the person. Later, " + _AGAIN
_ASKER = "{so_far}: this call needs approval. Ask the person to open {url} and answer. Then " + _AGAIN
_APPROVER = (
    "{so_far}: someone other than the person who asked has to approve this call, at {url}\n"
    "Tell the person. Once it is answered, " + _AGAIN
)
_NO_PAGE = (
    "{so_far}: this call needs approval, it cannot be given in this client, and the site has no "
    "approval page. Tell the person. They can ask again from a client that supports elicitation, or the "
    "site’s developer can add the page with "
    'include("kizuna_tools.urls"). If it is approved some other way, ' + _AGAIN
)
_STALE = (
    "{so_far}: this call is approved, but the tool did not accept these credentials. "
    "Ask the person to sign in again, then " + _AGAIN
)
_REPEAT = "That is how this same call ended when it was made earlier. Nothing ran just now."
_NOT_ATTACHED = "The file is too large for a reply that follows progress, so it is not attached."

# Codex shows its model no picture of a result that also has `structuredContent`.
_DROPS_PICTURES = "codex-mcp-client/"
_BESIDE_CONTENT = {"editedInput", "note", "headers", "undeclared", "fieldsNotFound", "truncated"}


@dataclass(frozen=True)
class Retry:
    """A call that the client sends again, with what the person did about its question."""

    id: str
    """The id of the call's row, or of the batch."""
    answer: Answer
    is_final: bool
    """They closed the question, or were offered the page, so asking again would only loop."""
    versions: Mapping[str, str]
    """For a batch: the version of each call that the question showed, by its row."""


@dataclass(frozen=True)
class Question:
    """What the person is asked about a call that waits."""

    title: str
    """For an invitation to open the approval page."""
    text: str
    """For a form: all that a yes covers."""
    covers: dict[str, Any]
    """The versions that a yes is to, for the signed state."""


class Exchange:
    """One `tools/call` and its reply. Making it raises `ProtocolError` for a state that was tampered with."""

    page_names = ("kizuna_tools:approval", "admin:kizuna_tools_approval_change")
    """The URL names of the approval page, and of the page in admin."""
    can_be_cancelled = False
    """Whether closing the response stops the work. If so, a slow reply is always a stream."""

    def __init__(
        self, message: RPCMessage, tools: BoundToolset, call: Call, built_in: builtin.BuiltIn | None
    ) -> None:
        """`call` and `built_in` are what `builtin.resolve` makes of the message."""
        self.message, self.tools, self.call, self._built_in = message, tools, call, built_in
        self.retry = _retry_in(message, tools.request)
        self.is_repeat = False
        """Whether the outcome is of a call that ended before this request came."""
        self.has_changed = False

    def perform(self, emit: Emit | None = None) -> Result:
        result = self._answer(self.retry.id, self.retry.answer, emit) if self.retry else self._call(emit)
        if result.state is State.APPROVED:
            # It has its yes, and lacks only the fresh credentials that this request brings.
            result = self._answer(result.record_id, RESUME, emit)
        return result

    def reply(self, result: Result, *, limit: int | None = None) -> bytes:
        """Write the result, or a question if it needs approval. The client can take `limit` bytes at most."""
        if result.state is not State.NEEDS_APPROVAL or result.shown.paused:
            agent = self.tools.request.META.get("HTTP_USER_AGENT", "")
            meta = self._meta_for_page(result) if self.message.shows_apps else None
            return _result_reply(
                self.message, result, is_repeat=self.is_repeat, limit=limit, user_agent=agent, meta=meta
            )
        request = self.tools.request
        page, in_admin = (_address(request, name, _id_of(result)) for name in self.page_names)
        if getattr(request.user, "is_staff", False):
            page = page or in_admin
        may_ask = not (result.shown.needs_approver or (self.retry and self.retry.is_final))
        question = self._ask(result, page) if may_ask else None
        return question or _result_reply(self.message, result, page=page or in_admin, needs_staff=not page)

    def question(self, result: Result) -> Question:
        text = "\n\n".join(map("\n".join, paragraphs_of(result.shown)))
        if self.has_changed:
            changed = _("This call has changed since it was shown, so nothing ran. Look at it again.")
            text = f"{changed}\n\n{text}"
        return Question(result.shown.confirm, text, {"version": result.shown.version})

    def missing_scopes(self, result: Result) -> list[str]:
        """Return the scopes with which a call that was refused with a 403 would be let in."""
        return scopes.missing_for_call(self.tools, result.call, is_answer=bool(self.retry))

    def _meta_for_page(self, result: Result) -> dict[str, Any] | None:
        return meta_for(result, self._built_in or self.tools.get(self.call.name), self.tools)

    def _ask(self, result: Result, page: str | None) -> bytes | None:
        """Have the client ask the person, or offer them the page. Return None if it can do neither."""
        message, request, question = self.message, self.tools.request, self.question(result)
        may_use_form = message.can_show_form and permissions.may_write(request)
        params: dict[str, Any]
        if may_use_form and len(question.text) <= MAX_QUESTION_CHARS and not conf.MCP_FORCE_APPROVAL_PAGE:
            # The form has no fields, so the client's own Accept and Decline are the answer.
            params = {"message": question.text, "requestedSchema": {"type": "object", "properties": {}}}
            state = question.covers
        elif page and message.can_open_page:
            invitation = _("Nothing has run yet. Open this page to approve or decline.")
            text = f"{one_line(question.title[:500])}\n\n{invitation}"
            params, state = {"mode": "url", "url": page, "message": text}, {"page": True}
        else:
            return None
        asking = {
            "resultType": "input_required",
            "inputRequests": {_KEY: {"method": "elicitation/create", "params": params}},
            "requestState": signing.dumps(
                {"call": _id_of(result), **state}, salt=_salt(message, request.user)
            ),
        }
        return protocol.reply(message, asking)

    def _call(self, emit: Emit | None) -> Result:
        if self._built_in:
            context = builtin.Context(self.tools, emit, self.tools.hung_up.is_set)
            return self._built_in.perform(self.call, context)
        result = self.tools.perform(self.call, emit)
        if result.state.is_settled and result.record_id:
            self.is_repeat = result.call.id != self.call.id
            if not self.is_repeat and (tool := self.tools.get(self.call.name)) and tool.options.background:
                # It could not be queued, and the client is being told so now.
                repeats.handed_over(result.record_id)
        return result

    def _answer(self, record_id: Any, answer: Answer, emit: Emit | None) -> Result:
        try:
            result = self.tools.answer(record_id, answer, emit)
        except approvals.Conflict as conflict:
            result = conflict.result
            self.is_repeat, self.has_changed = result.state.is_settled, conflict.is_stale
        except Refusal as refusal:
            return running.refused(self.call, None, refusal)
        if result.state.is_settled:
            repeats.handed_over(record_id)
        return result


# Asking the person


def _id_of(result: Result) -> str | None:
    return result.record_id or result.shown.batch_id


def _retry_in(message: RPCMessage, request: Any) -> Retry | None:
    """Read the person's answer, or return None for a new call. Only a form's signed state makes it count."""
    signed = message.params.get("requestState") if message.is_modern else None
    if signed is None:
        return None
    try:
        state = signing.loads(signed, salt=_salt(message, request.user))
    except signing.BadSignature:
        raise protocol.invalid_params(
            "This requestState was not issued to this person for this call."
        ) from None
    action = (message.params.get("inputResponses") or {}).get(_KEY, {}).get("action")
    # To accept a page is only to open it. The setting also stops a form from before it was switched on.
    counts = action in ("accept", "decline") and not (state.get("page") or conf.MCP_FORCE_APPROVAL_PAGE)
    answer = Answer(approved=action == "accept", version=state.get("version")) if counts else Answer()
    is_final = action == "cancel" or bool(state.get("page"))
    return Retry(state["call"], answer, is_final, state.get("versions", {}) if counts else {})


def _salt(message: RPCMessage, user: Any) -> str:
    """Return a salt that ties a signed state to one person and one call."""
    call = [str(getattr(user, "pk", None)), message.params["name"], message.params.get("arguments") or {}]
    return f"kizuna_tools.mcp.state:{json.dumps(call, sort_keys=True)}"


def paragraphs_of(shown: Presentation) -> list[list[str]]:
    """Write a call's question, its card and its input as paragraphs of lines."""
    preview = shown.preview or Preview()
    changes, details = list(map(_line, preview.fields)), list(map(_line, preview.details))
    input = [_("Input: %(json)s") % {"json": protocol.encode(shown.input).decode()}] if shown.input else []
    paragraphs = ([shown.confirm], changes, details and [f"{_('It now holds')}:", *details], input)
    return [list(map(one_line, lines)) for lines in paragraphs if lines]


def _line(change: Change) -> str:
    value = change.value if change.old in (None, change.value) else f"{change.old} → {change.value}"
    return f"{change.label}: {value}" if change.label else value


def one_line(text: str) -> str:
    """Escape what is not printable, so that the model's values cannot forge or reorder a line."""
    spaced = text.replace("\N{NO-BREAK SPACE}", " ").replace("\N{NARROW NO-BREAK SPACE}", " ")
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in spaced)


# The result


def _result_reply(
    message: RPCMessage,
    result: Result,
    *,
    page: str | None = None,
    needs_staff: bool = False,
    is_repeat: bool = False,
    limit: int | None = None,
    user_agent: str = "",
    meta: dict[str, Any] | None = None,
) -> bytes:
    """Write a call's result. `page` is the address at which a waiting call can be answered."""
    text = result.content if result.state.is_settled else _next_step(result, page, needs_staff)
    structured = _structured(result, text, page)
    notes = [_REPEAT] if is_repeat else []
    file = file_in(result)
    if file and limit is not None and len(file.base64) + 3 * len(text) > limit:
        file, notes = None, [*notes, _NOT_ATTACHED]
    if notes:
        structured["notice"] = " ".join(notes)
    blocks = [{"type": "text", "text": each} for each in (text, *notes)]
    if file:
        blocks.append(_file_block(file))
    members = {"content": blocks, "structuredContent": structured, "isError": result.is_error}
    if meta:
        members["_meta"] = meta
    if file and file.is_picture and user_agent.startswith(_DROPS_PICTURES):
        del members["structuredContent"]
    return protocol.call_reply(message, members)


def _structured(result: Result, text: str, page: str | None) -> dict[str, Any]:
    """Make `structuredContent` from the text alone, since some clients give it to the model in its place."""
    status = result.status
    if status is None:
        name = "batchId" if result.record_id is None and result.shown.batch_id else "recordId"
        body = {"state": result.state.value, "detail": text, name: _id_of(result)}
        return {"status": None, "body": body | ({"approvalUrl": page} if page else {})}
    start = f'{{"status":{status},"body":'
    if result._source and text == f"{start}{result._source[1]}}}" and protocol.is_shallow(text):
        return {"status": status, "body": result._source[0]}  # the usual case, with nothing hidden or cut
    data = protocol.parse_for_client(text)
    match data:
        case {"status": result.status, "body": _}:
            return dict(data)
        case {"status": result.status, "truncated": _}:
            return {**data, "body": None}
        case {"content": content, **beside} if beside and beside.keys() <= _BESIDE_CONTENT:
            return {"status": status, "body": {"content": content}} | {
                str(key): beside[key] for key in beside
            }
        case None if text.startswith(start):
            return {"status": status, "body": text}  # too deep for a client to parse
    return {"status": status, "body": {"content": data if isinstance(data, dict | list) else text}}


def _next_step(result: Result, page: str | None, needs_staff: bool) -> str:
    if result.shown.paused:
        return _PAUSED
    if result.state is State.RUNNING or result.shown.queued:
        return _RUNNING.format(progress=_progress(result))
    if result.state is State.APPROVED:
        step = _STALE
    elif page is None:
        step = _NO_PAGE
    else:
        step = _APPROVER if result.shown.needs_approver or needs_staff else _ASKER
    # Some calls of a batch may have run while others wait.
    text = step.format(url=page, so_far=(not result.record_id and result.content) or "Nothing has run yet")
    return f"{result.shown.message} {text}".lstrip()  # The message is the count of approvals, if any.


def _progress(result: Result) -> str:
    if (progress := result.shown.progress) is None:
        return ""
    percent = "" if progress.fraction is None else f"{progress.fraction:.0%}"
    return f" Progress: {' '.join(filter(None, (percent, progress.message))).rstrip('.')}."


def _file_block(file: File) -> dict[str, Any]:
    """Write a file as a block. A picture that models don't take goes as a resource, not as an image."""
    if file.is_picture or file.media_type.startswith("audio/"):
        kind = "image" if file.is_picture else "audio"
        return {"type": kind, "mimeType": file.media_type, "data": file.base64}
    uri = f"attachment:///{quote(str(file.filename or 'file'), safe='', errors='replace')}"
    resource = {"uri": uri, "mimeType": file.media_type, "blob": file.base64}
    # Of all other files, models read only PDF.
    audience = {} if file.media_type == "application/pdf" else {"annotations": {"audience": ["user"]}}
    return {"type": "resource", "resource": resource, **audience}


def _address(request: Any, url_name: str, record_id: Any) -> str | None:
    """The absolute address of a page about a call. None in a project that does not route it."""
    try:
        return str(request.build_absolute_uri(reverse(url_name, args=[record_id])))
    except NoReverseMatch:
        return None
