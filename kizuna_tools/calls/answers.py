"""Take a person's answer to a waiting call. The first answer wins, and a yes runs the call once."""

from dataclasses import replace
from functools import partial
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.calls import access, background, content, preflight, records, running, states
from kizuna_tools.calls.arguments import prepare
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews import question
from kizuna_tools.calls.progress import Emit
from kizuna_tools.calls.redaction import holds_hidden, restore
from kizuna_tools.calls.starting import Requester
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Answer, Result, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.events import call_event
from kizuna_tools.values.problems import Refusal, problem
from kizuna_tools.values.targets import Reply

# A browser's session on these pages says nothing about the credentials that the call was made with.
_KEEP_CREDENTIALS = (EntryPoint.ADMIN, EntryPoint.PAGE)


class Conflict(Refusal):
    """The call is no longer waiting for this answer. `result` is where it stands."""

    def __init__(self, result: Result) -> None:
        expired = result.state is State.EXPIRED
        detail = _("This call has expired.") if expired else _("This call has already been answered.")
        super().__init__(409, detail)
        self.result = result


class _Lost(Exception):
    """Another answer, or the deadline, came first."""


def answer(record: ToolCall, said: Answer, by: Requester, emit: Emit | None = None) -> Result:
    """`record` comes from `access.find`. Raises `Refusal` if this person may not say this now."""
    if by.enclosing_call():
        raise Refusal(403, _("A tool call cannot answer a call. Only a person can."))
    if said.is_silent:
        return access.result_for(by.request, record, records.result_of(record))
    try:
        _authorize(record, said, by)
        result = _decline(record, said, by) if said.is_no else _go_ahead(record, said, by, emit)
    except _Lost:
        states.apply_deadline(states.reload(record))
        raise Conflict(access.result_for(by.request, record, records.result_of(record))) from None
    return access.result_for(by.request, record, result)


def withdraw(record_id: Any, reason: str = "") -> Result:
    """Close a waiting call on its asker's behalf. One that no longer waits is left as it is."""
    while (record := records.find(record_id)) and record.waiting:
        reason = reason or _("Withdrawn, so nothing ran.")
        if states.move(record, State.DECLINED, reason=reason, outcome=None):
            return records.result_of(record)
    return records.current(record_id)


def _authorize(record: ToolCall, said: Answer, by: Requester) -> None:
    rights = access.rights(by.request, record)
    is_card = record.state == State.ACTION_REQUIRED
    for_card = said.button is not None or said.has_output or said.error is not None
    if not rights.decline or (said.card_id and said.card_id != (record.card or {}).get("id")):
        raise _Lost
    if said.is_no:
        return
    if is_card and not for_card and record.gated:
        raise _Lost  # a second yes, to a call that has run and now shows a card
    if is_card != for_card:
        detail = _("This call waits for a button or its handler’s output.")
        raise Refusal(400, detail if is_card else _("This call waits for “approved”: true or false."))
    if not rights.approve:
        raise Refusal(403, _("Someone else has to approve this call. You may withdraw it."))
    if _is_edit(record, said) and not rights.edit:
        raise Refusal(403, _("You may not change this call’s input."))


def _is_edit(record: ToolCall, said: Answer) -> bool:
    return said.input is not None and said.input != record.input_as_run


def _answered(record: ToolCall, said: Answer, by: Requester) -> dict[str, Any]:
    """The columns that say who answered. An approval stays on record through any later answer."""
    if record.gated and record.answered_at:
        return {}
    who = {"answered_by": by.user(), "answered_through": by.door.value, "answered_at": timezone.now()}
    return {**who, "note": said.note}


def _decline(record: ToolCall, said: Answer, by: Requester) -> Result:
    if record.state != State.ACTION_REQUIRED:
        text, reason = content.DECLINED, _("Declined, so nothing ran.")
    elif said.cancel:
        text, reason = content.CANCELLED, _("Cancelled.")
    else:
        text, reason = content.SKIPPED, _("Skipped.")
    outcome = {
        "content": content.with_note(text, said.note),
        "message": f"{reason} {said.note}".strip(),
        "cancelled": said.cancel,
    }
    if not states.move(record, State.DECLINED, reason=reason, outcome=outcome, **_answered(record, said, by)):
        raise _Lost
    return records.result_of(record)


def _go_ahead(record: ToolCall, said: Answer, by: Requester, emit: Emit | None) -> Result:
    columns = _answered(record, said, by)
    try:
        plan = Plan.of(record)
    except Refusal as refusal:
        if not states.move(record, State.FAILED, status=refusal.status, reason=refusal.detail, **columns):
            raise _Lost from None
        return records.result_of(record)
    if record.is_by(by.request.user) and by.door not in _KEEP_CREDENTIALS:
        plan = replace(plan, caller=plan.caller.with_credentials_of(by.caller))
    is_card = record.state == State.ACTION_REQUIRED
    step = _card_step(record, plan, said, by) if is_card else running.call_tool
    if _is_edit(record, said):
        plan, edits = _edited(plan, said, by)
        columns.update(edits)
    columns["sealed"] = plan.sealed_for(record)
    if not preflight.runs_as_asker(plan, record):
        return _await_credentials(record, columns)
    queued = not is_card and background.goes_to_worker(plan)
    if not states.claim(record, started_at=None if queued else timezone.now(), outcome=None, **columns):
        raise _Lost
    if emit:
        emit(call_event(access.result_for(by.request, record)))
    if queued:
        return background.queue(record)
    return running.run(plan, record, emit if record.is_by(by.request.user) else None, step)


def _await_credentials(record: ToolCall, columns: dict[str, Any]) -> Result:
    if record.state == State.ACTION_REQUIRED:
        raise Refusal(
            403, _("This call’s credentials no longer work. Sign in again and answer it in the chat.")
        )
    unanswered = record.state == State.NEEDS_APPROVAL
    if unanswered and not states.move(record, State.APPROVED, expires_at=record.expires_at, **columns):
        raise _Lost
    return records.result_of(record)


def _edited(plan: Plan, said: Answer, by: Requester) -> tuple[Plan, dict[str, Any]]:
    """An edit is checked as a new call is. If it is refused, the call goes on waiting."""
    input = restore(said.input, plan.arguments.input)
    if holds_hidden(input) and not holds_hidden(plan.arguments.input):
        raise Refusal(400, _("A hidden value was moved. Leave it where it was, or type it again."))
    checked = preflight.check(replace(plan, arguments=prepare(plan.tool, input, by.request)))
    edited = replace(checked.plan, identity=plan.identity)
    shown = {"confirm": question(edited, checked.preview), "preview": checked.preview.to_json()}
    return edited, {"edited_input": edited.shown_input, **shown}


def _card_step(record: ToolCall, plan: Plan, said: Answer, by: Requester) -> running.Step:
    if plan.card is None:
        if said.button is not None:
            raise Refusal(400, _("This call waits for its handler’s output, not for a button."))
        reply = Reply(200, said.output) if said.error is None else Reply(422, problem(422, said.error))
        return lambda plan, context: reply
    button = next((button for button in plan.card.buttons if button.id == said.button), None)
    if button is None:
        raise Refusal(400, _("This card has no such button."))
    if plan.card.assignee and plan.card.assignee != by.caller.device:
        raise Refusal(403, _("Continue on %(device)s.") % {"device": plan.card.assignee})
    return partial(running.press, button)
