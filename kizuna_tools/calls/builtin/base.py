"""What a built-in tool is, and what it is given when it is called."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any
from uuid import UUID

from django.utils.translation import gettext as _

from kizuna_tools import files
from kizuna_tools.calls import running, switches
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.tools import Definition, Tool
from kizuna_tools.events import Emit, Event, call_event, event_for
from kizuna_tools.types import Call, Presentation, Refusal, Result, State

_MAX_RANGES = 100


@dataclass(frozen=True)
class Context:
    """What an entry point lends to a built-in tool for one call."""

    tools: BoundToolset
    emit: Emit | None
    is_stopped: Callable[[], bool]
    """Say whether the person has pressed Stop, or the client has gone."""
    read_attachment: Callable[[str], list[files.Table]] | None = None
    """Return the sheets that "attachment:<id>" refers to, or raise `Refusal`. Only a chat has any."""
    put_attachments: Callable[[Call], Call] = lambda call: call
    """Replace each reference to an attachment in a call by its file, or raise `Refusal`."""
    admit: Callable[[Call], None] = lambda call: None
    """Look at the first call of a batch, and raise `Refusal` if none of them is to be tried."""
    batch_id: UUID | None = None
    """The id for a batch of `call_many`. The entry point follows that batch until it is over."""
    repeat_key: str | None = None
    """What the batch is known by if the same call comes again."""
    after_each: Callable[[], None] | None = None
    """If given, the batch's calls run on this thread, and this is called after each."""

    def send(self, event: Event) -> None:
        if self.emit:
            self.emit(event)


@dataclass(frozen=True, eq=False)
class BuiltIn:
    """A tool of the library's own, which works with the tools of a toolset."""

    name: str
    title: str
    description: str
    properties: Mapping[str, Any]
    required: tuple[str, ...]
    run: Callable[[Call, Context], Result]
    """Carry out a call, or raise `Refusal`."""
    can_use: Callable[[Tool], bool] = lambda tool: False
    """Say whether it can call a tool. MCP's hints for it are those that hold for all such tools."""
    reads_attachments: bool = False
    writes: bool = False
    """Whether a call may change something, and so runs by itself, in the order asked."""

    @property
    def key(self) -> str:
        return self.name

    @property
    def definition(self) -> Definition:
        schema = {
            "type": "object",
            "properties": dict(self.properties),
            "required": list(self.required),
            "additionalProperties": False,
        }
        return Definition(self.name, self.key, str(self.title), self.description, schema, None)

    def perform(self, call: Call, context: Context) -> Result:
        """Carry out a call on this thread, and send the events that open and end it."""
        context.send(call_event(Result(call, State.RUNNING, lambda: self.shown(call, context))))
        try:
            switches.require_tool(self.key)
            result = self.run(call, context)
        except Refusal as refusal:
            result = running.refused(call, None, refusal)
        if result.state.is_settled:
            context.send(event_for(result))
        return result

    def input(self, call: Call) -> Mapping[str, Any]:
        """Return a call's input as an object, or raise `Refusal` to say what is wrong with it."""
        given, names = from_text(call.input), list(self.properties)
        if not isinstance(given, Mapping):
            raise Refusal(400, f"The input of {self.name} must be an object with {listing(names)}.")
        for name in given:
            if name not in names:
                hint = did_you_mean(str(name), names)
                hint = hint or (" The tool’s own input goes inside “input”." if "input" in names else "")
                raise Refusal(400, f"{self.name} takes {listing(names)}, and no “{str(name)[:200]}”.{hint}")
        for name in self.required:
            is_text = isinstance(given.get(name), str) and given[name].strip()
            if self.properties[name]["type"] == "string" and not is_text:
                raise Refusal(400, f"{self.name} needs “{name}”, as text.")
        return given

    def done(self, call: Call, context: Context, body: Any, output: Any = None) -> Result:
        """Return a result whose whole `body` the model reads. People see `output`, or else the body."""
        text = json.dumps(
            {"status": 200, "body": body}, ensure_ascii=False, separators=(",", ":"), default=str
        )
        output = body if output is None else output
        return Result(call, State.DONE, lambda: self.shown(call, context, output), 200, body, text)

    def shown(self, call: Call, context: Context, output: Any = None) -> Presentation:
        """Return what people see of a call. Its input may be for any tool, so any tool’s secret is hidden."""
        redact = {name for tool in context.tools.toolset.tools for name in tool.options.redact or ()}
        return Presentation(self.key, str(self.title), running.unparsed(call.input, redact), output)


def from_text(value: Any) -> Any:
    """Parse an object or a list that a model has written as JSON text. Any other value stays as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def in_ranges(rows: Iterable[int]) -> list[int | str]:
    """Sort row numbers, and write a long run of them as one range, as in `[3, 7, "12-40"]`."""
    rows = sorted(rows)
    named: list[int | str] = []
    for _gap, pairs in groupby(enumerate(rows), lambda pair: pair[1] - pair[0]):
        run = [row for _index, row in pairs]
        named += [f"{run[0]}-{run[-1]}"] if len(run) > 5 else run
    if len(named) > _MAX_RANGES:
        named[_MAX_RANGES:] = [_("%(count)d in all") % {"count": len(rows)}]
    return named


def name_rows(rows: Iterable[int]) -> str:
    """Write row numbers for a sentence, as in `3, 7, 12-40`."""
    return ", ".join(map(str, in_ranges(rows)))
