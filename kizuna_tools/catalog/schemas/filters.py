"""Find what in a view leads to a hidden field: renamed fields, filters, orderings, searches and cursors."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist
from django.db.models import BooleanField, IntegerField
from django.utils.functional import cached_property

from kizuna_tools.catalog.declarations import Options
from kizuna_tools.catalog.hidden import ANY_TEXT, HiddenFields, Path, hidden_fields

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector

_MAX_NESTING = 3
_STEP_BREAK = re.compile(r"__|[.\[\]]+")
_ORDERS = re.compile(r"(^|_)(order(ing|_?by)?|sort(ing|_?by)?)$", re.IGNORECASE)


class HiddenFilters:
    """What one view's query may not use, as far as its declarations and the names themselves show."""

    def __init__(self, options: Options, inspector: Inspector | None, paging: Iterable[str]) -> None:
        self.named = hidden_fields(options)
        """The fields that are hidden by their own names."""
        self.fields = self.named
        """The same, with the serializer's fields that give their values under other names."""
        self.cursor: str | None = None
        """The parameter of a cursor that holds a value of a hidden field."""
        self._model = inspector.model if inspector else None
        self._sources: dict[Any, str] = {}
        """The model fields behind hidden fields, which a serializer may have renamed."""
        self._filters: dict[str, list[str]] = {name: [] for name in paging}
        """The lookups that each declared filter or search uses."""
        self._orderings: dict[str, dict[str, str]] = {}
        """For each parameter that orders, the lookups that its terms stand for."""
        self.usual_uses: Counter[Any] = Counter()
        """How the view's SQL has been seen to use hidden columns when it was given no filter."""
        if inspector:
            for path in options.hide:
                self._note_source(tuple(path.split(".")), path)
            self._read_serializer(inspector.serializer, (), ())
            for backend in getattr(inspector.view, "filter_backends", None) or ():
                # A backend that fails here is reported with the schema, and each call's SQL is watched.
                with suppress(Exception):
                    self._read_backend(backend(), inspector.view)
            self._read_paginator(inspector.view)

    def behind_name(self, name: str) -> str | None:
        """The hidden field that a query parameter filters or searches by, if any."""
        if name in self._filters:
            return self._first(self._filters[name])
        is_only_a_name = len(_steps(name)) == 1 and not self._fields_on((name,))
        # A view may ask for a `token` or a `password` that is no field of its results.
        return None if is_only_a_name and not self.named.removes((name,)) else self._first([name])

    def behind_value(self, name: str, value: str) -> str | None:
        """The hidden field that a parameter's value orders by, or names in an expression."""
        is_expression = value.lstrip().startswith(("{", "[")) and name not in self._filters
        if not (is_expression or name in self._orderings or _ORDERS.search(name)):
            return None
        lookups = self._orderings.get(name, {})
        terms = (term.lstrip("-") for term in re.findall(r"[\w.-]+", value))
        return self._first(lookups.get(term, term) for term in terms)

    @cached_property
    def columns(self) -> dict[str, dict[str, str]]:
        """The name of each hidden field, by its column and then its table."""
        found: dict[str, dict[str, str]] = {}
        for field, name in (_named_fields(self.named) | self._sources).items():
            # Every join uses a primary key.
            if getattr(field, "column", None) and not field.primary_key:
                found.setdefault(field.column.lower(), {})[field.model._meta.db_table.lower()] = name
        return found

    def _first(self, lookups: Iterable[str]) -> str | None:
        for steps in map(_steps, lookups):
            fields = self._fields_on(steps)
            for index, step in enumerate(steps):
                field = fields[index] if index < len(fields) else None
                if field in self._sources:
                    return self._sources[field]
                if self.named.covers(steps[: index + 1], _sample(field)):
                    return step
        return None

    def _fields_on(self, steps: Path) -> list[Any]:
        """The model fields that a lookup goes through, for as long as its steps name fields."""
        model: Any = self._model
        fields = []
        with suppress(FieldDoesNotExist):
            for step in steps:
                if not hasattr(model, "_meta"):
                    break
                fields.append(model._meta.get_field(step))
                model = fields[-1].related_model
        return fields

    def _note_source(self, source: Path, name: str) -> None:
        if source and len(fields := self._fields_on(source)) == len(source):
            self._sources.setdefault(fields[-1], name)

    def _read_serializer(self, serializer: Any, path: Path, source: Path) -> None:
        fields: Any = {}
        with suppress(Exception):
            fields = getattr(serializer, "child", serializer).fields
        for name, field in fields.items():
            here, origin = (*path, name), (*source, *field.source_attrs)
            columns = self._fields_on(origin)
            column = columns[-1] if columns else None
            if self.named.covers(here, _sample(column)):
                if field.source_attrs:
                    self._note_source(origin, name)
            elif field.source_attrs and self.named.removes(origin):
                self.fields = HiddenFields(
                    (*self.fields.hide, ".".join(here)), self.fields.redact, self.fields.reveal
                )
            elif len(columns) == len(origin) > 0 and self._is_secret(column, here):
                self._note_source(origin, origin[-1])
                self.fields = HiddenFields(self.fields.hide, (*self.fields.redact, name), self.fields.reveal)
            elif len(here) < _MAX_NESTING:
                self._read_serializer(field, here, origin)

    def _is_secret(self, column: Any, path: Path) -> bool:
        """Say whether a model's field is a secret that is not revealed at this path of the serializer."""
        # The `key` of a model that is called `Token` or `APIKey` is the token.
        name = column.model.__name__ if column.name == "key" else column.name
        is_secret = not column.is_relation and self.named.masks((name,), _sample(column))
        return is_secret and not self.named.reveals(path)

    def _read_paginator(self, view: Any) -> None:
        paginator = getattr(view, "pagination_class", None)
        for owner in (paginator, view):
            ordering = getattr(owner, "ordering", None) or ()
            terms = [ordering] if isinstance(ordering, str) else ordering
            if self._first(str(term).lstrip("-") for term in terms[:1]):
                self.cursor = getattr(paginator, "cursor_query_param", None)

    def _read_backend(self, backend: Any, view: Any) -> None:
        if hasattr(backend, "ordering_param"):
            self._orderings[backend.ordering_param] = {}
        if hasattr(backend, "get_search_fields"):
            searched = backend.get_search_fields(view, view.request) or ()
            self._filters[backend.search_param] = [str(name).lstrip("^=@$") for name in searched]
        if hasattr(backend, "get_filterset_class"):
            queryset = self._model._default_manager.none() if self._model else None
            filterset = backend.get_filterset_class(view, queryset)
            for name, each in filterset.base_filters.items() if filterset else ():
                if hasattr(each, "param_map"):
                    self._orderings[name] = dict(each.param_map)
                else:
                    self._filters |= {key: [each.field_name or name] for key in _parameters_of(name, each)}


def _steps(lookup: str) -> Path:
    return tuple(filter(None, _STEP_BREAK.split(lookup)))


def _parameters_of(name: str, filter: Any) -> Iterator[str]:
    """A range filter has a parameter for each end, such as `pay_min`."""
    yield name
    widget = filter.extra.get("widget") or filter.field_class.widget
    yield from (f"{name}_{suffix}" for suffix in getattr(widget, "suffixes", ()) if suffix)


@cache
def _named_fields(hidden: HiddenFields) -> dict[Any, str]:
    """The fields of every model that are hidden by their name alone."""
    fields = (field for model in apps.get_models() for field in model._meta.concrete_fields)
    return {field: field.name for field in fields if hidden.covers((field.name,), _sample(field))}


def _sample(field: Any) -> Any:
    """Return a value of the kind that a model's field holds, since a flag or a count is no secret."""
    if isinstance(field, BooleanField):
        return True
    return 1 if isinstance(field, IntegerField) else ANY_TEXT
