"""The card that says what a call will do. Its names and old values come only from its reader's own reads."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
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
    Inspection,
    Item,
    Path,
    Walker,
    inspect,
    observe,
    uninspected,
    written_by,
)
from kizuna_tools.calls.previews.reader import (
    Reader,
    Value,
    VisibleObject,
    lookup_of,
    parent_fields,
    prefixes,
    stored,
)
from kizuna_tools.calls.running import Plan, tool_of
from kizuna_tools.calls.secrets import HIDDEN, holds_hidden
from kizuna_tools.catalog.routes import bulk_action
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.models import ToolCall, account_of
from kizuna_tools.targets.references import sentence
from kizuna_tools.types import Call, Change, EntryPoint, Preview, Refusal

MAX_DETAILS = 30
_MAX_DETAIL_CHARS = 300
_MAX_NAME_CHARS = 200
_MAX_NAMES = 10
_MAX_TRAITS = 3
_MAX_TRAIT_CHARS = 60
_MAX_REFUSALS = 3
"""How many refused yeses may each find another value in one place, before the card stops showing it."""
_NUMBERS = (serializers.IntegerField, serializers.FloatField, serializers.DecimalField)

Tally = Mapping[str, tuple[str, int]]
"""For each place on a card: a digest of its value at the last refused yes, and how many values it has had."""


class Builder:
    """One reader's card. `covered` gathers what it shows from the database, for the digest."""

    def __init__(
        self, plan: Plan, inspection: Inspection, caller: Caller, tally: Tally, *, is_waiting: bool
    ) -> None:
        """Once a call has stopped waiting, what an object holds is no longer its old value."""
        self._plan, self._inspection, self._reader = plan, inspection, Reader(plan, caller)
        self._is_waiting = is_waiting
        self._method = plan.tool.route.method
        self._parent_fields = parent_fields(inspection.model)
        self.covered: list[str] = []
        self.facts: dict[str, str] = {}
        self._tally = tally
        self.traits: list[str] = []
        self.is_missing = False
        """Whether the reader's GET of the object that the path names is answered with 404."""
        self._parents: dict[str, VisibleObject] = {}
        self._subject: VisibleObject | None = None
        self._subject_parameter = ""
        self._is_named = False
        self._read_path()
        self._read_items()

    def subject(self) -> str:
        if self._subject:
            name = self._fact("subject", partial(self._name, self._subject))
            self._is_named = bool(self._subject.name) and name != _("(keeps changing)")
            return name
        instance = None if self._inspection.is_bulk else self._inspection.items[0].instance
        # That an object is named by its secret gives nothing away, and explains why it has no name.
        return HIDDEN if instance and self._reader.secrets.name_of(instance) == HIDDEN else ""

    def lines(self) -> Iterator[Change]:
        yield from self._path_lines()
        if not self._deletes:  # whose details have them
            for name, value in self._unique_within(self._subject).items():
                text = self._fact(("parent", name), partial(self._old, value))
                yield Change(label_of(name, value.serializer_field), text)
        if written := self._inspection.written:
            yield from self._custom_lines(written)
            return
        for part in () if self._plan.tool.declared else ("query", "headers"):
            yield from plain_lines(self._plan.shown_input.get(part, {}), Walker(self._plan, part))
        items = self._inspection.items
        names = [
            self._fact(("item", item.label), partial(self._full_name, self._listed(item))) for item in items
        ]
        counts = Counter(names)
        for item, name in zip(items, names, strict=True):
            title = f"{name} ({item.label})" if name and counts[name] > 1 else name or item.label
            yield from self._item_lines(item, title)
        if self._is_waiting:
            yield from self._dependent_lines()

    def details(self) -> Iterator[Change]:
        """What an object that is about to be deleted holds."""
        if not (self._subject and self._deletes) or self._inspection.written:
            return
        subject = self._subject
        shown = dict(islice(subject.details(), MAX_DETAILS))
        self._reader.load(each for value in shown.values() for each in self._unnamed(value))
        for name, value in shown.items():
            describe = partial(self._old, value, None, currency_of(name, [subject.value.shown]))
            text = _cut(self._fact(("detail", name), describe), _MAX_DETAIL_CHARS)
            if text != subject.name:
                yield Change(label_of(name, value.serializer_field), text)

    # Reading

    @property
    def _deletes(self) -> bool:
        return self._is_waiting and self._plan.tool.standard_action == "destroy"

    @property
    def _updates(self) -> bool:
        return self._is_waiting and self._method in ("PUT", "PATCH")

    @cached_property
    def _acts_on_unreadable(self) -> bool:
        if self._inspection.is_bulk and self._plan.tool.standard_action != "create":
            return not all(self._listed(item) for item in self._inspection.items if item.label)
        return bool(self._subject_parameter and not self._subject)

    @cached_property
    def _wanted(self) -> set[str]:
        """The fields whose present values the card may show."""
        if self._deletes:
            return {"*", *self._parent_fields}
        steps = [step for item in self._inspection.items for entry in item.entries for step in entry.path]
        sources = {str(known.source).removesuffix("_id") for _name, known in steps if known is not None}
        written = {str(name) for name, _known in steps} | sources
        return self._parent_fields | (written if self._updates else set())

    def _read_path(self) -> None:
        """The objects that the path names. The last is the subject, unless the call is to a list under it."""
        path, route = self._plan.tool.path or "", self._plan.tool.route
        steps = dict(prefixes(path))
        last = next(reversed(steps), "")
        is_whole = bool(last) and steps[last] == path.rstrip("/")
        on_list = self._inspection.is_bulk or self._plan.tool.standard_action in ("create", "list")
        has_address = False
        if last and not on_list and (is_whole or last == lookup_of(route) or route.initkwargs.get("detail")):
            self._subject_parameter = last
            self._subject = self._reader.at(steps[last], self._wanted)
            self.is_missing = not self._subject and self._reader.was_not_found
            has_address = bool(self._reader.addresses.at(steps.pop(last), self._plan.arguments.parts.params))
        self._parents = {name: found for name, start in steps.items() if (found := self._reader.at(start))}
        self._target = self._subject if is_whole else None
        if path and not (is_whole or on_list) and (self._updates or self._deletes):
            # Such as /me/, or an object's /settings/.
            self._target = self._reader.at(path, self._wanted)
        instance = None if self._inspection.is_bulk else self._inspection.items[0].instance
        if instance and not (self._subject or has_address):
            self._reader.load([instance], self._wanted)
            self._subject = self._reader.found(instance)
        if self._plan.tool.standard_action or self._method == "PATCH":
            self._target = self._target or self._subject
        if not self._subject_parameter:
            self._subject = self._subject or self._target

    def _read_items(self) -> None:
        items = self._inspection.items
        if self._inspection.is_bulk:
            self._reader.load((item.instance for item in items if item.instance), self._wanted - {"*"})
        entries = [
            (entry, self._held(item, entry.path)) for item in items for entry in item.entries if entry.path
        ]
        new = [each for entry, _held in entries for each in entry.objects if each]
        shown = [held for _entry, held in entries if held]
        for found in (self._subject, *map(self._listed, items)):
            shown += self._unique_within(found).values()
        self._reader.load([*new, *(each for held in shown for each in self._unnamed(held))])

    def _unique_within(self, found: VisibleObject | None) -> dict[str, Value]:
        """The parents that tell an object from others of its name, less those that the path names."""
        in_path = [parent.instance for parent in self._parents.values()]
        return {
            name: value
            for name, value in (found.value.children if found else {}).items()
            if str(getattr(value.serializer_field, "source", "")).removesuffix("_id") in self._parent_fields
            and any(each not in in_path for each in value.objects)
        }

    def _listed(self, item: Item) -> VisibleObject | None:
        """The object of one item of a bulk call, if the reader could read it."""
        return self._reader.found(item.instance) if item.instance and self._inspection.is_bulk else None

    def _held(self, item: Item, path: Path) -> Value | None:
        """What an update replaces, if the reader's own GET has it."""
        target = self._listed(item) if self._inspection.is_bulk else self._target
        value = target.value if target and self._updates else None
        for name, known in path:
            value = value and value.child(name, known)
        return value

    def _unnamed(self, value: Value) -> list[Model]:
        return [each for each, shown in _pairs(value) if each and not name_in(shown)]

    # Writing

    def _fact(self, place: Any, describe: Callable[[], str]) -> str:
        """Return the text for one place on the card, or say that it keeps changing and leave it uncovered."""
        key = sha256(repr(place).encode()).hexdigest()[:16]
        if key in self._tally and self._tally[key][1] >= _MAX_REFUSALS:
            return _("(keeps changing)")
        covered, traits = len(self.covered), len(self.traits)
        text = describe()
        if values := self.covered[covered:] + self.traits[traits:]:
            self.facts[key] = repr(values)
        return text

    def _custom_lines(self, custom: CustomLines) -> Iterator[Change]:
        def describe(line: Change | None) -> str:
            self.covered.append(repr(line))
            return ""

        start = len(self.covered)
        for number, (line, fixed) in enumerate(zip_longest(custom.lines, custom.stored)):
            instead = self._fact(("line", number), partial(describe, fixed))
            if line:
                yield Change(line.label, instead) if instead else line
        self.covered[start:] = [f"[{', '.join(self.covered[start:])}]"]

    def _name(self, found: VisibleObject) -> str:
        self.covered.append(found.stored_name)
        return _cut(found.name, _MAX_NAME_CHARS) or self._description(found)

    def _description(self, found: VisibleObject) -> str:
        """For an object with no name, a few of its values, as in "Category: Biceps · Value: 35"."""
        # The question has named the subject.
        traits = {
            name: value
            for name, value in found.traits.items()
            if not (self._subject and value.objects == (self._subject.instance,))
        }
        # A number measures an object and may move by itself, so it is used only if nothing else will do.
        steady = {
            name: value
            for name, value in traits.items()
            if value.objects or not isinstance(value.serializer_field, _NUMBERS) or name in self._wanted
        }
        parts = []
        for name, value in islice((steady or traits).items(), _MAX_TRAITS):
            self._reader.load(self._unnamed(value))
            related = [self._reader.found(each) for each in value.objects]
            text = name_in(value.shown) or next((each.name for each in related if each), "")
            if text or not isinstance(value.shown, Mapping):
                text = text or text_of(value.shown, value.serializer_field)
                parts.append(f"{label_of(name, value.serializer_field)}: {_cut(text, _MAX_TRAIT_CHARS)}")
                self.traits.append(value.stored)
        return " · ".join(parts)

    def _full_name(self, found: VisibleObject | None) -> str:
        if found is None:
            return ""
        parents = (self._old(value, None, "") for value in self._unique_within(found).values())
        return (name := self._name(found)) and joined(*parents, name)

    def _path_lines(self) -> Iterator[Change]:
        given = {} if self._plan.tool.declared else self._plan.shown_input.get("params", {})
        values = self._plan.arguments.parts.params
        for alias, value in given.items():
            # The input says `id` for `pk`, and is otherwise as the URL pattern has it.
            name = alias if alias in values else next((n for n in values if n not in given), alias)
            parent = self._parents.get(name)
            if parent and (parent.name or parent.traits):
                kind = parent.instance and capfirst(str(parent.instance._meta.verbose_name))
                yield Change(kind or label_of(alias), self._fact(("path", name), partial(self._name, parent)))
            elif not (name == self._subject_parameter and self._is_named):
                yield Change(label_of(alias), text_of(value))

    def _item_lines(self, item: Item, title: str) -> Iterator[Change]:
        if self._inspection.is_bulk and not item.entries and self._inspection.model:
            yield Change(capfirst(str(self._inspection.model._meta.verbose_name)), title)
        for entry in item.entries:
            place = (item.label, *(name for name, _known in entry.path))
            label, name = joined(title, entry.label), str(place[-1])
            held = self._held(item, entry.path) if entry.path else None
            if entry.is_heading and isinstance(entry.value, Mapping):
                yield from self._left_out_lines(label, place, entry.value, held)
                continue
            holder = self._held(item, entry.path[:-1])
            current = [holder.shown] if holder and isinstance(holder.shown, Mapping) else []
            old = None
            if held:
                describe = partial(self._old, held, entry.serializer_field, currency_of(name, current))
                old = self._fact(("old", *place), describe)
            if not entry.is_heading:
                yield Change(
                    label, self._new(entry, place, currency_of(name, [entry.siblings, *current])), old
                )
            elif old is not None:
                yield Change(label, _("Items: %(count)d") % {"count": len(entry.value)}, old)

    def _left_out_lines(
        self, label: str, place: tuple[Any, ...], sent: Mapping[str, Any], held: Value | None
    ) -> Iterator[Change]:
        """The keys that an object has now, and that the one sent in its place lacks."""
        for key, value in held.children.items() if held else ():
            if key not in sent and value.shown not in (None, "", [], {}):
                old = self._fact(("old", *place, key), partial(self._old, value))
                yield Change(joined(label, label_of(key)), _("(left out)"), old)

    def _new(self, entry: Entry, place: tuple[Any, ...], currency: str) -> str:
        if not entry.objects:
            return text_of(entry.value, entry.serializer_field, currency)
        values = entry.value if isinstance(entry.value, list) else [entry.value]
        names = []
        for each, value in zip(entry.objects, values, strict=True):
            name = self._fact(("new", *place, value), partial(self._related_name, each, entry.is_choice))
            # What the call sends stays on the card, whatever happens to the object's name.
            names.append(
                f"{text_of(value)} {name}" if name == _("(keeps changing)") else name or text_of(value)
            )
        return listed(names)

    def _old(self, held: Value, written: Any = None, currency: str = "") -> str:
        self.covered.append(held.stored)
        if holds_hidden(held.shown) and not isinstance(held.shown, Mapping | list):
            return HIDDEN
        if not held.objects:
            return text_of(held.shown, written if written is not None else held.serializer_field, currency)
        single = getattr(written, "child_relation", written)
        is_choice = isinstance(single, serializers.RelatedField)
        return listed(
            name_in(shown) or self._related_name(each, is_choice) or text_of(shown)
            for each, shown in _pairs(held)
        )

    def _related_name(self, instance: Model | None, is_choice: bool) -> str:
        if instance is None:
            return ""
        if found := self._reader.found(instance):
            return self._name(found)
        # Where the API has views of a model, they alone say who may read it.
        has_views = self._reader.addresses.routes_for(type(instance), "")
        if is_choice and self._inspection.lists_choices and not (has_views or self._acts_on_unreadable):
            self.covered.append(stored(instance))
            return self._reader.secrets.name_of(instance)
        return ""

    def _dependent_lines(self) -> Iterator[Change]:
        dependents = self._inspection.dependents
        self._reader.load(dependents.objects)
        by_model: dict[type[Model], list[VisibleObject]] = defaultdict(list)
        for instance in dependents.objects:
            if found := self._reader.found(instance):
                by_model[type(instance)].append(found)
        heading = _("Also deletes") if dependents.is_certain else _("May also delete")
        for model, objects in by_model.items():
            kind = capfirst(str(model._meta.verbose_name_plural))
            names = self._fact(("dependents", model._meta.label), partial(self._names, objects))
            if names != _("(keeps changing)"):
                more = "+" if model in dependents.cut and len(objects) > _MAX_NAMES else ""
                kind = f"{kind} ({len(objects)}{more})"
            yield Change(joined(heading, kind), names)

    def _names(self, objects: list[VisibleObject]) -> str:
        names = [self._name(each) or f"#{getattr(each.instance, 'pk', '')}" for each in objects]
        return listed([*names[:_MAX_NAMES], "…"] if len(names) > _MAX_NAMES else names)


