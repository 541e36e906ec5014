"""Requests and data that behave as usual, and note what a view reads from them."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from django.http import HttpRequest, QueryDict

from kizuna_tools.runtime import internals

# Every request to a route has the same method, and the query is watched name by name.
_ALIKE = frozenset(("method", "GET", "query_params", "encoding", "parser_context"))

ABSENT = object()


@dataclass
class Lookups:
    """What was read from one mapping."""

    names: dict[Any, type | None] = field(default_factory=dict)
    """Each name that was asked for. `list` if for all its values, or else the type of any default."""
    whole: bool = False
    """Whether it was iterated over, after which any name may have been used."""

    def note(self, name: Any, kind: type | None = None) -> None:
        if self.names.get(name) is None or kind is list:
            self.names[name] = kind

    def __contains__(self, name: Any) -> bool:
        return name in self.names


def _whole(name: str) -> Any:
    """Wrap a method that reads every entry. It is a property, since `dict(query)` only looks `keys` up."""

    def get(self: Any) -> Any:
        self.lookups.whole = True
        return getattr(self.unwatched(), name)

    return property(get)


class WatchedQueryDict(QueryDict):
    """A `QueryDict` that notes which names are read from it.

    It has no `__iter__` of its own, which would make `dict(query)` lose its lists.
    """

    lookups: Lookups

    @classmethod
    def of(cls, query: QueryDict, lookups: Lookups) -> Self:
        watched = cls(encoding=query.encoding)
        dict.update(watched, dict.items(query))
        watched.lookups = lookups
        internals.copy_mutability(query, watched)
        return watched

    def unwatched(self) -> QueryDict:
        plain = QueryDict(encoding=self.encoding)
        dict.update(plain, dict.items(self))
        return plain

    keys, values, items, lists = map(_whole, ("keys", "values", "items", "lists"))
    dict, urlencode = map(_whole, ("dict", "urlencode"))

    def __getitem__(self, key: str) -> Any:
        self.lookups.note(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.lookups.note(key)
        return super().__contains__(key)

    def __delitem__(self, key: Any) -> None:
        self.lookups.note(key)
        super().__delitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.lookups.note(key, type(default) if isinstance(default, int) else None)
        return super().get(key, default)

    def getlist(self, key: str, default: Any = None) -> Any:
        self.lookups.note(key, list)
        return super().getlist(key, default)

    def pop(self, key: Any, /, *args: Any) -> Any:
        self.lookups.note(key, list)
        return super().pop(key, *args)

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: Any) -> Self:
        return self.of(self.unwatched().copy(), self.lookups)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return deepcopy, (self.unwatched(),)


class WatchedDict(dict[Any, Any]):
    """A `dict` that notes which keys are read from it."""

    def __init__(self, data: Any = (), lookups: Lookups | None = None) -> None:
        super().__init__(data)
        self.lookups = lookups or Lookups()
        self._listed: set[Any] = set()

    def unwatched(self) -> dict[Any, Any]:
        return dict(super().items())

    values, items = map(_whole, ("values", "items"))

    def keys(self) -> Any:
        self.lookups.whole, self._listed = True, set(super().keys())
        return super().keys()

    def __iter__(self) -> Any:
        return iter(self.keys())

    def __getitem__(self, key: Any) -> Any:
        # Copying lists the keys and then asks for each, which says nothing about any one of them.
        if key in self._listed:
            self._listed.remove(key)
        else:
            self.lookups.note(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.lookups.note(key)
        return super().__contains__(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self.lookups.note(key)
        return super().get(key, default)

    def pop(self, key: Any, *args: Any) -> Any:
        self.lookups.note(key)
        return super().pop(key, *args)

    def copy(self) -> "WatchedDict":
        return WatchedDict(self.unwatched(), self.lookups)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> "WatchedDict":
        return WatchedDict(deepcopy(self.unwatched(), memo), self.lookups)


def watched_data(data: Any) -> Any:
    """Copy a parsed body, so that each object in it notes its own look-ups."""
    if isinstance(data, WatchedDict | WatchedQueryDict):
        return data
    if isinstance(data, QueryDict):
        return WatchedQueryDict.of(data, Lookups())
    if isinstance(data, dict):
        return WatchedDict({key: watched_data(value) for key, value in data.items()})
    return [watched_data(item) for item in data] if isinstance(data, list) else data


def watch_data(view: Any) -> None:
    """Have a view's `request.data` note look-ups from the moment that it is parsed."""
    initialize_request = view.initialize_request

    def initialize(*args: Any, **kwargs: Any) -> Any:
        request = initialize_request(*args, **kwargs)
        internals.convert_data_when_parsed(request, watched_data)
        return request

    view.initialize_request = initialize


def watch_meta(request: Any) -> Lookups:
    """Note what is read from `request.META` from now on, except to build a link, as a paginator does."""
    plain, lookups = copy(request), Lookups()
    request.META = WatchedDict(request.META, lookups)
    request.build_absolute_uri = plain.build_absolute_uri
    return lookups


def watch_query(request: HttpRequest, lookups: Lookups) -> None:
    """Note what is read from `request.GET`. Call it again after middleware, which may replace the query."""
    if isinstance(request.GET, QueryDict):
        request.GET = WatchedQueryDict.of(request.GET, lookups)  # type: ignore[assignment]


def watch_attributes(request: Any, note: Callable[[str], Any]) -> None:
    """Report each attribute that is read from a Django or DRF request, whether or not it is there."""
    request._kizuna_note = note
    request.__class__ = _watching(request.__class__)


def watched_object(target: Any, seen: dict[str, Any]) -> Any:
    """Return a proxy that puts each attribute that is read in `seen`, with its value or `ABSENT`."""

    class ProxyType(type):
        def __getattribute__(cls, name: str) -> Any:
            seen["__class__"] = type(target)
            return getattr(type(target), name)

    class Proxy(metaclass=ProxyType):
        def __getattribute__(self, name: str) -> Any:
            seen[name] = ABSENT
            seen[name] = getattr(target, name)
            return seen[name]

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(target, name, value)

    return Proxy()


@cache
def _watching(base: Any) -> type:
    if "_kizuna_watching" in vars(base):
        return base  # type: ignore[no-any-return]

    def __getattribute__(self: Any, name: str) -> Any:
        if name not in _ALIKE and (name[0] != "_" or name == "_kizuna_context"):
            base.__getattribute__(self, "_kizuna_note")(name)
        return base.__getattribute__(self, name)

    return type(base.__name__, (base,), {"__getattribute__": __getattribute__, "_kizuna_watching": True})
