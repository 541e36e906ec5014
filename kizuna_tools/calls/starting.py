"""The story of a new call: check it, then let it wait, queue it or run it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db import IntegrityError, transaction
from django.utils.translation import gettext as _

from kizuna_tools.calls import background, outcomes, preflight, records, repeats, running, states
from kizuna_tools.calls.arguments import prepare
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews import question
from kizuna_tools.calls.progress import Emit
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Call, Result, State
from kizuna_tools.values.context import EntryPoint, ToolContext, current_context, tool_context
from kizuna_tools.values.events import call_event, event_for
from kizuna_tools.values.problems import Refusal
from kizuna_tools.values.targets import Reply

logger = logging.getLogger("kizuna_tools")


@dataclass(frozen=True)
class Requester:
    """A request, and the door that it came through."""

    request: Any
    door: EntryPoint
    thread_id: str | None = None

    @cached_property
    def caller(self) -> Caller:
        return Caller.of(self.request)

    def user(self) -> Any:
        """Read only when a row needs it, since a plain Django request queries for it."""
        return records.storable(getattr(self.request, "user", None))

    def enclosing_call(self) -> ToolContext | None:
        return current_context.get() or tool_context(self.request)


def start(call: Call, find: Callable[[str], Tool], requester: Requester, emit: Emit | None = None) -> Result:
    tool = None
    try:
        tool = find(call.name)
        plan = _plan(tool, call, requester)
    except Refusal as refusal:
        return _told(outcomes.refused(call, tool, refusal), emit)
    if held := _hold(plan, requester):
        return _told(held, emit)
    if emit:
        emit(call_event(outcomes.pending(plan)))
    result = running.run_unclaimed(plan, requester.user, emit)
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
    arguments = prepare(tool, call.input, requester.request)
    return Plan(tool, call, arguments, requester.caller, requester.door, requester.thread_id, depth)


def _hold(plan: Plan, requester: Requester) -> Result | None:
    """Store a call that has to wait for a person or a worker. None if it can run here and now."""
    if not (plan.tool.options.needs_approval or plan.tool.options.background):
        return None
    if (
        plan.door is EntryPoint.MCP
        and requester.user()
        and (found := repeats.earlier(plan, requester.user()))
    ):
        return found
    gated, queued = _needs_approval(plan, requester.request), background.goes_to_worker(plan)
    if not (gated or queued):
        return None
    try:
        checked = preflight.check(plan)
        user = _same_person(requester.user(), records.storable(checked.user))
        if user is None and gated:
            raise Refusal(403, _("This call needs approval, and only a signed-in person can ask for that."))
    except preflight.BoundToFail as failure:
        return outcomes.result_of(plan, failure.reply)
    except Refusal as refusal:
        return outcomes.result_of(plan, Reply(refusal.status, refusal.problem))
    # An anonymous caller could never fetch a worker's result.
    return None if user is None else _store(checked, user, gated=gated)


def _needs_approval(plan: Plan, request: Any) -> bool:
    rule = plan.tool.options.needs_approval
    try:
        return bool(rule(request, plan.arguments.input) if callable(rule) else rule)
    except Exception as error:
        why = plan.secrets.scrub(repr(error))
        logger.warning("needs_approval of %s raised %s, so the call waits.", plan.tool.key, why)
        return True


def _same_person(at_door: Any, at_view: Any) -> Any:
    if at_door and at_view and at_door.pk != at_view.pk:
        raise Refusal(403, _("This request carries the credentials of two different people."))
    return at_door or at_view


def _store(checked: preflight.Checked, user: Any, *, gated: bool) -> Result:
    plan, options = checked.plan, checked.plan.tool.options
    record = records.new_record(plan, user)
    columns: dict[str, Any] = {
        "gated": gated,
        "background": bool(options.background),
        "approvers": plan.approvers if gated else "",
        "confirm": question(plan, checked.preview),
        "preview": checked.preview.to_json(),
        "sealed": plan.sealed_for(record),
        "repeat_key": repeats.keys(plan, user)[0] if plan.door is EntryPoint.MCP else None,
    }
    try:
        with transaction.atomic(states.database()):
            if gated:
                states.begin(record, State.NEEDS_APPROVAL, lasts=options.expires_in, **columns)
            else:
                background.queue(states.begin(record, State.RUNNING, **columns))
    except IntegrityError:
        # The same call came twice at once, and the other one made the row.
        if plan.door is EntryPoint.MCP and (found := repeats.earlier(plan, user)):
            return found
        raise
    return records.result_of(record)
