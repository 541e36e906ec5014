"""Ask the tool's own view about a call, in a request that the card's reader makes.

The view gives the fields and objects that the input stands for, and what a delete takes with it. None of that
is shown until `Reader` has found that the reader may read it.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import partial
from itertools import islice
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db import models
from django.db.models import Model
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from rest_framework import mixins, serializers
from rest_framework.fields import Field, empty
from rest_framework.renderers import BrowsableAPIRenderer

from kizuna_tools.calls.input.encoding import is_upload
from kizuna_tools.calls.previews.formats import (
    is_translated,
    joined,
    label_of,
    text_of,
)
from kizuna_tools.calls.previews.objects import fixed_locale, generic_key, model_field, parent_fields
from kizuna_tools.calls.previews.reader import Reader, key_of, model_of
from kizuna_tools.calls.running import Plan
from kizuna_tools.calls.secrets import holds_hidden
from kizuna_tools.catalog.routes import bulk_action
from kizuna_tools.dispatch.probe import probe
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.runtime import internals, rolled_back
from kizuna_tools.types import Change, Refusal

logger = logging.getLogger("kizuna_tools")

MAX_LINES = 500
MAX_LOOKUPS = 1000
MAX_DEPENDENTS = 100
"""How many objects of one relation a delete's card looks at."""
PARTS = ("params", "query", "headers", "body")
"""The parts of an input that go into a request."""

_MAX_CASCADE_DEPTH = 3
_CASCADES = (models.CASCADE, getattr(models, "DB_CASCADE", models.CASCADE))
_KEYS = ("id", "pk")
_DRF_LOOKUPS = (
    serializers.PrimaryKeyRelatedField.to_internal_value,
    serializers.SlugRelatedField.to_internal_value,
    serializers.HyperlinkedRelatedField.to_internal_value,
)
_DRF_MAPPINGS = (serializers.JSONField.to_internal_value, serializers.DictField.to_internal_value)

Path = tuple[tuple[Any, Field | None], ...]


@dataclass(frozen=True)
class Entry:
    """One value of the input."""

    label: str
    value: Any
    path: Path = ()
    """The names and fields that lead to it."""
    siblings: Mapping[str, Any] = field(default_factory=dict)
    objects: tuple[Model | None, ...] = ()
    """For a relation, the object that each item stands for."""
    is_choice: bool = False
    """Whether the field itself found them, among the objects that it offers to this reader."""
    is_heading: bool = False
    """Whether it is a list or an object that replaces the old one whole. Its items have their own entries."""

    @property
    def serializer_field(self) -> Field | None:
        return self.path[-1][1] if self.path else None


@dataclass(frozen=True)
class Item:
    """The input for one object: the whole body, or one item of a bulk call."""

    entries: list[Entry]
    instance: Model | None = None
    label: str = ""
    """In a bulk call, what to call it if it has no name."""


@dataclass(frozen=True)
class Dependents:
    """Objects that a delete takes with it. Nothing here has been checked against what the reader may read."""

    objects: list[Model] = field(default_factory=list)
    cut: frozenset[type[Model]] = frozenset()
    """The models that have more of them."""
    is_certain: bool = False
    """Whether only DRF's and Django's own code deletes. The project's might merely mark the object."""


@dataclass(frozen=True)
class CustomLines:
    """The lines that a tool's `preview` function wrote."""

    lines: list[Change]
    stored: list[Change]
    """For the digest: the lines in the project's own language and time zone."""


@dataclass(frozen=True)
class Inspection:
    """All that the tool's view has to say about a call."""

    items: list[Item]
    count: int = 0
    """How many objects a bulk call is for."""
    model: type[Model] | None = None
    dependents: Dependents = Dependents()
    lists_choices: bool = False
    """Whether the view would serve this reader an HTML form, which names the choices of each relation."""
    custom: CustomLines | None = None
    zone: tzinfo | None = None
    """As the project's middleware set it."""
    labels: dict[str, str] = field(default_factory=dict)
    reader: Reader | None = None
    """Set only in a quick inspection: see `observe_again`. It may have read the call's object already."""

    @property
    def is_bulk(self) -> bool:
        return self.count > 0

    @property
    def written(self) -> set[str]:
        """The names and the sources of the fields that the input sets."""
        steps = [step for item in self.items for entry in item.entries for step in entry.path]
        sources = {str(known.source).removesuffix("_id") for _name, known in steps if known is not None}
        return sources | {str(name) for name, _known in steps}


