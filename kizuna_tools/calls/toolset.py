"""A choice of tools, and that choice bound to one person's request.

Every call begins in `BoundToolset.perform`. It finds the tool and plans the request. A plain read then runs.
Any other call gets a row: it is checked and waits, or it runs and its outcome is recorded.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any, ClassVar
from uuid import UUID
from weakref import WeakSet

from django.conf import settings
from django.db import IntegrityError
from django.urls import get_urlconf
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from rest_framework.exceptions import PermissionDenied

from kizuna_tools import runtime
from kizuna_tools.calls import (
    approvals,
    permissions,
    preflight,
    recording,
    repeats,
    running,
    store,
    switches,
    workers,
)
from kizuna_tools.calls.input import pinned_for
from kizuna_tools.calls.running import Plan, Requester
from kizuna_tools.calls.serializers import ToolAnswerSerializer, answer_from
from kizuna_tools.calls.streaming import StreamedCall
from kizuna_tools.calls.visibility import permitted
from kizuna_tools.catalog.registry import Catalog, get_catalog
from kizuna_tools.catalog.schemas.cache import REQUEST_SECONDS, Audience, Scope
from kizuna_tools.catalog.search import Summary, search
from kizuna_tools.catalog.tools import Definition, Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import state_of
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.dispatch.tenants import tenant_of
from kizuna_tools.events import Emit, announce, call_event, event_for
from kizuna_tools.models import ToolCall, identity_of
from kizuna_tools.types import Answer, Call, EntryPoint, Refusal, Result, Source, State, message_in

Params = Mapping[str, Any]

MAX_CHECKED_EACH_TIME = 50
"""A longer list of tools is checked against a person's permissions at most once in `OFFER_SECONDS`."""
OFFER_SECONDS = 5


class Toolset:
    """Some tools, chosen by group, by key, or all of them with "*".

    `exclude` leaves out groups, keys, and the built-in tools "query_data" and "call_many".
    A person is offered only the tools whose permission classes admit them, unless `hide_forbidden` is False.
    `instructions` is text for the model about these tools.
    `params` pins path parameters, which the model can then neither see nor set. It is a mapping,
    or a function of the request that returns one.
    """

    instances: ClassVar[WeakSet["Toolset"]] = WeakSet()

    def __init__(
        self,
        *selectors: str,
        exclude: Iterable[str] = (),
        hide_forbidden: bool = True,
        instructions: str = "",
        params: Params | Callable[[Any], Params | None] | None = None,
    ) -> None:
        if not all(isinstance(selector, str) for selector in selectors):
            raise TypeError('Toolset takes groups and keys as separate strings: Toolset("notes", "a.b").')
        self.exclude = frozenset([exclude] if isinstance(exclude, str) else exclude)
        if not all(isinstance(selector, str) for selector in self.exclude):
            raise TypeError('Toolset(): “exclude” takes groups and keys: exclude=["notes", "a.b"].')
        if not (params is None or callable(params) or isinstance(params, Mapping)):
            raise TypeError(
                "Toolset(): “params” must be a mapping, or a function of the request that gives one."
            )
        self.selectors = selectors
        self.params = params
        self.hide_forbidden = hide_forbidden
        self.instructions = instructions
        self._chosen = frozenset(selectors)
        self.instances.add(self)

    def __repr__(self) -> str:
        exclude = [f"exclude={sorted(self.exclude)}"] if self.exclude else []
        return f"Toolset({', '.join([*map(repr, self.selectors), *exclude])})"

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self.tools_in(get_catalog())

    def tools_in(self, catalog: Catalog) -> tuple[Tool, ...]:
        tools = catalog.tools
        return tools if "*" in self._chosen and not self.exclude else tuple(filter(self.includes, tools))

    def includes(self, tool: Tool) -> bool:
        return self._selects("*", tool.group, tool.key, tool.name)

    def includes_key(self, key: str) -> bool:
        """Whether the toolset includes the tool of a row's key, even if that tool has since been removed."""
        if tool := get_catalog().find(key):
            return self.includes(tool)
        return self._selects("*", key, key.rpartition(".")[0])

    def _selects(self, *labels: str) -> bool:
        return not self._chosen.isdisjoint(labels) and self.exclude.isdisjoint(labels)

    def bind(
        self,
        request: Any,
        *,
        entry_point: EntryPoint = EntryPoint.PYTHON,
        thread_id: Any = None,
        params: Params | None = None,
        pinned: Params | None = None,
    ) -> "BoundToolset":
        """Return the toolset as the sender of a request may use it.

        `params` pins more path parameters, under the toolset's own. `pinned` replaces both with the `params`
        of an earlier binding, for work that outlasts its request.
        """
        requester = Requester(request, entry_point, None if thread_id is None else str(thread_id))
        return BoundToolset(self, requester, params or {}, pinned)


