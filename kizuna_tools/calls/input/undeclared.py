"""Watch a view to see whether it reads the names that a call sends and its tool's schema lacks.

A read runs, and its reply is withheld if a filter went unread. A write is first taken as far as validation.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.http import QueryDict
from rest_framework import serializers

from kizuna_tools.calls.input import encoding
from kizuna_tools.catalog import routes
from kizuna_tools.catalog.names import Path, dotted, is_near_miss
from kizuna_tools.catalog.schemas.inputs import Body, Input
from kizuna_tools.catalog.schemas.parameters import Parameters
from kizuna_tools.catalog.schemas.shapes import Shape
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.probe import check_context, probe
from kizuna_tools.dispatch.request import Caller, Parts
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.dispatch.watching import Lookups, watch_data, watch_meta, watch_query, watched_data
from kizuna_tools.runtime import internals, rolled_back
from kizuna_tools.types import Refusal, ToolContext

MAX_UNDECLARED = 50


@dataclass(frozen=True)
class Name:
    """A key that the schema lacks."""

    path: Path
    key: str
    holder: Any
    """The object or the query that it is in."""
    known: Mapping[str, str]
    """What the schema has there: the model's key for each of the view's names."""
    kind: str = "field"

    def __str__(self) -> str:
        return dotted((*self.path, self.key))

    @property
    def lookups(self) -> Lookups:
        return getattr(self.holder, "lookups", None) or Lookups()

    @property
    def is_misspelt(self) -> bool:
        # `password2` beside `password` is no slip.
        extended = {name for name in dict.keys(self.holder) if self.key.startswith(name)}
        return any(is_near_miss(self.key, name) for name in self.known.keys() - extended)


def send_watched(
    tool: Tool, parts: Parts, query: Parameters, caller: Caller, context: ToolContext
) -> RawResponse:
    """Make a read whose query has names that the view is not known to read. Raises `Refusal`."""
    watcher = _QueryWatcher()
    reply = send(
        tool.route,
        parts,
        caller,
        context,
        callback=watcher.around(tool.route.callback),
        prepare=watcher.start,
    )
    if watcher.query is None:
        return reply
    lookups = watcher.lookups
    names = _unknown_filters(watcher.query, query)
    if reply.status >= 400:
        # The view may have stopped before it came to them.
        return replace(reply, undeclared=_listed([name for name in names if name.key not in lookups]))
    _refuse_lost_values(names, lookups)
    unread = [name for name in names if name.key not in lookups]
    _refuse([name for name in unread if name.is_misspelt or not watcher.may_have_read_any])
    return replace(reply, undeclared=_listed(unread))


def check_write(tool: Tool, takes: Input, parts: Parts, body: Any, caller: Caller) -> tuple[str, ...] | None:
    """Return the undeclared names that a write sends. Raise `Refusal` for one that would be ignored.

    None if the view turns the request away, or cannot be watched.
    """
    watcher = _QueryWatcher()
    findings = probe(
        tool.route,
        parts,
        caller,
        check_context(caller),
        inspect=partial(_watch_validation, tool, takes, body, watcher),
        prepare=watcher.start,
        before_view=watcher.enter_with_data,
    )
    if findings.seen is None:
        return None
    refused, sent = findings.seen
    _refuse(refused)
    return _listed(sent)


def check_unwatched(takes: Input, parts: Parts, body: Any) -> tuple[str, ...]:
    """Judge undeclared names by their spelling alone, for a view that cannot be watched."""
    names = unknown_names(takes, parts, body)
    _refuse([name for name in names if name.is_misspelt])
    return _listed(names)


def unknown_names(takes: Input, parts: Parts, body: Any) -> list[Name]:
    """List the filters and fields of a call that its schema lacks."""
    filters = _unknown_filters(QueryDict(parts.query), takes.query) if parts.query else []
    return [*filters, *_unknown_fields(takes, body)]


def read_only_names(takes: Input, body: Any) -> tuple[str, ...]:
    """List the fields of a body that DRF will ignore because they are read-only."""
    objects = _objects(body, takes.body.shape, ("body",)) if takes.body and takes.body.described else ()
    found = (
        dotted((*path, key))
        for path, value, shape in objects
        for key in value
        if (field := shape.fields.get(shape.names.get(key, key))) and field.flag("readOnly")
    )
    return tuple(found)[:MAX_UNDECLARED]


class _QueryWatcher:
    """Notes which names are read from a request's query.

    A look-up by name counts anywhere, but reading the whole query counts only in the view.

    Middleware that logs or rewrites the query would otherwise vouch for every name.
    """

    def __init__(self) -> None:
        self.lookups = Lookups()
        self.query: QueryDict | None = None
        """As the view got it."""
        self.may_have_read_any = False
        self._meta = Lookups()

    def start(self, request: Any) -> None:
        watch_query(request, self.lookups)

    def enter(self, request: Any) -> None:
        self.start(request)
        self.query, self.lookups.whole = request.GET.unwatched(), False
        self._meta = watch_meta(request)

    def enter_with_data(self, view: Any, request: Any) -> None:
        self.enter(request)
        watch_data(view)

    def leave(self, request: Any, response: Any) -> None:
        # Django's page cache has answered if it says that there is nothing to store.
        # On a handler it says so on DRF's request, which falls back on Django's.
        request = (getattr(response, "renderer_context", None) or {}).get("request", request)
        is_cached = internals.was_served_from_cache(request)
        self.may_have_read_any = self.lookups.whole or "QUERY_STRING" in self._meta or is_cached

    def around(self, view: Any) -> Any:
        def watched(request: Any, *args: Any, **kwargs: Any) -> Any:
            self.enter(request)
            response = view(request, *args, **kwargs)
            self.leave(request, response)
            return response

        async def awatched(request: Any, *args: Any, **kwargs: Any) -> Any:
            self.enter(request)
            response = await view(request, *args, **kwargs)
            self.leave(request, response)
            return response

        return wraps(view)(awatched if iscoroutinefunction(view) else watched)


def _watch_validation(
    tool: Tool, takes: Input, sent: Any, watcher: _QueryWatcher, view: Any, request: Any
) -> tuple[list[Name], list[Name]]:
    """Take a write as far as validation. Return the names to refuse, and those to send anyway."""
    data = watched_data(request.data)
    internals.set_data(request, data)
    names = _unknown_filters(watcher.query or QueryDict(), takes.query) + _as_parsed(takes, sent, data)

    def unread() -> list[Name]:
        return [name for name in names if name.key not in _lookups(name, data, watcher)]

    serializer, is_sure = None, tool.target is not None or routes.only_drf_follows(tool.route)
    try:
        with rolled_back():
            serializer = _serializer(tool, takes, view, data)
            _look_up_fields(serializer, data)
            is_sure = tool.target is not None or routes.only_drf_follows(tool.route, serializer)
            # A validator may work only once, so they run only if the call would otherwise be refused.
            if serializer is not None and any(is_sure or name.is_misspelt for name in unread()):
                has_run = tool.options.validate_first and serializer.is_valid()
                is_sure &= has_run or not _has_own_validation(serializer)
    except Exception:
        # The view will say so itself if it is a refusal. If not, the view may need what its handler sets up.
        is_sure = False

    is_document = bool(takes.body and takes.body.parsed_shape)
    refused, undeclared = [], []
    for name in unread():
        may_be_used = not is_sure or _lookups(name, data, watcher).whole
        if name.is_misspelt or not (may_be_used or (is_document and name.kind == "field")):
            refused.append(name)
        elif not (is_document and name.kind == "field"):
            # A parser adds names of its own to what it takes out of a document.
            undeclared.append(name)
    return refused, undeclared


def _serializer(tool: Tool, takes: Input, view: Any, data: Any) -> Any:
    if tool.target:
        return view.get_serializer(data=data)
    action = tool.standard_action
    updates = action in ("update", "partial_update")
    instance = view.get_object() if action != "create" and action and hasattr(view, "get_object") else None
    if not (takes.body and takes.body.described and takes.body.offered):
        return None
    instance = instance if updates else None
    declared = None if tool.is_standard else tool.declared_serializer(view, instance, data)
    return tool.view_serializer(view, instance, data) if declared is None else declared


def _look_up_fields(field: Any, data: Any) -> None:
    """Have each field fetch its value, as validation begins by doing."""
    if isinstance(field, serializers.ListSerializer) and isinstance(data, list):
        for item in data:
            _look_up_fields(field.child, item)
    elif isinstance(field, serializers.Serializer) and isinstance(data, Mapping):
        for child in field.fields.values():
            with suppress(Exception):
                if not child.read_only:
                    _look_up_fields(child, child.get_value(data))


def _has_own_validation(serializer: Any) -> bool:
    """Say whether the project's own validators, which a failed field skips, may read the data."""
    own = type(serializer)
    return own.validate is not serializers.Serializer.validate or any(
        name.startswith("validate_") and not hasattr(serializers.ModelSerializer, name) for name in dir(own)
    )