def inspect(plan: Plan, caller: Caller) -> Inspection | None:
    """Probe the tool's view as this caller. Return None if their request does not get as far as the view."""
    context = replace(plan.context(), is_check=True)
    # Nothing is changed, so the page that shows the card need not have been posted with a CSRF token.
    caller = replace(caller, same_site=True)
    route, parts, look = plan.tool.route, plan.arguments.parts, partial(observe_anyone, plan)
    with suppress(Refusal):
        result = probe(route, parts, caller, context, inspect=look, permissions=False, silent=True)
        seen: Inspection | None = result.seen
        return seen
    return None


def uninspected(plan: Plan) -> Inspection:
    """Return what the input alone says, for a reader whose request does not reach the view."""
    return Inspection([Item(_entries(InputWalker(plan), _body_of(plan), None))])


def observe_again(plan: Plan, view: Any, request: Any) -> Inspection:
    """Do as `observe_anyone` does, to learn whether a stored card is still true.

    An update whose address has a GET gets a quick inspection, which leaves the object to that GET. It may
    confirm a card, and never makes a new one.
    """
    if plan.tool.standard_action not in ("update", "partial_update"):
        return observe_anyone(plan, view, request)
    reader = Reader(plan, plan.caller)
    if (address := reader.addresses.at(plan.tool.path or "", plan.arguments.parts.params)) is None:
        return observe_anyone(plan, view, request)
    inspection = observe_anyone(plan, view, request, finds_object=False)
    reader.read_ahead(address, parent_fields(inspection.model) | inspection.written, request)
    return replace(inspection, reader=reader)


def observe_anyone(plan: Plan, view: Any, request: Any, *, finds_object: bool = True) -> Inspection:
    """Do as `observe` does, in a probe that has skipped the view's permissions."""
    # An approver need not be allowed to make the call. The classes still run, since they attach things.
    allowed = _attempt(lambda: type(view).check_permissions(view, request) or True)
    inspection = observe(plan, view, request, object_of(plan, view) if finds_object else None)
    return inspection if allowed else replace(inspection, lists_choices=False)


def object_of(plan: Plan, view: Any, known: Any = None) -> Model | None:
    """Return the object that a call is for. `known` is what the view's `get_object` has just returned."""
    named = plan.tool.route.lookup in view.kwargs
    single = plan.tool.standard_action in ("update", "partial_update", "destroy")
    if not (hasattr(view, "get_object") and (named or single)):
        return None
    instance = _attempt(view.get_object) if known is None else known
    return instance if isinstance(instance, Model) else None


def observe(plan: Plan, view: Any, request: Any, instance: Model | None) -> Inspection:
    """Inspect a view whose permissions have passed. Call it in a probe."""
    tool, body = plan.tool, _body_of(plan)
    model = None if tool.declared else model_of(tool.route)
    declared = _attempt(partial(_declared_serializer, plan, view))
    changed = None if tool.declared else instance
    serializer = declared or _attempt(lambda: _with_fields(tool.view_serializer(view, changed)))
    action = tool.standard_action or bulk_action(tool.route)
    # An extra action need not read its body with the serializer that it inherits from its viewset.
    inherited = tool.route.actions and getattr(tool.route.view, "serializer_class", None)
    is_known = bool(action or declared or type(serializer) is not inherited)
    walker, each = InputWalker(plan, finds_objects=is_known), getattr(serializer, "child", serializer)
    takes_own = action or (is_known and _model_of(each) is model)
    on_list = model and takes_own and tool.route.lookup not in view.kwargs
    count = len(body) if on_list and isinstance(body, list) else 0
    if count:
        items = list(_bulk_items(plan, view, walker, each))
    else:
        if tool.is_standard and tool.route.method == "PUT":
            body = _with_defaults(body, serializer)
        items = [Item(_entries(walker, body, serializer), instance)]
    deletes = tool.route.method == "DELETE" and action == "destroy"
    doomed = [item.instance for item in items if item.instance and deletes]
    return Inspection(
        items=items,
        count=count,
        model=model,
        dependents=_attempt(partial(_dependents, plan, doomed)) or Dependents(),
        lists_choices=any(isinstance(each, BrowsableAPIRenderer) for each in view.get_renderers()),
        custom=custom_lines(plan, request),
        zone=timezone.get_current_timezone(),
        labels=dict(islice(labels_in(body, serializer, "" if tool.declared else "body."), MAX_LINES)),
    )


