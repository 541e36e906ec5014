"""Read objects through the project's own GET views, as the person who will read the card."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from inspect import isawaitable
from typing import Any
from uuid import uuid4

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Model
from django.http import Http404
from rest_framework.exceptions import APIException, NotFound
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews.addresses import Address, address_of, addresses_in, is_list, lookup_of
from kizuna_tools.calls.previews.objects import Readable
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.targets.probe import probe
from kizuna_tools.targets.replies import read_response
from kizuna_tools.targets.routes import Parts, Route
from kizuna_tools.targets.view import send
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal

MAX_READS = 50
"""Requests for one card. Objects past that are shown by their ids."""
# More objects than this are first looked for in one request, to their list.
_FEW = 3

Key = tuple[Any, Any]


class Reader:
    """One person's reads, for one card. They count against no throttle, and what they write is undone."""

    def __init__(self, plan: Plan, caller: Caller) -> None:
        self._catalog = get_catalog(plan.tool.urlconf)
        self.addresses = addresses_in(self._catalog.routes)
        options = plan.tool.options
        # An MCP client is sent the card in a result, where nothing that is kept from the model may be.
        self.secrets = Secrets(
            [*(options.redact or ()), *(options.hide if plan.door is EntryPoint.MCP else ())]
        )
        self._plan, self._caller = plan, caller
        self._context = replace(plan.context(), is_check=True)
        self._found: dict[Key, Readable | None] = {}
        self._reads = 0
        self.was_not_found = False
        """Whether the view answered the last read with 404."""

    def at(self, template: str, wanted: Collection[str] = ()) -> Readable | None:
        """The object at the call's path, or at the start of it."""
        address = self.addresses.at(template, self._plan.arguments.parts.params)
        self.was_not_found = False
        found = next(iter(self._get(address, wanted)), None) if address else None
        if found and found.instance:
            self._found[key_of(found.instance)] = found
            self._complete_names([found])
        return found

    def load(self, instances: Iterable[Model], wanted: Collection[str] = ()) -> None:
        """Try to read these objects, after which `found` answers for them."""
        by_model: dict[type[Model], dict[Key, Model]] = defaultdict(dict)
        for instance in instances:
            if key_of(instance) not in self._found:
                by_model[type(instance)][key_of(instance)] = instance
                self._found[key_of(instance)] = None
        for model, objects in by_model.items():
            routes = self.addresses.routes_for(model, self._plan.tool.path or "")
            for route in sorted(routes, key=lambda route: is_list(route) != (len(objects) > _FEW)):
                self._load_from(route, [each for each in objects.values() if not self.found(each)], wanted)
            self._complete_names([found for each in objects.values() if (found := self.found(each))])

    def found(self, instance: Model) -> Readable | None:
        return self._found.get(key_of(instance))

    def _complete_names(self, objects: list[Readable]) -> None:
        self.load(source for each in objects for source in each.sources())
        for each in objects:
            each.name_from(map(self.found, each.sources()))

    def _load_from(self, route: Route, instances: list[Model], wanted: Collection[str]) -> None:
        own = lookup_of(self._plan.tool.route)
        known = {
            k: v for k, v in self._plan.arguments.parts.params.items() if k != own or k not in ("pk", "id")
        }
        by_params: dict[Any, list[Model]] = defaultdict(list)
        for instance in instances:
            if address := address_of(instance, route, known):
                by_params[tuple(address.params.items())].append(instance)
        for params, group in by_params.items():
            only = [each.pk for each in group] if is_list(route) else None
            for found in self._get(Address(route, dict(params)), wanted, only):
                if found.instance:
                    self._found[key_of(found.instance)] = found

    def _get(
        self, address: Address, wanted: Collection[str], only: list[Any] | None = None
    ) -> list[Readable]:
        self._reads += 1
        if self._reads > MAX_READS:
            return []
        request = partial(self._request, address, partial(self._handle, address.route, wanted, only))
        with suppress(Refusal):
            found = request("")
            # A cached response may be out of date, and no cache has one for a new query.
            return (request(f"_={uuid4().hex}") or []) if found is None else found
        return []

    def _request(self, address: Address, handle: Callable[..., Any], query: str) -> list[Readable] | None:
        """None if a cache answered."""
        arguments = address.route, Parts(address.params, query), self._caller, self._context
        if _is_decorated(address.route.callback):
            # A probe passes by the URLconf's decorators, so only a whole request shows what they say.
            with rolled_back():
                if send(*arguments).status != 200:
                    return []
        findings = probe(*arguments, inspect=handle, silent=True)
        if findings.refusal:
            return None if findings.refusal.status == 200 else []
        return None if findings.seen is _CACHED else findings.seen or []

    def _handle(self, route: Route, wanted: Collection[str], only: Any, view: Any, request: Any) -> Any:
        if only is not None:
            _narrow(view, only)
        # A refusal is an answer here, and not a fault for the project's log.
        try:
            return self._read(route, wanted, only, view, request)
        except (APIException, Http404, PermissionDenied) as error:
            self.was_not_found = isinstance(error, Http404 | NotFound)
            return []

    def _read(self, route: Route, wanted: Collection[str], only: Any, view: Any, request: Any) -> Any:
        options = [tool.options for tool in self._catalog.tools if tool.route.view is route.view]
        private = Secrets(name for each in options for name in (*(each.redact or ()), *(each.hide or ())))
        with rolled_back():
            response = getattr(type(view), route.action)(view, request, *view.args, **view.kwargs)
            response = async_to_sync(_awaited)(response) if isawaitable(response) else response
            if hasattr(response, "data") and response.is_rendered:
                return _CACHED
            # The class's own, which may take fields out. A silent probe has replaced it on the instance.
            response = type(view).finalize_response(view, request, response, *view.args, **view.kwargs)
            if response.status_code != 200 or response.streaming:
                self.was_not_found = response.status_code == 404
                return []
            data = response.data if hasattr(response, "data") else read_response(response, request).body
            rows = _rows(data) if only is not None else _row(data, view)
            return [Readable.of(*row, wanted, self.secrets, private) for row in rows]