class BoundToolset:
    """A toolset as one person may use it. It reaches its own tools and no others."""

    def __init__(
        self,
        toolset: Toolset,
        requester: Requester,
        extra: Params | None = None,
        pinned: Params | None = None,
    ) -> None:
        self.toolset = toolset
        self.request = requester.request
        self.instructions = toolset.instructions
        self.requester, self._extra, self._pinned = requester, extra or {}, pinned

    # Making a call

    def call(self, call: Any) -> Result:
        """Make a call. One that has to wait returns at once, with its `record_id`."""
        return self.perform(call)

    async def acall(self, call: Any) -> Result:
        """Do as `call` does, from async code."""
        run = StreamedCall(lambda emit: self.perform(call), None, self.hung_up, partial(self.share, call))
        async for _event in run:
            pass
        return run.result

    def run(self, call: Any) -> StreamedCall:
        """Make a call in a stream: `result = yield from tools.run(call)`."""
        return StreamedCall(
            partial(self.perform, call), self._reread, self.hung_up, partial(self.share, call)
        )

    def resume(self, answer: Mapping[str, Any]) -> StreamedCall:
        """Give a client's answer in a stream. For a call that is already settled, replay its outcome."""
        return StreamedCall(partial(self._resume, answer), self._reread, self.hung_up, self.share)

    def share(self, call: Any = None, identity: str | None = None) -> runtime.Share:
        """Return whom a call counts against in the pool, or with no call, an answer."""
        identity = identity or identity_of(self.requester.user()) or self.request.META.get("REMOTE_ADDR")
        person = f"{identity} of {tenant}" if (tenant := tenant_of(self.request)) else identity
        if call is None:
            return runtime.Share(person)
        tool = self.get(name := Call.of(call).name)
        return runtime.Share(person, tool.key if tool else name[:200])

    def perform(
        self, call: Any, emit: Emit | None = None, *, batch: tuple[UUID, int] | None = None
    ) -> Result:
        """Make a call on this thread, handing its events to `emit`. Every call begins here.

        `batch` is the batch that the call joins if it has to wait, and its place there.
        """
        call = Call.of(call)
        try:
            tool = self.find(call.name)
        except Refusal as refusal:
            return announce(self._made_earlier(call) or running.refused(call, None, refusal), emit)
        return running.traced(tool, call, partial(self._perform, tool, call, emit, batch))

    def _made_earlier(self, call: Call) -> Result | None:
        """Return the result of the same call, if it was let through before its tool was switched off."""
        with suppress(Refusal):
            tool = self.get(call.name)
            earlier = repeats.earlier(self.plan(tool, call, None), self.request) if tool else None
            if earlier and (earlier.shown.queued or not earlier.state.is_waiting):
                return earlier
        return None

    def plan(self, tool: Tool, call: Call, batch: tuple[UUID, int] | None) -> Plan:
        """Prepare a call of one of these tools, or raise `Refusal`."""
        try:
            plan = Plan.new(tool, call, self.requester, self.params)
        except Refusal:
            if self._visible([tool]):
                raise
            # What is wrong with the input would describe a tool that is hidden from this person.
            raise Refusal(403, str(PermissionDenied.default_detail)) from None
        return replace(plan, batch=batch) if batch else plan

    def _perform(self, tool: Tool, call: Call, emit: Emit | None, batch: tuple[UUID, int] | None) -> Result:
        try:
            plan = self.plan(tool, call, batch)
        except Refusal as refusal:
            return announce(running.refused(call, tool, refusal), emit)
        if not (tool.may_need_row or conf.RECORD_READS):
            return self._read(plan, emit)
        with runtime.delaying_shutdown():
            return self._wait_or_run(plan, emit)

    def _wait_or_run(self, plan: Plan, emit: Emit | None) -> Result:
        if earlier := repeats.earlier(plan, self.request):
            return announce(earlier, emit)
        try:
            plan, record = runtime.retrying(partial(self._check_and_store, plan))
        except preflight.BoundToFail as failure:
            return announce(running.result_of(plan, failure.reply), emit)
        except Refusal as refusal:
            return announce(running.result_of(plan, RawResponse(refusal.status, refusal.problem)), emit)
        except IntegrityError:
            # The same call came twice at once, and the other one made the row.
            if earlier := repeats.earlier(plan, self.request):
                return announce(earlier, emit)
            raise
        if record is None:
            return self._read(plan, emit)
        if not record.started_at:  # it waits for a person or for a worker
            return announce(store.result_of(record), emit)
        return self._run_and_record(plan, record, emit)

    def _check_and_store(self, plan: Plan) -> tuple[Plan, ToolCall | None]:
        """Give the call its row, if it needs one. A call that is going to wait is checked first."""
        gated, queued = approvals.is_needed(plan, self.request), workers.goes_to_worker(plan)
        if gated or queued:
            plan = preflight.check(plan)
            # An anonymous caller could never fetch a worker's result, so their call runs at once.
            if user := approvals.asker_of(plan, self.requester, gated=gated):
                return plan, approvals.hold(plan, self.request, user, gated=gated, queued=queued)
        return plan, recording.begin(plan, self.requester)

    def _run_and_record(self, plan: Plan, record: ToolCall, emit: Emit | None) -> Result:
        if emit:
            is_listed = record.gated or record.background
            emit(call_event(store.result_of(record) if is_listed else running.pending(plan)))
        result = recording.run_and_store(plan, record, emit)
        if emit:
            emit(event_for(result))
        return result

    def _read(self, plan: Plan, emit: Emit | None) -> Result:
        """Run a call that has no row."""
        if emit:
            emit(call_event(running.pending(plan)))
            with recording.Monitor(plan, None, emit) as monitor:
                reply = running.reply_to(plan, monitor.context())
        else:
            reply = running.reply_to(plan, plan.context())
        # The Tools API answers with the body, so there nobody would read the content.
        result = running.result_of(plan, reply, with_content=plan.entry_point is not EntryPoint.API)
        if result.state is State.ACTION_REQUIRED:
            result = recording.wait_after_read(plan, self.requester, reply)
        if emit:
            emit(event_for(result))
        return result

    # Answering a call

    def answer(self, record_id: Any, said: Answer, emit: Emit | None = None) -> Result:
        """Answer a call on this thread. Raises `Conflict` if it is already answered."""
        # Only one claim can win, so an answer that is given again runs nothing twice.
        return runtime.retrying(partial(self._answer, record_id, said, emit))

    def _answer(self, record_id: Any, said: Answer, emit: Emit | None) -> Result:
        record = permissions.find(self.request, record_id)
        if not self.toolset.includes_key(record.key):
            raise Refusal(404, _("No such call."))
        events = _WithoutRepeats(emit) if emit else None
        result = approvals.answer(record, said, self.requester, events)
        if events:
            events(event_for(result))
        return result

    def _resume(self, answer: Mapping[str, Any], emit: Emit) -> Result:
        serializer = ToolAnswerSerializer(data=answer)
        if not serializer.is_valid():
            raise Refusal(400, message_in(serializer.errors))
        data = serializer.validated_data
        try:
            return self.answer(data["call"]["recordId"], answer_from(data), emit)
        except approvals.Conflict as conflict:
            emit(event_for(conflict.result))
            return conflict.result

    def _reread(self, result: Result) -> Result:
        record = permissions.find(self.request, result.record_id)
        return permissions.result_for(self.request, record, store.result_of(record))

    # Which tools there are

    def get(self, name: str) -> Tool | None:
        """Return the tool with this key or name, if it is in the toolset."""
        tool = get_catalog(getattr(self.request, "urlconf", None)).find(name) or self._catalog.find(name)
        return tool if tool and self.toolset.includes(tool) and self._can_run_here(tool) else None

    def find(self, name: str) -> Tool:
        """Do as `get` does, but raise `Refusal` if there is no such tool, or it is switched off."""
        if tool := self.get(name):
            switches.require_tool(tool.key, tool.group)
            return tool
        name = name[:200]
        near = get_close_matches(name, [tool.name for tool in self.offered], n=3)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise Refusal(404, f"There is no tool named “{name}”.{hint}" if name else "The call names no tool.")

    @cached_property
    def params(self) -> dict[str, str]:
        """The path parameters that are pinned."""
        if self._pinned is not None:
            return dict(self._pinned)
        own = self.toolset.params
        own = (own(self.request) if callable(own) else own) or {}
        given = (*self._extra.items(), *own.items())
        return {name: str(value) for name, value in given if value not in (None, "")}

    @cached_property
    def hung_up(self) -> threading.Event:
        """Set when the client has gone, so that nothing goes on waiting for a worker on its behalf."""
        return threading.Event()

    @cached_property
    def offered(self) -> list[Tool]:
        """The tools that this person is told of."""
        tools = switches.usable(self._runnable)
        if len(tools) <= MAX_CHECKED_EACH_TIME or not self.toolset.hide_forbidden:
            return self._visible(tools)
        audience = self._audience
        offer = _offer_for(tuple(tools), audience.site, audience.person, self.request.path, repr(self.params))
        if offer.until < time.monotonic():
            offer.tools, offer.until = self._visible(tools), time.monotonic() + OFFER_SECONDS
        return list(offer.tools)

    @property
    def hidden(self) -> set[Tool]:
        """The tools that this person's permissions rule out, and those that are switched off."""
        return set(self._runnable).difference(self.offered)

    @cached_property
    def definitions(self) -> list[Definition]:
        return [self.definition(tool) for tool in self.offered]

    def definition(self, tool: Tool) -> Definition:
        pinned = self._audience_for(tool).params
        return tool.definition(
            self._audience.at({**tool.params_in(self.request), **pinned}), frozenset(pinned)
        )

    def scope(self, tool: Tool) -> Scope:
        return tool.scope(self._audience)

    def cache_key(self, scope: Scope) -> tuple[Any, ...]:
        """Return a key that bindings share if they define the tools of this scope alike."""
        if scope is Scope.SITE:
            return self._audience.site, *sorted(self.params)
        audience, period = self._audience, time.monotonic() // REQUEST_SECONDS
        return audience.site, audience.person, period, self.request.path, *sorted(self.params.items())

    def search(self, text: str, limit: int = 10) -> list[Summary]:
        """Return the tools that best match some words, best first."""
        return search(self._runnable, text, limit, lambda tools: self._visible(switches.usable(tools)))

    @cached_property
    def _runnable(self) -> list[Tool]:
        return [tool for tool in self.toolset.tools_in(self._catalog) if self._can_run_here(tool)]

    def _visible(self, tools: list[Tool]) -> list[Tool]:
        if not self.toolset.hide_forbidden:
            return tools
        return permitted({tool: self._audience_for(tool) for tool in tools}, self.request)

    @cached_property
    def _catalog(self) -> Catalog:
        urlconf = getattr(self.request, "urlconf", None)
        if urlconf is None and getattr(self.request, "resolver_match", None) is None:
            # The request was made by hand, so middleware has not chosen its URLconf yet.
            with suppress(Refusal):
                urlconf = state_of(self.requester.caller).run(get_urlconf)
        return get_catalog(urlconf or settings.ROOT_URLCONF)

    @cached_property
    def _audience(self) -> Audience:
        return Audience(self.request)

    def _audience_for(self, tool: Tool) -> Audience:
        return self._audience.at(pinned_for(tool, self.params))

    def _can_run_here(self, tool: Tool) -> bool:
        return (
            not (tool.target and tool.target.needs_thread)
            or self.requester.entry_point.source is Source.THREAD
        )


@dataclass
class _Offer:
    """The tools that a person's permissions admitted, and until when that is taken to hold."""

    tools: list[Tool]
    until: float


@lru_cache(maxsize=256)
def _offer_for(*key: Any) -> _Offer:
    return _Offer([], -math.inf)


class _WithoutRepeats:
    """Drops an event that equals the one before it, as a queued call's last event does."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._last: Any = None

    def __call__(self, event: Any) -> None:
        if event != self._last:
            self._emit(event)
        self._last = event