def _body_of(plan: Plan) -> Any:
    return plan.shown_input if plan.tool.declared else plan.shown_input.get("body", {})


def _attempt(step: Any) -> Any:
    """Run a step and undo its writes. Return None if it fails, as when the view refuses this reader."""
    with suppress(Exception), rolled_back():
        return step()
    return None


def _declared_serializer(plan: Plan, view: Any) -> Any:
    """The serializer that `@extend_schema` names, made again with the reader's request, or None."""
    declared = None if plan.tool.declared else plan.tool.declared_serializer(view)
    if declared is None:
        return None
    each = getattr(declared, "child", declared)
    context = {"request": view.request, "view": view}
    return _with_fields(internals.constructor_of(each)(context=context))


def _with_fields(serializer: Any) -> Any:
    """Build the fields now, since they are built on first use and may fail then."""
    len(getattr(serializer, "child", serializer).fields)
    return serializer


def _with_defaults(body: Any, serializer: Any) -> Any:
    """Add to a PUT's body each field that it leaves out and that has a default, since it sets those too."""
    if not (isinstance(body, Mapping) and isinstance(serializer, serializers.Serializer)):
        return body
    sent = [_field_named(serializer, name) for name in body]
    defaults = {
        name: known.default
        for name, known in serializer.fields.items()
        if not (known in sent or known.read_only or known.write_only)
        and not (known.default is empty or callable(known.default))
    }
    return {**body, **defaults}


