"""Match a call's input with the view's serializer: each value's label, and the objects that it stands for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import Field, empty

from kizuna_tools.calls.arguments.files import is_upload
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews.formats import is_translated, joined, label_of, language_name, name_in
from kizuna_tools.calls.previews.objects import generic_key, model_field
from kizuna_tools.calls.previews.reading import rolled_back
from kizuna_tools.calls.redaction import holds_hidden

MAX_LOOKUPS = 1000
PARTS = ("params", "query", "headers", "body")
"""The parts of an input that go into a request."""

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


class Walker:
    """With a serializer, use it inside the reader's request, since relations look at that."""

    def __init__(self, plan: Plan | None = None, part: str = "body", model: Any = None) -> None:
        """`part` is the part of the plan's input to be walked, and `model` is the view's."""
        self._model = model
        self._validates = bool(plan and plan.tool.options.validate_first)
        self._undeclared = _paths_in(part, plan.arguments.undeclared if plan else ())
        # A handler of the project's own may read the body with another serializer than the one it declares.
        is_standard = plan and plan.tool.is_standard
        self._read_only = _paths_in(part, plan.arguments.read_only if plan and is_standard else ())
        self._lookups = 0

    def entries(
        self, value: Any, known: Any = None, label: str = "", path: Path = (), siblings: Any = None
    ) -> Iterator[Entry]:
        siblings = siblings or {}
        objects, is_choice = self._objects(value, known, path, siblings)
        if is_upload(value) or (value and isinstance(known, serializers.FileField)):
            yield Entry(label or _("Value"), name_in(value) or _("A file"), path)
        elif objects:
            yield Entry(label, value, path, siblings, objects, is_choice)
        elif isinstance(value, Mapping) and (value or not label):
            for name, item in value.items():
                child = _field_named(known, name)
                here = (*path, (getattr(child, "field_name", None) or name, child))
                title = language_name(name) if is_translated(value) else self._label(name, here)
                yield from self.entries(item, child, joined(label, title), here, value)
            if path and (is_translated(value) or _is_stored_whole(known)):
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

    def _objects(
        self, value: Any, known: Any, path: Path, siblings: Any
    ) -> tuple[tuple[Model | None, ...], bool]:
        items = value if isinstance(value, list) else [value]
        # An object with several keys may change what it points at, so each of them has to be shown.
        if not path or holds_hidden(value) or any(isinstance(i, Mapping) and len(i) != 1 for i in items):
            return (), False
        single = _single(known)
        model = self._related_model(known, single, path, siblings)
        if self._finds_objects(single, model):
            found = tuple(self._look_up(single.to_internal_value, item) for item in items)
            if any(found):
                return found, True
        # Another kind of relation may take a number that is not the object's key.
        by_key = isinstance(single, serializers.PrimaryKeyRelatedField)
        if model is None or (isinstance(single, serializers.RelatedField) and not by_key):
            return (), False
        found = tuple(self._look_up(lambda item: _with_key(model, item), item) for item in items)
        return found if any(found) else (), False

    def _related_model(self, known: Any, single: Any, path: Path, siblings: Any) -> Any:
        name = str(path[-1][0])
        if model := _model_of(single) or _queryset_model(single):
            return model
        holder = _model_of(getattr(known, "parent", None) or (path[-2][1] if len(path) > 1 else None))
        if holder and name in _KEYS and len(path) > 1:
            return holder
        source = str(getattr(known, "source", None) or name)
        if generic := generic_key(holder or self._model, source):
            return _model_named(siblings.get(generic.ct_field))
        if content_type := _content_type_field(known):
            return _model_named(siblings.get(content_type))
        columns = (
            model_field(holder or self._model, each) for each in (source, re.sub("_ids$", "s", source))
        )
        related = next((column.related_model for column in columns if column), None)
        own = self._model and len(path) == 1 and name in ("ids", "pks", f"{self._model._meta.model_name}_ids")
        return self._model if own else related

    def _finds_objects(self, single: Any, model: Any) -> bool:
        if single is None or single.read_only:
            return False
        convert = type(single).to_internal_value
        is_own = not convert.__module__.startswith("rest_framework.")
        relates = model is not None or isinstance(single, serializers.RelatedField)
        return convert in _DRF_LOOKUPS or (is_own and relates and self._validates)

    def _look_up(self, find: Any, item: Any) -> Model | None:
        self._lookups += 1
        if item in (None, "") or self._lookups > MAX_LOOKUPS:
            return None
        # Whatever is wrong with the value is for the view to say.
        with suppress(Exception), rolled_back():
            found = find(item)
            return found if isinstance(found, Model) and found.pk is not None else None
        return None


def with_defaults(body: Any, serializer: Any) -> Any:
    """A PUT also sets each field that it leaves out and that has a default."""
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


