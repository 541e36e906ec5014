"""Build the approval card that says what a call will do, for the person who reads it.

Every name and old value on a card comes from that person's own reads, and its version is a digest of them.
"""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from hashlib import sha256
from itertools import islice, zip_longest
from typing import Any

from django.db.models import Model
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext as _
from rest_framework import serializers

from kizuna_tools.calls import secrets
from kizuna_tools.calls.input import encode
from kizuna_tools.calls.previews.formats import (
    currency_of,
    joined,
    label_of,
    listed,
    name_in,
    text_of,
)
from kizuna_tools.calls.previews.inspection import (
    MAX_LINES,
    PARTS,
    CustomLines,
    Entry,
    InputWalker,
    Inspection,
    Item,
    Path,
    custom_lines,
    inspect,
    uninspected,
)
from kizuna_tools.calls.previews.objects import Value, VisibleObject, parent_fields, stored
from kizuna_tools.calls.previews.reader import PARAMETER, Reader
from kizuna_tools.calls.running import Plan, tool_of
from kizuna_tools.calls.secrets import HIDDEN, holds_hidden
from kizuna_tools.catalog.routes import bulk_action, plural_of
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.models import ToolCall, account_of, identity_of
from kizuna_tools.targets.references import sentence
from kizuna_tools.types import Call, Change, EntryPoint, Preview, Refusal

logger = logging.getLogger("kizuna_tools")

_MAX_DETAILS = 30
_MAX_DETAIL_CHARS = 300
_MAX_OLD_CHARS = 1000
_MAX_NAME_CHARS = 200
_MAX_NAMES = 10
_MAX_TRAITS = 3
_MAX_TRAIT_CHARS = 60
_MAX_REFUSALS = 3
"""How many refused yeses may each find another value in one place, before the card stops showing it."""
_NUMBERS = (serializers.IntegerField, serializers.FloatField, serializers.DecimalField)
_UNDO_DELETE = (
    "This is all that is known of it. Creating it again gives a new id, and does not bring back other values "
    "or the objects that went with it. If you are asked to undo this, say first what you cannot bring back."
)

Tally = Mapping[str, tuple[str, int]]
"""See `Preview.tally`."""


def build(plan: Plan, inspection: Inspection | None = None) -> Preview:
    """Build the asker's card. It makes requests, so call it outside any other.

    A caller that has probed the view already saves one of them by passing what `observe` returned there.
    """
    return _card(plan, plan.caller, inspection or inspect(plan, plan.caller), {})


def rebuild(plan: Plan, record: ToolCall, inspection: Inspection | None) -> Preview:
    """Build the asker's card of a call that waits, as it is now, from what `observe_again` returned."""
    if inspection and inspection.reader:
        card = _card(plan, plan.caller, inspection, _tally_of(record))
        if record.version in card.digests and card == Preview.from_json(record.preview):
            return card
        inspection = None  # A card that differs in any way is read by requests of its own.
    return _card(plan, plan.caller, inspection or inspect(plan, plan.caller), _tally_of(record))


def for_reader(request: Any, record: ToolCall, *, is_gone: bool = False) -> Preview:
    """Return the card as the sender of `request` answered it, or else as they may read it now."""
    if kept := as_answered(record, request.user):
        return kept
    caller = Caller.of(request)
    try:
        plan = Plan.of(record) if record.waiting else _past_plan(request, record, caller)
    except Refusal:
        return from_input(record)
    inspection = inspect(plan, caller) or replace(uninspected(plan), custom=custom_lines(plan, request))
    approver = str(identity_of(request.user))
    card = _card(plan, caller, inspection, _tally_of(record), approver, record.waiting)
    if is_gone:
        return as_gone(card)
    if record.waiting and _amount_read(card) < _amount_read(Preview.from_json(record.preview)):
        return card.with_note(_("Details are withheld, because you cannot read them with this sign-in."))
    return card


def from_input(record: ToolCall) -> Preview:
    """Build a card from the input alone, which makes no request. Anyone who may see the call may read it."""
    return _plain(tool_of(record), record.title, record.input_as_run)


