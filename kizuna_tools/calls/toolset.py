"""A choice of tools, and that choice bound to one person's request."""

import threading
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any, ClassVar
from weakref import WeakSet

from django.utils.translation import gettext as _

from kizuna_tools.calls import access, answers, records
from kizuna_tools.calls.progress import Emit
from kizuna_tools.calls.runs import Run
from kizuna_tools.calls.serializers import ToolAnswerSerializer, answer_from
from kizuna_tools.calls.starting import Requester, start
from kizuna_tools.calls.visibility import permitted
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Definition, Tool
from kizuna_tools.values.calls import Answer, Call, Result
from kizuna_tools.values.context import EntryPoint, Source
from kizuna_tools.values.events import event_for
from kizuna_tools.values.problems import Refusal, message_in


class Toolset:
    """Some tools, chosen by group, by key, or all of them with "*".

    `hide_forbidden` leaves out of `definitions` the tools whose permission classes refuse the person.
    `instructions` is text for the model about these tools.
    """

    instances: ClassVar[WeakSet["Toolset"]] = WeakSet()

    def __init__(self, *selectors: str, hide_forbidden: bool = False, instructions: str = "") -> None:
        if not all(isinstance(selector, str) for selector in selectors):
            raise TypeError('Toolset takes groups and keys as separate strings: Toolset("notes", "a.b").')
        self.selectors = selectors
        self.hide_forbidden = hide_forbidden
        self.instructions = instructions
        self._chosen = frozenset(selectors)
        self.instances.add(self)

    def __repr__(self) -> str:
        return f"Toolset({', '.join(map(repr, self.selectors))})"

    @property
    def tools(self) -> tuple[Tool, ...]:
        tools = get_catalog().tools
        return tools if "*" in self._chosen else tuple(filter(self.includes, tools))

    def includes(self, tool: Tool) -> bool:
        return not self._chosen.isdisjoint(("*", tool.group, tool.key, tool.name))

    def includes_key(self, key: str) -> bool:
        """Also for a row whose tool has since been removed."""
        if tool := get_catalog().find(key):
            return self.includes(tool)
        return not self._chosen.isdisjoint(("*", key, key.rpartition(".")[0]))

    def bind(
        self, request: Any, *, door: EntryPoint = EntryPoint.PYTHON, thread_id: Any = None
    ) -> "BoundToolset":
        return BoundToolset(self, Requester(request, door, None if thread_id is None else str(thread_id)))


class BoundToolset:
    """A toolset as one person may use it. It reaches its own tools and no others."""

    def __init__(self, toolset: Toolset, requester: Requester) -> None:
        self.toolset = toolset
        self.request = requester.request
        self.instructions = toolset.instructions
        self._requester = requester

    @cached_property
    def hung_up(self) -> threading.Event:
        """Set when the client has gone, so that nothing goes on waiting for a worker on its behalf."""
        return threading.Event()

    @cached_property
    def offered(self) -> list[Tool]:
        tools = [tool for tool in self.toolset.tools if self._can_run_here(tool)]
        return permitted(tools, self.request) if self.toolset.hide_forbidden else tools

    @cached_property
    def definitions(self) -> list[Definition]:
        return [tool.definition(self.request) for tool in self.offered]

    def find(self, name: str) -> Tool:
        """By key or by name. Raises `Refusal`, which reads the same for a tool outside the toolset."""
        tool = get_catalog().find(name)
        if tool and self.toolset.includes(tool) and self._can_run_here(tool):
            return tool
        name = name[:200]
        near = get_close_matches(name, [tool.name for tool in self.offered], n=3)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise Refusal(404, f"There is no tool named “{name}”.{hint}" if name else "The call names no tool.")

    def call(self, call: Any) -> Result:
        """Make a call. One that has to wait returns at once, with its `record_id`."""
        return self.perform(call)

    async def acall(self, call: Any) -> Result:
        run = Run(lambda emit: self.perform(call), None, self.hung_up)
        async for _event in run:
            pass
        return run.result

    def run(self, call: Any) -> Run:
        """Make a call in a stream: `result = yield from tools.run(call)`."""
        return Run(partial(self.perform, call), self._reread, self.hung_up)

    def resume(self, answer: Mapping[str, Any]) -> Run:
        """Give a client's answer in a stream. For a call that is already settled, replay its outcome."""
        return Run(partial(self._resume, answer), self._reread, self.hung_up)

    def perform(self, call: Any, emit: Emit | None = None) -> Result:
        """Make a call on this thread, handing its events to `emit`."""
        return start(Call.of(call), self.find, self._requester, emit)

    def answer(self, record_id: Any, said: Answer, emit: Emit | None = None) -> Result:
        """Answer a call on this thread. Raises `Conflict` if it is already answered."""
        record = access.find(self.request, record_id)
        if not self.toolset.includes_key(record.key):
            raise Refusal(404, _("No such call."))
        events = _WithoutRepeats(emit) if emit else None
        result = answers.answer(record, said, self._requester, events)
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
        except answers.Conflict as conflict:
            emit(event_for(conflict.result))
            return conflict.result

    def _reread(self, result: Result) -> Result:
        record = access.find(self.request, result.record_id)
        return access.result_for(self.request, record, records.result_of(record))

    def _can_run_here(self, tool: Tool) -> bool:
        return not (tool.target and tool.target.needs_thread) or self._requester.door.source is Source.THREAD


class _WithoutRepeats:
    """A call that is queued ends on the event that it began with."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._last: Any = None

    def __call__(self, event: Any) -> None:
        if event != self._last:
            self._emit(event)
        self._last = event
