"""Where in the project's API an object, or the start of a call's path, can be read."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from inspect import isawaitable
from itertools import takewhile
from typing import Any
from uuid import uuid4

from asgiref.sync import async_to_sync
from django.conf import settings
from django.contrib.auth.base_user import AbstractBaseUser
from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist, PermissionDenied
from django.db import connections, router
from django.db.models import DateTimeField, Manager, Model, QuerySet
from django.http import Http404
from django.utils import timezone, translation
from rest_framework.exceptions import APIException, NotFound
from rest_framework.fields import Field, get_attribute
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from kizuna_tools.calls.previews.formats import is_moment, name_in
from kizuna_tools.calls.running import Plan
from kizuna_tools.calls.secrets import Secrets, holds_hidden
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.routes import template_of
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.probe import probe
from kizuna_tools.dispatch.request import Caller, Parts, Route
from kizuna_tools.dispatch.response import read_response
from kizuna_tools.runtime import rolled_back
from kizuna_tools.types import EntryPoint, Refusal

_WORD = re.compile(r"[^\W_]+")
_MAX_DEPTH = 3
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
        """By name or, since an API may write `tag_id` and read `tag`, by the source of a written field."""
        if found := self.children.get(name):
            return found
        if self.shown in (None, {}) and not getattr(written, "write_only", False):
            return Value(None, stored(None))
        source = str(getattr(written, "source", "")).removesuffix("_id")
        same = (v for v in self.children.values() if getattr(v.serializer_field, "source", None) == source)
        return next(same, None)


@dataclass
class VisibleObject:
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
            found.traits = dict(found._traits(private))
        return found

    def details(self) -> Iterator[tuple[str, Value]]:
        """What the object holds, less keys, links and defaults, and timestamps, which change unasked."""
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
        """The related objects that a nameless one's `__str__` took words from."""
        related = self.instance._state.fields_cache.values() if self.instance and not self.name else ()
        return [each for each in related if isinstance(each, Model) and _held_by(each, self.missing_words, 0)]

    def name_from(self, sources: Iterable["VisibleObject | None"]) -> None:
        """Take the withheld name after all, if the reader has read the rest of it elsewhere."""
        shown = " ".join(_text_in(each.value.shown) for each in sources if each)
        if not self.name and all(word in shown for word in self.missing_words):
            self.name = self.withheld_name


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


def _value(
    shown: Any, known: Any, held: Any, wanted: Collection[str], depth: int, is_computed: bool = True
) -> Value:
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
        has_column = child is not None and not (child.read_only and not model_field(held, child.source))
        child_is_computed = (is_computed or bool(fields)) if child is None else not has_column
        children[name] = _value(item, child, attribute, wanted, depth - 1, child_is_computed)
    if is_computed or hasattr(getattr(known, "child", known), "fields"):
        shown, held = _without_queries(shown), _without_queries(held)
    return Value(shown, stored(shown if held is None else held), known, objects, children)


