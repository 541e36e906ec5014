"""What templates are told of a call, as one person may see it.

A `Row` is a line of a list, and a `Detail` is a call's own page. Templates get these and never a record,
which has sealed columns.
"""

import json
import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, Self

from django.db.models import Case, Q, QuerySet, When
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.timesince import timesince, timeuntil
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.calls import approvals, lists, permissions, switches
from kizuna_tools.calls.fields import JSONTextField
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import Requester
from kizuna_tools.models import STATES, HistoryEntry, ToolCall
from kizuna_tools.types import Change, EntryPoint, HistoryEvent, Preview, Progress, Reason, Result, State

MAX_BODY_CHARS = 100_000
_MAX_SUMMARY_LINES = 5

# HTML cannot carry NUL or a lone surrogate, and a direction override makes "001" read as "100".
_UNREADABLE = re.compile("[\0\ud800-\udfff\u202d\u202e]")


@dataclass(frozen=True)
class Moment:
    """A time, which a page can also say in words such as “5 minutes ago”."""

    at: datetime

    @property
    def relative(self) -> str:
        ahead = self.at - timezone.now()
        if abs(ahead) < timedelta(minutes=1):
            return _("in under a minute") if ahead > timedelta() else _("just now")
        if ahead > timedelta():
            return _("in %(time)s") % {"time": timeuntil(self.at, depth=1)}
        return _("%(time)s ago") % {"time": timesince(self.at, depth=1)}


@dataclass(frozen=True)
class Row:
    """One line of a list. Making one takes no query."""

    id: str
    slug: str
    """The last part of its page's address. For a line that stands for many calls, that is their batch's."""
    question: str
    summary: str
    """The start of the input, which tells one call of a tool from the next."""
    title: str
    key: str
    state: State
    state_label: str
    is_withdrawn: bool
    status: int | None
    count: str
    """How many approvals it has, while it waits for several."""
    cause: str
    """Why it failed, if the viewer may know."""
    is_own: bool
    waits_for_viewer: bool
    """Meaningful only for a call in the viewer's queue."""
    asked_by: str
    asked_through: str
    asked: Moment
    answered_by: str
    answered: Moment | None
    expires: Moment | None
    took: str

    @classmethod
    def of(cls, record: ToolCall, viewer: Any) -> Self:
        state, is_own = state_now(record), record.is_by(viewer)
        card = builder.as_answered(record, viewer) or builder.from_input(record)
        # The stored card has the names that the asker could read.
        if is_own and record.preview:
            card = Preview.from_json(record.preview)
        question = (record.confirm or record.title) if is_own or not record.preview else card.question
        lines = (f"{line.label}: {line.value}".lstrip(": ") for line in card.fields[:_MAX_SUMMARY_LINES])
        failure = getattr(record, "own_failure", None) or {}
        cause = (record.reason_text or failure.get("message", "")) if state is State.FAILED else ""
        if others := len(getattr(record, "members", [record])) - 1:
            text = ngettext(
                "%(first)s (and %(count)d more call)", "%(first)s (and %(count)d more calls)", others
            )
            question = text % {"first": _brief(question, 120), "count": others}
        is_for_others = (is_own and record.approvers) or record.has_yes_of(viewer)
        return cls(
            id=str(record.pk),
            slug=batch_slug(record) if others else str(record.pk),
            question=readable(question),
            summary=_brief(" · ".join(_brief(line, 60) for line in lines), 160),
            title=record.title,
            key=record.key,
            state=state,
            state_label=state_label(record),
            is_withdrawn=record.is_withdrawn,
            status=record.status,
            count=readable(record.count_text) if state is State.NEEDS_APPROVAL else "",
            cause=_brief(cause, 160),
            is_own=is_own,
            waits_for_viewer=(state is State.NEEDS_APPROVAL and not is_for_others)
            or (state is State.APPROVED and is_own and not record.is_queued),
            asked_by=record.requested_by or (_("a deleted account") if record.gated else _("no account")),
            asked_through=record.get_door_display(),
            asked=Moment(record.created_at),
            answered_by=_answerer(record),
            answered=moment(record.answered_at),
            expires=moment(record.expires_at if state.is_waiting else None),
            took=elapsed(record.started_at, record.ended_at if state is not State.UNKNOWN else None),
        )

    @property
    def section(self) -> str:
        if self.waits_for_viewer:
            return _("Waiting for you")
        return _("Still waiting") if self.state.is_waiting else _("Earlier")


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
        return cls(_brief(result.shown.message, 1000), body[:MAX_BODY_CHARS], len(body) > MAX_BODY_CHARS)