def plain_lines(value: Any, walker: Walker) -> Iterator[Change]:
    """Input with no view to explain it."""
    entries = (entry for entry in walker.entries(value) if not entry.is_heading)
    for entry in entries:
        currency = currency_of(str(entry.path[-1][0]), [entry.siblings]) if entry.path else ""
        yield Change(entry.label, text_of(entry.value, None, currency))


def _cut(text: str, length: int) -> str:
    return Truncator(text).chars(length) if len(text) > length else text


def _pairs(value: Value) -> list[tuple[Model | None, Any]]:
    """Each related object with what the response has for it. The response may leave some of them out."""
    if not isinstance(value.shown, list):
        return [(each if value.shown is not None else None, value.shown) for each in value.objects]
    if len(value.objects) == len(value.shown):
        return list(zip(value.objects, value.shown, strict=True))
    return [(None, shown) for shown in value.shown]


__all__ = ["observe"]

logger = logging.getLogger("kizuna_tools")


def build(plan: Plan, inspection: Inspection | None = None) -> Preview:
    """The card as the person who asked may read it now. It makes requests, so call it outside any other.

    A caller that has probed the view already saves one of them by passing what `observe` returned there.
    """
    return _card(plan, plan.caller, inspection or inspect(plan, plan.caller), {})