def _lookups(name: Name, data: Any, watcher: _QueryWatcher) -> Lookups:
    if name.kind == "filter":
        return watcher.lookups
    # A form has its nested fields under longer names, which DRF goes through all at once.
    return Lookups(whole=True) if isinstance(data, QueryDict) and len(name.path) > 1 else name.lookups


def _as_parsed(takes: Input, sent: Any, data: Any) -> list[Name]:
    """List the unknown fields as the view's parser gives them, which may have renamed them."""
    if not isinstance(data, QueryDict):
        return _unknown_fields(takes, data, parsed=True)
    nested = [name for name in _unknown_fields(takes, sent) if len(name.path) > 1]
    stems = {key.partition(".")[0].partition("[")[0] for key in dict.keys(data)}
    own = dict.fromkeys(key for key in stems | {*dict.keys(data)} if key in stems and key)
    return [*nested, *(replace(name, holder=data) for name in _unknown_fields(takes, own))]


def _unknown_filters(query: QueryDict, takes: Parameters) -> list[Name]:
    declared = {each.name for each in takes.by_alias.values() if each.declared}
    ranked = sorted(takes.by_alias.items(), key=lambda item: not item[1].offered)
    keys = [key for key in query if key not in declared and key.partition("[")[0] not in declared]
    known = {each.name: alias for alias, each in ranked if each.declared or each.offered} if keys else {}
    return [Name(("query",), key, query, known, "filter") for key in keys]