@dataclass(frozen=True)
class Step:
    """One entry of a call's history."""

    event: str
    label: str
    by: str
    through: str
    at: Moment
    note: str
    reason: str
    status: int | None

    @classmethod
    def of(cls, entry: HistoryEntry, record: ToolCall) -> Self:
        return cls(
            event=entry.event,
            label=str(entry),
            by=readable(entry.by or ""),
            through=entry.get_through_display(),
            at=Moment(entry.at),
            note=readable(entry.note),
            # The page begins with why the call ended.
            reason="" if entry.reason_code and entry.reason_code == record.reason_code else entry.reason_text,
            status=entry.status,
        )


@dataclass(frozen=True)
class Detail(Row):
    """One call in full, with a card that is up to date."""

    rights: permissions.Rights
    needs_approver: bool
    standing: str
    """What the state means for this person."""
    has_reason: bool
    """Whether `standing` says how the call ended, so that the state's label would repeat it."""
    progress: Progress | None
    version: str
    subject: str
    fields: tuple[Change, ...]
    details: tuple[Change, ...]
    is_rebuilt: bool
    """Whether the call has ended and this person has no card of the time, so that its names are today's."""
    input: str
    edited_input: str
    thread_id: str
    history: list[Step]
    outcome: Outcome | None
    """Only for the person who asked."""

    @classmethod
    def shown_to(cls, request: Any, record: ToolCall, entry_point: EntryPoint) -> Self:
        result = approvals.review(record, Requester(request, entry_point))
        row, rights, shown = Row.of(record, request.user), permissions.rights(request, record), result.shown
        preview = shown.preview or builder.from_input(record)
        has_outcome = row.is_own and row.state in (State.DONE, State.FAILED) and not record.reason
        outcome = Outcome.of(result) if has_outcome else None
        return cls(
            **vars(replace(row, question=readable(shown.confirm or record.title))),
            rights=rights,
            needs_approver=bool(record.approvers),
            standing=readable(record.reason_text) or _standing(record, row, rights, outcome),
            has_reason=bool(record.reason),
            progress=shown.progress and Progress(readable(shown.progress.message), shown.progress.fraction),
            version=shown.version or "",
            subject=readable(preview.subject),
            fields=tuple(map(_readable_change, preview.fields)),
            details=tuple(map(_readable_change, preview.details)),
            is_rebuilt=bool(record.preview)
            and not (row.is_own or record.waiting or builder.as_answered(record, request.user)),
            input=as_json(record.input),
            edited_input="" if record.edited_input is None else as_json(record.edited_input),
            thread_id=record.thread_id,
            history=[Step.of(entry, record) for entry in record.history.select_related("user")],
            outcome=outcome,
        )

    @property
    def can_approve(self) -> bool:
        return self.rights.approve and self.state is State.NEEDS_APPROVAL

    @property
    def can_run(self) -> bool:
        return self.rights.approve and self.state is State.APPROVED

    @property
    def refusal(self) -> Step | None:
        """The step that declined or withdrew the call."""
        return next(
            (step for step in self.history if step.event in (HistoryEvent.DECLINED, HistoryEvent.WITHDRAWN)),
            None,
        )


def for_lists(records: QuerySet, viewer: Any) -> QuerySet:
    """Load what a `Row` reads of each record. An outcome may be large, and is only for its asker."""
    own_failure = When(Q(state=State.FAILED) & permissions.asked_by(viewer), then="outcome")
    records = records.annotate(own_failure=Case(own_failure, output_field=JSONTextField()))
    records = lists.with_deleted_answerer(records)
    return records.select_related("user", "answered_by").defer("sealed", "sealed_outcome", "outcome", "card")


def state_now(record: ToolCall) -> State:
    """Give the state that a call's deadline has led to, without a write for each row of a list."""
    if record.expires_at is None or record.expires_at > timezone.now():
        return State(record.state)
    return State.UNKNOWN if record.state == State.RUNNING and record.started_at else State.EXPIRED


