"""An object as one reader's own GET shows it: its name, and the values that it holds."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist
from django.db import connections, router
from django.db.models import Manager, Model, QuerySet
from django.utils import timezone, translation
from rest_framework.fields import Field, get_attribute

from kizuna_tools.calls.previews.formats import name_in
from kizuna_tools.calls.redaction import Secrets

_WORD = re.compile(r"[^\W_]+")
_MAX_DEPTH = 3


@dataclass(frozen=True)
class Value:
    """What one field holds now."""

    shown: Any
    """As the response has it, less its secrets."""
    stored: str
    """For the digest: the same in every language and time zone."""
    serializer_field: Field | None = None
    objects: tuple[Model, ...] = ()
    """For a relation."""
    children: Mapping[str, "Value"] = field(default_factory=dict)

    def child(self, name: str, written: Field | None = None) -> "Value | None":
        """By name or, since an API may write `tag_id` and read `tag`, by the source of a written field."""
        if found := self.children.get(name):
            return found
        source = str(getattr(written, "source", "")).removesuffix("_id")
        same = (v for v in self.children.values() if getattr(v.serializer_field, "source", None) == source)
        return next(same, None)


@dataclass(frozen=True)
class Readable:
    instance: Model | None
    """None for a view that has no model."""
    name: str
    stored_name: str
    """For the digest."""
    value: Value

    @classmethod
    def of(
        cls,
        instance: Any,
        data: Mapping[str, Any],
        serializer: Any,
        wanted: Collection[str],
        secrets: Secrets,
    ) -> "Readable":
        """Call it inside the request that read the object. `wanted` names the fields to look into, or "*"."""
        model = instance if isinstance(instance, Model) else None
        value = _value(secrets.hide_input(data), serializer, instance, wanted, _MAX_DEPTH)
        name = name_of(model, data, secrets)
        return cls(model, name, stored(model) if model else name, value)


def name_of(instance: Model | None, data: Mapping[str, Any], secrets: Secrets) -> str:
    """`str(instance)`, unless it gives away something that `data`, the reader's copy of it, does not."""
    usual = name_in(secrets.hide_input(data))
    if instance is None or type(instance).__str__ is Model.__str__:
        return usual
    name = secrets.name_of(instance)
    shown = _text_in(data)
    unshown = [word for word in _WORD.findall(name.casefold()) if word not in shown]
    if unshown:
        # The rest is either fixed wording, as in "Refund of 5.00", or comes from the database.
        held = " ".join(_attributes(instance, _MAX_DEPTH)).casefold()
        words = set(_WORD.findall(held))
        if any(word in (held if len(word) > 3 else words) for word in unshown) or _queries_for_name(instance):
            return usual
    return name


def stored(value: Any) -> str:
    if isinstance(value, list | tuple):
        return repr(sorted(map(stored, value)))
    with fixed_locale():
        return f"{value.pk} {value}" if isinstance(value, Model) else str(value)


@contextmanager
def fixed_locale() -> Iterator[None]:
    with translation.override(settings.LANGUAGE_CODE), timezone.override(timezone.get_default_timezone()):
        yield


def model_field(model: Any, name: Any) -> Any:
    """None if `model` is no model, or has no such field."""
    with suppress(FieldDoesNotExist, AttributeError):
        return model._meta.get_field(name)
    return None


def _value(shown: Any, known: Any, held: Any, wanted: Collection[str], depth: int) -> Value:
    if isinstance(held, Manager | QuerySet):
        held = list(held.all()) if isinstance(shown, list) else None
    items = held if isinstance(held, list) else [held]
    objects = tuple(items) if all(isinstance(item, Model) for item in items) else ()
    fields = getattr(known, "fields", {})
    children = {}
    for name, item in shown.items() if isinstance(shown, Mapping) and depth else ():
        child = fields.get(name)
        looks = child is not None and ("*" in wanted or name in wanted or child.source in wanted)
        children[name] = _value(item, child, _attribute(held, child) if looks else None, wanted, depth - 1)
    return Value(shown, stored(shown if held is None else held), known, objects, children)


def _attribute(holder: Any, known: Field) -> Any:
    if holder is None or known.source == "*":
        return None
    with suppress(AttributeError, KeyError, ObjectDoesNotExist):
        # `tag_id` stands for the tag.
        column = model_field(holder, known.source)
        return get_attribute(holder, [column.name] if column and column.concrete else known.source_attrs)
    return None


def _text_in(data: Any) -> str:
    if isinstance(data, Mapping | list | tuple):
        return " ".join(map(_text_in, data.values() if isinstance(data, Mapping) else data))
    return str(data).casefold()


def _attributes(instance: Model, depth: int) -> Iterator[str]:
    """All that an instance has loaded, with the objects that `__str__` followed."""
    yield from (
        str(value) for name, value in vars(instance).items() if name != "_state" and value is not None
    )
    for related in instance._state.fields_cache.values() if depth else ():
        if isinstance(related, Model):
            yield from _attributes(related, depth - 1)


def _queries_for_name(instance: Model) -> bool:
    """Whether `__str__` reads rows that it does not keep, such as a group's first member."""
    queries = []

    def note(execute: Any, *args: Any) -> Any:
        queries.append(args)
        return execute(*args)

    with connections[instance._state.db or router.db_for_read(type(instance))].execute_wrapper(note):
        str(instance)
    return bool(queries)
