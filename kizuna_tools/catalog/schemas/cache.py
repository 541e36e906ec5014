"""Build a schema once for each site, or once for each form that it takes for different callers.

A view is first described for nobody, while what it reads from its request is watched. Only one that reads
something personal is described again: with the caller's user if that is all, or else within a real request.
"""

from __future__ import annotations

import inspect
import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from django.conf import settings
from django.core.exceptions import SynchronousOnlyOperation
from django.db import Error as DatabaseError
from django.utils import translation
from django.utils.functional import cached_property
from drf_spectacular.drainage import GENERATOR_STATS

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import Declared
from kizuna_tools.catalog.names import digest
from kizuna_tools.catalog.routes import default_version
from kizuna_tools.catalog.schemas import inspection
from kizuna_tools.catalog.schemas.views import (
    WatchedView,
    documented_copy,
    look_up_filters,
    offline_view,
    without_writes,
)
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.probe import rehearse
from kizuna_tools.dispatch.request import Caller, Route
from kizuna_tools.dispatch.tenants import tenant_of
from kizuna_tools.dispatch.watching import Lookups, watch_query

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Side

logger = logging.getLogger("kizuna_tools")

MAX_ENTRIES = 200
"""Of each of a tool's caches."""
REQUEST_SECONDS = 60
"""How long what a real request showed stands for a request that is the same in path and headers."""

# drf-spectacular loads its extensions without a lock, and keeps its warnings in a global.
_lock = RLock()
_initial_matters: WeakKeyDictionary[type, bool] = WeakKeyDictionary()
# What proxies and tracers set anew for each request.
_PER_REQUEST = re.compile(
    r"^REMOTE_PORT$|_(TRACEPARENT|TRACESTATE|TRACE|TRACE_ID|TRACE_CONTEXT|REQUEST_ID|REQUEST_START|CF_RAY)$"
)
# Which `APIView.dispatch` and `initial` always set, or which says nothing about a schema.
_ROUTINE = frozenset(("queryset", "format_kwarg", "response", "head"))


@contextmanager
def quietly() -> Iterator[None]:
    """Use drf-spectacular alone, in silence, and in one language whoever happens to ask first."""
    with _lock, GENERATOR_STATS.silence(), translation.override(settings.LANGUAGE_CODE):
        yield


class Scope(IntEnum):
    """Says how widely something that was made from a schema may be used again."""

    REQUEST = 0
    PERSON = 1
    """For `REQUEST_SECONDS`. Only the filters may differ, as where `get_queryset` reads the user."""
    SITE = 2


@dataclass(frozen=True)
class Audience:
    """The caller whom a schema is for, with what is known of the path and the headers."""

    request: Any
    params: Mapping[str, str] = field(default_factory=dict)
    """The path's values that are known, by the URL pattern's names."""
    headers: Mapping[str, str] = field(default_factory=dict)
    sender: Caller | None = None
    """Whose request the view gets, if not the sender of `request`."""

    def at(self, params: Mapping[str, str]) -> Audience:
        """Return the same caller, with these values of the path known."""
        if params == self.params:
            return self
        other = replace(self, params=params)
        vars(other).update(site=self.site, caller=self.caller)
        return other

    @cached_property
    def caller(self) -> Caller:
        return self.sender or Caller.of(self.request)

    @property
    def is_signed_in(self) -> bool:
        """Whether `request` shows whom the view will see."""
        return not self.sender and getattr(getattr(self.request, "user", None), "is_authenticated", False)

    @cached_property
    def site(self) -> tuple[Any, ...]:
        """The host and the tenant. A schema is never shared between two of these."""
        meta, tenant = self.request.META, conf.TENANT and tenant_of(self.request)
        return meta.get("HTTP_HOST"), meta.get("HTTP_X_FORWARDED_HOST"), tenant

    @property
    def person(self) -> str:
        """A digest that is the same for requests with the same user and headers."""
        meta = sorted(item for item in self.caller.meta.items() if not _PER_REQUEST.search(item[0]))
        user = getattr(self.request, "user", None)
        rank = [getattr(user, name, None) for name in ("pk", "is_staff", "is_superuser")]
        return digest(repr((meta, rank, self.headers)), 32)