def rebuild(plan: Plan, record: ToolCall, inspection: Inspection | None) -> Preview:
    """Build the asker's card of a call that waits, as it is now."""
    return _card(plan, plan.caller, inspection or inspect(plan, plan.caller), _tally_of(record))


def after_refused_yes(plan: Plan, card: Preview) -> Preview:
    """Count the places that have changed since the last refused yes, and return the card to ask with.

    A value that differs every time would never let a yes through, so the card stops showing it.
    """
    tally = dict(card.tally)
    for key, text in card.facts.items():
        digest = secrets.digests(text, purpose="preview")[0].hex()[:16]
        before, count = tally.get(key, ("", 0))
        tally[key] = (digest, count if digest == before else count + 1)
    if any(tally[key][1] >= _MAX_REFUSALS for key in card.facts):
        return _card(plan, plan.caller, inspect(plan, plan.caller), tally)
    return replace(card, tally=tally)


def _tally_of(record: ToolCall) -> Tally:
    tally: Tally = (record.preview or {}).get("tally", {})
    return tally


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
    card = _card(plan, caller, inspection, _tally_of(record), is_waiting=record.waiting)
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


def _card(
    plan: Plan, caller: Caller, inspection: Inspection | None, tally: Tally, *, is_waiting: bool = True
) -> Preview:
    inspection = inspection or uninspected(plan)
    if not is_waiting:
        # The function may read what is true now, which was not on the card.
        inspection = replace(inspection, written=None)
    try:
        with timezone.override(inspection.zone or timezone.get_current_timezone()):
            card = Builder(plan, inspection, caller, tally, is_waiting=is_waiting)
            subject = plan.secrets.scrub(card.subject())
            lines, details = _bounded(card.lines()), tuple(card.details())
    except Exception:
        # The person can still read what was asked, and a fault here must not stop them from answering.
        logger.exception("The card of %s could not be built, so it shows only the input.", plan.tool.key)
        return _plain(plan.tool, plan.tool.title, plan.shown_input)
    title = _bulk_title(plan, inspection) if inspection.is_bulk else plan.tool.title
    question = _question(plan.tool, title, plan.shown_input, subject)
    digests = _digests(plan.shown_input, card.covered + card.traits)
    return Preview(
        subject, lines, details, inspection.labels, question, digests, card.is_missing, card.facts, tally
    )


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
    return tuple(digest.hex()[:32] for digest in secrets.digests(text, purpose="preview"))
