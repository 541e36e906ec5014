"""Ask a person about a call, show it to them, and take their answer.

The first answer wins, and a yes runs the call once.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.calls import (
    counting,
    output,
    permissions,
    preflight,
    queues,
    recording,
    repeats,
    running,
    store,
    switches,
    workers,
)
from kizuna_tools.calls.input import is_still_valid, prepare
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import CannotRun, Plan, Requester
from kizuna_tools.calls.secrets import restore
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.events import Emit, call_event
from kizuna_tools.models import HistoryEntry, ToolCall, account_of, identity_of, is_person
from kizuna_tools.types import (
    Answer,
    EntryPoint,
    HistoryEvent,
    Preview,
    Reason,
    Refusal,
    Result,
    State,
    problem,
)

logger = logging.getLogger("kizuna_tools")

Decision = Callable[[], store.Transition | None]
"""Counts an answer that has been checked, and returns the change of state that it makes, if any."""


_EVENT_OF_A_YES = {
    State.NEEDS_APPROVAL: HistoryEvent.APPROVED,
    State.APPROVED: HistoryEvent.RESUMED,
    State.ACTION_REQUIRED: HistoryEvent.ANSWERED,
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


# Asking


def is_needed(plan: Plan, request: Any) -> bool:
    """Whether a call has to wait for a yes. If the function that decides this fails, it has to."""
    rule = plan.tool.options.needs_approval
    try:
        return bool(rule(request, plan.arguments.input) if callable(rule) else rule)
    except Exception as error:
        why = plan.secrets.scrub(repr(error))
        logger.warning("needs_approval of %s raised %s, so the call waits.", plan.tool.key, why)
        return True


def asker_of(plan: Plan, requester: Requester, *, gated: bool) -> Any:
    """Return who asks for a checked call, or None. Raises `Refusal` if a gated call has no one asker."""
    outer, inner = requester.user(), plan.view_user if is_person(plan.view_user) else None
    if outer and inner and identity_of(outer) != identity_of(inner):
        raise Refusal(403, _("This request carries the credentials of two different people."))
    if gated and not (outer or inner):
        raise Refusal(403, _("This call needs approval, and only a signed-in person can ask for that."))
    return outer or inner


def hold(
    plan: Plan, request: Any, user: Any, *, gated: bool, queued: bool = False, queue: UUID | None = None
) -> ToolCall:
    """Store a checked call. It waits for a yes, in `queue` or for a worker, or else starts now."""
    options, record = plan.tool.options, store.new_record(plan, request, user)
    columns = {
        "gated": gated,
        "approvers": plan.approvers if gated else "",
        "min_approvals": options.min_approvals if gated else 1,
        "offers_always": bool(gated and options.allow_always and plan.thread_id and not plan.approvers),
        "sealed": plan.sealed_for(record),
        "repeat_key": None if queue else repeats.key_for(plan, request, held=True),
        **preflight.question_columns(plan.preview or Preview()),
    }
    history, is_allowed = [], columns["offers_always"] and _is_always_allowed(plan, request)
    if is_allowed:
        entry, answered = _always_allowed(record, user)
        history, columns = [entry], columns | answered
    waits = gated and not is_allowed
    if waits or queue:
        record.batch_id, record.batch_row = plan.batch or (None, None)
    with transaction.atomic(store.database(), savepoint=queue is None):
        if waits:
            return store.begin(record, State.NEEDS_APPROVAL, lasts=options.expires_in, **columns)
        columns["version"] = ""  # nobody is shown the card, so there is no yes for a change to outdate
        if queue:
            return store.begin(record, State.APPROVED, *history, queue=queue, **columns)
        store.begin(record, State.RUNNING, *history, started_at=None if queued else timezone.now(), **columns)
        if queued:
            workers.enqueue(record, plan)
    return record


def _always_allowed(record: ToolCall, user: Any) -> tuple[HistoryEntry, dict[str, Any]]:
    """Return the entry and the columns of a call that "always" approves, whatever its card shows."""
    how = {"through": record.door, "reason_code": Reason.ALWAYS_ALLOWED.value}
    answered = {"answered_by": record.user, "answered_through": record.door, "answered_at": timezone.now()}
    return store.new_entry(HistoryEvent.APPROVED, user, **how), {**answered, "version": ""}


def _is_always_allowed(plan: Plan, request: Any) -> bool:
    """Whether the person has allowed this tool for the rest of this conversation."""
    granted = permissions.always_allowed(request, plan.thread_id).filter(
        key=plan.tool.key, door=plan.entry_point.value
    )
    # It stands in for an answer, so it is no use to a caller who could not give one.
    return permissions.may_write(request) and granted.exists()


# Answering


def review(record: ToolCall, by: Requester) -> Result:
    """Return a call as this person sees it now, with a card that is up to date. It may make requests."""
    queues.carry_on([record])
    card = None
    if record.state == State.NEEDS_APPROVAL:
        with suppress(CannotRun):
            if plan := preflight.recheck(Plan.of(record), record, by):
                card = plan.preview
    if card and (record.is_by(by.request.user) or record.approvals):
        preflight.refresh(record, card)
    return _show(by, record, is_gone=bool(card and card.is_missing))


def answer(record: ToolCall, said: Answer, by: Requester, emit: Emit | None = None) -> Result:
    """Take an answer to a row from `permissions.find`, and return where the call then stands.

    Raises `Refusal` if this person may not give this answer, and `Conflict` if it comes too late.
    """
    _require_person(by)
    queues.carry_on([record])
    result = None
    if not said.is_silent:
        permissions.require_write_scope(by.request)
        try:
            with runtime.delaying_shutdown():
                result = _Answering(record, said, by, emit).take()
        except _TooLate:
            raise conflict(store.apply_deadline(store.reload(record)), by) from None
        if said.always and record.batch_id:
            with queues.filling(queue := uuid4()):
                allow_the_rest(record, by, queue)
            queues.start(queue, by)
    return permissions.result_for(by.request, record, result or store.result_of(record))


def _show(by: Requester, record: ToolCall, own: Result | None = None, *, is_gone: bool = False) -> Result:
    """Return the call as this person may know it. A yes without a version then covers this card."""
    user, card = by.request.user, None
    if record.preview is not None and not record.is_by(user):
        card = preflight.for_approver(record, builder.for_reader(by.request, record, is_gone=is_gone))
    result = permissions.result_for(by.request, record, own, preview=card)
    # An MCP client may show the card to nobody, and its forms always name their version.
    if result.shown.version and by.entry_point is not EntryPoint.MCP:
        preflight.note_seen(record, user, result.shown.version)
    return result


def decide(record: ToolCall, said: Answer, by: Requester, queue: UUID) -> Decision:
    """Check a yes or a no as `answer` does, without storing it. A yes puts the call in this queue."""
    _require_person(by)
    permissions.require_write_scope(by.request)
    with suppress(_TooLate):
        return _Answering(record, said, by, None).decide(queue)
    return lambda: None


def conflict(record: ToolCall, by: Requester) -> Conflict:
    """Return the refusal of an answer that was not taken, for a row that has just been read."""
    return Conflict(_show(by, record, store.result_of(record)))


def allow_the_rest(granted: ToolCall, by: Requester, queue: UUID) -> None:
    """Queue the calls of a batch that still wait for a tool that is now always allowed."""
    if not (granted.always and granted.batch_id):
        return
    batch = ToolCall.objects.filter(batch_id=granted.batch_id).select_related("user")
    changes = []
    for record in batch.filter(key=granted.key, state=State.NEEDS_APPROVAL, offers_always=True):
        entry, columns = _always_allowed(record, by.request.user)
        changes.append(store.lining_up(record, queue, entry, **columns))
    store.apply(changes)


def _require_person(by: Requester) -> None:
    if by.enclosing_call():
        raise Refusal(403, _("A tool call cannot answer a call. Only a person can."))


class _Answering:
    """One answer to one call. Any of its steps may raise `_TooLate`."""

    def __init__(self, record: ToolCall, said: Answer, by: Requester, emit: Emit | None) -> None:
        self.record, self.said, self.by, self.emit = record, said, by, emit
        self.is_by_asker = record.is_by(by.request.user)
        self.is_for_card = record.state == State.ACTION_REQUIRED
        self.is_edit = said.input is not None and said.input != record.input_as_run
        self.is_one_of_many = record.min_approvals > 1 and record.state == State.NEEDS_APPROVAL

    def take(self) -> Result | None:
        """Act on the answer, and return the result of the run if it led to one."""
        record, said = self.record, self.said
        rights = permissions.rights(self.by.request, record)
        if said.revokes:
            self._revoke()
        elif said.cancel and rights.cancel:
            store.cancel(record, self.by.entry_point)
        elif self._is_too_late(rights):
            raise _TooLate
        elif said.is_no:
            return self._store(self._declining(withdraws=rights.withdraws))
        else:
            self._authorize(rights)
            return self._approve()
        return None

    def decide(self, queue: UUID) -> Decision:
        record, rights = self.record, permissions.rights(self.by.request, self.record)
        if self._is_too_late(rights):
            raise _TooLate
        if self.said.is_no:
            declined = self._declining(withdraws=rights.withdraws)
            return lambda: declined
        self._authorize(rights)
        try:
            plan = Plan.of(record)
            if not is_still_valid(plan.tool, plan.arguments, self.by.request, plan.caller):
                raise CannotRun(409, Reason.TOOL_CHANGED)
        except CannotRun as error:
            failed = self._failing(error.reason, error.status)
            return lambda: failed
        if record.state == State.NEEDS_APPROVAL and (
            self.is_edit or self.is_one_of_many or not self._covers(plan)
        ):
            plan = preflight.recheck(plan, record, self.by) or plan
            self._check_version(plan)
        # Otherwise the yes is to the stored card, which is read again when the call's turn comes.
        columns = self._approved(plan)[1] if self.is_edit or plan.preview else self._yes_columns(queued=True)
        lasts = max(plan.tool.options.expires_in or conf.EXPIRES_IN, conf.RUN_TIMEOUT)
        return lambda: (
            store.lining_up(record, queue, *self._history(), lasts=lasts, **columns)
            if self._count(plan)
            else None
        )

    def _is_too_late(self, rights: permissions.Rights) -> bool:
        record, said = self.record, self.said
        is_for_other_card = bool(said.card_id) and said.card_id != (record.card or {}).get("id")
        return not rights.decline or is_for_other_card or (record.is_queued and not said.is_no)

    def _revoke(self) -> None:
        if not self.is_by_asker:
            raise Refusal(403, _("Only the person who asked can revoke “always”."))
        grants = permissions.always_allowed(self.by.request, self.record.thread_id)
        for granted in grants.filter(key=self.record.key):
            store.amend(granted, Q(always=True), self._entry(HistoryEvent.REVOKED), always=False)
        store.reload(self.record)

    def _declining(self, *, withdraws: bool) -> store.Transition:
        said = self.said
        if self.is_for_card:
            reason = Reason.CANCELLED if said.cancel else Reason.SKIPPED
        else:
            reason = Reason.WITHDRAWN if withdraws else Reason.DECLINED
        text = output.with_note(store.content_for(reason), said.note)
        outcome = {"content": text, "note": said.note, "cancelled": said.cancel}
        entry = self._entry(HistoryEvent.DECLINED)
        return store.ending(self.record, reason, by=entry, outcome=outcome, **self._answerer_columns())

    def _authorize(self, rights: permissions.Rights) -> None:
        """Raise unless the answer fits what the call waits for, and this person may give it."""
        said = self.said
        fits_card = said.button is not None or said.has_output or said.error is not None
        if self.is_for_card and not fits_card:
            if self.record.gated:
                raise _TooLate  # a second yes, to a call that has run and now shows a card
            raise Refusal(400, _("This call waits for a button or its handler’s output."))
        if fits_card and not self.is_for_card:
            raise Refusal(400, _("This call waits for “approved”: true or false."))
        if not (rights.approve or rights.counted):
            raise Refusal(403, _("Someone else has to approve this call. You may withdraw it."))
        if self.is_edit and not rights.edit:
            raise Refusal(403, _("You may not change this call’s input."))
        if said.always and not rights.always:
            raise Refusal(400, _("This call cannot be allowed “always”. Answer it without that."))
        # A browser's handler has run by the time that it reports.
        if not (self.is_for_card and self.record.handler) and switches.against(self.record):
            raise Refusal(switches.STATUS, switches.why_waiting())

    def _approve(self) -> Result:
        try:
            stored = Plan.of(self.record)
        except CannotRun as error:
            return self._store(self._failing(error.reason, error.status))
        return running.traced(
            stored.tool, stored.call, partial(self._check_and_run, stored), link=stored.trace
        )

    def _check_and_run(self, stored: Plan) -> Result:
        """Check the asker's sign-in, the input and the card once more, and then run the call."""
        record, request = self.record, self.by.request
        step = self._card_step(stored) if self.is_for_card else running.call_tool
        plan = preflight.recheck(stored, record, self.by)
        reason = None
        if plan is None and (plan := preflight.renew(stored, record)):
            reason = Reason.CREDENTIALS_RENEWED
        if plan is None:
            return self._await_credentials(stored)
        if not (self.is_for_card or is_still_valid(plan.tool, plan.arguments, request, plan.caller)):
            return self._store(self._failing(Reason.TOOL_CHANGED, 409))
        if record.state == State.NEEDS_APPROVAL:
            if plan.preview and (error := preflight.obstacle(record, plan, plan.preview)):
                return self._store(self._failing(error.reason, error.status))
            self._check_version(plan)
            if not self._count(plan):
                return self._counted()
        elif preflight.stop_if_changed(record, plan):
            if record.state == State.FAILED:
                return store.result_of(record)
            raise _TooLate
        return self._claim_and_run(plan, step, reason)

    def _claim_and_run(self, plan: Plan, step: running.Step, reason: Reason | None) -> Result:
        record = self.record
        plan, columns = self._approved(plan)
        queued = not self.is_for_card and workers.goes_to_worker(plan)
        started_at = None if queued else timezone.now()
        if not store.claim(record, *self._history(reason), started_at=started_at, outcome=None, **columns):
            raise _TooLate
        if self.emit:
            self.emit(call_event(permissions.result_for(self.by.request, record)))
        if queued:
            return workers.enqueue(record, plan)
        return recording.run_and_store(plan, record, self.emit if self.is_by_asker else None, step)

    def _failing(self, reason: Reason, status: int) -> store.Transition:
        """Return the change that records the yes, and that the call could not run."""
        return store.ending(self.record, reason, *self._history(), status=status, **self._answerer_columns())

    def _store(self, change: store.Transition) -> Result:
        if not store.apply([change]):
            raise _TooLate
        return store.result_of(self.record)

    def _await_credentials(self, stored: Plan) -> Result:
        """Keep the yes until the asker, whose sign-in has lapsed, resumes the call."""
        record = self.record
        if self.is_for_card:
            raise Refusal(
                403, _("This call’s credentials no longer work. Sign in again and answer it in the chat.")
            )
        if record.state == State.NEEDS_APPROVAL:
            # What the asker could read cannot be read now, so a change to it shows when they resume.
            self._check_version(stored)
            if not self._count(stored):
                return self._counted()
            _plan, columns = self._approved(stored)
            history = self._history(Reason.CREDENTIALS_LAPSED)
            if not store.move(record, State.APPROVED, *history, expires_at=record.expires_at, **columns):
                raise _TooLate
        return store.result_of(record)

    def _covers(self, plan: Plan) -> bool:
        """Whether the version that the yes names, or that this person last saw, is still true."""
        version = self.said.version or preflight.last_seen(self.record, self.by.request.user)
        digests = plan.preview.digests if plan.preview else (self.record.version,)
        return version in digests or preflight.covers(version, digests, self._approvers_card)

    def _check_version(self, plan: Plan) -> None:
        if not self._covers(plan):
            if plan.preview:
                card = builder.after_refused_yes(plan, plan.preview, self._approvers_card)
                preflight.refresh(self.record, card)
            raise _TooLate
        if self.is_one_of_many and plan.preview:
            # The yes may be to a newer card than the stored one, which the earlier yeses were to.
            revision = self.record.revision
            preflight.refresh(self.record, plan.preview)
            if self.record.revision != revision or self.record.version not in plan.preview.digests:
                raise _TooLate

    def _count(self, plan: Plan) -> bool:
        """Return whether this yes approves the call. If more are needed, it is stored as one of them."""
        if not self.is_one_of_many:
            return True
        return counting.count(
            self.record, self._yes, counting.seen_beyond(plan.preview, self._approvers_card)
        )

    def _counted(self) -> Result:
        if not self.record.has_yes_of(self.by.request.user):
            raise _TooLate
        return store.result_of(self.record)

    def _approved(self, plan: Plan) -> tuple[Plan, dict[str, Any]]:
        """Return the plan as this answer leaves it, and the columns that store both."""
        columns = self._yes_columns()
        if self.is_edit:
            plan = replace(self._check_edit(plan), identity=plan.identity)
            columns["edited_input"] = plan.logged_input
        if plan.preview and (self.is_edit or self.record.version not in plan.preview.digests):
            columns.update(preflight.question_columns(plan.preview))
        return plan, {**columns, "sealed": plan.sealed_for(self.record)}

    def _check_edit(self, plan: Plan) -> Plan:
        """Check an edited input as a new call. If it is refused, the call goes on waiting."""
        asked = plan.arguments
        input = restore(self.said.input, asked.input)
        arguments = prepare(plan.tool, input, self.by.request, pinned=asked.pinned, caller=plan.caller)
        try:
            return preflight.check(replace(plan, arguments=arguments), is_new=False)
        except preflight.BoundToFail as failure:
            labels, prefix = self.record.preview.get("labels", {}), "" if plan.tool.declared else "body."
            errors = builder.with_labels(failure.reply.body, labels, prefix)
            raise preflight.BoundToFail(replace(failure.reply, body=errors)) from None

    def _card_step(self, plan: Plan) -> running.Step:
        """Return the step that acts on a button, or on the output of the browser's handler."""
        said = self.said
        if plan.card is None:
            if said.button is not None:
                raise Refusal(400, _("This call waits for its handler’s output, not for a button."))
            if said.error is not None:
                return lambda plan, context: RawResponse(422, problem(422, str(said.error)))
            return lambda plan, context: RawResponse(200, said.output)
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
        return builder.for_reader(self.by.request, self.record)

    def _answerer_columns(self, *, queued: bool = False) -> dict[str, Any]:
        """Return the columns that say who answered. A later answer does not replace an approval."""
        if self.record.gated and self.record.answered_at:
            return {}
        # A no without a version, as from a list, was not given on a card.
        is_on_no_card = self.said.is_no and self.said.version is None
        # Reading a card takes requests, so one that this answer did not need is read in the call's turn.
        is_put_off = queued and "_approvers_card" not in vars(self)
        card = None if is_on_no_card or is_put_off else self._approvers_card
        return {
            "answered_by": account_of(self.by.request.user),
            "answered_through": self.by.entry_point.value,
            "answered_at": timezone.now(),
            "answered_preview": card and builder.to_keep(card),
            "note": self.said.note,
        }

    def _yes_columns(self, *, queued: bool = False) -> dict[str, Any]:
        return {**self._answerer_columns(queued=queued), **({"always": True} if self.said.always else {})}

    @cached_property
    def _yes(self) -> HistoryEntry:
        return self._entry(_EVENT_OF_A_YES[State(self.record.state)])

    def _history(self, reason: Reason | None = None) -> list[HistoryEntry]:
        """Return the history entries of a yes or a press."""
        entry = self._yes
        entry.reason_code = Reason.ALWAYS.value if self.said.always else str(reason or "")
        if not self.is_edit:
            return [entry]
        user, through = self.by.request.user, self.by.entry_point.value
        return [store.new_entry(HistoryEvent.EDITED, user, through=through, at=entry.at), entry]

    def _entry(self, event: HistoryEvent) -> HistoryEntry:
        return store.new_entry(
            event, self.by.request.user, through=self.by.entry_point.value, note=self.said.note
        )
