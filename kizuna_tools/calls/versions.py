"""Keep a waiting call's question true, so that a yes covers what was shown."""

from dataclasses import replace
from typing import Any

from django.db.models import Q

from kizuna_tools.calls import previews, states
from kizuna_tools.calls.plans import Plan
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.values.calls import State
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.previews import Preview

_UNANSWERED = {
    **dict.fromkeys(("answered_by", "answered_at", "answered_preview")),
    **dict.fromkeys(("answered_through", "note"), ""),
}


def question_columns(preview: Preview) -> dict[str, Any]:
    return {"confirm": preview.question, "preview": preview.to_json(), "version": preview.digest}


def refresh(record: ToolCall, plan: Plan) -> None:
    """Bring the question of a call that waits for a yes up to date."""
    columns = question_columns(previews.build(plan))
    if columns["version"] == record.version:
        return
    # A row from before there were versions gets its first, which is no change.
    history = [_changed()] if record.version else []
    if not states.amend(record, Q(revision=record.revision, version=record.version), *history, **columns):
        states.reload(record)


def ask_again_if_changed(record: ToolCall, plan: Plan) -> bool:
    """For a call that got its yes some time ago. True if that yes no longer covers it."""
    columns = question_columns(previews.build(plan))
    if record.version in ("", columns["version"]):
        return False
    sealed = replace(plan, holds_to_version=False).sealed_for(record)
    lasts = plan.tool.options.expires_in
    states.move(
        record, State.NEEDS_APPROVAL, _changed(), lasts=lasts, sealed=sealed, **_UNANSWERED, **columns
    )
    return True


def _changed() -> HistoryEntry:
    return states.entry(Happening.CHANGED, reason_code=Reason.CHANGED.value)
