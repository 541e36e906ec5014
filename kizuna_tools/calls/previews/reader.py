"""Read the objects on a card as the card's reader, through the project's own GET views.

`Addresses` finds the routes that may show an object, and `Reader` makes the requests.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import takewhile
from typing import Any, NamedTuple
from uuid import uuid4

from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import Http404
from rest_framework.exceptions import APIException, NotFound
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from kizuna_tools.calls.input import hidden_in
from kizuna_tools.calls.previews.objects import VisibleObject, model_field
from kizuna_tools.calls.running import Plan
from kizuna_tools.calls.secrets import Secrets
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.routes import template_of, view_setting
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.probe import probe, resolved
from kizuna_tools.dispatch.request import Caller, Parts, Route
from kizuna_tools.dispatch.response import read_response
from kizuna_tools.runtime import internals, rolled_back
from kizuna_tools.types import EntryPoint, Refusal

MAX_READS = 50
"""Requests for one card. Objects past that are shown by their ids."""
# More objects than this are first looked for in one request, to their list.
_FEW = 3

PARAMETER = re.compile(r"\{(\w+)\}")
_ATTRIBUTE = re.compile(r"(?:parent_lookup_)?(\w+?)(?:__?(pk|id|slug|uuid|code|name))?")
_CACHED = object()


class Address(NamedTuple):
    route: Route
    params: Mapping[str, str]


class Reader:
    """Makes one person's reads for one card. They count against no throttle, and their writes are undone.

    With `for_model`, it also masks what any tool of the views that it reads hides from the model.
    """

    def __init__(self, plan: Plan, caller: Caller, *, for_model: bool = False) -> None:
        self._catalog = get_catalog(plan.tool.urlconf)
        self.addresses = _addresses_in(self._catalog.routes)
        hidden = hidden_in(plan.tool, plan.arguments)
        # An MCP client is sent the card in a result, where nothing that is kept from the model may be.
        hides = for_model or plan.entry_point is EntryPoint.MCP
        self._masked, self._for_model = [*hidden.redact, *(hidden.hide if hides else ())], for_model
        self.secrets = Secrets(self._masked)
        self.met_hidden = bool(hidden.hide)
        """Whether the tool, or a view that was read, hides any field from the model."""
        self._plan, self._caller = plan, caller
        self._context = replace(plan.context(), is_check=True)
        self._found: dict[Any, VisibleObject | None] = {}
        self._read_ahead: dict[Route, list[VisibleObject]] = {}
        self._reads = 0
        self.was_not_found = False
        """Whether the view answered the last read with 404."""

    def read_ahead(self, address: Address, wanted: Collection[str], within: Any) -> None:
        """Read the call's own address within a probe of the call, so that `at` need make no request.

        The view is entered twice at once, which a project's own `dispatch` or decorator may not expect.
        """
        route = address.route
        is_plain = route.view.dispatch is APIView.dispatch and not _is_decorated(route.callback)
        if is_plain and route.callback is self._plan.tool.route.callback:
            self._read_ahead[route] = self._get(address, wanted, within=within)

    def at(self, template: str, wanted: Collection[str] = ()) -> VisibleObject | None:
        """Read the object at the call's path, or at the start of it."""
        address = self.addresses.at(template, self._plan.arguments.parts.params)
        self.was_not_found = False
        objects = (self._read_ahead.get(address.route) or self._get(address, wanted)) if address else []
        found = next(iter(objects), None)
        if found and found.instance:
            self._found[key_of(found.instance)] = found
            self._complete_names([found])
        return found

    def load(self, instances: Iterable[Model], wanted: Collection[str] = ()) -> None:
        """Try to read these objects, after which `found` answers for them."""
        by_model: dict[type[Model], dict[Any, Model]] = defaultdict(dict)
        for instance in instances:
            if key_of(instance) not in self._found:
                by_model[type(instance)][key_of(instance)] = instance
                self._found[key_of(instance)] = None
        for model, objects in by_model.items():
            routes = self.addresses.routes_for(model, self._plan.tool.path or "")
            for route in sorted(routes, key=lambda route: _is_list(route) != (len(objects) > _FEW)):
                self._load_from(route, [each for each in objects.values() if not self.found(each)], wanted)
            self._complete_names([found for each in objects.values() if (found := self.found(each))])

    def found(self, instance: Model) -> VisibleObject | None:
        return self._found.get(key_of(instance))

    def _complete_names(self, objects: list[VisibleObject]) -> None:
        """Read the related objects that these objects' names are made from."""
        self.load(source for each in objects for source in each.sources())
        for each in objects:
            each.name_from(map(self.found, each.sources()))

    def _load_from(self, route: Route, instances: list[Model], wanted: Collection[str]) -> None:
        own = self._plan.tool.route.lookup
        known = dict(self._plan.arguments.parts.params)
        if own in ("pk", "id"):
            known.pop(own, None)  # on another route, this name is for another object's key
        by_params: dict[Any, list[Model]] = defaultdict(list)
        for instance in instances:
            if address := _address_of(instance, route, known):
                by_params[tuple(address.params.items())].append(instance)
        for params, group in by_params.items():
            only = [each.pk for each in group] if _is_list(route) else None
            for found in self._get(Address(route, dict(params)), wanted, only):
                if found.instance:
                    self._found[key_of(found.instance)] = found

    def _get(
        self, address: Address, wanted: Collection[str], only: list[Any] | None = None, *, within: Any = None
    ) -> list[VisibleObject]:
        """Read one object, or from a list those whose keys are in `only`."""
        self._reads += 1
        if self._reads > MAX_READS:
            return []
        handle = partial(self._handle, address.route, wanted, only)
        # A cached response may be out of date, and no cache has one for a new query.
        for query in ("", f"_={uuid4().hex}"):
            arguments = address.route, Parts(address.params, query), self._caller, self._context
            try:
                # A probe passes by the URLconf's decorators, so only a whole request shows what they say.
                if _is_decorated(address.route.callback):
                    with rolled_back():
                        if send(*arguments).status != 200:
                            return []
                result = probe(*arguments, inspect=handle, silent=True, within=within)
            except Refusal:
                return []
            is_cached = result.refusal.status == 200 if result.refusal else result.seen is _CACHED
            if not is_cached:
                return result.seen or []
        return []

    def _handle(self, route: Route, wanted: Collection[str], only: Any, view: Any, request: Any) -> Any:
        """Run the view's handler inside a probe, and return the objects that it shows, or `_CACHED`."""
        if only is not None:
            _narrow(view, only)
        tools = (tool for tool in self._catalog.tools if tool.route.view is route.view)
        names = [name for tool in tools for name in _hidden_names(tool)]
        self.met_hidden |= not {*self._masked}.issuperset(names)
        private, secrets = Secrets(names), self.secrets
        if self._for_model:
            secrets = Secrets([*self._masked, *names])
        try:
            with rolled_back():
                response = getattr(type(view), route.action)(view, request, *view.args, **view.kwargs)
                response = resolved(response)
                if hasattr(response, "data") and response.is_rendered:
                    return _CACHED
                # The class's own, which may take fields out. A silent probe has replaced it on the instance.
                response = type(view).finalize_response(view, request, response, *view.args, **view.kwargs)
                if response.status_code != 200 or response.streaming:
                    self.was_not_found = response.status_code == 404
                    return []
                data = response.data if hasattr(response, "data") else read_response(response, request).body
                rows = _rows(data) if only is not None else _row(data, view)
                if self._for_model:
                    # An object then goes without a name that is made from a hidden value.
                    rows = [(instance, secrets.hide_input(row), fields) for instance, row, fields in rows]
                return [VisibleObject.of(*row, wanted, secrets, private) for row in rows]
        except (APIException, Http404, PermissionDenied) as error:
            # A refusal is an answer here, and not a fault for the project's log.
            self.was_not_found = isinstance(error, Http404 | NotFound)
            return []