def labels_in(value: Any, known: Any, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield the dotted path and the label of each field of the input whose label is not just its name."""
    for name, item in value.items() if isinstance(value, Mapping) else ():
        child = _field_named(known, name)
        if (label := label_of(name, child)) != label_of(name):
            yield f"{prefix}{name}", label
        yield from labels_in(item, child, f"{prefix}{name}.")


class InputWalker:
    """Turns the input into one `Entry` for each value.

    With a serializer, use it inside the reader's request, since relations look at that.
    """

    def __init__(self, plan: Plan | None = None, part: str = "body", *, finds_objects: bool = True) -> None:
        """`part` is the part of the plan's input to be walked."""
        self._validates = bool(plan and plan.tool.options.validate_first)
        self._undeclared = _paths_in(part, plan.arguments.undeclared if plan else ())
        # A handler of the project's own may read the body with another serializer than the one it declares.
        is_standard = plan and plan.tool.is_standard
        self._read_only = _paths_in(part, plan.arguments.read_only if plan and is_standard else ())
        self._lookups_left = MAX_LOOKUPS if finds_objects else 0

    def entries(
        self, value: Any, known: Any = None, label: str = "", path: Path = (), siblings: Any = None
    ) -> Iterator[Entry]:
        siblings = siblings or {}
        objects, is_choice = self._objects(value, known, siblings) if path else ((), False)
        if is_upload(value) or (value and isinstance(known, serializers.FileField)):
            name = value.get("name") if isinstance(value, Mapping) else None
            yield Entry(label or _("Value"), name or _("A file"), path)
        elif objects:
            yield Entry(label, value, path, siblings, objects, is_choice)
        elif isinstance(value, Mapping) and (value or not label):
            for name, item in value.items():
                child = _field_named(known, name)
                here = (*path, (getattr(child, "field_name", None) or name, child))
                yield from self.entries(item, child, joined(label, self._label(name, here)), here, value)
            # A field of the project's own may merge what it is sent with what it has.
            is_stored_whole = getattr(type(known), "to_internal_value", None) in _DRF_MAPPINGS
            if path and (is_stored_whole or is_translated(value)):
                yield Entry(label, value, path, is_heading=True)
        elif isinstance(value, list) and any(isinstance(item, Mapping | list) for item in value):
            yield Entry(label, value, path, is_heading=True)
            child = getattr(known, "child", known)
            for number, item in enumerate(value, 1):
                yield from self.entries(item, child, joined(label, str(number)), (*path, (number, child)))
        else:
            yield Entry(label or _("Value"), value, path, siblings)

    def _label(self, name: str, path: Path) -> str:
        known = path[-1][1]
        label = label_of(name, known if known is not None and known.field_name else None)
        if _spelling(path) in self._undeclared:
            return _("%(label)s (undeclared)") % {"label": label}
        if _spelling(path) in self._read_only:
            return _("%(label)s (read-only)") % {"label": label}
        return label

    def _objects(self, value: Any, known: Any, siblings: Any) -> tuple[tuple[Model | None, ...], bool]:
        """Find the objects that a relation's value stands for, and say if the field itself found them."""
        items = value if isinstance(value, list) else [value]
        # An object with several keys may change what it points at, so each of them has to be shown.
        if known is None or holds_hidden(value) or any(isinstance(i, Mapping) and len(i) != 1 for i in items):
            return (), False
        single = getattr(known, "child_relation", None) or getattr(known, "child", known)
        model = _model_of(single) or getattr(getattr(single, "queryset", None), "model", None)
        model = model or _model_of_column(known, siblings)
        if self._converts_to_object(single, model):
            found = tuple(self._look_up(single.to_internal_value, item) for item in items)
            if any(found):
                return found, True
        # Another kind of relation may take a number that is not the object's key.
        by_key = isinstance(single, serializers.PrimaryKeyRelatedField)
        if model is None or (isinstance(single, serializers.RelatedField) and not by_key):
            return (), False
        found = tuple(self._look_up(lambda item: _with_key(model, item), item) for item in items)
        return found if any(found) else (), False

    def _converts_to_object(self, single: Any, model: Any) -> bool:
        if single.read_only:
            return False
        convert = type(single).to_internal_value
        is_own = not convert.__module__.startswith("rest_framework.")
        relates = model is not None or isinstance(single, serializers.RelatedField)
        return convert in _DRF_LOOKUPS or (is_own and relates and self._validates)

    def _look_up(self, find: Any, item: Any) -> Model | None:
        self._lookups_left -= 1
        if item in (None, "") or self._lookups_left < 0:
            return None
        found = _attempt(partial(find, item))  # whatever is wrong with the value is for the view to say
        return found if isinstance(found, Model) and found.pk is not None else None


def _with_key(model: type[Model], item: Any) -> Model | None:
    if isinstance(item, Mapping):
        item = next((item[key] for key in _KEYS if key in item), None)
    return None if item is None else model._base_manager.filter(pk=item).first()


def _model_of_column(known: Any, siblings: Any) -> Any:
    """Find the model that a `ModelSerializer`'s field points at, by the column that it writes."""
    holder = _model_of(known.parent)
    if generic := generic_key(holder, known.source):
        return _model_named(siblings.get(generic.ct_field))
    if known.source in _KEYS and known.parent is not known.root:
        return holder
    column = model_field(holder, known.source)
    if isinstance(column, models.ForeignKey) and not column.target_field.primary_key:
        return None  # its value is that of `to_field`, which may be another object's key
    return getattr(column, "related_model", None)


def _model_named(content_type: Any) -> Any:
    """Find a model from a content type's id, or from its natural key written as `app.model`."""
    with suppress(LookupError, ValueError, ObjectDoesNotExist):
        if isinstance(content_type, int):
            return apps.get_model("contenttypes.ContentType").objects.get_for_id(content_type).model_class()
        return apps.get_model(str(content_type))
    return None


def _model_of(serializer: Any) -> Any:
    return getattr(getattr(serializer, "Meta", None), "model", None)


def _field_named(known: Any, name: str) -> Field | None:
    """Find a serializer's field, even if a parser respells its name, say from camel case."""
    if isinstance(known, serializers.DictField):
        return known.child
    fields: Mapping[str, Field] = known.fields if isinstance(known, serializers.Serializer) else {}
    if name in fields:
        return fields[name]
    return next((each for key, each in fields.items() if _letters(key) == _letters(name)), None)


def _spelling(path: Path) -> str:
    return _letters("".join(step for step, _known in path if isinstance(step, str)))


def _paths_in(part: str, paths: Iterable[str]) -> set[str]:
    """Spell paths such as `body.lines[0].note` as `_spelling` does. A declared tool's input is all body."""
    return {_letters(re.sub(rf"^{part}\b|\[\d+\]", "", path)) for path in paths}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _entries(walker: InputWalker, value: Any, serializer: Any) -> list[Entry]:
    return list(islice(walker.entries(value, serializer), MAX_LINES + 1))


def _bulk_items(plan: Plan, view: Any, walker: InputWalker, serializer: Any) -> Iterator[Item]:
    body = _body_of(plan)[: MAX_LINES + 1]
    creates = "create" in (plan.tool.standard_action, bulk_action(plan.tool.route))
    key, instances = (not creates and _attempt(partial(_objects_listed, body, view))) or ("", [])
    for number, item in enumerate(body):
        instance = instances[number] if key else None
        label = str(number + 1)
        if key and not isinstance(item, Mapping):
            label, item = f"#{item}", {}
        elif key and key in item:
            label, item = f"#{item[key]}", {name: value for name, value in item.items() if name != key}
        yield Item(_entries(walker, item, serializer), instance, label)


def _objects_listed(items: list[Any], view: Any) -> tuple[str, list[Model | None]]:
    """Return the key by which a bulk call's items name the view's objects, and the object of each."""
    queryset = view.get_queryset()
    names = (getattr(view, "lookup_field", "pk"), *_KEYS)
    key = next((name for name in names if not isinstance(items[0], Mapping) or name in items[0]), "")
    column = queryset.model._meta.pk if key in _KEYS else model_field(queryset.model, key)
    if column is None:
        return "", []

    def stored(item: Any) -> Any:
        with suppress(ValidationError):
            return column.to_python(item.get(key) if isinstance(item, Mapping) else item)

    values = list(map(stored, items))
    found: dict[Any, Model] = {}
    for instance in queryset.filter(**{f"{column.name}__in": values}).prefetch_related(None).iterator():
        if found.setdefault(column.value_from_object(instance), instance) != instance:
            return "", []  # several objects have this value, so it names none of them
    return key, [found.get(value) for value in values]


def _dependents(plan: Plan, doomed: list[Model]) -> Dependents:
    """Follow the relations that Django's collector does, but load only the first rows of each."""
    found = {key_of(instance): instance for instance in doomed}
    cut: set[type[Model]] = set()
    level = [doomed] if doomed else []
    for _depth in range(_MAX_CASCADE_DEPTH):
        querysets = [queryset for group in level for queryset in _cascades(group)]
        level = []
        for queryset in querysets:
            rows = list(queryset.order_by("pk")[: MAX_DEPENDENTS + 1])
            if len(rows) > MAX_DEPENDENTS:
                cut.add(queryset.model)
            if new := [row for row in rows[:MAX_DEPENDENTS] if key_of(row) not in found]:
                found.update((key_of(row), row) for row in new)
                level.append(new)
    is_certain = (
        plan.tool.is_standard
        and getattr(plan.tool.route.view, "perform_destroy", None) is mixins.DestroyModelMixin.perform_destroy
        and all(type(instance).delete is Model.delete for instance in doomed)
    )
    return Dependents([row for row in found.values() if row not in doomed], frozenset(cut), is_certain)


def _cascades(group: list[Model]) -> Iterator[Any]:
    options = group[0]._meta
    for relation in get_candidate_relations_to_delete(options):
        link: Any = relation
        if link.on_delete in _CASCADES and not link.related_model._meta.auto_created:
            yield link.related_model._base_manager.filter(**{f"{link.field.name}__in": group})
    for private in options.private_fields:
        if hasattr(private, "bulk_related_objects"):
            yield private.bulk_related_objects(group, group[0]._state.db)


def custom_lines(plan: Plan, request: Any) -> CustomLines | None:
    """Call the tool's `preview` function. Return None if it has none, or if that fails."""
    if (write := plan.tool.options.preview) is None:
        return None
    try:
        with rolled_back():
            lines = _lines(write, plan, request)
            with fixed_locale():
                return CustomLines(lines, _lines(write, plan, request))
    except Exception as error:
        why = plan.secrets.scrub(repr(error))
        logger.warning("preview of %s raised %s, so the card has its usual lines.", plan.tool.key, why)
        return None


def _lines(write: Callable[..., Any], plan: Plan, request: Any) -> list[Change]:
    lines = write(request, deepcopy(plan.shown_input))
    if isinstance(lines, str | Promise):
        lines = [lines]
    return [_line(line) for line in (lines.items() if isinstance(lines, Mapping) else lines)]


def _line(line: Any) -> Change:
    if isinstance(line, str | Promise):
        return Change("", str(line))
    if isinstance(line, Mapping):
        line = (line["label"], line["value"], *([line["old"]] if "old" in line else []))
    label, value, *old = line
    return Change(str(label), text_of(value), *map(text_of, old))
