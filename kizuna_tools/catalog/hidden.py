"""Decide which fields are secret or hidden from a tool's model, and what in its view leads to them.

`calls.input.guards` applies this to what a model sends, `calls.hiding` to what it reads, and `calls.secrets`
to what people see.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist
from django.db.models import BooleanField, IntegerField
from django.utils.functional import cached_property

from kizuna_tools.catalog.declarations import Options

Path = tuple[str, ...]

ANY_TEXT = "text"
"""Stands for a field's value where only its name is known."""

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# "token" and "key" count only at the end of a name: `token_count` and `key_results` are no secrets.
_SECRET = re.compile(
    r"password|passwd|passphrase|passcode|(^|_)(secrets?|pwd|credentials?|authorization)(_|\d|$)"
    r"|(secret|token|(^|(api|access|auth|refresh|session)_?)tokens|(recovery|backup)_?codes?"
    r"|(api|access|auth|private|secret|session|signing|encryption|master|license)_?keys?)(_?values?)?\d*$"
)
_PAGE_TOKEN = re.compile(
    r"(^|_)((next|prev|previous)?page|paging|pagination|next|prev|previous|continuation|cursor|sync)_?token$"
)
_ABOUT_A_SECRET = re.compile(r"_(at|date|time|expires|expiry|status|type|count|length|strength|policy)$")
_COUNTED = re.compile(r"(tokens|keys|resets?|changes|attempts|requests|failures|problems|issues)$")
_DRF_TOKEN = re.compile(r"[0-9a-f]{40}")
_SENTENCE = re.compile(r"(?!Basic |Bearer )[^\W\d_a-z]\S{0,19}( \S{1,20})+")

_MAX_NESTING = 3
_STEP_BREAK = re.compile(r"__|[.\[\]]+")
_ORDERS = re.compile(r"(^|_)(order(ing|_?by)?|sort(ing|_?by)?)$", re.IGNORECASE)


class HiddenFields:
    """The fields in `hide`, and the secret ones that are not in `reveal`.

    A name counts at any depth, and a dotted path wherever the path to a field ends with it.
    """

    def __init__(self, hide: Path, redact: Path, reveal: Path) -> None:
        self.hide, self.redact, self.reveal = hide, redact, reveal
        self._removed, self._revealed = _paths(hide), _paths(reveal)
        self._redacted_names = last_names(redact)
        self.removed_names = last_names(hide)
        self.is_declared = bool(hide or self._redacted_names - last_names(reveal))
        """Whether any are named for this tool, so that its results are known to hold some."""
        # It is asked about every name in every result.
        self.may_cover = lru_cache(maxsize=1024)(self._may_cover)

    def removes(self, path: Path) -> bool:
        """Say whether `hide` names the field, so that it is left out of what the model reads."""
        return _ends_with_any(path, self._removed)

    def masks(self, path: Path, value: Any = ANY_TEXT) -> bool:
        """Say whether the field is a secret, for which the model reads `[hidden]`."""
        is_redacted = plain(path[-1]) in self._redacted_names and not is_blank_or_flag(value)
        return (is_redacted or looks_secret(path[-1], value)) and not self.reveals(path)

    def reveals(self, path: Path) -> bool:
        return _ends_with_any(path, self._revealed)

    def covers(self, path: Path, value: Any = ANY_TEXT) -> bool:
        return self.removes(path) or self.masks(path, value)

    def names(self, name: str) -> bool:
        """Say whether `hide` or `redact` has this name, at the end of any path."""
        return plain(name) in self.removed_names or plain(name) in self._redacted_names

    def _may_cover(self, name: str) -> bool:
        """Say whether a field of this name is hidden at some path, with some value."""
        return name == "key" or self.names(name) or bool(_secret_words(name))


def hidden_fields(options: Options, hide: Iterable[str] = (), redact: Iterable[str] = ()) -> HiddenFields:
    """Return the fields that a tool's options hide, and any more. Equal arguments give the same object."""
    return _shared((*options.hide, *hide), (*(options.redact or ()), *redact), options.reveal)


_shared = cache(HiddenFields)