_CACHED = object()


def key_of(instance: Model) -> Key:
    return instance._meta.concrete_model, instance.pk


@contextmanager
def rolled_back() -> Iterator[None]:
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def _narrow(view: Any, keys: list[Any]) -> None:
    """Have a list show those of these objects that it would show on any of its pages."""
    filter_queryset = view.filter_queryset

    def narrowed(queryset: Any) -> Any:
        view._paginator = None
        return filter_queryset(queryset).filter(pk__in=keys)

    view.filter_queryset = narrowed


def _serialized(data: Any, depth: int = 2) -> Any:
    """The part of a response that a serializer made, which may be inside an envelope."""
    if hasattr(data, "serializer"):
        return data
    parts = data.values() if isinstance(data, Mapping) and depth else ()
    return next((found for part in parts if (found := _serialized(part, depth - 1)) is not None), None)


def _rows(data: Any) -> list[tuple[Any, Any, Any]]:
    rows = _serialized(data)
    instances = (
        list(rows.serializer.instance) if isinstance(rows, list) and hasattr(rows, "serializer") else []
    )
    # A handler that drops rows from the serializer's output leaves no way to tell which are left.
    if not instances or len(instances) != len(rows):
        return []
    return [(instance, row, rows.serializer.child) for instance, row in zip(instances, rows, strict=True)]


def _row(data: Any, view: Any) -> list[tuple[Any, Any, Any]]:
    instance = None
    row = _serialized(data)
    if row is not data and hasattr(view, "get_object"):
        with suppress(Exception):
            instance = view.get_object()
    # What a serializer made may also be a part of the object, such as its owner.
    if (
        isinstance(row, Mapping)
        and hasattr(row, "serializer")
        and instance in (None, row.serializer.instance)
    ):
        return [(row.serializer.instance, row, row.serializer)]
    return [(instance, data, None)] if isinstance(data, Mapping) else []


def _is_decorated(callback: Any) -> bool:
    return _functions(callback) not in _plain_views()


@cache
def _plain_views() -> list[tuple[Any, Any]]:
    return [_functions(APIView.as_view()), _functions(ViewSet.as_view({"get": "list"}))]


def _functions(callback: Any) -> tuple[Any, Any]:
    """Every function that `as_view` makes shares its code object with the others, as does its wrapper."""
    return getattr(callback, "__code__", None), getattr(
        getattr(callback, "__wrapped__", None), "__code__", None
    )


async def _awaited(response: Any) -> Any:
    return await response
