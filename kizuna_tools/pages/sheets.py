"""One call in full, as one person may see it."""

from dataclasses import dataclass
from typing import Any, Self

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from kizuna_tools.calls import access
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.rows import Row
from kizuna_tools.pages.text import Moment, as_json, elapsed, moment, readable
from kizuna_tools.values.calls import Progress, Result, State
from kizuna_tools.values.previews import Change, Preview

MAX_BODY_CHARS = 100_000


@dataclass(frozen=True)
class Outcome:
    """What came back, less its secrets."""

    message: str
    body: str
    is_cut: bool

    @classmethod
    def of(cls, result: Result) -> Self:
        output = result.shown.output
        body = "" if output is None else readable(output) if isinstance(output, str) else as_json(output)
        message = Truncator(readable(result.shown.message)).chars(1000)
        return cls(message, body[:MAX_BODY_CHARS], len(body) > MAX_BODY_CHARS)


@dataclass(frozen=True)
class Sheet(Row):
    rights: access.Rights
    needs_approver: bool
    standing: str
    """What the state means for this person."""
    progress: Progress | None
    subject: str
    fields: tuple[Change, ...]
    has_preview: bool
    input: str
    edited_input: str
    note: str
    answered_through: str
    thread_id: str
    waited: str
    started: Moment | None
    ended: Moment | None
    outcome: Outcome | None
    """Only for the person who asked."""

    @classmethod
    def shown_to(cls, request: Any, record: ToolCall) -> Self:
        row, rights = Row.of(record, request.user), access.rights(request, record)
        result = access.result_for(request, record)
        preview, progress = result.shown.preview or Preview(), result.shown.progress
        has_outcome = row.is_own and row.state in (State.DONE, State.FAILED) and not record.reason
        return cls(
            **vars(row),
            rights=rights,
            needs_approver=bool(record.approvers),
            standing=_standing(record, row, rights),
            progress=progress and Progress(readable(progress.message), progress.fraction),
            subject=readable(preview.subject),
            fields=tuple(map(_readable_change, preview.fields)),
            has_preview=result.shown.preview is not None,
            input=as_json(record.input),
            edited_input="" if record.edited_input is None else as_json(record.edited_input),
            note=readable(record.note),
            answered_through=record.get_answered_through_display(),
            thread_id=record.thread_id,
            waited=elapsed(record.created_at, record.answered_at),
            started=moment(record.started_at),
            ended=moment(record.ended_at),
            outcome=Outcome.of(result) if has_outcome else None,
        )

    @property
    def is_update(self) -> bool:
        return any(field.old is not None for field in self.fields)

    @property
    def can_approve(self) -> bool:
        """A card is answered in its chat, and a page cannot renew an approved call's credentials."""
        return self.rights.approve and self.state is State.NEEDS_APPROVAL


def _readable_change(change: Change) -> Change:
    old = None if change.old is None else readable(change.old)
    return Change(readable(change.label), readable(change.value), old)


def _standing(record: ToolCall, row: Row, rights: access.Rights) -> str:
    if record.reason:
        return readable(record.reason)
    explanations = {
        State.NEEDS_APPROVAL: _unanswered(row, rights),
        State.APPROVED: _(
            "Nothing has run, because the sign-in that it was asked with no longer works. "
            "It runs when %(name)s answers it again from the chat or the API, and needs no second approval."
        ),
        State.ACTION_REQUIRED: _("The tool has a question, which %(name)s answers in the chat."),
        State.RUNNING: _("It is running now.") if record.started_at else _("It is queued for a worker."),
        State.DONE: _("It ran and succeeded, with status %(status)s."),
        State.FAILED: _("It failed, with status %(status)s."),
        State.UNKNOWN: _("It may have run. Check before asking for it again."),
    }
    return explanations.get(row.state, "") % {"name": row.asked_by, "status": row.status}


def _unanswered(row: Row, rights: access.Rights) -> str:
    if rights.approve and row.is_own:
        return _("Nothing has run yet. If you approve, it runs once, as you.")
    if rights.approve:
        return _("Nothing has run yet. If you approve, it runs once, as %(name)s.")
    if row.is_own:
        return _("Nothing has run yet. Someone else has to approve it.")
    return _("Nothing has run yet.")