def objects_listed(items: list[Any], view: Any) -> tuple[str, list[Model | None]]:
    """For a bulk call: the key by which its items name the view's objects, and the object of each."""
    queryset = view.get_queryset()
    names = (getattr(view, "lookup_field", "pk"), *_KEYS)
    first = items[0]
    key = next((name for name in names if not isinstance(first, Mapping) or name in first), "")
    column = queryset.model._meta.pk if key in _KEYS else model_field(queryset.model, key)
    if column is None:
        return "", []
    values = [item.get(key) if isinstance(item, Mapping) else item for item in items]
    instances = _objects_with(column, values, queryset)
    return (key, instances) if instances else ("", [])


def objects_chosen(body: Any, view: Any, serializer: Any) -> tuple[str, dict[Any, Model | None]] | None:
    """For an action with a body such as `{"ids": [1, 2]}`: that key, and the view's object for each value."""
    queryset = view.get_queryset()
    options = queryset.model._meta
    columns = dict.fromkeys(_KEYS, options.pk) | {
        column.name: column
        for column in options.concrete_fields
        if column.name == getattr(view, "lookup_field", "") or column.name.endswith(("uuid", "guid"))
    }
    plurals = {
        _letters(f"{start}{name}s"): column
        for name, column in columns.items()
        for start in ("", options.model_name)
    }
    match [name for name, value in body.items() if _letters(name) in plurals and value]:
        case [name] if isinstance(keys := body[name], list) and all(type(key) in (int, str) for key in keys):
            keys, column = list(dict.fromkeys(keys)), plurals[_letters(name)]
            # A relation finds its own objects, which may be of any model.
            is_relation = isinstance(_single(_field_named(serializer, name)), serializers.RelatedField)
            if not is_relation and (instances := _objects_with(column, keys, queryset)):
                return name, dict(zip_longest(keys, instances))
    return None


def _objects_with(column: Any, values: list[Any], queryset: Any) -> list[Model | None]:
    """The object that has each value. Empty if several have one, since the values then name none."""

    def stored(value: Any) -> Any:
        with suppress(ValidationError):
            return column.to_python(value)

    values = list(map(stored, values[:MAX_LOOKUPS]))
    matches = queryset.filter(**{f"{column.name}__in": values}).prefetch_related(None)
    found: dict[Any, Model] = {}
    for instance in matches.iterator():
        if found.setdefault(column.value_from_object(instance), instance) != instance:
            return []
    return [found.get(value) for value in values]


def _with_key(model: type[Model], item: Any) -> Model | None:
    if isinstance(item, Mapping):
        item = next((item[key] for key in _KEYS if key in item), None)
    return None if item is None else model._base_manager.filter(pk=item).first()


def _content_type_field(known: Any) -> str:
    """For `object_id` in a serializer with no model, the field beside it that takes a content type."""
    stem, _sign, end = str(getattr(known, "field_name", "")).rpartition("_")
    beside = getattr(getattr(known, "parent", None), "fields", {}) if end in _KEYS else {}
    for name in (f"{stem}_type", *(["content_type"] if stem == "object" else [])):
        model = _queryset_model(beside.get(name))
        if hasattr(model, "model_class"):  # `ContentType` cannot be imported unless its app is installed
            return name
    return ""


def _model_named(content_type: Any) -> Any:
    """From a content type's id, or its natural key written as `app.model`."""
    with suppress(LookupError, ValueError, ObjectDoesNotExist):
        if isinstance(content_type, int):
            return apps.get_model("contenttypes.ContentType").objects.get_for_id(content_type).model_class()
        return apps.get_model(str(content_type))
    return None


def _model_of(serializer: Any) -> Any:
    return getattr(getattr(serializer, "Meta", None), "model", None)


def _queryset_model(relation: Any) -> Any:
    return getattr(getattr(relation, "queryset", None), "model", None)


def _single(known: Any) -> Any:
    """The field for each item of a list, or else the field itself."""
    return getattr(known, "child_relation", None) or getattr(known, "child", known)


def _field_named(known: Any, name: str) -> Field | None:
    """A parser may respell names, say from camel case, before the serializer sees them."""
    if isinstance(known, serializers.DictField):
        return known.child
    fields: Mapping[str, Field] = known.fields if isinstance(known, serializers.Serializer) else {}
    if name in fields:
        return fields[name]
    return next((each for key, each in fields.items() if _letters(key) == _letters(name)), None)


def _is_stored_whole(known: Any) -> bool:
    """A field of the project's own may merge what it is sent with what it has."""
    return getattr(type(known), "to_internal_value", None) in _DRF_MAPPINGS


def _spelling(path: Path) -> str:
    return _letters("".join(step for step, _known in path if isinstance(step, str)))


def _paths_in(part: str, paths: Iterable[str]) -> set[str]:
    """From paths such as `body.lines[0].note`. The input of a declared tool is all body."""
    return {_letters(re.sub(rf"^{part}\b|\[\d+\]", "", path)) for path in paths}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