def _without_queries(data: Any) -> Any:
    """Cut the query off each link. In a link that a view computes, it may be signed anew for each read."""
    if isinstance(data, Mapping):
        return {key: _without_queries(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_without_queries(item) for item in data]
    return _QUERY.sub(r"\1…", data) if isinstance(data, str) else data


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


_PARAMETER = re.compile(r"\{(\w+)\}")
_ATTRIBUTE = re.compile(r"(?:parent_lookup_)?(\w+?)(?:__?(pk|id|slug|uuid|code|name))?")


@dataclass(frozen=True)
class Address:
    route: Route
    params: Mapping[str, str]


class Addresses:
    """The GET routes of one URLconf, whether or not they are tools."""

    def __init__(self, routes: tuple[Route, ...]) -> None:
        self._templates = {route: template_of(route) for route in routes if route.method == "GET"}
        self._by_shape: dict[str, Route] = {}
        self._by_model: dict[Any, list[Route]] = defaultdict(list)
        for route, template in self._templates.items():
            self._by_shape.setdefault(_shape(template), route)
            if (is_list(route) or _is_detail(route)) and (model := model_of(route)):
                self._by_model[model._meta.concrete_model].append(route)

    def at(self, template: str, params: Mapping[str, str]) -> Address | None:
        """The GET of one object at this path, whatever its route calls the parameters."""
        route = self._by_shape.get(_shape(template))
        values = [params.get(name) for name in _PARAMETER.findall(template)]
        if route is None or is_list(route) or None in values:
            return None
        names = _PARAMETER.findall(self._templates[route])
        return Address(route, dict(zip(names, map(str, values), strict=True)))

    def routes_for(self, model: type[Model], near: str) -> list[Route]:
        """The lists and details of a model, those whose path starts most like `near` first."""
        routes = self._by_model.get(model._meta.concrete_model, [])
        return sorted(routes, key=lambda route: -_shared_segments(near, self._templates[route]))


@lru_cache(maxsize=8)
def addresses_in(routes: tuple[Route, ...]) -> Addresses:
    return Addresses(routes)


def address_of(instance: Model, route: Route, known: Mapping[str, str]) -> Address | None:
    """Where a route might show an object. It is a guess, which the response then bears out or not."""
    params = {}
    for name, required in route.parameters.items():
        if name == lookup_of(route) and not is_list(route):
            value = _follow(instance, _setting(route, "lookup_field").split("__"))
        else:
            value = known.get(name) or _parent_value(instance, name)
        if value is not None:
            params[name] = str(value)
        elif required:
            return None
    return Address(route, params)


def prefixes(template: str) -> Iterator[tuple[str, str]]:
    """Each parameter of a path, with the path as far as it."""
    return ((match[1], template[: match.end()]) for match in _PARAMETER.finditer(template))


def is_list(route: Route) -> bool:
    if route.actions:
        return route.action in ("list", "alist")
    return hasattr(route.view, "list") and lookup_of(route) not in route.parameters


def lookup_of(route: Route) -> str | None:
    """The path parameter by which the view finds its object."""
    name: str | None = _setting(route, "lookup_url_kwarg") or _setting(route, "lookup_field")
    return name


def model_of(route: Route) -> type[Model] | None:
    model = getattr(_setting(route, "queryset"), "model", None)
    if model is None:
        # A view may need a request to choose its serializer.
        with suppress(Exception):
            view = route.instantiate()
            view.action = route.action
            model = view.get_serializer_class().Meta.model
    return model if isinstance(model, type) and issubclass(model, Model) else None


def _is_detail(route: Route) -> bool:
    return lookup_of(route) in route.parameters and route.action in ("retrieve", "aretrieve", "get")


def _setting(route: Route, name: str) -> Any:
    return route.initkwargs.get(name, getattr(route.view, name, None))


def _shape(template: str) -> str:
    return _PARAMETER.sub("{}", template).rstrip("/")


def _shared_segments(one: str, other: str) -> int:
    pairs = zip(one.split("/"), other.split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _parent_value(instance: Model, parameter: str) -> Any:
    """For `project_pk`, the key of the instance's project."""
    match = _ATTRIBUTE.fullmatch(parameter)
    if match and getattr(model_field(instance, match[1]), "many_to_one", False):
        return _follow(instance, [match[1], match[2] or "pk"])
    return None


def _follow(value: Any, names: list[str]) -> Any:
    for name in names:
        value = getattr(value, name, None)
    return value.pk if isinstance(value, Model) else value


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
            [*(options.redact or ()), *(options.hide if plan.entry_point is EntryPoint.MCP else ())]
        )
        self._plan, self._caller = plan, caller
        self._context = replace(plan.context(), is_check=True)
        self._found: dict[Key, VisibleObject | None] = {}
        self._reads = 0
        self.was_not_found = False
        """Whether the view answered the last read with 404."""

    def at(self, template: str, wanted: Collection[str] = ()) -> VisibleObject | None:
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

    def found(self, instance: Model) -> VisibleObject | None:
        return self._found.get(key_of(instance))

    def _complete_names(self, objects: list[VisibleObject]) -> None:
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
    ) -> list[VisibleObject]:
        self._reads += 1
        if self._reads > MAX_READS:
            return []
        request = partial(self._request, address, partial(self._handle, address.route, wanted, only))
        with suppress(Refusal):
            found = request("")
            # A cached response may be out of date, and no cache has one for a new query.
            return (request(f"_={uuid4().hex}") or []) if found is None else found
        return []

    def _request(
        self, address: Address, handle: Callable[..., Any], query: str
    ) -> list[VisibleObject] | None:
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
            return [VisibleObject.of(*row, wanted, self.secrets, private) for row in rows]


_CACHED = object()


def key_of(instance: Model) -> Key:
    return instance._meta.concrete_model, instance.pk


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