def before_for_model(plan: Plan) -> dict[str, Any]:
    """Return what the asker's card shows that an update or a delete is about to remove, for the model.

    Call it before the call runs. It reads again only if the card may show a field that is hidden.
    """
    card, deletes = plan.preview, plan.tool.method == "DELETE"
    if card is None or plan.tool.declared or plan.tool.method not in ("PUT", "PATCH", "DELETE"):
        return {}
    if card.may_show_hidden:
        # Nothing says what a `preview` function has put in its lines.
        inspection = replace(inspect(plan, plan.caller) or uninspected(plan), custom=None)
        card = _card(plan, plan.caller, inspection, card.tally, for_model=True)
    if deletes:
        lost = [(line.label, line.value) for line in (*card.details, *card.fields)]
    else:
        lost = [(line.label, line.old) for line in card.fields if line.old not in (None, line.value)]
    lines = [
        f"{label}: {_cut(str(value), _MAX_OLD_CHARS)}".removeprefix(": ")
        for label, value in lost
        if not plan.secrets.covers(label, value)
    ]
    if deletes:
        return {"deleted": {"object": card.subject, "held": lines, "undo": _UNDO_DELETE}}
    return {"oldValues": lines} if lines else {}


def after_refused_yes(plan: Plan, card: Preview, approvers: Preview | None = None) -> Preview:
    """Count the places that have changed since the last refused yes, and return the card to ask with.

    A value that differs every time would never let a yes through, so the card stops showing it.
    `card` is the asker's. An approver's own card may show other values, which are counted apart.
    """
    tally = dict(card.tally)
    for key, text in {**card.facts, **(approvers.facts if approvers else {})}.items():
        digest = secrets.digests(text, purpose="preview")[0].hex()[:16]
        before, count = tally.get(key, ("", 0))
        tally[key] = (digest, count if digest == before else count + 1)
    if any(tally[key][1] >= _MAX_REFUSALS for key in card.facts):
        return _card(plan, plan.caller, inspect(plan, plan.caller), tally)
    return replace(card, tally=tally)


def as_gone(card: Preview) -> Preview:
    return card.with_note(_("What this call acts on is gone, so the call cannot run."))


def to_keep(preview: Preview) -> dict[str, Any]:
    """Write a card as `ToolCall.answered_preview` stores it."""
    return {**preview.to_json(), "question": preview.question, "digest": preview.digest}


def as_answered(record: ToolCall, user: Any) -> Preview | None:
    """Return the card that this person answered for someone else, if they did."""
    kept, account = record.answered_preview, account_of(user)
    if not (kept and account and account.pk == record.answered_by_id):
        return None
    return replace(Preview.from_json(kept), question=kept["question"], digests=(kept["digest"],))


def with_labels(errors: Any, labels: Mapping[str, str], prefix: str) -> Any:
    """Return a view's errors with each field called what the card's `labels` call it."""
    if not isinstance(errors, Mapping):
        return errors
    labelled = {}
    for name, inner in errors.items():
        path, is_field = f"{prefix}{name}", name not in ("detail", "non_field_errors")
        label = labels.get(path, label_of(name)) if is_field else name
        labelled[name if label in labelled else label] = with_labels(inner, labels, f"{path}.")
    return labelled


def _tally_of(record: ToolCall) -> Tally:
    tally: Tally = (record.preview or {}).get("tally", {})
    return tally


def _amount_read(card: Preview) -> int:
    return bool(card.subject) + len(card.details) + sum(line.old is not None for line in card.fields)


def _past_plan(request: Any, record: ToolCall, caller: Caller) -> Plan:
    """Make a plan for a call that has ended. Its own was wiped, but its input is enough for a card."""
    if (tool := tool_of(record)) is None:
        raise Refusal(410, "The tool was removed.")
    call = Call(record.call_id, record.called_as, record.input_as_run)
    return Plan(tool, call, encode(tool, call.input, request), caller, EntryPoint(record.door))


def _card(
    plan: Plan,
    caller: Caller,
    inspection: Inspection | None,
    tally: Tally,
    approver: str = "",
    is_waiting: bool = True,
    *,
    for_model: bool = False,
) -> Preview:
    inspection = inspection or uninspected(plan)
    if not is_waiting:
        # The function may read what is true now, which was not on the card.
        inspection = replace(inspection, custom=None)
    try:
        with timezone.override(inspection.zone or timezone.get_current_timezone()):
            reader = inspection.reader or Reader(plan, caller, for_model=for_model)
            card = _Builder(plan, inspection, reader, tally, approver, is_waiting)
            lines, details = _bounded(card.lines()), tuple(card.details())
    except Exception:
        # The person can still read what was asked, and a fault here must not stop them from answering.
        logger.exception("The card of %s could not be built, so it shows only the input.", plan.tool.key)
        return _plain(plan.tool, plan.tool.title, plan.shown_input)
    subject = plan.secrets.scrub(card.subject)
    title = _bulk_title(plan, inspection) if inspection.is_bulk else plan.tool.title
    question = _question(plan.tool, title, plan.shown_input, subject)
    digests = _digests(plan.shown_input, card.covered)
    return Preview(
        subject=subject,
        fields=lines,
        details=details,
        labels=inspection.labels,
        question=question,
        digests=digests,
        is_missing=card.objects.is_missing,
        may_show_hidden=reader.met_hidden,
        facts=card.facts,
        places=card.places,
        tally=tally,
    )


