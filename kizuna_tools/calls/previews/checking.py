"""What the tool's own view can say about a call, when the card's reader makes the request."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from functools import partial
from itertools import islice
from typing import Any

from django.db import models
from django.db.models import Model
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils import timezone
from rest_framework import mixins
from rest_framework.renderers import BrowsableAPIRenderer

from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews.addresses import lookup_of, model_of
from kizuna_tools.calls.previews.inputs import Entry, Walker, labels_in, objects_listed, with_defaults
from kizuna_tools.calls.previews.reading import key_of, rolled_back
from kizuna_tools.calls.previews.written import Written, written_by
from kizuna_tools.catalog.actions import bulk_action
from kizuna_tools.targets.probe import probe
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.problems import Refusal

MAX_LINES = 500
MAX_DEPENDENTS = 100
"""How many objects of one relation a delete's card looks at."""
_MAX_CASCADE_DEPTH = 3
_CASCADES = (models.CASCADE, getattr(models, "DB_CASCADE", models.CASCADE))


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
class Inspection:
    items: list[Item]
    count: int = 0
    """How many objects a bulk call is for."""
    model: type[Model] | None = None
    dependents: Dependents = Dependents()
    lists_choices: bool = False
    """Whether the view would serve this reader an HTML form, which names the choices of each relation."""
    written: Written | None = None
    zone: tzinfo | None = None
    """As the project's middleware set it."""
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def is_bulk(self) -> bool:
        return self.count > 0


def inspect(plan: Plan, caller: Caller) -> Inspection | None:
    """None if the reader's request does not get as far as the view."""
    context = replace(plan.context(), is_check=True)
    # Nothing is changed, so the page that shows the card need not have been posted with a CSRF token.
    caller = replace(caller, same_site=True)
    with suppress(Refusal):
        look = partial(_observe_anyone, plan)
        findings = probe(
            plan.tool.route,
            plan.arguments.parts,
            caller,
            context,
            inspect=look,
            permissions=False,
            silent=True,
        )
        seen: Inspection | None = findings.seen
        return seen
    return None


def uninspected(plan: Plan) -> Inspection:
    """For a reader whose request does not reach the tool's view."""
    return Inspection([Item(_entries(Walker(plan), body_of(plan), None))])


def body_of(plan: Plan) -> Any:
    return plan.shown_input if plan.tool.declared else plan.shown_input.get("body", {})


def _observe_anyone(plan: Plan, view: Any, request: Any) -> Inspection:
    # An approver need not be allowed to make the call. The classes still run, since they attach things.
    allowed = _attempt(lambda: type(view).check_permissions(view, request) or True)
    inspection = observe(plan, view, request)
    return inspection if allowed else replace(inspection, lists_choices=False)


def observe(plan: Plan, view: Any, request: Any) -> Inspection:
    """Call it in a probe, with a view whose permissions have passed."""
    tool, body = plan.tool, body_of(plan)
    instance = _attempt(view.get_object) if _finds_object(plan, view) else None
    instance = instance if isinstance(instance, Model) else None
    model = None if tool.declared else model_of(tool.route)
    declared = _attempt(partial(_declared_serializer, plan, view))
    serializer = declared or _attempt(partial(_views_serializer, view, None if tool.declared else instance))
    action = tool.standard_action or bulk_action(tool.route)
    # An extra action need not read its body with the serializer that it inherits from its viewset.
    inherited = tool.route.actions and getattr(tool.route.view, "serializer_class", None)
    is_known = bool(action or declared or type(serializer) is not inherited)
    walker, each = Walker(plan, finds_objects=is_known), getattr(serializer, "child", serializer)
    takes_own = action or (is_known and getattr(getattr(each, "Meta", None), "model", None) is model)
    on_list = model and takes_own and lookup_of(tool.route) not in view.kwargs
    count = len(body) if on_list and isinstance(body, list) else 0
    if count:
        items = list(_bulk_items(plan, view, walker, each))
    else:
        if tool.is_standard and tool.route.method == "PUT":
            body = with_defaults(body, serializer)
        items = [Item(_entries(walker, body, serializer), instance)]
    deletes = tool.route.method == "DELETE" and action == "destroy"
    doomed = [item.instance for item in items if item.instance and deletes]
    return Inspection(
        items,
        count,
        model,
        _attempt(partial(_dependents, plan, doomed)) or Dependents(),
        any(isinstance(each, BrowsableAPIRenderer) for each in view.get_renderers()),
        written_by(plan, request),
        timezone.get_current_timezone(),
        dict(islice(labels_in(body, serializer, "" if tool.declared else "body."), MAX_LINES)),
    )


def _attempt(step: Any) -> Any:
    """None if a step fails. The view may need what only its handler sets up, or may refuse this reader."""
    with suppress(Exception), rolled_back():
        return step()
    return None


def _finds_object(plan: Plan, view: Any) -> bool:
    named = lookup_of(plan.tool.route) in view.kwargs
    single = plan.tool.standard_action in ("update", "partial_update", "destroy")
    return hasattr(view, "get_object") and (named or single)


def _declared_serializer(plan: Plan, view: Any) -> Any:
    """The serializer that `@extend_schema` names, made again with the reader's request, or None."""
    declared = None if plan.tool.declared else plan.tool.request_serializer(view)
    if declared is None:
        return None
    each = getattr(declared, "child", declared)
    context = {"request": view.request, "view": view}
    return _with_fields(type(each)(*each._args, **each._kwargs, context=context))


def _views_serializer(view: Any, instance: Model | None) -> Any:
    return _with_fields(view.get_serializer(*([instance] if instance else [])))


def _with_fields(serializer: Any) -> Any:
    """Build the fields now, since they are built on first use and may fail then."""
    len(getattr(serializer, "child", serializer).fields)
    return serializer


def _bulk_items(plan: Plan, view: Any, walker: Walker, serializer: Any) -> Iterator[Item]:
    body = body_of(plan)[: MAX_LINES + 1]
    creates = "create" in (plan.tool.standard_action, bulk_action(plan.tool.route))
    key, instances = (not creates and _attempt(partial(objects_listed, body, view))) or ("", [])
    for number, item in enumerate(body):
        instance = instances[number] if key else None
        label = str(number + 1)
        if key and not isinstance(item, Mapping):
            label, item = f"#{item}", {}
        elif key and key in item:
            label, item = f"#{item[key]}", {name: value for name, value in item.items() if name != key}
        yield Item(_entries(walker, item, serializer), instance, label)


def _entries(walker: Walker, value: Any, serializer: Any) -> list[Entry]:
    return list(islice(walker.entries(value, serializer), MAX_LINES + 1))


def _dependents(plan: Plan, doomed: list[Model]) -> Dependents:
    """Follows the relations that Django's collector does. That one loads every row, however many."""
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
