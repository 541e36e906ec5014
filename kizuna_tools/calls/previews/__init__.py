"""The card that says what a call will do. Its names and old values come only from its reader's own reads."""

import json
import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from kizuna_tools.calls.accounts import account_of
from kizuna_tools.calls.arguments import encode
from kizuna_tools.calls.plans import Plan, tool_of
from kizuna_tools.calls.previews.building import Builder, plain_lines
from kizuna_tools.calls.previews.checking import MAX_LINES, Inspection, inspect, observe, uninspected
from kizuna_tools.calls.previews.inputs import PARTS, Walker
from kizuna_tools.calls.previews.written import written_by
from kizuna_tools.catalog.actions import bulk_action
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.references import sentence
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Call
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.previews import Change, Preview
from kizuna_tools.values.problems import Refusal

__all__ = ["Inspection", "as_answered", "build", "for_reader", "from_input", "observe", "to_keep"]

logger = logging.getLogger("kizuna_tools")


def build(plan: Plan, inspection: Inspection | None = None) -> Preview:
    """The card as the person who asked may read it now. It makes requests, so call it outside any other.

    A caller that has probed the view already saves one of them by passing what `observe` returned there.
    """
    return _card(plan, plan.caller, inspection or inspect(plan, plan.caller))


def for_reader(request: Any, record: ToolCall) -> Preview:
    """The card as the sender of `request` answered it, or else as they may read it now."""
    if kept := as_answered(record, request.user):
        return kept
    caller = Caller.of(request)
    try:
        plan = Plan.of(record) if record.waiting else _past_plan(request, record, caller)
    except Refusal:
        return from_input(record)
    inspection = inspect(plan, caller) or replace(uninspected(plan), written=written_by(plan, request))
    return _card(plan, caller, inspection, is_waiting=record.waiting)


def to_keep(preview: Preview) -> dict[str, Any]:
    """A card as `ToolCall.answered_preview` stores it."""
    return {**preview.to_json(), "question": preview.question, "digest": preview.digest}


def as_answered(record: ToolCall, user: Any) -> Preview | None:
    """The card that this person answered for someone else, if they did."""
    kept, account = record.answered_preview, account_of(user)
    if not (kept and account and account.pk == record.answered_by_id):
        return None
    return replace(Preview.from_json(kept), question=kept["question"], digest=kept["digest"])


def from_input(record: ToolCall) -> Preview:
    """A card that anyone who may see the call may read. It makes no request and no query."""
    return _plain(tool_of(record), record.title, record.input_as_run)


def _past_plan(request: Any, record: ToolCall, caller: Caller) -> Plan:
    """A row's own plan is wiped when the call ends. Its input is enough for a card."""
    if (tool := tool_of(record)) is None:
        raise Refusal(410, "The tool was removed.")
    call = Call(record.call_id, record.called_as, record.input_as_run)
    return Plan(tool, call, encode(tool, call.input, request), caller, EntryPoint(record.door))


def _card(plan: Plan, caller: Caller, inspection: Inspection | None, *, is_waiting: bool = True) -> Preview:
    inspection = inspection or uninspected(plan)
    if not is_waiting:
        # The function may read what is true now, which was not on the card.
        inspection = replace(inspection, written=None)
    try:
        with timezone.override(inspection.zone or timezone.get_current_timezone()):
            card = Builder(plan, inspection, caller, is_waiting=is_waiting)
            subject = plan.secrets.scrub(card.subject())
            lines, details = _bounded(card.lines()), tuple(card.details())
    except Exception:
        # The person can still read what was asked, and a fault here must not stop them from answering.
        logger.exception("The card of %s could not be built, so it shows only the input.", plan.tool.key)
        return _plain(plan.tool, plan.tool.title, plan.shown_input)
    title = _bulk_title(plan, inspection) if inspection.is_bulk else plan.tool.title
    question = _question(plan.tool, title, plan.shown_input, subject)
    return Preview(subject, lines, details, question, _digest(plan.shown_input, card.covered))


def _plain(tool: Tool | None, title: str, input: Any) -> Preview:
    is_split = isinstance(input, dict) and input.keys() <= {*PARTS, "fields"} and not (tool and tool.declared)
    parts = [input[part] for part in PARTS if part in input] if is_split else [input or {}]
    lines = _bounded(line for part in parts for line in plain_lines(part, Walker()))
    return Preview("", lines, (), _question(tool, title, input, ""), _digest(input, []))


def _question(tool: Tool | None, title: str, input: Any, subject: str) -> str:
    if tool and tool.options.confirm:
        return sentence(str(tool.options.confirm), input)
    words = {"title": title, "subject": subject}
    return _("%(title)s: “%(subject)s”?") % words if subject else _("%(title)s?") % words


def _bulk_title(plan: Plan, inspection: Inspection) -> str:
    tool, count = plan.tool, inspection.count
    options: Any = inspection.model and inspection.model._meta
    kind = options.verbose_name if count == 1 else options.verbose_name_plural
    titles = {
        "POST": _("Create %(count)d %(kind)s"),
        "PUT": _("Replace %(count)d %(kind)s"),
        "PATCH": _("Update %(count)d %(kind)s"),
        "DELETE": _("Delete %(count)d %(kind)s"),
    }
    # What any other action does to its objects is for its own title to say.
    is_usual = tool.standard_action or (tool.route.method != "POST" and bulk_action(tool.route))
    title = (
        titles[tool.route.method]
        if is_usual and not tool.options.title
        else _("%(title)s: %(count)d %(kind)s")
    )
    return title % {"title": tool.title, "count": count, "kind": kind}


def _bounded(lines: Iterable[Change]) -> tuple[Change, ...]:
    shown = tuple(islice(lines, MAX_LINES + 1))
    rest = Change("…", _("There is more, in the full input"))
    return shown if len(shown) <= MAX_LINES else (*shown[:MAX_LINES], rest)


def _digest(input: Any, covered: list[str]) -> str:
    """Keyed, so that it cannot be used to guess at a value."""
    text = json.dumps([input, covered], sort_keys=True, default=str)
    return salted_hmac("kizuna_tools.preview", text, algorithm="sha256").hexdigest()[:32]
