"""Take a person's answer to a waiting call. The first answer wins, and a yes runs the call once."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.calls import (
    access,
    content,
    credentials,
    preflight,
    previews,
    queues,
    records,
    running,
    scopes,
    states,
    versions,
    withdrawals,
)
from kizuna_tools.calls.accounts import account_of
from kizuna_tools.calls.arguments import is_still_valid, prepare
from kizuna_tools.calls.plans import CannotRun, Plan
from kizuna_tools.calls.progress import Emit
from kizuna_tools.calls.redaction import holds_hidden, restore
from kizuna_tools.calls.starting import Requester
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Answer, Result, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.events import call_event
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.problems import Refusal, problem
from kizuna_tools.values.targets import Reply


class Conflict(Refusal):
    """The call is not waiting for this answer. `result` is where it stands."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.is_stale = result.state is State.NEEDS_APPROVAL
        if self.is_stale:
            detail = _("This call has changed since it was shown, so nothing ran. Look at it again.")
        elif result.state is State.EXPIRED:
            detail = _("This call has expired.")
        else:
            detail = _("This call has already been answered.")
        super().__init__(409, detail)


class _Lost(Exception):
    """Another answer, the deadline, or a change to what the call acts on came first."""


def review(record: ToolCall, by: Requester) -> Result:
    """One call as this person sees it now, with a card that is up to date. It may make requests."""
    if not record.is_by(by.request.user):
        return _as_seen_by(by, record)
    if record.state == State.NEEDS_APPROVAL:
        with suppress(CannotRun):
            stored = Plan.of(record)
            if plan := credentials.first_working(stored, record, _callers(record, stored, by)):
                versions.refresh(record, plan)
    return access.result_for(by.request, record)


def answer(record: ToolCall, said: Answer, by: Requester, emit: Emit | None = None) -> Result:
    """`record` comes from `access.find`. Raises `Refusal` if this person may not say this now."""
    if by.enclosing_call():
        raise Refusal(403, _("A tool call cannot answer a call. Only a person can."))
    result = None
    try:
        if not said.is_silent:
            scopes.require_write_scope(by.request)
            result = _take(record, said, by, emit)
    except _Lost:
        states.apply_deadline(states.reload(record))
        raise Conflict(_as_seen_by(by, record)) from None
    return access.result_for(by.request, record, result or records.result_of(record))


def _as_seen_by(by: Requester, record: ToolCall) -> Result:
    if record.preview is None or record.is_by(by.request.user):
        return access.result_for(by.request, record, records.result_of(record))
    return access.result_for(by.request, record, preview=previews.for_reader(by.request, record))


def _take(record: ToolCall, said: Answer, by: Requester, emit: Emit | None) -> Result | None:
    """The result of the run, if the answer led to one."""
    rights = access.rights(by.request, record)
    if said.revokes:
        _revoke(record, said, by)
    elif said.cancel and rights.cancel:
        withdrawals.cancel(record, by.door)
    elif not rights.decline or (said.card_id and said.card_id != (record.card or {}).get("id")):
        raise _Lost
    elif said.is_no:
        _decline(record, said, by, withdraws=rights.withdraws)
    else:
        _authorize(record, said, rights)
        return _go_ahead(record, said, by, emit)
    return None


def _authorize(record: ToolCall, said: Answer, rights: access.Rights) -> None:
    is_card = record.state == State.ACTION_REQUIRED
    for_card = said.button is not None or said.has_output or said.error is not None
    if is_card and not for_card and record.gated:
        raise _Lost  # a second yes, to a call that has run and now shows a card
    if is_card != for_card:
        detail = _("This call waits for a button or its handler’s output.")
        raise Refusal(400, detail if is_card else _("This call waits for “approved”: true or false."))
    if not rights.approve:
        raise Refusal(403, _("Someone else has to approve this call. You may withdraw it."))
    if _is_edit(record, said) and not rights.edit:
        raise Refusal(403, _("You may not change this call’s input."))
    if said.always and not rights.always:
        raise Refusal(400, _("This call cannot be allowed “always”. Answer it without that."))


def _is_edit(record: ToolCall, said: Answer) -> bool:
    return said.input is not None and said.input != record.input_as_run


def _entry(event: Happening, said: Answer, by: Requester) -> HistoryEntry:
    return states.entry(event, by.request.user, through=by.door.value, note=said.note)


def _answered(record: ToolCall, said: Answer, by: Requester) -> dict[str, Any]:
    """The columns that say who answered. An approval stays in them through any later answer."""
    if record.gated and record.answered_at:
        return {}
    who = {"answered_by": account_of(by.request.user), "answered_through": by.door.value}
    return {**who, "answered_at": timezone.now(), "note": said.note}


def _revoke(record: ToolCall, said: Answer, by: Requester) -> None:
    if not record.is_by(by.request.user):
        raise Refusal(403, _("Only the person who asked can revoke “always”."))
    for granted in access.always_allowed(by.request, record.thread_id).filter(key=record.key):
        states.amend(granted, Q(always=True), _entry(Happening.REVOKED, said, by), always=False)
    states.reload(record)