def _plain(tool: Tool | None, title: str, input: Any) -> Preview:
    is_split = isinstance(input, dict) and input.keys() <= {*PARTS, "fields"} and not (tool and tool.declared)
    parts = [input[part] for part in PARTS if part in input] if is_split else [input or {}]
    lines = _bounded(line for part in parts for line in _plain_lines(part, InputWalker()))
    return Preview("", lines, question=_question(tool, title, input, ""), digests=_digests(input, []))


def _plain_lines(value: Any, walker: InputWalker) -> Iterator[Change]:
    """Yield the lines for input that no view explains."""
    for entry in walker.entries(value):
        if not entry.is_heading:
            currency = currency_of(entry.path[-1][0], entry.siblings) if entry.path else ""
            yield Change(entry.label, text_of(entry.value, None, currency))


def _question(tool: Tool | None, title: str, input: Any, subject: str) -> str:
    if tool and tool.options.confirm:
        return sentence(str(tool.options.confirm), input)
    words = {"title": title, "subject": subject}
    return _("%(title)s: “%(subject)s”?") % words if subject else _("%(title)s?") % words


def _bulk_title(plan: Plan, inspection: Inspection) -> str:
    tool, count = plan.tool, inspection.count
    model: Any = inspection.model
    kind = model._meta.verbose_name if count == 1 else plural_of(model)
    titles = {
        "POST": _("Create %(count)d %(kind)s"),
        "PUT": _("Replace %(count)d %(kind)s"),
        "PATCH": _("Update %(count)d %(kind)s"),
        "DELETE": _("Delete %(count)d %(kind)s"),
    }
    # What any other action does to its objects is for its own title to say.
    title = _("%(title)s: %(count)d %(kind)s")
    if (tool.standard_action or bulk_action(tool.route)) and not tool.options.title:
        title = titles[tool.route.method]
    return title % {"title": tool.title, "count": count, "kind": kind}


def _bounded(lines: Iterable[Change]) -> tuple[Change, ...]:
    shown = tuple(islice(lines, MAX_LINES + 1))
    rest = Change("…", _("There is more, in the full input"))
    return shown if len(shown) <= MAX_LINES else (*shown[:MAX_LINES], rest)


def _digests(input: Any, covered: list[str]) -> tuple[str, ...]:
    """Return a digest under each of the project's secret keys, so that none can be used to guess a value."""
    text = json.dumps([input, covered], sort_keys=True, default=str)
    return tuple(digest.hex()[:32] for digest in secrets.digests(text, purpose="preview"))


