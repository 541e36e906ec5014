"""An object as one reader's own GET shows it: its name, and the values that it holds."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.conf import settings
from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist
from django.db import connections, router
from django.db.models import DateTimeField, Manager, Model, QuerySet
from django.utils import timezone, translation
from rest_framework.fields import Field, get_attribute

from kizuna_tools.calls.previews.formats import is_moment, name_in
from kizuna_tools.calls.redaction import Secrets, holds_hidden

_WORD = re.compile(r"[^\W_]+")
_MAX_DEPTH = 3
_MAX_TRAITS = 3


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
        if self.shown in (None, {}) and not getattr(written, "write_only", False):
            return Value(None, stored(None))
        source = str(getattr(written, "source", "")).removesuffix("_id")
        same = (v for v in self.children.values() if getattr(v.serializer_field, "source", None) == source)
        return next(same, None)


@dataclass
class Readable:
    instance: Model | None
    """None for a view that has no model."""
    value: Value
    name: str
    """`str(instance)`, unless that gives away something that the response does not."""
    stored_name: str
    """For the digest."""
    withheld_name: str = ""
    missing_words: Collection[str] = ()
    """The words of `withheld_name` that come from the database and are not in the response."""
    traits: Mapping[str, Value] = field(default_factory=dict)
    """A few values that tell the object from others, in case it has no name."""

    @classmethod
    def of(
        cls,
        instance: Any,
        data: Mapping[str, Any],
        serializer: Any,
        wanted: Collection[str],
        secrets: Secrets,
        private: Secrets,
    ) -> "Readable":
        """Call it inside the request that read the object.

        `wanted` names the fields to look into, or "*". No field that `private` covers becomes a trait.
        """
        value = _value(secrets.hide_input(data), serializer, instance, wanted, _MAX_DEPTH)
        usual = name_in(value.shown)
        if not isinstance(instance, Model):
            return cls(None, value, usual, usual)
        name = secrets.name_of(instance)
        if type(instance).__str__ is Model.__str__:
            found = cls(instance, value, usual, f"{instance.pk} {usual}")
        elif _is_only_a_key(instance, name):
            found = cls(instance, value, usual, stored(instance))
        elif missing := _missing_words(instance, name, data):
            found = cls(instance, value, usual, stored(instance), name, missing)
        else:
            return cls(instance, value, name, stored(instance))
        # Any value of a model such as `ApiKey` may be its secret.
        if not (usual or private.covers(type(instance).__name__, name)):
            found.traits = dict(islice(found._traits(private), _MAX_TRAITS))
        return found

    def details(self) -> Iterator[tuple[str, Value]]:
        """What the object holds, less keys, links and defaults, and timestamps, which change unasked."""
        return (each for each in self.value.children.items() if _is_detail(self.instance, *each))

    def _traits(self, private: Secrets) -> Iterator[tuple[str, Value]]:
        for name, value in self.details():
            known, shown = value.serializer_field, value.shown
            if isinstance(shown, list | bool) or private.covers(name, shown):
                continue
            trait = _value(shown, known, known and _attribute(self.instance, known), (), 0)
            if trait.objects or not isinstance(shown, Mapping):
                yield name, trait

    def sources(self) -> list[Model]:
        """The related objects that a nameless one's `__str__` took words from."""
        related = self.instance._state.fields_cache.values() if self.instance and not self.name else ()
        return [each for each in related if isinstance(each, Model) and _held_by(each, self.missing_words, 0)]

    def name_from(self, sources: Iterable["Readable | None"]) -> None:
        """Take the withheld name after all, if the reader has read the rest of it elsewhere."""
        shown = " ".join(_text_in(each.value.shown) for each in sources if each)
        if not self.name and all(word in shown for word in self.missing_words):
            self.name = self.withheld_name


def _is_detail(instance: Model | None, name: str, value: Value) -> bool:
    known = value.serializer_field
    if value.shown in (None, "", [], {}) or name in ("id", "pk", "url") or holds_hidden(value.shown):
        return False
    if instance is None:
        return not is_moment(value.shown)
    column = model_field(instance, getattr(known, "source", name))
    if column is None or column.auto_created or getattr(column, "primary_key", False):
        return False
    is_default = column.concrete and vars(instance).get(column.attname) == column.default
    if is_default and name not in ("status", "state"):
        return False
    is_read_only = known is None or known.read_only
    return not (getattr(column, "auto_now", False) or (isinstance(column, DateTimeField) and is_read_only))


def _is_only_a_key(instance: Model, name: str) -> bool:
    """Whether a name, such as "Measurement 7", has the object's key and says nothing else but its kind."""
    kind = f"{type(instance).__name__} {instance._meta.verbose_name} object id"
    rest = name.replace(str(instance.pk), "")
    is_surrogate = not isinstance(instance.pk, str)
    return (
        is_surrogate
        and rest != name
        and all(word in kind.casefold().split() for word in _WORD.findall(rest.casefold()))
    )


def _missing_words(instance: Model, name: str, data: Mapping[str, Any]) -> list[str]:
    shown = _text_in(data)
    words = [word for word in _WORD.findall(name.casefold()) if word not in shown]
    # These are either fixed wording, as in "Refund of 5.00", or come from the database.
    return words if words and _queries_for_name(instance) else _held_by(instance, words, _MAX_DEPTH)


def _held_by(instance: Model, words: Collection[str], depth: int) -> list[str]:
    held = " ".join(_attributes(instance, depth)).casefold() if words else ""
    whole = set(_WORD.findall(held))
    # A short word is inside a longer one by chance. A long one may be the start of a value.
    return [word for word in words if word in (held if len(word) > 3 else whole)]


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


def parent_fields(model: type[Model] | None) -> set[str]:
    """The relations within which an object is unique, as a port is within its device."""
    if model is None:
        return set()
    options = model._meta
    groups = [*options.unique_together, *(each.fields for each in options.total_unique_constraints)]
    columns = (options.get_field(name) for group in groups if len(group) > 1 for name in group)
    return {column.name for column in columns if column.many_to_one}


def generic_key(model: Any, name: Any) -> Any:
    """The `GenericForeignKey` whose object id this field is, or None."""
    fields = model._meta.private_fields if hasattr(model, "_meta") else ()
    return next((each for each in fields if getattr(each, "fk_field", None) == name), None)


def _value(shown: Any, known: Any, held: Any, wanted: Collection[str], depth: int) -> Value:
    if isinstance(held, Manager | QuerySet):
        held = list(held.all()) if isinstance(shown, list) else None
    items = held if isinstance(held, list) else [held]
    objects = tuple(items) if all(isinstance(item, Model) for item in items) else ()
    fields = getattr(known, "fields", {})
    children = {}
    for name, item in shown.items() if isinstance(shown, Mapping) and depth else ():
        child = fields.get(name)
        attribute = None
        if child is not None and ("*" in wanted or name in wanted or child.source in wanted):
            attribute = _attribute(held, child)
        children[name] = _value(item, child, attribute, wanted, depth - 1)
    return Value(shown, stored(shown if held is None else held), known, objects, children)


def _attribute(holder: Any, known: Field) -> Any:
    if holder is None or known.source == "*":
        return None
    with suppress(AttributeError, KeyError, ObjectDoesNotExist):
        # `tag_id` stands for the tag.
        column = generic_key(holder, known.source) or model_field(holder, known.source)
        is_own = column and not column.auto_created
        return get_attribute(holder, [column.name] if is_own else known.source_attrs)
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