def _decline(record: ToolCall, said: Answer, by: Requester, *, withdraws: bool) -> None:
    if record.state == State.ACTION_REQUIRED:
        reason = Reason.CANCELLED if said.cancel else Reason.SKIPPED
    else:
        reason = Reason.WITHDRAWN if withdraws else Reason.DECLINED
    text = content.with_note(records.content_for(reason), said.note)
    outcome = {"content": text, "note": said.note, "cancelled": said.cancel}
    entry = _entry(Happening.DECLINED, said, by)
    if not states.end(record, reason, by=entry, outcome=outcome, **_answered(record, said, by)):
        raise _Lost


def _go_ahead(record: ToolCall, said: Answer, by: Requester, emit: Emit | None) -> Result | None:
    try:
        plan = Plan.of(record)
    except CannotRun as error:
        history, columns = _yes(record, said, by)
        if not states.end(record, error.reason, *history, status=error.status, **columns):
            raise _Lost from None
        return None
    work = partial(_claim_and_run, record, plan, said, by, emit)
    return running.traced(plan.tool, plan.call, work, link=plan.trace)


def _claim_and_run(record: ToolCall, stored: Plan, said: Answer, by: Requester, emit: Emit | None) -> Result:
    history, columns = _yes(record, said, by)
    is_card = record.state == State.ACTION_REQUIRED
    step = _card_step(record, stored, said, by) if is_card else running.call_tool

    working = credentials.first_working(stored, record, _callers(record, stored, by))
    if working is None and (working := credentials.renewed(stored, record)):
        history[-1].reason_code = history[-1].reason_code or Reason.CREDENTIALS_RENEWED.value
    if (
        working
        and not is_card
        and not is_still_valid(working.tool, working.arguments, by.request, working.caller)
    ):
        if not states.end(record, Reason.TOOL_CHANGED, *history, status=409, **columns):
            raise _Lost
        return records.result_of(record)
    _check_version(record, working, said, by)
    plan = replace(working or stored, holds_to_version=stored.holds_to_version or said.version is not None)
    if _is_edit(record, said):
        checked = _check_edit(plan, said, by)
        plan = replace(checked.plan, identity=plan.identity)
        columns.update(versions.question_columns(checked.preview), edited_input=plan.shown_input)
    columns["sealed"] = plan.sealed_for(record)
    if working is None:
        _await_credentials(record, history, columns)
        return records.result_of(record)

    queued = not is_card and queues.goes_to_worker(plan)
    started_at = None if queued else timezone.now()
    if not states.claim(record, *history, started_at=started_at, outcome=None, **columns):
        raise _Lost
    if emit:
        emit(call_event(access.result_for(by.request, record)))
    if queued:
        return queues.enqueue(record, plan)
    return running.run(plan, record, emit if record.is_by(by.request.user) else None, step)


def _yes(record: ToolCall, said: Answer, by: Requester) -> tuple[list[HistoryEntry], dict[str, Any]]:
    """What a yes or a press leaves in the history and on the row."""
    events = {State.NEEDS_APPROVAL: Happening.APPROVED, State.APPROVED: Happening.RESUMED}
    entry = _entry(events.get(State(record.state), Happening.ANSWERED), said, by)
    columns = _answered(record, said, by)
    if said.always:
        entry.reason_code, columns["always"] = Reason.ALWAYS.value, True
    edit = [_entry(Happening.EDITED, Answer(), by)] if _is_edit(record, said) else []
    for each in edit:
        each.at = entry.at
    return [*edit, entry], columns


def _callers(record: ToolCall, plan: Plan, by: Requester) -> list[Caller]:
    """Whose credentials to try. Only the asker's own will do."""
    if not record.is_by(by.request.user):
        return [plan.caller]
    # A session on these pages says nothing against the credentials that the call was made with.
    on_a_page = by.door in (EntryPoint.ADMIN, EntryPoint.PAGE)
    return [plan.caller, by.caller] if on_a_page else [by.caller, plan.caller]


def _check_version(record: ToolCall, plan: Plan | None, said: Answer, by: Requester) -> None:
    """Without credentials that work there is no `plan`, and what changed shows when the call is resumed."""
    if record.state == State.APPROVED:
        if plan and (plan.holds_to_version or said.version) and versions.ask_again_if_changed(record, plan):
            raise _Lost
    elif record.state == State.NEEDS_APPROVAL and said.version is not None:
        revision = record.revision
        if plan:
            versions.refresh(record, plan)
        if record.revision != revision:
            raise _Lost
        if said.version != record.version and said.version != _as_seen_by(by, record).shown.version:
            raise _Lost


def _await_credentials(record: ToolCall, history: list[HistoryEntry], columns: dict[str, Any]) -> None:
    if record.state == State.ACTION_REQUIRED:
        raise Refusal(
            403, _("This call’s credentials no longer work. Sign in again and answer it in the chat.")
        )
    if record.state == State.NEEDS_APPROVAL:
        history[-1].reason_code = history[-1].reason_code or Reason.CREDENTIALS_LAPSED.value
        if not states.move(record, State.APPROVED, *history, expires_at=record.expires_at, **columns):
            raise _Lost


def _check_edit(plan: Plan, said: Answer, by: Requester) -> preflight.Checked:
    """An edit is checked as a new call is. If it is refused, the call goes on waiting."""
    input = restore(said.input, plan.arguments.input)
    if holds_hidden(input) and not holds_hidden(plan.arguments.input):
        raise Refusal(400, _("A hidden value was moved. Leave it where it was, or type it again."))
    arguments = prepare(plan.tool, input, by.request, pinned=plan.arguments.pinned, caller=plan.caller)
    return preflight.check(replace(plan, arguments=arguments))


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
