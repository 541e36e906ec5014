"""Start a call that may need a row: let it wait, queue it, or record it and run it."""

import logging
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import threads
from kizuna_tools.calls import (
    access,
    outcomes,
    preflight,
    queues,
    records,
    repeats,
    running,
    scopes,
    states,
    versions,
)
from kizuna_tools.calls.accounts import identity_of, is_person
from kizuna_tools.calls.plans import Plan, Requester
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.events import Emit, announce, call_event, event_for
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.problems import Refusal
from kizuna_tools.values.targets import Reply

logger = logging.getLogger("kizuna_tools")

_Admission = Result | tuple[Plan, ToolCall] | None
"""The result of a call that does not run now, or the plan and row of one that does. None if it has no row."""


def start(plan: Plan, requester: Requester, emit: Emit | None) -> Result | None:
    """None, with nothing done, for a read that turns out to need no row."""
    with threads.delaying_shutdown():
        admission = _admit_once(plan, requester)
        if not isinstance(admission, tuple):
            return admission and announce(admission, emit)
        plan, record = admission
        if emit:
            is_listed = record.gated or record.background
            emit(call_event(records.result_of(record) if is_listed else running.pending(plan)))
        result = outcomes.run_and_store(plan, record, emit)
    if emit:
        emit(event_for(result))
    return result


def wait_after_read(plan: Plan, requester: Requester, reply: Reply) -> Result:
    """Give a row to a read whose reply waits for the person."""
    record = records.new_record(plan, requester.request, requester.user() or reply.user)
    return outcomes.store(plan, states.begin(record, State.RUNNING, started_at=record.created_at), reply)


def _admit_once(plan: Plan, requester: Requester) -> _Admission:
    try:
        return repeats.earlier(plan, requester.request) or _admit(plan, requester)
    except IntegrityError:
        # The same call came twice at once, and the other one made the row.
        if first := repeats.earlier(plan, requester.request):
            return first
        raise


def _admit(plan: Plan, requester: Requester) -> _Admission:
    gated, queued = _needs_approval(plan, requester.request), queues.goes_to_worker(plan)
    if not (gated or queued):
        return _begin(plan, requester)
    try:
        checked = preflight.check(plan)
        user = _same_person(requester.user(), checked.user if is_person(checked.user) else None)
        if user is None and gated:
            raise Refusal(403, _("This call needs approval, and only a signed-in person can ask for that."))
    except preflight.BoundToFail as failure:
        return running.result_of(plan, failure.reply)
    except Refusal as refusal:
        return running.result_of(plan, Reply(refusal.status, refusal.problem))
    if user is None:  # an anonymous caller could never fetch a worker's result
        return _begin(plan, requester)
    record = _store(checked, requester, user, gated=gated, queued=queued)
    return (checked.plan, record) if record.started_at else records.result_of(record)


def _begin(plan: Plan, requester: Requester) -> _Admission:
    """A write's row is stored before it runs, so that a crash leaves a trace."""
    if not (plan.tool.writes or conf.RECORD_READS):
        return None
    record = records.new_record(plan, requester.request, requester.user())
    repeat_key = repeats.key_for(plan, requester.request, held=False)
    return plan, states.begin(record, State.RUNNING, started_at=timezone.now(), repeat_key=repeat_key)


def _needs_approval(plan: Plan, request: Any) -> bool:
    rule = plan.tool.options.needs_approval
    try:
        return bool(rule(request, plan.arguments.input) if callable(rule) else rule)
    except Exception as error:
        why = plan.secrets.scrub(repr(error))
        logger.warning("needs_approval of %s raised %s, so the call waits.", plan.tool.key, why)
        return True


def _same_person(outer: Any, inner: Any) -> Any:
    if outer and inner and identity_of(outer) != identity_of(inner):
        raise Refusal(403, _("This request carries the credentials of two different people."))
    return outer or inner


def _store(
    checked: preflight.Checked, requester: Requester, user: Any, *, gated: bool, queued: bool
) -> ToolCall:
    """The row of a call that waits, is queued, or is always allowed and has thus started."""
    plan, options, request = checked.plan, checked.plan.tool.options, requester.request
    record = records.new_record(plan, request, user)
    columns = {
        "gated": gated,
        "approvers": plan.approvers if gated else "",
        "offers_always": bool(gated and options.allow_always and plan.thread_id and not plan.approvers),
        "sealed": plan.sealed_for(record),
        "repeat_key": repeats.key_for(plan, request, held=True),
        **versions.question_columns(checked.preview),
    }
    waits, history = gated, []
    if columns["offers_always"] and _is_always_allowed(plan, request):
        how = {"through": record.door, "reason_code": Reason.ALWAYS_ALLOWED.value}
        waits, history = False, [states.entry(Happening.APPROVED, user, **how)]
        columns.update(answered_by=record.user, answered_through=record.door, answered_at=timezone.now())
    if not waits:
        columns["version"] = ""  # nobody is shown the card, so there is no yes for a change to outdate
    with transaction.atomic(states.database()):
        if waits:
            return states.begin(record, State.NEEDS_APPROVAL, lasts=options.expires_in, **columns)
        started_at = None if queued else timezone.now()
        states.begin(record, State.RUNNING, *history, started_at=started_at, **columns)
        if queued:
            queues.enqueue(record, plan)
    return record


def _is_always_allowed(plan: Plan, request: Any) -> bool:
    granted = access.always_allowed(request, plan.thread_id).filter(key=plan.tool.key, door=plan.door.value)
    # It stands in for an answer, so it is no use to a caller who could not give one.
    return scopes.may_write(request) and granted.exists()