def state_label(record: ToolCall) -> str:
    if record.is_withdrawn:
        return _("Withdrawn")
    state = state_now(record)
    if record.paused and state is State.APPROVED:
        return _("Paused")
    return _("Waiting its turn") if record.is_queued and state is State.APPROVED else str(dict(STATES)[state])


def batch_slug(record: ToolCall) -> str:
    return f"batch-{record.batch_id}"


def neighbours(request: Any, record: ToolCall) -> dict[str, str]:
    """Return the slugs of the pages that a call's page leads to: its batch's, and the next that waits."""
    slugs = {"batch_url": batch_slug(record)} if lists.is_one_of_many(record) else {}
    if following := lists.next_for_viewer(request, record):
        slugs["next_url"] = batch_slug(following) if lists.is_one_of_many(following) else str(following.pk)
    return slugs


def _answerer(record: ToolCall) -> str:
    if record.is_withdrawn and record.answered_by_id == record.user_id:
        return ""
    if record.answered_by:
        return str(record.answered_by.get_username())
    if name := getattr(record, "deleted_answerer", None):
        return _("%(name)s (deleted)") % {"name": readable(name)}
    return _("a deleted account") if record.answered_at else ""


def _standing(record: ToolCall, row: Row, rights: permissions.Rights, outcome: Outcome | None) -> str:
    """Say in a sentence what a call's state means for this person."""
    if record.paused:
        return str(Reason.SWITCHED_OFF.label)
    if record.waiting and not record.is_queued and switches.against(record):
        return switches.why_waiting()
    if record.is_queued:
        return _("It is approved, and runs after the calls before it.")
    explanations = {
        State.NEEDS_APPROVAL: _unanswered(record, row, rights),
        State.APPROVED: _(
            "Nothing has run, because the sign-in that it was asked with no longer works. "
            "%(name)s can run it, and needs no second approval."
        ),
        State.ACTION_REQUIRED: _("The tool has a question, which %(name)s answers in the chat."),
        State.RUNNING: _running(record),
        State.DONE: _("It ran and succeeded, with status %(status)s."),
        State.FAILED: _("Status %(status)s: %(cause)s")
        if outcome
        else _("It failed, with status %(status)s. Only %(name)s, who asked, can see the reply."),
        State.UNKNOWN: _("It may have run. Check before asking for it again."),
    }
    phrase = next((each.phrase for each in HTTPStatus if each == row.status), "")
    words = {"name": row.asked_by, "status": row.status, "cause": (outcome and outcome.message) or phrase}
    return explanations.get(row.state, "") % words


def _unanswered(record: ToolCall, row: Row, rights: permissions.Rights) -> str:
    if rights.counted:
        return _("Nothing has run yet. You have approved it, and someone else has to as well.")
    if rights.approve and len(record.approved_so_far) + 1 < record.min_approvals:
        return _("Nothing has run yet. When enough people have approved, it runs once, as %(name)s.")
    if rights.approve and row.is_own:
        return _("Nothing has run yet. If you approve, it runs once, as you.")
    if rights.approve:
        return _("Nothing has run yet. If you approve, it runs once, as %(name)s.")
    if row.is_own:
        return _("Nothing has run yet. Someone else has to approve it.")
    return _("Nothing has run yet.")


def _running(record: ToolCall) -> str:
    if record.cancel_requested:
        return _("It has been asked to stop, and will if the tool can.")
    return _("It is running now.") if record.started_at else _("It is queued for a worker.")


# Text and times


def readable(text: Any) -> str:
    """Replace the characters that a page cannot show truly."""
    return _UNREADABLE.sub("\ufffd", str(text))


def as_json(value: Any) -> str:
    """Write indented JSON that parses back to the same value."""
    text = json.dumps(value, indent=2, ensure_ascii=False, cls=JSONEncoder)
    return _UNREADABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _brief(text: str, length: int) -> str:
    return Truncator(readable(text[: 2 * length])).chars(length)


def _readable_change(change: Change) -> Change:
    old = None if change.old is None else readable(change.old)
    return Change(readable(change.label), readable(change.value), old)


def moment(at: datetime | None) -> Moment | None:
    return Moment(at) if at else None


def elapsed(start: datetime | None, end: datetime | None) -> str:
    if not (start and end):
        return ""
    seconds = (end - start).total_seconds()
    if seconds < 1:
        return _("%(count)d ms") % {"count": seconds * 1000}
    return _("%(count).1f s") % {"count": seconds} if seconds < 120 else timesince(start, end)
