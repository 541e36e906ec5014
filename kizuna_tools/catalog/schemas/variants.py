"""Build a schema once, or once for each form that its serializer takes for different people."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import RLock
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.db import Error as DatabaseError
from django.utils import translation
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from rest_framework import serializers

from kizuna_tools.catalog.schemas.standins import stand_in
from kizuna_tools.targets.routes import Route

MAX_VARIANTS = 32

# drf-spectacular loads its extensions without a lock, and keeps its warnings in a global.
_lock = RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Use drf-spectacular alone, in silence, and in one language whoever happens to ask first."""
    with _lock, GENERATOR_STATS.silence(), translation.override(settings.LANGUAGE_CODE):
        yield


@dataclass(frozen=True, kw_only=True)
class Described:
    personal: bool = False
    """Whether it may be different for another caller."""
    error: Exception | None = None
    """Why it could not be built."""

    @property
    def is_provisional(self) -> bool:
        """Whether it failed for a reason that may be gone next time, such as a table not yet migrated."""
        return isinstance(self.error, DatabaseError | SynchronousOnlyOperation)


D = TypeVar("D", bound=Described)


class Variants(Generic[D]):
    def __init__(self, route: Route, build: Callable[[Any], D]) -> None:
        self._route, self._build = route, build
        self._built: dict[Any, D] = {}

    def get(self, request: Any) -> D:
        general = self._built.get(None) or self._variant(None, None)
        if not general.personal or not getattr(getattr(request, "user", None), "is_authenticated", False):
            return general
        try:
            key = signature(stand_in(self._route, request, SchemaGenerator()).get_serializer())
        except Exception:
            # With nothing to tell this person's form by, it is built for them alone.
            return self._quietly(request)
        return self._built.get(key) or self._variant(key, request)

    def _variant(self, key: Any, request: Any) -> D:
        with _lock:
            if key in self._built:
                return self._built[key]
            built = self._quietly(request)
            if not built.is_provisional and len(self._built) <= MAX_VARIANTS:
                self._built[key] = built
            return built

    def _quietly(self, request: Any) -> D:
        with quietly():
            return self._build(request)


def signature(field: Any, depth: int = 4) -> tuple[Any, ...]:
    """All that a serializer's schema is made from, at a fraction of the cost of making it."""
    own = [getattr(field, name, None) for name in ("max_length", "min_value", "max_value", "help_text")]
    own += [field.field_name, field.read_only, field.write_only, field.required, field.allow_null]
    own += [None if callable(field.default) else field.default]
    if isinstance(field, serializers.ChoiceField):
        own.append(field.choices)
    inner: Any = field.fields.values() if isinstance(field, serializers.Serializer) else ()
    inner = [field.child] if hasattr(field, "child") else inner
    return type(field).__qualname__, str(own), *(signature(each, depth - 1) for each in inner if depth)
