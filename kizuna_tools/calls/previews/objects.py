"""What a card may say about an object: its name and its values, as one reader's own response has them."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist
from django.db import connections, router
from django.db.models import DateTimeField, Manager, Model, QuerySet
from django.utils import timezone, translation
from rest_framework.fields import Field, get_attribute

from kizuna_tools.calls.previews.formats import is_moment, name_in
from kizuna_tools.calls.secrets import Secrets, holds_hidden

_MAX_DEPTH = 3
_WORD = re.compile(r"[^\W_]+")
_QUERY = re.compile(r"\A((?:https?:/)?/[^\s?]*\?)\S+\Z")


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
        """Find a field by name, or else by its source, since an API may write `tag_id` and read `tag`."""
        if found := self.children.get(name):
            return found
        if self.shown in (None, {}) and not getattr(written, "write_only", False):
            return Value(None, stored(None))
        source = str(getattr(written, "source", "")).removesuffix("_id")
        same = (v for v in self.children.values() if getattr(v.serializer_field, "source", None) == source)
        return next(same, None)

    def pairs(self) -> list[tuple[Model | None, Any]]:
        """Pair each related object with what the response has for it, which may leave some of them out."""
        if not isinstance(self.shown, list):
            return [(each if self.shown is not None else None, self.shown) for each in self.objects]
        if len(self.objects) == len(self.shown):
            return list(zip(self.objects, self.shown, strict=True))
        return [(None, shown) for shown in self.shown]

    def unnamed(self) -> list[Model]:
        """List the related objects that the response gives no name for."""
        return [each for each, shown in self.pairs() if each and not name_in(shown)]


@dataclass
class VisibleObject:
    """An object that the reader has read."""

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
    ) -> "VisibleObject":
        """Make one from a response's data. Call it inside the request that read the object.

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
            found.traits = dict(found._traits(private))
        return found

    def details(self) -> Iterator[tuple[str, Value]]:
        """Yield what the object holds, less keys, defaults, and timestamps that change unasked."""
        return (each for each in self.value.children.items() if _is_worth_showing(self.instance, *each))

    def _traits(self, private: Secrets) -> Iterator[tuple[str, Value]]:
        for name, value in self.details():
            known, shown = value.serializer_field, value.shown
            if isinstance(shown, list | bool) or private.covers(name, shown):
                continue
            trait = _value(shown, known, known and _attribute(self.instance, known), (), 0, is_computed=False)
            if trait.objects or not isinstance(shown, Mapping):
                yield name, trait

    def sources(self) -> list[Model]:
        """List the related objects that a nameless one's `__str__` took words from."""
        related = self.instance._state.fields_cache.values() if self.instance and not self.name else ()
        return [each for each in related if isinstance(each, Model) and _held_by(each, self.missing_words, 0)]

    def name_from(self, sources: Iterable["VisibleObject | None"]) -> None:
        """Take the withheld name after all, if the reader has read the rest of it elsewhere."""
        shown = " ".join(_text_in(each.value.shown) for each in sources if each)
        if not self.name and all(word in shown for word in self.missing_words):
            self.name = self.withheld_name


def _value(
    shown: Any, known: Any, held: Any, wanted: Collection[str], depth: int, is_computed: bool = True
) -> Value:
    """Pair what the response shows with the serializer's field (`known`) and the attribute (`held`)."""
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
        if child is None:  # a key of a JSON value, or one that the serializer adds
            child_is_computed = is_computed or bool(fields)
        else:
            child_is_computed = child.read_only and not model_field(held, child.source)
        children[name] = _value(item, child, attribute, wanted, depth - 1, child_is_computed)
    if is_computed or hasattr(getattr(known, "child", known), "fields"):
        shown, held = _without_queries(shown), _without_queries(held)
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


def _without_queries(data: Any) -> Any:
    """Cut the query off each link. In a link that a view computes, it may be signed anew for each read."""
    if isinstance(data, Mapping):
        return {key: _without_queries(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_without_queries(item) for item in data]
    return _QUERY.sub(r"\1…", data) if isinstance(data, str) else data


def _is_worth_showing(instance: Model | None, name: str, value: Value) -> bool:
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
    if isinstance(instance, AbstractBaseUser) and column.name == "last_login":
        return False  # Django sets it at every sign-in
    is_read_only = known is None or known.read_only
    return not (getattr(column, "auto_now", False) or (isinstance(column, DateTimeField) and is_read_only))


def _is_only_a_key(instance: Model, name: str) -> bool:
    """Whether a name, such as "Measurement 7", has the object's key and says nothing else but its kind."""
    kind = f"{type(instance).__name__} {instance._meta.verbose_name} object id"
    rest = name.replace(str(instance.pk), "")
    if isinstance(instance.pk, str) or rest == name:
        return False
    return set(_WORD.findall(rest.casefold())) <= set(kind.casefold().split())


def _missing_words(instance: Model, name: str, data: Mapping[str, Any]) -> list[str]:
    """List the words of a name that come from the database and are not in the response."""
    shown = _text_in(data)
    words = [word for word in _WORD.findall(name.casefold()) if word not in shown]
    # These are either fixed wording, as in "Refund of 5.00", or come from the database.
    return words if words and _queries_for_name(instance) else _held_by(instance, words, _MAX_DEPTH)


def _held_by(instance: Model, words: Collection[str], depth: int) -> list[str]:
    """List those of the words that the instance, or an object that it has loaded, holds."""
    held = " ".join(_attributes(instance, depth)).casefold() if words else ""
    whole = set(_WORD.findall(held))
    # A short word is inside a longer one by chance. A long one may be the start of a value.
    return [word for word in words if word in (held if len(word) > 3 else whole)]


def _text_in(data: Any) -> str:
    if isinstance(data, Mapping | list | tuple):
        return " ".join(map(_text_in, data.values() if isinstance(data, Mapping) else data))
    return str(data).casefold()


def _attributes(instance: Model, depth: int) -> Iterator[str]:
    """Yield all that an instance has loaded, with the objects that `__str__` followed."""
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


def stored(value: Any) -> str:
    """Write a value for the digest, the same way in every language and time zone."""
    if value is None or type(value) in (str, int, bool):
        return str(value)
    if isinstance(value, list | tuple):
        return repr(sorted(map(stored, value)))
    with fixed_locale():
        return f"{value.pk} {value}" if isinstance(value, Model) else str(value)


@contextmanager
def fixed_locale() -> Iterator[None]:
    with translation.override(settings.LANGUAGE_CODE), timezone.override(timezone.get_default_timezone()):
        yield


def model_field(model: Any, name: Any) -> Any:
    """Return a model's field, or None if `model` is no model or has no such field."""
    with suppress(FieldDoesNotExist, AttributeError):
        return model._meta.get_field(name)
    return None


def generic_key(model: Any, name: Any) -> Any:
    """Return the `GenericForeignKey` whose object id this field is, or None."""
    fields = model._meta.private_fields if hasattr(model, "_meta") else ()
    return next((each for each in fields if getattr(each, "fk_field", None) == name), None)


def parent_fields(model: type[Model] | None) -> set[str]:
    """Name the relations within which an object is unique, as a port is within its device."""
    if model is None:
        return set()
    options = model._meta
    groups = [*options.unique_together, *(each.fields for each in options.total_unique_constraints)]
    columns = (options.get_field(name) for group in groups if len(group) > 1 for name in group)
    return {column.name for column in columns if column.many_to_one}