class HiddenFilters:
    """What leads to a hidden field in one view: renamed fields, filters, orderings and cursors."""

    def __init__(
        self,
        options: Options,
        paging: Iterable[str],
        view: Any = None,
        serializer: Any = None,
        model: Any = None,
    ) -> None:
        self.named = hidden_fields(options)
        """The fields that are hidden by their own names."""
        self.renamed: dict[str, list[str]] = {"hide": [], "redact": []}
        """The serializer's fields that give a hidden or a secret value under another name."""
        self.cursor: str | None = None
        """The parameter of a cursor that holds a value of a hidden field."""
        self._model = model
        self._sources: dict[Any, str] = {}
        """The model fields behind hidden fields, which a serializer may have renamed."""
        self._filters: dict[str, list[str]] = {name: [] for name in paging}
        """The lookups that each declared filter or search uses."""
        self._orderings: dict[str, dict[str, str]] = {}
        """For each parameter that orders, the lookups that its terms stand for."""
        self.usual_uses: Counter[Any] = Counter()
        """How the view's SQL has been seen to use hidden columns when it was given no filter."""
        if view:
            for path in options.hide:
                self._note_source(tuple(path.split(".")), path)
            self._read_serializer(serializer, (), ())
            for backend in getattr(view, "filter_backends", None) or ():
                # A backend that fails here is reported with the schema, and each call's SQL is watched.
                with suppress(Exception):
                    self._read_backend(backend(), view)
            self._read_paginator(view)

    def behind_name(self, name: str) -> str | None:
        """Return the hidden field that a query parameter filters or searches by, if any."""
        if name in self._filters:
            return self._first(self._filters[name])
        is_only_a_name = len(_steps(name)) == 1 and not self._fields_on((name,))
        # A view may ask for a `token` or a `password` that is no field of its results.
        return None if is_only_a_name and not self.named.removes((name,)) else self._first([name])

    def behind_value(self, name: str, value: str) -> str | None:
        """Return the hidden field that a parameter's value orders by or names, if any."""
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
        """Return the first hidden field that any of these lookups goes through."""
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
        """Return the model fields that a lookup goes through, as far as its steps name fields."""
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
        """Note the columns behind hidden fields, and the fields that rename hidden columns."""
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
                self.renamed["hide"].append(".".join(here))
            elif len(columns) == len(origin) > 0 and self._is_secret(column, here):
                self._note_source(origin, origin[-1])
                self.renamed["redact"].append(name)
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


def looks_secret(name: str, value: Any = ANY_TEXT) -> bool:
    """Say whether a field is a secret by default. A date, a status or a count of secrets is not one."""
    if name == "key":
        return isinstance(value, str) and bool(_DRF_TOKEN.fullmatch(value))
    words = _secret_words(name)
    return bool(words) and not is_blank_or_flag(value) and not (_COUNTED.search(words) and _is_count(value))


def is_blank_or_flag(value: Any) -> bool:
    """Say whether a value is no secret whatever its field is called, as in `"has_password": true`."""
    return value is None or value == "" or isinstance(value, bool)


def is_sentence(value: Any) -> bool:
    """Say whether a value in an error is a message about a secret, and not the secret."""
    return isinstance(value, str) and bool(_SENTENCE.fullmatch(value))


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name in one spelling. A renderer may write `api_key` as `apiKey`, and a card as `API key`."""
    return _WORD_BREAK.sub("", name).casefold()


def last_names(paths: Iterable[str] | None) -> frozenset[str]:
    return frozenset(plain(path.rpartition(".")[2]) for path in paths or ())


@lru_cache(maxsize=4096)
def _secret_words(name: str) -> str:
    """Return a name in snake case if it is that of a secret, and otherwise nothing."""
    words = _PAGE_TOKEN.sub("", _WORD_BREAK.sub("_", name).strip("_").lower())
    return words if _SECRET.search(words) and not _ABOUT_A_SECRET.search(words) else ""


def _is_count(value: Any) -> bool:
    numbers = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(each, int | float) for each in numbers)


def _paths(names: Iterable[str]) -> list[Path]:
    return [tuple(map(plain, name.split("."))) for name in names]


def _ends_with_any(path: Path, endings: list[Path]) -> bool:
    return any(tuple(map(plain, path[-len(ending) :])) == ending for ending in endings)


def _steps(lookup: str) -> Path:
    return tuple(filter(None, _STEP_BREAK.split(lookup)))


def _parameters_of(name: str, filter: Any) -> Iterator[str]:
    """Yield a filter's parameters. A range filter has one for each end, such as `pay_min`."""
    yield name
    widget = filter.extra.get("widget") or filter.field_class.widget
    yield from (f"{name}_{suffix}" for suffix in getattr(widget, "suffixes", ()) if suffix)


@cache
def _named_fields(hidden: HiddenFields) -> dict[Any, str]:
    """Return the fields of every model that are hidden by their name alone."""
    fields = (field for model in apps.get_models() for field in model._meta.concrete_fields)
    return {field: field.name for field in fields if hidden.covers((field.name,), _sample(field))}


def _sample(field: Any) -> Any:
    """Return a value of the kind that a model's field holds, since a flag or a count is no secret."""
    if isinstance(field, BooleanField):
        return True
    return 1 if isinstance(field, IntegerField) else ANY_TEXT
