"""Who asks for a call, and everything that it takes to run it, now or after a wait."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from django.conf import settings
from django.utils.functional import cached_property

from kizuna_tools import tracing
from kizuna_tools.calls.accounts import is_person
from kizuna_tools.calls.arguments import Arguments, prepare
from kizuna_tools.calls.redaction import Secrets, without_large_files
from kizuna_tools.calls.sealing import SealBroken, seal, unseal
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.models import APPROVERS_BY_RULE, MAX_THREAD_ID_CHARS, ToolCall
from kizuna_tools.targets.storage import dump_card, load_card
from kizuna_tools.targets.view import keep_tenant
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.calls import Call, Progress
from kizuna_tools.values.cards import Card
from kizuna_tools.values.context import EntryPoint, ToolContext, current_context, tool_context
from kizuna_tools.values.history import Reason
from kizuna_tools.values.problems import Refusal


class CannotRun(Refusal):
    """What was asked can no longer be run as it was shown."""

    def __init__(self, status: int, reason: Reason) -> None:
        super().__init__(status, str(reason.label))
        self.reason = reason


def tool_of(record: ToolCall) -> Tool | None:
    """A row's tool, which the host that this request came to may not route."""
    try:
        catalog = get_catalog(settings.ROOT_URLCONF if record.urlconf == "" else record.urlconf)
    except ModuleNotFoundError:  # a deploy has renamed or removed it
        catalog = get_catalog()
    return catalog.find(record.key)


@dataclass(frozen=True)
class Requester:
    """A request, and the entry point that it came through."""

    request: Any
    door: EntryPoint
    thread_id: str | None = None

    def __post_init__(self) -> None:
        # Progress, heartbeats and streamed calls run on other threads.
        keep_tenant(self.request)

    @cached_property
    def caller(self) -> Caller:
        return Caller.of(self.request)

    def user(self) -> Any:
        """Who is signed in, or None. Read only when a row needs it, since a plain request queries for it."""
        user = getattr(self.request, "user", None)
        return user if is_person(user) else None

    def enclosing_call(self) -> ToolContext | None:
        """The tool call that this request is made from, if any."""
        return current_context.get() or tool_context(self.request)


@dataclass(frozen=True)
class Plan:
    """A call whose input is ready to send. While it waits, it is sealed into its row."""

    tool: Tool
    call: Call = field(repr=False)
    arguments: Arguments = field(repr=False)
    caller: Caller
    door: EntryPoint
    thread_id: str | None = None
    depth: int = 1
    identity: str | None = None
    """The primary key of the person whom the view authenticated when the call was checked."""
    view_tenant: str | None = None
    """The tenant that the view's request was in then."""
    card: Card | None = field(default=None, repr=False)
    trace: str | None = None
    """The span in which it was last stored."""

    @classmethod
    def new(cls, tool: Tool, call: Call, requester: Requester, pinned: Mapping[str, str]) -> Self:
        """`pinned` are the path parameters that the toolset sets. Raises `Refusal`."""
        enclosing = requester.enclosing_call()
        if enclosing and enclosing._depth >= conf.MAX_CALL_DEPTH:
            raise Refusal(
                400, f"Tools may call tools only {conf.MAX_CALL_DEPTH} deep, so {tool.name} did not run."
            )
        if (thread := requester.thread_id) and (len(thread) > MAX_THREAD_ID_CHARS or "\0" in thread):
            raise Refusal(
                400, f"A thread’s id may have at most {MAX_THREAD_ID_CHARS} characters, and no NUL."
            )
        arguments = prepare(tool, call.input, requester.request, pinned=pinned)
        depth = enclosing._depth + 1 if enclosing else 1
        return cls(tool, call, arguments, requester.caller, requester.door, requester.thread_id, depth)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(self.tool.options.redact, self.arguments.input)

    @cached_property
    def shown_input(self) -> Any:
        """The input without its secrets."""
        return self.secrets.hide_input(self.arguments.input)

    @cached_property
    def logged_input(self) -> Any:
        """What rows and events hold: the input without its secrets, or the bytes of large files."""
        return without_large_files(self.shown_input)

    @property
    def approvers(self) -> str:
        """Who has to approve, as a row says it."""
        approvers = self.tool.options.approvers
        return APPROVERS_BY_RULE if callable(approvers) else approvers or ""

    def context(
        self, approved_by: Any = None, report: Callable[[Progress], None] | None = None
    ) -> ToolContext:
        source, device = self.door.source, self.caller.device
        return ToolContext(source, self.call.id, self.thread_id, device, approved_by, self.depth, report)

    def with_idempotency_key(self, key: str) -> Self:
        """For a write, unless the tool lets the model choose the key and it has."""
        parts = self.arguments.parts
        if self.tool.route.is_safe or any(name.lower() == "idempotency-key" for name in parts.headers):
            return self
        parts = replace(parts, headers={**parts.headers, "Idempotency-Key": key})
        return replace(self, arguments=replace(self.arguments, parts=parts))

    def sealed_for(self, record: ToolCall) -> str:
        data = {
            "format": 1,
            "fingerprint": self.tool.fingerprint,
            "asked": self.call.input,
            **self.arguments.to_json(),
            "caller": self.caller.to_json(),
            "depth": self.depth,
            "identity": self.identity,
            "view_tenant": self.view_tenant,
            "card": self.card and dump_card(self.card),
            "trace": tracing.traceparent(),
        }
        return seal(data, purpose=f"plan:{record.pk}")

    @classmethod
    def of(cls, record: ToolCall) -> Self:
        """The plan that is sealed in a row. Raises `CannotRun`."""
        try:
            data = unseal(record.sealed, purpose=f"plan:{record.pk}")
        except SealBroken:
            raise CannotRun(409, Reason.KEY_CHANGED) from None
        if (tool := tool_of(record)) is None:
            raise CannotRun(410, Reason.TOOL_REMOVED)
        plan = cls(
            tool=tool,
            call=Call(record.call_id, record.called_as, data["asked"]),
            arguments=Arguments.from_json(data),
            caller=Caller.from_json(data["caller"]),
            door=EntryPoint(record.door),
            thread_id=record.thread_id or None,
            depth=data["depth"],
            identity=data["identity"],
            view_tenant=data.get("view_tenant"),
            card=data["card"] and load_card(data["card"]),
            trace=data.get("trace"),
        )
        if not tool.matches(data["fingerprint"]) or (record.gated and plan.approvers != record.approvers):
            raise CannotRun(409, Reason.TOOL_CHANGED)
        return plan