@dataclass(frozen=True, kw_only=True)
class Described:
    """The base of `Input` and `Output`: how a description was made, which decides who may share it."""

    error: Exception | None = None
    """Why it is not whole."""
    reads: frozenset[str] = frozenset()
    """What its serializer and its declared filters read from the request."""
    filter_reads: frozenset[str] = frozenset()
    """What the view read from the request while its own filters were looked for."""

    @property
    def personal(self) -> bool:
        """Whether it may be different for another caller."""
        return bool(self.reads or self.filter_reads or self.error)

    @property
    def is_provisional(self) -> bool:
        """Whether it failed for a reason that may be gone next time, such as a table not yet migrated."""
        return isinstance(self.error, DatabaseError | SynchronousOnlyOperation)


D = TypeVar("D", bound=Described)
T = TypeVar("T")


class Variants(Generic[D]):
    """Builds and keeps a tool's input or output description, in each form that it takes for callers."""

    def __init__(
        self, route: Route, declared: Declared | None, side: Side, build: Callable[[Inspector | None], D]
    ) -> None:
        self._route, self._declared, self._side, self._build = route, declared, side, build
        self._general: dict[Any, D] = {}
        self._by_signature: dict[Any, D] = {}
        self._signature_suffices = True
        self._by_request: dict[Any, tuple[float, D | None]] = {}
        self._logged: dict[tuple[str, str], None] = {}

    def general(self, audience: Audience | None) -> D:
        """Return the description for nobody in particular."""
        site = audience and audience.site
        if found := self._general.get(site):
            return found
        with _lock:
            if not (found := self._general.get(site)):
                found = self._offline(site, None)
                if not found.is_provisional:
                    _keep(self._general, site, found)
            return found

    def scope(self, audience: Audience) -> Scope:
        general, view = self.general(audience), self._route.view
        if general.reads or general.error or _initial_matters.get(view, routes.has_own_initial(view)):
            return Scope.REQUEST
        if general.filter_reads:
            return Scope.PERSON if general.filter_reads == {"user"} else Scope.REQUEST
        return Scope.SITE

    def get(self, audience: Audience | None, *, for_call: bool = False) -> D:
        """Return the description for a caller, and log once if it is incomplete.

        With `for_call`, filters that the view reads by itself may be missing, since the call will show them.
        """
        found = self._best(audience, for_call)
        fault = "" if audience else " outside a request", repr(found.error)
        if found.error and fault not in self._logged:
            _keep(self._logged, fault, None)
            name = f"{self._route.view.__name__}.{self._route.action}"
            logger.warning("The %s schema of %s is not whole%s: %s", self._side, name, *fault)
        return found

    def _best(self, audience: Audience | None, for_call: bool) -> D:
        """Describe the view in the cheapest way that gives it all that it reads."""
        general = self.general(audience)
        if audience is None:
            return general

        def needs(described: D) -> frozenset[str]:
            return described.reads if for_call else described.reads | described.filter_reads

        if for_call or not self._depends_on_initial(audience):
            if not (needs(general) or general.error):
                return general
            if needs(general) == {"user"} and audience.is_signed_in:
                own = self._offline(audience.site, audience)
                if needs(own) <= {"user"} and not own.error:
                    return own
        return self._remembered(audience) or general

    def _remembered(self, audience: Audience) -> D | None:
        """Describe the view within a real request, and keep that for `REQUEST_SECONDS`."""
        params = [audience.params.get(name) for name in self._route.parameters]
        key = audience.site, audience.person, digest(repr(params), 32)
        until, found = self._by_request.get(key, (0, None))
        if until < time.monotonic():
            found = self._in_request(audience) or self._after_permissions(audience)
            if not (found and found.is_provisional):
                _keep(self._by_request, key, (time.monotonic() + REQUEST_SECONDS, found))
        return found

    def _in_request(self, audience: Audience) -> D | None:
        def describe(real: Any, query: Lookups) -> D:
            with quietly():
                view = documented_copy(self._route, real)
            return self._describe(audience.site, WatchedView(view, query))

        return _rehearsed(self._route, audience, describe)

    def _after_permissions(self, audience: Audience) -> D | None:
        """Describe the view offline, for when the path is unknown or the caller is turned away."""
        return None if audience.sender else self._offline(audience.site, audience, with_permissions=True)

    def _offline(self, site: Any, audience: Audience | None, *, with_permissions: bool = False) -> D:
        outer, params = (audience.request, audience.params) if audience else (None, None)
        try:
            with quietly():
                watched = offline_view(self._route, outer, params)
        except Exception as error:
            return replace(self._build(None), error=error)
        if with_permissions:
            try:
                with without_writes():
                    watched.view.check_permissions(watched.view.request)
            except Exception:
                # What a permission attached before it said no is not for this person to see.
                return self._offline(site, audience)
        return self._describe(site, watched)

    def _describe(self, site: Any, watched: WatchedView) -> D:
        route, query = self._route, watched.query
        failure = look_up_filters(route, watched.view) if self._side == "request" else None
        filter_reads = watched.take_reads()
        # Which filters there are does not hang on the path, unless the view could not do without it.
        filter_reads = (filter_reads or frozenset({"kwargs"})) if failure else filter_reads - {"kwargs"}
        with quietly():
            inspector = inspection.inspector_for(route, self._declared, self._side, watched)
            key = site, inspector.signature(), tuple(query.names.items()), query.whole
            reads = inspector.serializer_reads = watched.take_reads()
            if not inspector.needs_serializer:
                filter_reads, reads = filter_reads | reads, frozenset()
            if (built := self._by_signature.get(key)) is None:
                built = self._build(inspector)
                built = replace(built, reads=inspector.parameter_reads - {"kwargs"})
                # Filters that read the request differ in ways that the serializer's signature does not show.
                self._signature_suffices &= not built.reads
                if self._signature_suffices and not built.is_provisional:
                    _keep(self._by_signature, key, built)
        unversioned = set() if default_version(route) else {"version", "versioning_scheme"}
        return replace(
            built, reads=(built.reads | reads) - unversioned, filter_reads=filter_reads - unversioned
        )

    def _depends_on_initial(self, audience: Audience) -> bool:
        """Say whether the view's own `initial` sets something on the view, or reads the query."""
        route = self._route
        if not routes.has_own_initial(route.view):
            return False
        if route.view not in _initial_matters:
            with suppress(Exception):
                with quietly():
                    before = offline_view(route)
                if (matters := _rehearsed(route, audience, partial(_differs, before))) is not None:
                    _initial_matters[route.view] = matters
        return _initial_matters.get(route.view, False)


def _differs(before: WatchedView, view: Any, query: Lookups) -> bool:
    attached = {name for name, value in vars(view).items() if not inspect.isroutine(value)}
    asked = query.names.keys() - before.query.names.keys() - {view.settings.URL_FORMAT_OVERRIDE}
    return bool(asked or attached - vars(before.view).keys() - _ROUTINE)


def _rehearsed(route: Route, audience: Audience, look: Callable[[Any, Lookups], T]) -> T | None:
    """Call `look` on the view in a real request. Return None if that does not get past `initial`."""
    query = Lookups()
    seen: T | None = rehearse(
        route,
        audience.params,
        audience.headers,
        audience.caller,
        inspect=lambda view, request: look(view, query),
        before_view=lambda view, request: watch_query(request, query),
    ).seen
    return seen


def _keep(cache: dict[Any, Any], key: Any, value: Any) -> None:
    """Store a value, and drop the oldest if the cache is full."""
    with _lock:
        cache.pop(key, None)
        cache[key] = value
        if len(cache) > MAX_ENTRIES:
            del cache[next(iter(cache))]
