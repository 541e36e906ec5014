"""The card that says what a call will do. Its names and old values come only from its reader's own reads."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.calls import sealing
from kizuna_tools.calls.accounts import account_of
from kizuna_tools.calls.arguments import encode
from kizuna_tools.calls.plans import Plan, tool_of
from kizuna_tools.calls.previews.building import Builder, plain_lines
from kizuna_tools.calls.previews.checking import MAX_LINES, Inspection, inspect, observe, uninspected
from kizuna_tools.calls.previews.formats import label_of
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

__all__ = [
    "Inspection",
    "as_answered",
    "as_gone",
    "build",
    "for_reader",
    "from_input",
    "observe",
    "to_keep",
    "with_labels",
]

logger = logging.getLogger("kizuna_tools")


def build(plan: Plan, inspection: Inspection | None = None) -> Preview:
    """The card as the person who asked may read it now. It makes requests, so call it outside any other.

    A caller that has probed the view already saves one of them by passing what `observe` returned there.
    """
    return _card(plan, plan.caller, inspection or inspect(plan, plan.caller))


def for_reader(request: Any, record: ToolCall, *, is_gone: bool = False) -> Preview:
    """The card as the sender of `request` answered it, or else as they may read it now."""
    if kept := as_answered(record, request.user):
        return kept
    caller = Caller.of(request)
    try:
        plan = Plan.of(record) if record.waiting else _past_plan(request, record, caller)
    except Refusal:
        return from_input(record)
    inspection = inspect(plan, caller) or replace(uninspected(plan), written=written_by(plan, request))
    card = _card(plan, caller, inspection, is_waiting=record.waiting)
    if is_gone:
        return as_gone(card)
    if record.waiting and _amount_read(card) < _amount_read(Preview.from_json(record.preview)):
        return card.with_note(_("Details are withheld, because you cannot read them with this sign-in."))
    return card


def as_gone(card: Preview) -> Preview:
    return card.with_note(_("What this call acts on is gone, so the call cannot run."))


def with_labels(errors: Any, labels: Mapping[str, str], prefix: str) -> Any:
    """A view's errors, with each field called what the card calls it. `labels` are the card's."""
    if not isinstance(errors, Mapping):
        return errors
    labelled = {}
    for name, inner in errors.items():
        path, is_field = f"{prefix}{name}", name not in ("detail", "non_field_errors")
        label = labels.get(path, label_of(name)) if is_field else name
        labelled[name if label in labelled else label] = with_labels(inner, labels, f"{path}.")
    return labelled


def _amount_read(card: Preview) -> int:
    return bool(card.subject) + len(card.details) + sum(line.old is not None for line in card.fields)


def to_keep(preview: Preview) -> dict[str, Any]:
    """A card as `ToolCall.answered_preview` stores it."""
    return {**preview.to_json(), "question": preview.question, "digest": preview.digest}


def as_answered(record: ToolCall, user: Any) -> Preview | None:
    """The card that this person answered for someone else, if they did."""
    kept, account = record.answered_preview, account_of(user)
    if not (kept and account and account.pk == record.answered_by_id):
        return None
    return replace(Preview.from_json(kept), question=kept["question"], digests=(kept["digest"],))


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
    # A card that was stored without traits is still true, so its version counts too.
    versions = [card.covered + card.traits, card.covered] if card.traits else [card.covered]
    digests = tuple(each for covered in versions for each in _digests(plan.shown_input, covered))
    return Preview(subject, lines, details, inspection.labels, question, digests, card.is_missing)


def _plain(tool: Tool | None, title: str, input: Any) -> Preview:
    is_split = isinstance(input, dict) and input.keys() <= {*PARTS, "fields"} and not (tool and tool.declared)
    parts = [input[part] for part in PARTS if part in input] if is_split else [input or {}]
    lines = _bounded(line for part in parts for line in plain_lines(part, Walker()))
    return Preview("", lines, question=_question(tool, title, input, ""), digests=_digests(input, []))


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
    is_usual = tool.standard_action or bulk_action(tool.route)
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


def _digests(input: Any, covered: list[str]) -> tuple[str, ...]:
    """One under each of the project's secret keys, so that none can be used to guess at a value."""
    text = json.dumps([input, covered], sort_keys=True, default=str)
    return tuple(digest.hex()[:32] for digest in sealing.digests(text, purpose="preview"))
