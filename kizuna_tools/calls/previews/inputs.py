"""Match a call's input with the view's serializer: each value's label, and the objects that it stands for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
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

    def _objects(self, value: Any, known: Any, siblings: Any) -> tuple[tuple[Model | None, ...], bool]:
        items = value if isinstance(value, list) else [value]
        # An object with several keys may change what it points at, so each of them has to be shown.
        if known is None or holds_hidden(value) or any(isinstance(i, Mapping) and len(i) != 1 for i in items):
            return (), False
        single = getattr(known, "child_relation", None) or getattr(known, "child", known)
        model = _model_of(single) or _queryset_model(single) or _model_of_column(known, siblings)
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


def labels_in(value: Any, known: Any, prefix: str) -> Iterator[tuple[str, str]]:
    """The dotted path and the label of each field of the input whose label is not just its name."""
    for name, item in value.items() if isinstance(value, Mapping) else ():
        child = _field_named(known, name)
        if (label := label_of(name, child)) != label_of(name):
            yield f"{prefix}{name}", label
        yield from labels_in(item, child, f"{prefix}{name}.")


def objects_listed(items: list[Any], view: Any) -> tuple[str, list[Model | None]]:
    """For a bulk call: the key by which its items name the view's objects, and the object of each."""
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


def _with_key(model: type[Model], item: Any) -> Model | None:
    if isinstance(item, Mapping):
        item = next((item[key] for key in _KEYS if key in item), None)
    return None if item is None else model._base_manager.filter(pk=item).first()


def _model_of_column(known: Any, siblings: Any) -> Any:
    """The model that a `ModelSerializer`'s field points at, going by the column that it writes."""
    holder = _model_of(known.parent)
    if generic := generic_key(holder, known.source):
        return _model_named(siblings.get(generic.ct_field))
    is_nested_key = known.source in _KEYS and known.parent is not known.root
    return holder if is_nested_key else getattr(model_field(holder, known.source), "related_model", None)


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
