"""Run a call that is cleared to run, and record what came of it."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import threads
from kizuna_tools.calls import outcomes, records, states
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.progress import Emit, Reporter
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.targets.probe import probe
from kizuna_tools.targets.replies import server_error
from kizuna_tools.targets.view import send
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.cards import Button
from kizuna_tools.values.context import ToolContext, current_context
from kizuna_tools.values.problems import Refusal, problem
from kizuna_tools.values.targets import Invocation, Reply, Target

logger = logging.getLogger("kizuna_tools")

Step = Callable[[Plan, ToolContext], Reply]

_RETRY_SECONDS = (0.1, 1, 5)


def call_tool(plan: Plan, context: ToolContext) -> Reply:
    route, parts = plan.tool.route, plan.arguments.parts
    if plan.tool.target is None:
        return send(route, parts, plan.caller, context)
    findings = probe(route, parts, plan.caller, context, inspect=validated_input, throttles=True)
    if findings.refusal or findings.seen is None:
        return findings.refusal or server_error()
    return _run_target(plan.tool.target, Invocation(findings.seen, plan.caller, findings.user, context))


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


def run_unclaimed(plan: Plan, user: Callable[[], Any], emit: Emit | None) -> Result:
    """Run a call that never waited. A write's row is stored first, so that a crash leaves a trace."""
    if plan.tool.writes or conf.RECORD_READS:
        record = states.begin(records.new_record(plan, user()), State.RUNNING, started_at=timezone.now())
        return run(plan, record, emit)
    started_at = timezone.now()
    reply = _reply(call_tool, plan, None, emit)
    result = outcomes.result_of(plan, reply)
    if not result.state.is_waiting:
        return result
    record = records.new_record(plan, user() or reply.user)
    return _conclude(plan, states.begin(record, State.RUNNING, started_at=started_at), reply)


def run(plan: Plan, record: ToolCall, emit: Emit | None, step: Step = call_tool) -> Result:
    """Run a call whose row this process holds in the state `running`."""
    # Within the caller's transaction, a savepoint keeps a view's database error from breaking the rest.
    with transaction.atomic(states.database()) if threads.in_transaction() else nullcontext():
        reply = _reply(step, plan, record, emit)
    return _conclude(plan, record, reply)


def _reply(step: Step, plan: Plan, record: ToolCall | None, emit: Emit | None) -> Reply:
    by_another = record and record.gated and record.answered_by_id != record.user_id
    reporter = Reporter(plan, record, emit)
    try:
        return step(plan, plan.context(record.answered_by if record and by_another else None, reporter))
    except Refusal as refusal:
        return Reply(refusal.status, refusal.problem)
    except Exception:
        logger.exception("The call of %s failed.", plan.tool.key)
        return server_error()
    finally:
        reporter.close()


def _conclude(plan: Plan, record: ToolCall, reply: Reply) -> Result:
    user = record.user or records.storable(reply.user)
    if user is None and (reply.card or reply.handler):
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
    stored = _persist(record, lambda: states.finish(record, result.state, user=user, **columns))
    if not stored and result.state.is_waiting:
        return records.current(record.pk)
    if result.handler:
        shown = replace(result.shown, input=reply.body)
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