class _Objects:
    """The objects that a call is about, as far as one reader can read them."""

    def __init__(self, plan: Plan, inspection: Inspection, reader: Reader, is_waiting: bool) -> None:
        self._plan, self._inspection, self._reader = plan, inspection, reader
        # Once a call has stopped waiting, what an object holds is no longer its old value.
        self.deletes = is_waiting and plan.tool.standard_action == "destroy"
        self._updates = is_waiting and plan.tool.route.method in ("PUT", "PATCH")
        self._parent_fields = parent_fields(inspection.model)
        self.wanted = self._wanted()
        self.subject: VisibleObject | None = None
        """The object that the question names."""
        self.subject_parameter = ""
        self.is_missing = False
        """Whether the reader's GET of the subject is answered with 404."""
        self._read_path()
        self._read_items()

    @cached_property
    def any_is_unreadable(self) -> bool:
        if self._inspection.is_bulk and self._plan.tool.standard_action != "create":
            return not all(self.listed(item) for item in self._inspection.items if item.label)
        return bool(self.subject_parameter and not self.subject)

    def listed(self, item: Item) -> VisibleObject | None:
        """Return the object of one item of a bulk call, if the reader could read it."""
        return self._reader.found(item.instance) if item.instance and self._inspection.is_bulk else None

    def held(self, item: Item, path: Path) -> Value | None:
        """Return the value that an update replaces, if the reader's own GET has it."""
        target = self.listed(item) if self._inspection.is_bulk else self._target
        value = target.value if target and self._updates else None
        for name, known in path:
            value = value and value.child(name, known)
        return value

    def unique_within(self, found: VisibleObject | None) -> dict[str, Value]:
        """Return the parents that tell an object from others of its name, less those in the path."""
        in_path = [parent.instance for parent in self.parents.values()]
        return {
            name: value
            for name, value in (found.value.children if found else {}).items()
            if str(getattr(value.serializer_field, "source", "")).removesuffix("_id") in self._parent_fields
            and any(each not in in_path for each in value.objects)
        }

    def _wanted(self) -> set[str]:
        """Name the fields whose present values the card may show."""
        if not self._updates:
            return self._parent_fields | ({"*"} if self.deletes else set())
        return self._parent_fields | self._inspection.written

    def _read_path(self) -> None:
        """Read the objects in the path. The last is the subject, unless the call is to a list under it."""
        tool, reader = self._plan.tool, self._reader
        path, route = tool.path or "", tool.route
        starts = {match[1]: path[: match.end()] for match in PARAMETER.finditer(path)}
        last = next(reversed(starts), "")
        ends_in_object = bool(last) and starts[last] == path.rstrip("/")
        on_list = self._inspection.is_bulk or tool.standard_action in ("create", "list")
        has_address = False
        if (
            last
            and not on_list
            and (ends_in_object or last == route.lookup or route.initkwargs.get("detail"))
        ):
            self.subject_parameter = last
            self.subject = reader.at(starts[last], self.wanted)
            self.is_missing = not self.subject and reader.was_not_found
            has_address = bool(reader.addresses.at(starts.pop(last), self._plan.arguments.parts.params))
        self.parents = {name: found for name, start in starts.items() if (found := reader.at(start))}
        # The target holds the old values. At /me/, or an object's /settings/, it is read from the whole path.
        self._target = self.subject if ends_in_object else None
        if path and not (ends_in_object or on_list) and (self._updates or self.deletes):
            self._target = reader.at(path, self.wanted)
        instance = None if self._inspection.is_bulk else self._inspection.items[0].instance
        if instance and not (self.subject or has_address):
            reader.load([instance], self.wanted)
            self.subject = reader.found(instance)
        if tool.standard_action or route.method == "PATCH":
            self._target = self._target or self.subject
        if not self.subject_parameter:
            self.subject = self.subject or self._target

    def _read_items(self) -> None:
        """Read all the objects that the input's lines name, in as few requests as possible."""
        items = self._inspection.items
        if self._inspection.is_bulk:
            self._reader.load((item.instance for item in items if item.instance), self.wanted - {"*"})
        new = [each for item in items for entry in item.entries for each in entry.objects if each]
        old = [self.held(item, entry.path) for item in items for entry in item.entries if entry.path]
        for found in (self.subject, *map(self.listed, items)):
            old += self.unique_within(found).values()
        self._reader.load([*new, *(each for value in old if value for each in value.unnamed())])


