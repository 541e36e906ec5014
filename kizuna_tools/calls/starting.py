"""The story of a new call: check it, then let it wait, queue it or run it."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone
from django.utils.translation import gettext as _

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
from kizuna_tools.calls.arguments import prepare
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.progress import Emit
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Call, Result, State
from kizuna_tools.values.context import EntryPoint, ToolContext, current_context, tool_context
from kizuna_tools.values.events import call_event, event_for
from kizuna_tools.values.history import Happening, Reason
from kizuna_tools.values.problems import Refusal
from kizuna_tools.values.targets import Reply

logger = logging.getLogger("kizuna_tools")

Held = Result | tuple[Plan, ToolCall | None]
"""The result of a call that has to wait for a person or a worker, or else what to run here and now."""


@dataclass(frozen=True)
class Requester:
    """A request, and the entry point that it came through."""

    request: Any
    door: EntryPoint
    thread_id: str | None = None
    pinned: Mapping[str, str] | None = None
    """The path parameters that the toolset sets."""

    @cached_property
    def caller(self) -> Caller:
        return Caller.of(self.request)

    def user(self) -> Any:
        """Who is signed in, or None. Read only when a row needs it, since a plain request queries for it."""
        user = getattr(self.request, "user", None)
        return user if is_person(user) else None

    def enclosing_call(self) -> ToolContext | None:
        return current_context.get() or tool_context(self.request)


def start(call: Call, find: Callable[[str], Tool], requester: Requester, emit: Emit | None = None) -> Result:
    try:
        tool = find(call.name)
    except Refusal as refusal:
        return _told(outcomes.refused(call, None, refusal), emit)
    return running.traced(tool, call, partial(_start, tool, call, requester, emit))


def _start(tool: Tool, call: Call, requester: Requester, emit: Emit | None) -> Result:
    try:
        plan = _plan(tool, call, requester)
    except Refusal as refusal:
        return _told(outcomes.refused(call, tool, refusal), emit)
    may_need_row = tool.writes or tool.options.needs_approval or tool.options.background or conf.RECORD_READS
    held = _hold_once(plan, requester) if may_need_row else (plan, None)
    if isinstance(held, Result):
        return _told(held, emit)
    plan, record = held
    if emit:
        is_listed = record and (record.gated or record.background)
        emit(call_event(records.result_of(record) if record and is_listed else outcomes.pending(plan)))
    result = running.run(plan, record, emit) if record else _read(plan, requester, emit)
    if emit:
        emit(event_for(result))
    return result


def _told(result: Result, emit: Emit | None) -> Result:
    if emit:
        emit(opening := call_event(result))
        if (standing := event_for(result)) != opening:
            emit(standing)
    return result


def _plan(tool: Tool, call: Call, requester: Requester) -> Plan:
    enclosing = requester.enclosing_call()
    depth = enclosing._depth + 1 if enclosing else 1
    if depth > conf.MAX_CALL_DEPTH:
        raise Refusal(
            400, f"Tools may call tools only {conf.MAX_CALL_DEPTH} deep, so {tool.name} did not run."
        )
    arguments = prepare(tool, call.input, requester.request, pinned=requester.pinned)
    return Plan(tool, call, arguments, requester.caller, requester.door, requester.thread_id, depth)


def _hold_once(plan: Plan, requester: Requester) -> Held:
    try:
        return repeats.earlier(plan, requester.request) or _hold(plan, requester)
    except IntegrityError:
        # The same call came twice at once, and the other one made the row.
        if first := repeats.earlier(plan, requester.request):
            return first
        raise


def _hold(plan: Plan, requester: Requester) -> Held:
    gated, queued = _needs_approval(plan, requester.request), queues.goes_to_worker(plan)
    if not (gated or queued):
        return plan, _begin(plan, requester)
    try:
        checked = preflight.check(plan)
        user = _same_person(requester.user(), checked.user if is_person(checked.user) else None)
        if user is None and gated:
            raise Refusal(403, _("This call needs approval, and only a signed-in person can ask for that."))
    except preflight.BoundToFail as failure:
        return outcomes.result_of(plan, failure.reply)
    except Refusal as refusal:
        return outcomes.result_of(plan, Reply(refusal.status, refusal.problem))
    if user is None:  # an anonymous caller could never fetch a worker's result
        return plan, _begin(plan, requester)
    record = _store(checked, requester, user, gated=gated, queued=queued)
    return (checked.plan, record) if record.started_at else records.result_of(record)


def _begin(plan: Plan, requester: Requester) -> ToolCall | None:
    """A write's row is stored before it runs, so that a crash leaves a trace."""
    if not (plan.tool.writes or conf.RECORD_READS):
        return None
    record = records.new_record(plan, requester.request, requester.user())
    repeat_key = repeats.key_for(plan, requester.request, held=False)
    return states.begin(record, State.RUNNING, started_at=timezone.now(), repeat_key=repeat_key)


def _read(plan: Plan, requester: Requester, emit: Emit | None) -> Result:
    """A read gets a row only if it turns out to wait for the person."""
    started_at = timezone.now()
    reply = running.reply_to(plan, emit)
    result = outcomes.result_of(plan, reply)
    if not result.state.is_waiting:
        return result
    record = records.new_record(plan, requester.request, requester.user() or reply.user)
    return running.conclude(plan, states.begin(record, State.RUNNING, started_at=started_at), reply)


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
