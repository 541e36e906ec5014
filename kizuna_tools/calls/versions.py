"""Keep a waiting call's question true, so that a yes covers what was shown.

A row's `version` is the digest of the asker's card. An approver whose own card differs from that one gets
both digests as their version, so that their yes also covers what they cannot read.
"""

from dataclasses import replace
from typing import Any

from django.db.models import Q

from kizuna_tools.calls import preflight, previews, states
from kizuna_tools.calls.accounts import identity_of
from kizuna_tools.calls.plans import CannotRun, Plan
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.values.calls import State
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.previews import Preview
from kizuna_tools.values.problems import Refusal

_AS_ASKED = ""
"""The key in `seen_versions` for everybody who has not looked at the call."""

_UNANSWERED = {
    **dict.fromkeys(("answered_by", "answered_at", "answered_preview")),
    **dict.fromkeys(("answered_through", "note"), ""),
}


def question_columns(preview: Preview) -> dict[str, Any]:
    return {"confirm": preview.question, "preview": preview.to_json(), "version": preview.digest}


def card_now(record: ToolCall, plan: Plan) -> Preview:
    """The asker's card as it is now. `is_missing` is left set only if the object was there before."""
    card, before = previews.build(plan), Preview.from_json(record.preview or {"subject": ""})
    if card.is_missing and before.subject:
        return replace(previews.as_gone(card), subject=before.subject, question=record.confirm)
    # A row from 0.1.0 has no version, so its card is compared by its name and its old values.
    if not record.version and _values_read(before) <= _values_read(card):
        card = replace(card, digests=(*card.digests, ""))
    return replace(card, is_missing=False)


def obstacle(record: ToolCall, plan: Plan, card: Preview) -> CannotRun | None:
    """Why a call whose card has changed cannot run at all, so that asking again would be no use."""
    if card.is_missing:
        return CannotRun(404, Reason.GONE)
    if record.version in card.digests:
        return None
    try:
        preflight.check(plan)
    except Refusal as refusal:
        if isinstance(refusal, preflight.BoundToFail) and refusal.reply.status == 403:
            return CannotRun(403, Reason.NO_LONGER_ALLOWED)
    return None


def refresh(record: ToolCall, card: Preview) -> None:
    """Store the asker's card as it is now. What anybody's yes covers stays as it was."""
    if record.version in card.digests:
        if record.version:
            return
        columns, history = question_columns(card), []  # a row from 0.1.0 gets its first version
    else:
        columns, history = {**question_columns(card), "seen_versions": _seen_versions(record)}, [_changed()]
    if not states.amend(record, _as_read(record), *history, **columns):
        states.reload(record)


def for_approver(record: ToolCall, card: Preview) -> Preview:
    """An approver's own card, with the version that they answer it with."""
    version = record.version if record.version in card.digests else f"{card.digest}-{record.version}"
    return replace(card, digests=(version,))


def last_seen(record: ToolCall, user: Any) -> str:
    """The version that this person was last shown, or else the one that the call was asked with."""
    seen = _seen_versions(record)
    return seen.get(str(identity_of(user)), seen[_AS_ASKED])


def note_seen(record: ToolCall, user: Any, version: str) -> None:
    """Remember what a person is being shown, for a yes of theirs that names no version."""
    while record.state == State.NEEDS_APPROVAL and version != last_seen(record, user):
        seen = {**_seen_versions(record), str(identity_of(user)): version}
        if states.note_seen(record, _as_read(record), seen):
            return
        states.reload(record)


def covers(version: str, askers: tuple[str, ...], approvers: Preview | None) -> bool:
    """Whether a yes to this version covers the call, given the digests of the asker's card now."""
    own, is_pair, asked = version.partition("-")
    if is_pair and not (approvers and own in approvers.digests):
        return False
    return own in askers or (bool(is_pair) and asked in askers)


def stop_if_changed(record: ToolCall, plan: Plan) -> bool:
    """For a call whose yes came some time ago. True if it had changed, and was asked again or ended."""
    if not (record.gated and record.version):
        return False
    card = card_now(record, plan)
    if record.version in card.digests:
        return False
    if error := obstacle(record, plan, card):
        states.end(record, error.reason, status=error.status)
        return True
    columns = {**_UNANSWERED, **question_columns(card), "seen_versions": _seen_versions(record)}
    lasts, sealed = plan.tool.options.expires_in, plan.sealed_for(record)
    states.move(record, State.NEEDS_APPROVAL, _changed(), lasts=lasts, sealed=sealed, **columns)
    return True


def _seen_versions(record: ToolCall) -> dict[str, str]:
    return record.seen_versions or {_AS_ASKED: record.version}


def _as_read(record: ToolCall) -> Q:
    return Q(revision=record.revision, version=record.version, seen_versions=record.seen_versions)


def _values_read(card: Preview) -> set[str | None]:
    return {card.subject, *(line.old for line in card.fields), "", None}


def _changed() -> HistoryEntry:
    return states.entry(Happening.CHANGED, reason_code=Reason.CHANGED.value)
