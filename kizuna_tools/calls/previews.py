"""Say what a call will do in words that the person knows: labels, names, and old and new values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Manager, Model
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import gettext as _
from rest_framework.serializers import ChoiceField, Field, FileField

from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.redaction import HIDDEN, holds_hidden
from kizuna_tools.targets.references import sentence
from kizuna_tools.values.previews import Change, Preview

MAX_FIELDS = 500


@dataclass(frozen=True)
class Lookup:
    """What checking a call found out about it."""

    subject: str = ""
    fields: Mapping[str, Field] = field(default_factory=dict)
    old: Mapping[str, Any] = field(default_factory=dict)
    """For an update, what each field holds now."""
    named: Mapping[str, Any] = field(default_factory=dict)
    """The objects that the input's ids stand for."""


def question(plan: Plan, preview: Preview) -> str:
    if plan.tool.options.confirm:
        return sentence(str(plan.tool.options.confirm), plan.shown_input)
    words = {"title": plan.tool.title, "subject": preview.subject}
    return _("%(title)s: “%(subject)s”?") % words if preview.subject else _("%(title)s?") % words


def preview_of(plan: Plan, lookup: Lookup) -> Preview:
    input = plan.shown_input if plan.tool.target is None else {"body": plan.shown_input}
    changes = [
        # An object's name says more than its id.
        *(() if lookup.subject else _changes(input.get("params") or {}, "")),
        *_changes(input.get("query") or {}, ""),
        *_body_changes(input.get("body", {}), plan, lookup),
    ]
    if len(changes) > MAX_FIELDS:
        rest = _("%(count)d more, in the full input") % {"count": len(changes) - MAX_FIELDS}
        changes[MAX_FIELDS:] = [Change("…", rest)]
    return Preview(plan.secrets.scrub(lookup.subject), tuple(changes))


def related(value: Any) -> Any:
    """The names of the objects in a relation, or None for any other value."""
    if isinstance(value, Manager):
        return [str(item) for item in value.all()]
    if isinstance(value, list | tuple) and value and all(isinstance(item, Model) for item in value):
        return [str(item) for item in value]
    return str(value) if isinstance(value, Model) else None


def _body_changes(body: Any, plan: Plan, lookup: Lookup) -> Iterator[Change]:
    if not isinstance(body, Mapping):
        yield from _changes(body, "")
        return
    for name, value in body.items():
        known = lookup.fields.get(name)
        label = str(known.label) if known is not None and known.label else _label(name)
        if isinstance(known, FileField):
            yield Change(label, _file_name(value))
        elif holds_hidden(value):
            yield from _changes(value, label)
        else:
            old = plan.secrets.hide_input({name: lookup.old.get(name)})[name]
            new = lookup.named.get(name, value)
            if name not in lookup.old:
                yield from _changes(new, label, known)
            else:
                yield Change(label, _text(new, known), HIDDEN if old == HIDDEN else _text(old, known))


def _changes(value: Any, label: str, known: Field | None = None) -> Iterator[Change]:
    if isinstance(value, Mapping) and (value or not label):
        parts = [(_label(name), item) for name, item in value.items()]
    elif isinstance(value, list) and any(isinstance(item, Mapping | list) for item in value):
        parts = [(str(number), item) for number, item in enumerate(value, 1)]
    else:
        yield Change(label or _("Value"), _text(value, known))
        return
    for name, item in parts:
        yield from _changes(item, f"{label} › {name}" if label else name)


def _text(value: Any, known: Field | None = None) -> str:
    if value is None or value in ("", [], {}):
        return _("(empty)")
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, list | tuple | set):
        return ", ".join(_text(item, known) for item in value)
    if isinstance(value, Mapping):
        return "; ".join(f"{_label(name)}: {_text(item)}" for name, item in value.items())
    if isinstance(known, ChoiceField):
        return str(known.choices.get(known.choice_strings_to_values.get(str(value)), value))
    return str(value)


def _file_name(value: Any) -> str:
    name = (value.get("filename") or value.get("name")) if isinstance(value, Mapping) else None
    return str(name or _("A file")) if value else _text(value)


def _label(name: str) -> str:
    return capfirst(camel_case_to_spaces(str(name)).replace("_", " "))