def _unknown_fields(takes: Input, value: Any, *, parsed: bool = False) -> list[Name]:
    body = takes.body
    if body is None or (body.offered and not body.described):
        return []
    root = ("body",) if takes.has_parts else ()
    return [
        Name(path, key, holder, _writable(shape, body))
        for path, holder, shape in _objects(value, (parsed and body.parsed_shape) or body.shape, root)
        if shape.is_closed
        for key in dict.keys(holder)
        if key not in shape.names
    ]


def _writable(shape: Shape, body: Body) -> dict[str, str]:
    names = (name for name, each in shape.fields.items() if not each.flag("readOnly"))
    return {name: body.spellings.get(name) or shape.aliases[name] for name in names}


def _objects(value: Any, shape: Shape, path: Path, *, root: bool = True) -> Iterator[tuple[Path, Any, Shape]]:
    """Yield each object of a body, with its path and its shape."""
    if not shape.flat or shape.is_file:
        return
    if isinstance(value, list):
        # A handler that takes several at once is often described as taking one.
        inner = shape.items if "array" in shape.types else shape if root else None
        for index, item in enumerate(value if inner else ()):
            yield from _objects(item, inner or shape, (*path, index), root=root)
    # A nested serializer with its own `to_internal_value` often looks a row up by other keys.
    elif isinstance(value, dict) and "object" in shape.types and (root or not shape.is_custom):
        yield path, value, shape
        for key, item in dict.items(value):
            field = shape.fields.get(shape.names.get(key, key), shape.extras)
            yield from _objects(item, field, (*path, key), root=False)


def _refuse_lost_values(names: list[Name], lookups: Lookups) -> None:
    for name in names:
        if len(name.holder.getlist(name.key)) > 1 and lookups.names.get(name.key, list) is not list:
            raise Refusal(400, encoding.ONE_VALUE.format(name.key[:200]))


def _refuse(names: list[Name]) -> None:
    if names:
        first = names[0]
        found = [name.key for name in names if name.path == first.path]
        known = [alias for name, alias in first.known.items() if name not in found]
        raise encoding.unknown(first.kind, first.path, found, known)


def _listed(names: list[Name]) -> tuple[str, ...]:
    return tuple(map(str, names[:MAX_UNDECLARED]))