def _hidden_names(tool: Tool) -> list[str]:
    """List the fields that a tool hides or redacts, also under the names that its serializer gives them."""
    names = [*(tool.options.redact or ()), *tool.options.hide]
    filters = tool.input().query.hidden if names else None
    return [*names, *(name for each in filters.renamed.values() for name in each)] if filters else names


def key_of(instance: Model) -> tuple[Any, Any]:
    return instance._meta.concrete_model, instance.pk


def _narrow(view: Any, keys: list[Any]) -> None:
    """Have a list show those of these objects that it would show on any of its pages."""
    filter_queryset = view.filter_queryset

    def narrowed(queryset: Any) -> Any:
        internals.disable_pagination(view)
        return filter_queryset(queryset).filter(pk__in=keys)

    view.filter_queryset = narrowed


def _rows(data: Any) -> list[tuple[Any, Any, Any]]:
    """Return the instance, the data and the serializer of each object in a list response."""
    rows = _serialized(data)
    instances = (
        list(rows.serializer.instance) if isinstance(rows, list) and hasattr(rows, "serializer") else []
    )
    # A handler that drops rows from the serializer's output leaves no way to tell which are left.
    if not instances or len(instances) != len(rows):
        return []
    return [(instance, row, rows.serializer.child) for instance, row in zip(instances, rows, strict=True)]


