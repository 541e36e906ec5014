"""Take a person's answer to a waiting call. The first answer wins, and a yes runs the call once."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from kizuna_tools import threads
from kizuna_tools.calls import (
    access,
    content,
    credentials,
    outcomes,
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
from kizuna_tools.calls.plans import CannotRun, Plan, Requester
from kizuna_tools.calls.redaction import restore
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Answer, Result, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.events import Emit, call_event
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.previews import Preview
from kizuna_tools.values.problems import Refusal, problem
from kizuna_tools.values.targets import Reply

_EVENT_OF_A_YES = {
    State.NEEDS_APPROVAL: Happening.APPROVED,
    State.APPROVED: Happening.RESUMED,
    State.ACTION_REQUIRED: Happening.ANSWERED,
}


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


class _TooLate(Exception):
    """Another answer, the deadline, or a change to what the call acts on came first."""


def review(record: ToolCall, by: Requester) -> Result:
    """One call as this person sees it now, with a card that is up to date. It may make requests."""
    card = None
    if record.state == State.NEEDS_APPROVAL:
        with suppress(CannotRun):
            stored = Plan.of(record)
            if plan := credentials.first_working(stored, record, _callers(record, stored, by)):
                card = versions.card_now(record, plan)
    if card and record.is_by(by.request.user):
        versions.refresh(record, card)
    return _show(by, record, is_gone=bool(card and card.is_missing))


def answer(record: ToolCall, said: Answer, by: Requester, emit: Emit | None = None) -> Result:
    """`record` comes from `access.find`. Raises `Refusal` if this person may not say this now."""
    if by.enclosing_call():
        raise Refusal(403, _("A tool call cannot answer a call. Only a person can."))
    result = None
    if not said.is_silent:
        scopes.require_write_scope(by.request)
        try:
            with threads.delaying_shutdown():
                result = _Answering(record, said, by, emit).take()
        except _TooLate:
            states.apply_deadline(states.reload(record))
            raise Conflict(_show(by, record, records.result_of(record))) from None
    return access.result_for(by.request, record, result or records.result_of(record))


def _show(by: Requester, record: ToolCall, own: Result | None = None, *, is_gone: bool = False) -> Result:
    """The call as this person may know it. A yes of theirs that names no version then covers this card."""
    user, card = by.request.user, None
    if record.preview is not None and not record.is_by(user):
        card = versions.for_approver(record, previews.for_reader(by.request, record, is_gone=is_gone))
    result = access.result_for(by.request, record, own, preview=card)
    # An MCP client may show the card to nobody, and its forms always name their version.
    if result.shown.version and by.door is not EntryPoint.MCP:
        versions.note_seen(record, user, result.shown.version)
    return result


def _callers(record: ToolCall, plan: Plan, by: Requester) -> list[Caller]:
    """Whose credentials to try. Only the asker's own will do."""
    if not record.is_by(by.request.user):
        return [plan.caller]
    # A session on these pages says nothing against the credentials that the call was made with.
    on_a_page = by.door in (EntryPoint.ADMIN, EntryPoint.PAGE)
    return [plan.caller, by.caller] if on_a_page else [by.caller, plan.caller]


