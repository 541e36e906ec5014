"""Run a call that has a row, and store its outcome there."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import InterfaceError, OperationalError, transaction
from django.utils.translation import gettext as _

from kizuna_tools import threads
from kizuna_tools.calls import content, records, running, states
from kizuna_tools.calls.accounts import is_person
from kizuna_tools.calls.heartbeat import Heartbeat
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.progress import Reporter
from kizuna_tools.calls.sealing import seal
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result
from kizuna_tools.values.events import Emit
from kizuna_tools.values.problems import problem
from kizuna_tools.values.targets import Reply

logger = logging.getLogger("kizuna_tools")

_RETRY_SECONDS = (0.1, 1, 5)
_SECRET_FOR_BROWSER = (
    "A field of this input is named like a secret, and secrets are not sent to a browser. Rename it."
)


def run_and_store(
    plan: Plan, record: ToolCall, emit: Emit | None, step: running.Step = running.call_tool
) -> Result:
    """For a call whose row this process holds in the state `running`."""
    # Within the caller's transaction, a savepoint keeps a view's database error from breaking the rest.
    savepoint = transaction.atomic(states.database()) if threads.in_transaction() else nullcontext()
    with Heartbeat(record, plan.tool.route) as heartbeat:
        with savepoint, Reporter(plan, record, emit) as reporter:
            context = heartbeat.watching(plan.context(_approver(record), reporter))
            reply = running.reply_to(plan.with_idempotency_key(str(record.pk)), context, step)
        if heartbeat.cancellation.accepted and reply.status >= 400:
            _persist(record, lambda: states.finish_cancelled(record))
            return records.current(record.pk)
        return store(plan, record, reply)


def store(plan: Plan, record: ToolCall, reply: Reply) -> Result:
    """Settle the row with this reply, or have it wait on the card or the handler that the reply asks for."""
    # Only the view may have known who is signed in. If it deleted that account, `pk` is now None.
    is_unnamed = record.user_id is None and not record.external_id
    asker = records.asker_columns(reply.user) if is_unnamed and is_person(reply.user) else {}
    if is_unnamed and not asker and (reply.card or reply.handler):
        reply = Reply(403, problem(403, _("This call needs an answer from a person. Sign in first.")))
    if reply.handler and plan.secrets.hide_input(reply.body) != reply.body:
        # It would reach the handler as "[hidden]".
        reply = Reply(400, problem(400, _SECRET_FOR_BROWSER))
    try:
        result, columns = _outcome(plan, record, reply)
    except Exception:
        # The view has run, so how it ended is recorded even if what it said cannot be.
        logger.exception("The response to call %s could not be formatted.", record.pk)
        reply = Reply(reply.status, {"detail": content.UNREADABLE}, uncertain=reply.uncertain)
        result, columns = _outcome(plan, record, reply)
    stored = _persist(record, lambda: states.finish(record, result.state, **asker, **columns))
    if not stored and result.state.is_waiting:
        return records.current(record.pk)
    if result.handler or record.always:
        shown = replace(
            result.shown, always=record.always, **({"input": reply.body} if result.handler else {})
        )
        result = replace(result, _show=lambda: shown)
    return replace(result, record_id=str(record.pk))


def _outcome(plan: Plan, record: ToolCall, reply: Reply) -> tuple[Result, dict[str, Any]]:
    """The result, and the columns that store it."""
    result = running.result_of(plan, reply, **_told_to_model(plan, record))
    if result.state.is_settled:
        return result, _settled_columns(record, plan, result)
    return result, _waiting_columns(plan, record, reply)


def _approver(record: ToolCall) -> Any:
    return record.answered_by if record.gated and record.answered_by_id != record.user_id else None


def _told_to_model(plan: Plan, record: ToolCall) -> dict[str, Any]:
    told = {"editedInput": None if record.edited_input is None else plan.logged_input, "note": record.note}
    return {name: value for name, value in told.items() if value}


def _settled_columns(record: ToolCall, plan: Plan, result: Result) -> dict[str, Any]:
    """What a settled run leaves on its row. If that hides something, the rest is kept sealed for a time."""
    shown = result.shown
    whole = {"body": result.body, "content": result.content}
    outcome = {"body": shown.output, "content": _hidden_content(plan, result), "message": shown.message}
    hides = any(outcome[part] != whole[part] for part in whole)
    return {
        "status": result.status,
        "outcome": {**outcome, "markdown": result.markdown, "embedUrl": result.embed_url},
        "sealed_outcome": seal(whole, purpose=f"outcome:{record.pk}") if hides else "",
    }


def _hidden_content(plan: Plan, result: Result) -> Any:
    """The content without the secrets that `reveal` lets the model read."""
    if not plan.tool.options.reveal:
        return result.content
    try:
        data = json.loads(result.content)
    except ValueError:
        return plan.secrets.scrub(result.content)
    hidden = plan.secrets.hide_output(data, is_error=result.is_error)
    return result.content if hidden == data else json.dumps(hidden)


def _waiting_columns(plan: Plan, record: ToolCall, reply: Reply) -> dict[str, Any]:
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