def _row(data: Any, view: Any) -> list[tuple[Any, Any, Any]]:
    """Do as `_rows` does, for a response that shows one object."""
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


def _serialized(data: Any, depth: int = 2) -> Any:
    """Find the part of a response that a serializer made, which may be inside an envelope."""
    if hasattr(data, "serializer"):
        return data
    parts = data.values() if isinstance(data, Mapping) and depth else ()
    return next((found for part in parts if (found := _serialized(part, depth - 1)) is not None), None)


def _is_decorated(callback: Any) -> bool:
    return _functions(callback) not in _plain_views()


@cache
def _plain_views() -> list[tuple[Any, Any]]:
    return [_functions(APIView.as_view()), _functions(ViewSet.as_view({"get": "list"}))]


def _functions(callback: Any) -> tuple[Any, Any]:
    """Return the code of a view function and of what it wraps. All that `as_view` makes share theirs."""
    wrapped = getattr(callback, "__wrapped__", None)
    return getattr(callback, "__code__", None), getattr(wrapped, "__code__", None)


class Addresses:
    """The GET routes of one URLconf, whether or not they are tools."""

    def __init__(self, routes: tuple[Route, ...]) -> None:
        self._templates = {route: template_of(route) for route in routes if route.method == "GET"}
        self._by_shape: dict[str, Route] = {}
        self._by_model: dict[Any, list[Route]] = defaultdict(list)
        for route, template in self._templates.items():
            self._by_shape.setdefault(_shape(template), route)
            if (_is_list(route) or _is_detail(route)) and (model := model_of(route)):
                self._by_model[model._meta.concrete_model].append(route)

    def at(self, template: str, params: Mapping[str, str]) -> Address | None:
        """Find the GET of one object at this path, whatever its route calls the parameters."""
        route = self._by_shape.get(_shape(template))
        values = [params.get(name) for name in PARAMETER.findall(template)]
        if route is None or _is_list(route) or None in values:
            return None
        names = PARAMETER.findall(self._templates[route])
        return Address(route, dict(zip(names, map(str, values), strict=True)))

    def routes_for(self, model: type[Model], near: str) -> list[Route]:
        """List the routes that show a model, those whose path starts most like `near` first."""
        routes = self._by_model.get(model._meta.concrete_model, [])
        return sorted(routes, key=lambda route: -_shared_segments(near, self._templates[route]))


_addresses_in = lru_cache(maxsize=8)(Addresses)


def _address_of(instance: Model, route: Route, known: Mapping[str, str]) -> Address | None:
    """Work out where a route may show an object. Only what the response then shows is believed."""
    params = {}
    for name, required in route.parameters.items():
        if name == route.lookup and not _is_list(route):
            value = _follow(instance, (view_setting(route, "lookup_field") or "pk").split("__"))
        else:
            value = known.get(name) or _parent_value(instance, name)
        if value is not None:
            params[name] = str(value)
        elif required:
            return None
    return Address(route, params)


def _parent_value(instance: Model, parameter: str) -> Any:
    """Return the value for a parent's parameter: for `project_pk`, the key of the instance's project."""
    match = _ATTRIBUTE.fullmatch(parameter)
    if match and getattr(model_field(instance, match[1]), "many_to_one", False):
        return _follow(instance, [match[1], match[2] or "pk"])
    return None


def _follow(value: Any, names: list[str]) -> Any:
    for name in names:
        value = getattr(value, name, None)
    return value.pk if isinstance(value, Model) else value


def _is_list(route: Route) -> bool:
    if route.actions:
        return route.action in ("list", "alist")
    return hasattr(route.view, "list") and not route.lookup


def _is_detail(route: Route) -> bool:
    return bool(route.lookup) and route.action in ("retrieve", "aretrieve", "get")


def model_of(route: Route) -> type[Model] | None:
    model = getattr(view_setting(route, "queryset"), "model", None)
    if model is None:
        # A view may need a request to choose its serializer.
        with suppress(Exception):
            view = route.instantiate()
            view.action = route.action
            model = view.get_serializer_class().Meta.model
    return model if isinstance(model, type) and issubclass(model, Model) else None


def _shape(template: str) -> str:
    return PARAMETER.sub("{}", template).rstrip("/")


def _shared_segments(one: str, other: str) -> int:
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