class _Builder:
    """Writes one reader's card, and gathers what it shows from the database."""

    def __init__(
        self,
        plan: Plan,
        inspection: Inspection,
        reader: Reader,
        tally: Tally,
        approver: str,
        is_waiting: bool,
    ) -> None:
        self._plan, self._inspection, self._tally, self._is_waiting = plan, inspection, tally, is_waiting
        self._approver = approver  # who reads the card, or "" for the asker
        self._reader = reader
        self.objects = _Objects(plan, inspection, self._reader, is_waiting)
        self.covered: list[str] = []
        """The stored values that the card's version is a digest of."""
        self.facts: dict[str, str] = {}
        """The same values, by their place on the card."""
        self.places: dict[str, str] = {}
        self.subject = self._subject()

    def lines(self) -> Iterator[Change]:
        yield from self._path_lines()
        if not self.objects.deletes:  # a delete's details have the parents
            for name, value in self.objects.unique_within(self.objects.subject).items():
                text = self._fact(("parent", name), self._old, value)
                yield Change(label_of(name, value.serializer_field), text)
        if self._inspection.custom:
            yield from self._custom_lines(self._inspection.custom)
            return
        for part in () if self._plan.tool.declared else ("query", "headers"):
            yield from _plain_lines(self._plan.shown_input.get(part, {}), InputWalker(self._plan, part))
        items = self._inspection.items
        names = [self._fact(("item", item.label), self._full_name, item) for item in items]
        counts = Counter(names)
        for item, name in zip(items, names, strict=True):
            is_ambiguous = name and (counts[name] > 1 or name == _keeps_changing())
            yield from self._item_lines(
                item, f"{name} ({item.label})" if is_ambiguous else name or item.label
            )
        if self._is_waiting:
            yield from self._dependent_lines()

    def details(self) -> Iterator[Change]:
        """Yield what an object that is about to be deleted holds."""
        subject = self.objects.subject
        if not (subject and self.objects.deletes) or self._inspection.custom:
            return
        shown = dict(islice(subject.details(), _MAX_DETAILS))
        self._reader.load(each for value in shown.values() for each in value.unnamed())
        for name, value in shown.items():
            text = self._fact(
                ("detail", name), self._old, value, None, currency_of(name, subject.value.shown)
            )
            if text != subject.name:
                yield Change(label_of(name, value.serializer_field), _cut(text, _MAX_DETAIL_CHARS))

    def _fact(self, place: Any, describe: Callable[..., str], *args: Any) -> str:
        """Return the text for one place on the card, or say that it keeps changing and leave it uncovered."""
        key = sha256(repr((self._approver, place)).encode()).hexdigest()[:16]
        if key in self._tally and self._tally[key][1] >= _MAX_REFUSALS:
            return _keeps_changing()
        start = len(self.covered)
        text = describe(*args)
        if values := self.covered[start:]:
            self.facts[key] = self.places[repr(place)] = repr(values)
        return text

    def _subject(self) -> str:
        if self.objects.subject:
            return self._fact("subject", self._name, self.objects.subject)
        instance = None if self._inspection.is_bulk else self._inspection.items[0].instance
        # That an object is named by its secret gives nothing away, and explains why it has no name.
        return HIDDEN if instance and self._reader.secrets.name_of(instance) == HIDDEN else ""

    def _path_lines(self) -> Iterator[Change]:
        given = {} if self._plan.tool.declared else self._plan.shown_input.get("params", {})
        values, subject = self._plan.arguments.parts.params, self.objects.subject
        is_named = subject and subject.name and self.subject != _keeps_changing()
        for alias, value in given.items():
            # The input says `id` for `pk`, and is otherwise as the URL pattern has it.
            name = alias if alias in values else next((n for n in values if n not in given), alias)
            parent = self.objects.parents.get(name)
            if parent and (parent.name or parent.traits):
                kind = parent.instance and capfirst(str(parent.instance._meta.verbose_name))
                text = self._fact(("path", name), self._name, parent)
                yield Change(kind or label_of(alias), _name_or_value(text, value))
            elif not (name == self.objects.subject_parameter and is_named):
                yield Change(label_of(alias), text_of(value))

    def _item_lines(self, item: Item, title: str) -> Iterator[Change]:
        if self._inspection.is_bulk and not item.entries and self._inspection.model:
            yield Change(capfirst(str(self._inspection.model._meta.verbose_name)), title)
        for entry in item.entries:
            label, place = joined(title, entry.label), (item.label, *(name for name, _known in entry.path))
            held = self.objects.held(item, entry.path) if entry.path else None
            if entry.is_heading and isinstance(entry.value, Mapping):
                for key, value in held.children.items() if held else ():
                    if key not in entry.value and value.shown not in (None, "", [], {}):
                        lost = self._fact(("old", *place, key), self._old, value)
                        yield Change(joined(label, label_of(key)), _("(left out)"), lost)
                continue
            holder = self.objects.held(item, entry.path[:-1])
            currency = currency_of(place[-1], holder and holder.shown)
            old = None
            if held:
                old = self._fact(("old", *place), self._old, held, entry.serializer_field, currency)
            if not entry.is_heading:
                yield Change(
                    label, self._new(entry, place, currency_of(place[-1], entry.siblings) or currency), old
                )
            elif old is not None:
                yield Change(label, _("Items: %(count)d") % {"count": len(entry.value)}, old)

    def _custom_lines(self, custom: CustomLines) -> Iterator[Change]:
        def cover(line: Change | None) -> str:
            self.covered.append(repr(line))
            return ""

        start = len(self.covered)
        for number, (line, fixed) in enumerate(zip_longest(custom.lines, custom.stored)):
            instead = self._fact(("line", number), cover, fixed)
            if line:
                yield Change(line.label, instead) if instead else line
        # The versions of calls that are waiting have these lines as one value.
        self.covered[start:] = [f"[{', '.join(self.covered[start:])}]"]

    def _dependent_lines(self) -> Iterator[Change]:
        dependents = self._inspection.dependents
        self._reader.load(dependents.objects)
        by_model: dict[type[Model], list[Model]] = defaultdict(list)
        for instance in filter(self._reader.found, dependents.objects):
            by_model[type(instance)].append(instance)
        heading = _("Also deletes") if dependents.is_certain else _("May also delete")
        for model, instances in by_model.items():
            kind = capfirst(plural_of(model))
            names = self._fact(("dependents", model._meta.label), self._names, instances)
            if names != _keeps_changing():
                more = "+" if model in dependents.cut and len(instances) > _MAX_NAMES else ""
                kind = f"{kind} ({len(instances)}{more})"
            yield Change(joined(heading, kind), names)

    def _name(self, found: VisibleObject) -> str:
        self.covered.append(found.stored_name)
        return _cut(found.name, _MAX_NAME_CHARS) or self._description(found)

    def _description(self, found: VisibleObject) -> str:
        """Describe an object that has no name by a few of its values, as in "Category: Biceps · Unit: cm"."""
        subject = self.objects.subject and (self.objects.subject.instance,)  # which the question has named
        traits = {name: value for name, value in found.traits.items() if value.objects != subject}
        # A number measures an object and may move by itself, so it is used only if nothing else will do.
        steady = {
            name: value
            for name, value in traits.items()
            if value.objects
            or not isinstance(value.serializer_field, _NUMBERS)
            or name in self.objects.wanted
        }
        parts = []
        for name, value in islice((steady or traits).items(), _MAX_TRAITS):
            self._reader.load(value.unnamed())
            related = [self._reader.found(each) for each in value.objects]
            text = name_in(value.shown) or next((each.name for each in related if each), "")
            if text or not isinstance(value.shown, Mapping):
                text = text or text_of(value.shown, value.serializer_field)
                parts.append(f"{label_of(name, value.serializer_field)}: {_cut(text, _MAX_TRAIT_CHARS)}")
                self.covered.append(value.stored)
        return " · ".join(parts)

    def _full_name(self, item: Item) -> str:
        """Name the object of a bulk call's item, after the parents within which it is unique."""
        found = self.objects.listed(item)
        if not (found and (name := self._name(found))):
            return ""
        return joined(*map(self._old, self.objects.unique_within(found).values()), name)

    def _names(self, instances: list[Model]) -> str:
        names = [self._related_name(each, False) or f"#{each.pk}" for each in instances]
        return listed([*names[:_MAX_NAMES], "…"] if len(names) > _MAX_NAMES else names)

    def _related_name(self, instance: Model | None, is_choice: bool) -> str:
        if instance is None:
            return ""
        if found := self._reader.found(instance):
            return self._name(found)
        # Where the API has views of a model, they alone say who may read it.
        has_views = self._reader.addresses.routes_for(type(instance), "")
        if is_choice and self._inspection.lists_choices and not (has_views or self.objects.any_is_unreadable):
            self.covered.append(stored(instance))
            return self._reader.secrets.name_of(instance)
        return ""

    def _new(self, entry: Entry, place: tuple[Any, ...], currency: str) -> str:
        if not entry.objects:
            return text_of(entry.value, entry.serializer_field, currency)
        values = entry.value if isinstance(entry.value, list) else [entry.value]
        return listed(
            _name_or_value(
                self._fact(("new", *place, value), self._related_name, each, entry.is_choice), value
            )
            for each, value in zip(entry.objects, values, strict=True)
        )

    def _old(self, held: Value, written: Any = None, currency: str = "") -> str:
        """Write a stored value, as the serializer field `written` would show it, if there is one."""
        self.covered.append(held.stored)
        if holds_hidden(held.shown) and not isinstance(held.shown, Mapping | list):
            return HIDDEN
        if not held.objects:
            return text_of(held.shown, written if written is not None else held.serializer_field, currency)
        is_choice = isinstance(getattr(written, "child_relation", written), serializers.RelatedField)
        return listed(
            name_in(shown) or self._related_name(each, is_choice) or text_of(shown)
            for each, shown in held.pairs()
        )


def _keeps_changing() -> str:
    return _("(keeps changing)")


def _name_or_value(name: str, value: Any) -> str:
    """Show an object by its name, and by the value that the call sends if the name is no help."""
    return f"{text_of(value)} {name}" if name == _keeps_changing() else name or text_of(value)


def _cut(text: str, length: int) -> str:
    return Truncator(text).chars(length) if len(text) > length else text