class _Answering:
    """One answer to one call. Any of its steps may raise `_TooLate`."""

    def __init__(self, record: ToolCall, said: Answer, by: Requester, emit: Emit | None) -> None:
        self.record, self.said, self.by, self.emit = record, said, by, emit
        self.is_by_asker = record.is_by(by.request.user)
        self.is_for_card = record.state == State.ACTION_REQUIRED
        self.is_edit = said.input is not None and said.input != record.input_as_run

    def take(self) -> Result | None:
        """The result of the run, if the answer led to one."""
        record, said = self.record, self.said
        rights = access.rights(self.by.request, record)
        if said.revokes:
            self._revoke()
        elif said.cancel and rights.cancel:
            withdrawals.cancel(record, self.by.door)
        elif not rights.decline or (said.card_id and said.card_id != (record.card or {}).get("id")):
            raise _TooLate
        elif said.is_no:
            self._decline(withdraws=rights.withdraws)
        else:
            self._authorize(rights)
            return self._approve()
        return None

    def _revoke(self) -> None:
        if not self.is_by_asker:
            raise Refusal(403, _("Only the person who asked can revoke “always”."))
        grants = access.always_allowed(self.by.request, self.record.thread_id)
        for granted in grants.filter(key=self.record.key):
            states.amend(granted, Q(always=True), self._entry(Happening.REVOKED), always=False)
        states.reload(self.record)

    def _decline(self, *, withdraws: bool) -> None:
        said = self.said
        if self.is_for_card:
            reason = Reason.CANCELLED if said.cancel else Reason.SKIPPED
        else:
            reason = Reason.WITHDRAWN if withdraws else Reason.DECLINED
        text = content.with_note(records.content_for(reason), said.note)
        outcome = {"content": text, "note": said.note, "cancelled": said.cancel}
        entry = self._entry(Happening.DECLINED)
        if not states.end(self.record, reason, by=entry, outcome=outcome, **self._answerer_columns()):
            raise _TooLate

    def _authorize(self, rights: access.Rights) -> None:
        said = self.said
        fits_card = said.button is not None or said.has_output or said.error is not None
        if self.is_for_card and not fits_card:
            if self.record.gated:
                raise _TooLate  # a second yes, to a call that has run and now shows a card
            raise Refusal(400, _("This call waits for a button or its handler’s output."))
        if fits_card and not self.is_for_card:
            raise Refusal(400, _("This call waits for “approved”: true or false."))
        if not rights.approve:
            raise Refusal(403, _("Someone else has to approve this call. You may withdraw it."))
        if self.is_edit and not rights.edit:
            raise Refusal(403, _("You may not change this call’s input."))
        if said.always and not rights.always:
            raise Refusal(400, _("This call cannot be allowed “always”. Answer it without that."))

    def _approve(self) -> Result:
        try:
            stored = Plan.of(self.record)
        except CannotRun as error:
            return self._fail(error.reason, error.status)
        return running.traced(stored.tool, stored.call, partial(self._run, stored), link=stored.trace)

    def _run(self, stored: Plan) -> Result:
        record, request = self.record, self.by.request
        step = self._card_step(stored) if self.is_for_card else running.call_tool
        plan = credentials.first_working(stored, record, _callers(record, stored, self.by))
        reason = None
        if plan is None and (plan := credentials.renewed(stored, record)):
            reason = Reason.CREDENTIALS_RENEWED
        if plan is None:
            return self._await_credentials(stored)
        if not (self.is_for_card or is_still_valid(plan.tool, plan.arguments, request, plan.caller)):
            return self._fail(Reason.TOOL_CHANGED, 409)
        card = None
        if record.state == State.NEEDS_APPROVAL:
            card = versions.card_now(record, plan)
            if error := versions.obstacle(record, plan, card):
                return self._fail(error.reason, error.status)
            self._check_version(card)
        elif record.state == State.APPROVED and versions.stop_if_changed(record, plan):
            if record.state == State.FAILED:
                return records.result_of(record)
            raise _TooLate
        plan, columns = self._approved(plan, card)
        queued = not self.is_for_card and queues.goes_to_worker(plan)
        started_at = None if queued else timezone.now()
        if not states.claim(record, *self._history(reason), started_at=started_at, outcome=None, **columns):
            raise _TooLate
        if self.emit:
            self.emit(call_event(access.result_for(request, record)))
        if queued:
            return queues.enqueue(record, plan)
        return outcomes.run_and_store(plan, record, self.emit if self.is_by_asker else None, step)

    def _fail(self, reason: Reason, status: int) -> Result:
        """Record the yes, and that the call could not run."""
        if not states.end(self.record, reason, *self._history(), status=status, **self._answerer_columns()):
            raise _TooLate
        return records.result_of(self.record)

    def _await_credentials(self, stored: Plan) -> Result:
        record = self.record
        if self.is_for_card:
            raise Refusal(
                403, _("This call’s credentials no longer work. Sign in again and answer it in the chat.")
            )
        if record.state == State.NEEDS_APPROVAL:
            # What the asker could read cannot be read now, so a change to it shows when they resume.
            self._check_version(None)
            _plan, columns = self._approved(stored)
            history = self._history(Reason.CREDENTIALS_LAPSED)
            if not states.move(record, State.APPROVED, *history, expires_at=record.expires_at, **columns):
                raise _TooLate
        return records.result_of(record)

    def _check_version(self, askers: Preview | None) -> None:
        """A yes covers the version that it names, or else the one that this person last saw."""
        version = self.said.version or versions.last_seen(self.record, self.by.request.user)
        digests = askers.digests if askers else (self.record.version,)
        if not versions.covers(version, digests, self._approvers_card):
            if askers:
                versions.refresh(self.record, askers)
            raise _TooLate

    def _approved(self, plan: Plan, card: Preview | None = None) -> tuple[Plan, dict[str, Any]]:
        """The plan as this answer leaves it, and the columns that store both."""
        columns = self._answerer_columns()
        if self.said.always:
            columns["always"] = True
        if self.is_edit:
            checked = self._check_edit(plan)
            plan, card = replace(checked.plan, identity=plan.identity), checked.preview
            columns["edited_input"] = plan.logged_input
        if card and (self.is_edit or self.record.version not in card.digests):
            columns.update(versions.question_columns(card))
        return plan, {**columns, "sealed": plan.sealed_for(self.record)}

    def _check_edit(self, plan: Plan) -> preflight.Checked:
        """An edit is checked as a new call is. If it is refused, the call goes on waiting."""
        asked = plan.arguments
        input = restore(self.said.input, asked.input)
        arguments = prepare(plan.tool, input, self.by.request, pinned=asked.pinned, caller=plan.caller)
        try:
            return preflight.check(replace(plan, arguments=arguments))
        except preflight.BoundToFail as failure:
            labels, prefix = self.record.preview.get("labels", {}), "" if plan.tool.declared else "body."
            errors = previews.with_labels(failure.reply.body, labels, prefix)
            raise preflight.BoundToFail(replace(failure.reply, body=errors)) from None

    def _card_step(self, plan: Plan) -> running.Step:
        said = self.said
        if plan.card is None:
            if said.button is not None:
                raise Refusal(400, _("This call waits for its handler’s output, not for a button."))
            reply = Reply(200, said.output) if said.error is None else Reply(422, problem(422, said.error))
            return lambda plan, context: reply
        button = next((button for button in plan.card.buttons if button.id == said.button), None)
        if button is None:
            raise Refusal(400, _("This card has no such button."))
        if plan.card.assignee and plan.card.assignee != self.by.caller.device:
            raise Refusal(403, _("Continue on %(device)s.") % {"device": plan.card.assignee})
        return partial(running.press, button)

    @cached_property
    def _approvers_card(self) -> Preview | None:
        """The card as somebody other than the asker reads it now. It takes requests to build."""
        if self.is_by_asker or self.record.preview is None:
            return None
        return previews.for_reader(self.by.request, self.record)

    def _answerer_columns(self) -> dict[str, Any]:
        """An approval stays in these through any later answer."""
        if self.record.gated and self.record.answered_at:
            return {}
        # A no without a version, as from a list, was not given on a card.
        card = None if self.said.is_no and self.said.version is None else self._approvers_card
        return {
            "answered_by": account_of(self.by.request.user),
            "answered_through": self.by.door.value,
            "answered_at": timezone.now(),
            "answered_preview": card and previews.to_keep(card),
            "note": self.said.note,
        }

    def _history(self, reason: Reason | None = None) -> list[HistoryEntry]:
        """The entries of a yes or a press."""
        entry = self._entry(_EVENT_OF_A_YES[State(self.record.state)])
        entry.reason_code = Reason.ALWAYS.value if self.said.always else str(reason or "")
        if not self.is_edit:
            return [entry]
        user, through = self.by.request.user, self.by.door.value
        return [states.entry(Happening.EDITED, user, through=through, at=entry.at), entry]

    def _entry(self, event: Happening) -> HistoryEntry:
        return states.entry(event, self.by.request.user, through=self.by.door.value, note=self.said.note)
