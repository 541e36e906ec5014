"""Run a call that is cleared to run, and record what came of it."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.utils.translation import gettext as _

from kizuna_tools import threads, tracing
from kizuna_tools.calls import outcomes, records, states
from kizuna_tools.calls.accounts import is_person
from kizuna_tools.calls.arguments import send_to_view
from kizuna_tools.calls.heartbeat import Heartbeat
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.progress import Emit, Reporter
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.targets.probe import probe
from kizuna_tools.targets.replies import server_error
from kizuna_tools.values.calls import Call, Result, State
from kizuna_tools.values.cards import Button
from kizuna_tools.values.context import ToolContext, current_context
from kizuna_tools.values.problems import Refusal, problem
from kizuna_tools.values.targets import Invocation, Reply, Target

logger = logging.getLogger("kizuna_tools")

Step = Callable[[Plan, ToolContext], Reply]

_RETRY_SECONDS = (0.1, 1, 5)


def traced(tool: Tool, call: Call, work: Callable[[], Result], **relations: str | None) -> Result:
    """Do `work` in an `execute_tool` span, whose `parent` or `link` may be a plan's `trace`."""
    attributes = {
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    with tracing.span("execute_tool", tool.name, attributes, **relations) as span:
        result = work()
        if span.is_recording():
            standing = {"kizuna.call.state": result.state.value, "kizuna.call.record_id": result.record_id}
            tracing.describe(span, standing)
            tracing.add_content(span, "gen_ai.tool.call.arguments", lambda: result.shown.input)
            tracing.add_content(span, "gen_ai.tool.call.result", lambda: result.shown.output)
            if result.state in (State.FAILED, State.UNKNOWN):
                tracing.fail(span, str(result.status or result.state))
        return result


def call_tool(plan: Plan, context: ToolContext) -> Reply:
    route, parts = plan.tool.route, plan.arguments.parts
    if plan.tool.target is None:
        return send_to_view(plan.tool, plan.arguments, plan.caller, context)
    findings = probe(route, parts, plan.caller, context, inspect=validated_input, throttles=True)
    if findings.refusal or findings.seen is None:
        return findings.refusal or server_error()
    key = parts.headers.get("Idempotency-Key")
    invocation = Invocation(findings.seen, plan.caller, findings.user, context, idempotency_key=key)
    return _run_target(plan.tool.target, invocation)


def press(button: Button, plan: Plan, context: ToolContext) -> Reply:
    """A button can do nothing for a person whom its tool would now refuse."""
    findings = probe(plan.tool.route, plan.arguments.parts, plan.caller, context)
    if findings.refusal:
        return findings.refusal
    if button.target is None:
        return Reply(200, button.input)
    input = {} if button.input is None else button.input
    return _run_target(button.target, Invocation(input, plan.caller, findings.user, context))


def _run_target(target: Target, invocation: Invocation) -> Reply:
    token = current_context.set(invocation.context)
    try:
        reply = target.run(invocation)
    finally:
        current_context.reset(token)
    # A browser's handler is given the checked input.
    return replace(reply, user=invocation.user, **({"body": invocation.input} if reply.handler else {}))


def run(plan: Plan, record: ToolCall, emit: Emit | None, step: Step = call_tool) -> Result:
    """Run a call whose row this process holds in the state `running`."""
    with Heartbeat(record, plan.tool.route) as heartbeat:
        # Within the caller's transaction, a savepoint keeps a view's database error from breaking the rest.
        with transaction.atomic(states.database()) if threads.in_transaction() else nullcontext():
            reply = reply_to(plan, emit, step, heartbeat)
        if heartbeat.cancellation.accepted and reply.status >= 400:
            _persist(record, lambda: states.finish_cancelled(record))
            return records.current(record.pk)
        return conclude(plan, record, reply)


def reply_to(
    plan: Plan, emit: Emit | None, step: Step = call_tool, heartbeat: Heartbeat | None = None
) -> Reply:
    record = heartbeat.record if heartbeat else None
    reporter = Reporter(plan, record, emit)
    context = plan.context(report=reporter)
    if heartbeat:
        context = heartbeat.watching(replace(context, approved_by=_approver(heartbeat.record)))
        plan = plan.with_idempotency_key(str(heartbeat.record.pk))
    try:
        return step(plan, context)
    except Refusal as refusal:
        return Reply(refusal.status, refusal.problem)
    except Exception:
        logger.exception("The call of %s failed.", plan.tool.key)
        return server_error()
    finally:
        reporter.close()


def _approver(record: ToolCall) -> Any:
    return record.answered_by if record.gated and record.answered_by_id != record.user_id else None


def conclude(plan: Plan, record: ToolCall, reply: Reply) -> Result:
    """Store what came of a run."""
    # Only the view may have known who is signed in. If it deleted that account, `pk` is now None.
    is_unnamed = record.user_id is None and not record.external_id
    asker = records.asker_columns(reply.user) if is_unnamed and is_person(reply.user) else {}
    if is_unnamed and not asker and (reply.card or reply.handler):
        reply = Reply(403, problem(403, _("This call needs an answer from a person. Sign in first.")))
    if reply.handler and plan.secrets.hide_input(reply.body) != reply.body:
        # It would reach the handler as "[hidden]".
        detail = (
            "A field of this input is named like a secret, and secrets are not sent to a browser. Rename it."
        )
        reply = Reply(400, problem(400, detail))
    result = outcomes.result_of(plan, reply, **_told_to_model(plan, record))
    if result.state.is_settled:
        columns = records.outcome_columns(record, plan, result)
    else:
        columns = _asking_columns(plan, record, reply)
    stored = _persist(record, lambda: states.finish(record, result.state, **asker, **columns))
    if not stored and result.state.is_waiting:
        return records.current(record.pk)
    if result.handler or record.always:
        shown = replace(
            result.shown, always=record.always, **({"input": reply.body} if result.handler else {})
        )
        result = replace(result, _show=lambda: shown)
    return replace(result, record_id=str(record.pk))


def _told_to_model(plan: Plan, record: ToolCall) -> dict[str, Any]:
    told = {"editedInput": None if record.edited_input is None else plan.shown_input, "note": record.note}
    return {name: value for name, value in told.items() if value}


def _asking_columns(plan: Plan, record: ToolCall, reply: Reply) -> dict[str, Any]:
    lasts: timedelta | None = conf.CLIENT_TIMEOUT if reply.handler else plan.tool.options.expires_in
    identity = plan.identity if reply.user is None else str(reply.user.pk)
    card = reply.card and reply.card.to_json()
    return {
        "lasts": lasts,
        "card": card,
        "handler": reply.handler or "",
        "outcome": {"handlerInput": reply.body} if reply.handler else None,
        "sealed": replace(plan, card=reply.card, identity=identity).sealed_for(record),
    }


def _persist(record: ToolCall, write: Callable[[], bool]) -> bool:
    """The view has run, so its outcome is worth waiting out a database that is briefly away."""
    for pause in () if threads.in_transaction() else _RETRY_SECONDS:
        try:
            return write()
        except (InterfaceError, OperationalError) as error:
            logger.warning("The outcome of call %s was not stored; trying again: %s", record.pk, error)
            threads.release_connections()
            time.sleep(pause)
    return write()
