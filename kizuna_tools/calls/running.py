"""Plan a call, run it, and turn the view's response into a result.

Nothing here reads or writes the database. `recording` runs a call that has a row.
"""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self
from uuid import UUID

from django.conf import settings
from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from kizuna_tools import extras
from kizuna_tools.calls import output
from kizuna_tools.calls.hiding import Hiding
from kizuna_tools.calls.input import Arguments, hidden_in, prepare, send_to_view
from kizuna_tools.calls.input.encoding import without_large_files
from kizuna_tools.calls.secrets import SealBroken, Secrets, seal, unseal
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import keep_tenant
from kizuna_tools.dispatch.probe import probe
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.dispatch.response import (
    RawResponse,
    Rich,
    ToolResponse,
    is_web_url,
    no_thread,
    server_error,
)
from kizuna_tools.models import APPROVERS_BY_RULE, MAX_THREAD_ID_CHARS, ToolCall, is_person
from kizuna_tools.runtime import tracing
from kizuna_tools.targets.base import Invocation, Target
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.targets.storage import dump_card, load_card
from kizuna_tools.types import (
    ActionCard,
    Button,
    Call,
    EntryPoint,
    Presentation,
    Preview,
    Progress,
    Reason,
    Refusal,
    Result,
    Source,
    State,
    ToolContext,
    current_context,
    message_in,
    tool_context,
)

if TYPE_CHECKING:
    import jsonschema
else:
    jsonschema = extras.lazy_module("jsonschema")

logger = logging.getLogger("kizuna_tools")

MAX_MESSAGE_CHARS = 2000
MAX_REFUSED_INPUT_CHARS = 100_000

Step = Callable[["Plan", ToolContext], RawResponse]
"""What running a plan does: call its tool, or act on the answer to its card."""


@dataclass(frozen=True)
class Requester:
    """The live request that asks for a call or answers one, and the entry point that it came through."""

    request: Any
    entry_point: EntryPoint
    thread_id: str | None = None

    def __post_init__(self) -> None:
        # Progress, heartbeats and streamed calls run on other threads.
        keep_tenant(self.request)

    @cached_property
    def caller(self) -> Caller:
        return Caller.of(self.request)

    def user(self) -> Any:
        """Return who is signed in, or None. It may cost a query, so it is read only for a row."""
        user = getattr(self.request, "user", None)
        return user if is_person(user) else None

    def enclosing_call(self) -> ToolContext | None:
        """Return the tool call that this request is made from, if any."""
        return current_context.get() or tool_context(self.request)


@dataclass(frozen=True)
class Plan:
    """Everything that it takes to run a call, now or later. While the call waits, it is sealed in its row."""

    tool: Tool
    call: Call = field(repr=False)
    arguments: Arguments = field(repr=False)
    caller: Caller
    entry_point: EntryPoint
    thread_id: str | None = None
    depth: int = 1
    batch: tuple[UUID, int] | None = None
    """The batch that it joins if it has to wait, and its place there. Its row stores that."""
    identity: str | None = None
    """The primary key of the person whom the view authenticated when the call was checked."""
    view_tenant: str | None = None
    """The tenant that the view's request was in then."""
    card: ActionCard | None = field(default=None, repr=False)
    is_second_try: bool = False
    """Whether its serializer refused it and it was sent again, so that its handler is left to judge it."""
    trace: str | None = None
    """The span in which it was last stored."""
    view_user: Any = field(default=None, repr=False, compare=False)
    """The user whom the view has just authenticated in a check. It is not stored."""
    preview: Preview | None = field(default=None, repr=False, compare=False)
    """The asker's card, as a check has just read it. It is not stored."""

    @classmethod
    def new(cls, tool: Tool, call: Call, requester: Requester, pinned: Mapping[str, str]) -> Self:
        """Prepare a new call, or raise `Refusal`. `pinned` are the path values that the toolset sets."""
        enclosing = requester.enclosing_call()
        if enclosing and enclosing._depth >= conf.MAX_CALL_DEPTH:
            raise Refusal(
                400, f"Tools may call tools only {conf.MAX_CALL_DEPTH} deep, so {tool.name} did not run."
            )
        thread_id = requester.thread_id
        if thread_id and (len(thread_id) > MAX_THREAD_ID_CHARS or "\0" in thread_id):
            raise Refusal(
                400, f"A thread’s id may have at most {MAX_THREAD_ID_CHARS} characters, and no NUL."
            )
        arguments = prepare(tool, call.input, requester.request, pinned=pinned, is_new=True)
        depth = enclosing._depth + 1 if enclosing else 1
        return cls(tool, call, arguments, requester.caller, requester.entry_point, thread_id, depth)

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets(hidden_in(self.tool, self.arguments).redact, self.arguments.input)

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
        """Return what `tool_context` gives the view."""
        source, device = self.entry_point.source, self.caller.device
        return ToolContext(source, self.call.id, self.thread_id, device, approved_by, self.depth, report)

    def with_idempotency_key(self, key: str) -> Self:
        """Add an `Idempotency-Key` header to a write, unless the model has chosen one."""
        parts = self.arguments.parts
        if self.tool.route.is_safe or any(name.lower() == "idempotency-key" for name in parts.headers):
            return self
        parts = replace(parts, headers={**parts.headers, "Idempotency-Key": key})
        return replace(self, arguments=replace(self.arguments, parts=parts))

    def sealed_for(self, record: ToolCall) -> str:
        """Return the plan as encrypted text that opens only for this row."""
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
            "is_second_try": self.is_second_try,
            "trace": tracing.traceparent(),
        }
        return seal(data, purpose=f"plan:{record.pk}")

    @classmethod
    def of(cls, record: ToolCall) -> Self:
        """Open the plan that is sealed in a row, or raise `CannotRun`."""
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
            entry_point=EntryPoint(record.door),
            thread_id=record.thread_id or None,
            depth=data["depth"],
            identity=data["identity"],
            view_tenant=data["view_tenant"],
            card=data["card"] and load_card(data["card"]),
            is_second_try=data.get("is_second_try", False),
            trace=data["trace"],
        )
        is_same_rule = (plan.approvers, tool.options.min_approvals) == (
            record.approvers,
            record.min_approvals,
        )
        if tool.fingerprint != data["fingerprint"] or (record.gated and not is_same_rule):
            raise CannotRun(409, Reason.TOOL_CHANGED)
        return plan


class CannotRun(Refusal):
    """A call that has waited can no longer run as it was shown."""

    def __init__(self, status: int, reason: Reason) -> None:
        super().__init__(status, str(reason.label))
        self.reason = reason


def tool_of(record: ToolCall) -> Tool | None:
    """Return a row's tool, even if the host of the current request does not route it."""
    try:
        catalog = get_catalog(settings.ROOT_URLCONF if record.urlconf == "" else record.urlconf)
    except ModuleNotFoundError:  # a deploy has renamed or removed it
        catalog = get_catalog()
    return catalog.find(record.key)


def call_tool(plan: Plan, context: ToolContext) -> RawResponse:
    """Send the call to its view. For a declared tool, run the view's checks and then the target."""
    route, parts = plan.tool.route, plan.arguments.parts
    if plan.tool.target is None:
        return send_to_view(plan.tool, plan.arguments, plan.caller, context)
    checked = probe(route, parts, plan.caller, context, inspect=validated_input, throttles=True)
    if checked.refusal or checked.seen is None:
        return checked.refusal or server_error()
    key = parts.headers.get("Idempotency-Key")
    invocation = Invocation(checked.seen, plan.caller, checked.user, context, idempotency_key=key)
    return _run_target(plan.tool.target, invocation)


def reply_to(plan: Plan, context: ToolContext, step: Step = call_tool) -> RawResponse:
    """Run a step and return its response. A refusal or a crash comes back as a response too."""
    try:
        return step(plan, context)
    except Refusal as refusal:
        return RawResponse(refusal.status, refusal.problem)
    except Exception:
        logger.exception("The call of %s failed.", plan.tool.key)
        return server_error()


def press(button: Button, plan: Plan, context: ToolContext) -> RawResponse:
    """Act on a button of the call's card, unless the tool would now refuse the person."""
    checked = probe(plan.tool.route, plan.arguments.parts, plan.caller, context)
    if checked.refusal:
        return checked.refusal
    if button.target is None:
        return RawResponse(200, button.input)
    input = {} if button.input is None else button.input
    return _run_target(button.target, Invocation(input, plan.caller, checked.user, context))


def _run_target(target: Target, invocation: Invocation) -> RawResponse:
    token = current_context.set(invocation.context)
    try:
        reply = target.run(invocation)
    finally:
        current_context.reset(token)
    # A browser's handler is given the checked input.
    return replace(reply, user=invocation.user, body=invocation.input if reply.handler else reply.body)


def traced(tool: Tool, call: Call, work: Callable[[], Result], **relations: str | None) -> Result:
    """Do `work` in an `execute_tool` span, whose `parent` or `link` may be a plan's `trace`."""
    if not tracing.is_enabled():
        return work()
    attributes = {
        "gen_ai.tool.name": tool.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    with tracing.span("execute_tool", tool.name, attributes, **relations) as span:
        result = work()
        if span.is_recording():
            standing = {"kizuna.call.state": result.state.value, "kizuna.call.record_id": result.record_id}
            tracing.describe(span, standing)
            tracing.add_content(span, "gen_ai.tool.call.arguments", lambda: result.shown.input)
            tracing.add_content(span, "gen_ai.tool.call.result", lambda: result.shown.output)
            if result.state in (State.FAILED, State.UNKNOWN):
                tracing.fail(span, str(result.status or result.state))
        return result


def result_of(plan: Plan, reply: RawResponse, *, with_content: bool = True, **notes: Any) -> Result:
    """Turn a response into a result. `notes` tell the model what the person changed or said."""
    if reply.card and plan.entry_point.source is not Source.THREAD:
        reply = RawResponse(409, no_thread(reply.card))
    state = _state(reply)
    rich = rich_result(plan.tool, reply) if state is State.DONE else None
    if state is State.DONE and not reply.rich and not plan.card and conf.VALIDATE_OUTPUT:
        _check_output(plan.tool, reply.body)
    is_waiting = state is State.ACTION_REQUIRED
    if is_waiting:
        text = output.WHILE_OPEN[state]
    else:
        text = _content(plan, reply, rich, notes) if with_content else ""
    return Result(
        call=plan.call,
        state=state,
        _show=lambda: _shown(plan, reply, state),
        status=None if is_waiting else reply.status,
        body=None if is_waiting else reply.body,
        content=text,
        markdown=plan.secrets.scrub(rich.markdown) if rich else None,
        embed_url=plan.secrets.scrub(rich.embed_url) if rich else None,
        card=reply.card,
        handler=reply.handler,
        _user=reply.user,
        _source=reply.source,
    )


def pending(plan: Plan) -> Result:
    """Return the result of a call that is about to run."""
    shown = Presentation(plan.tool.key, str(plan.tool.title), plan.logged_input)
    text = output.WHILE_OPEN[State.RUNNING]
    return Result(plan.call, State.RUNNING, lambda: shown, content=text)


def refused(call: Call, tool: Tool | None, refusal: Refusal) -> Result:
    """Return the result of a call that was turned away before its input was understood."""

    def show() -> Presentation:
        input = unparsed(call.input, tool.options.redact if tool else None)
        key, title = (tool.key, str(tool.title)) if tool else (call.name[:200], call.name[:200])
        return Presentation(key, title, input, message=refusal.detail[:MAX_MESSAGE_CHARS])

    text = output.of_body(None, refusal.status, refusal.problem)
    return Result(call, State.FAILED, show, refusal.status, refusal.problem, text)


def _state(reply: RawResponse) -> State:
    if reply.uncertain:
        return State.UNKNOWN
    if reply.card or reply.handler:
        return State.ACTION_REQUIRED
    return State.DONE if reply.status < 400 else State.FAILED


def _content(plan: Plan, reply: RawResponse, rich: Rich | None, notes: dict[str, Any]) -> str:
    """Return the text that the model reads."""
    if reply.headers:
        notes["headers"] = dict(reply.headers)
    if reply.undeclared:
        notes["undeclared"] = list(reply.undeclared)
    if reply.uncertain:
        notes["warning"] = output.UNKNOWN
    # A declared tool's input is all its own.
    fields = () if plan.tool.declared else plan.arguments.input.get("fields", ())
    tool, hiding = plan.tool, Hiding(hidden_in(plan.tool, plan.arguments), plan.arguments.input)
    if rich:
        hiding.remove(reply.body)  # The content may quote a secret of the body that it was made from.
        return output.of_rich(tool, rich.content, fields, hiding, **notes)
    notes |= reply.notes
    source = reply.source if reply.source and reply.source[0] is reply.body else None
    if source and not (fields or notes) and (text := output.of_source(tool, hiding, reply.status, *source)):
        return text
    return output.of_body(tool, reply.status, reply.body, fields, hiding, is_csv=reply.is_csv, **notes)


def _shown(plan: Plan, reply: RawResponse, state: State) -> Presentation:
    """Return what people see of a call that has run."""
    shown = Presentation(plan.tool.key, str(plan.tool.title), plan.logged_input)
    if state is State.ACTION_REQUIRED:
        return shown
    if state is State.DONE:
        return replace(shown, output=plan.secrets.hide_output(reply.body))
    errors = plan.secrets.hide_output(reply.body, is_error=True)
    message = message_in(errors).strip()
    if not message or message.startswith("<"):  # an HTML error page says nothing in one line
        message = _("The request failed with status %(status)d.") % {"status": reply.status}
    return replace(shown, output=errors, message=message[:MAX_MESSAGE_CHARS])


def rich_result(tool: Tool, reply: RawResponse) -> Rich | None:
    """Return the view's own rich result, or else the one that `present=` makes of its body."""
    rich = reply.rich or (_present(tool, reply.body) if tool.options.present else None)
    if rich and rich.embed_url is not None and not is_web_url(rich.embed_url):
        logger.warning("%s gave an embed URL that is not absolute http(s), so it is left out.", tool.key)
        return replace(rich, embed_url=None)
    return rich


def presented(tool: Tool, body: Any) -> Rich | None:
    """Return what `present=` makes of a body."""
    made = tool.options.present(body) if tool.options.present else None
    if isinstance(made, Mapping):
        made = ToolResponse(**{"embed_url" if name == "embedUrl" else name: made[name] for name in made})
    return None if made is None else made.rich


def _present(tool: Tool, body: Any) -> Rich | None:
    """Apply `present=`. The call has run by now, so a fault here costs only the presentation."""
    try:
        rich = presented(tool, body)
        output.of_rich(tool, rich and rich.content)
    except Exception:
        logger.exception("present= of %s failed, so its body is used as it is.", tool.key)
        return None
    return rich


def _check_output(tool: Tool, body: Any) -> None:
    """Log a warning if a body does not match the tool's output schema."""
    if body is None or not tool.output_schema:
        return
    try:
        error = next(jsonschema.Draft202012Validator(tool.output_schema).iter_errors(body), None)
    except Exception:
        logger.exception("The output of %s could not be checked against its schema.", tool.key)
        return
    if error:
        # The error's own message would quote the value.
        where = (tool.key, error.json_path, error.validator, error.validator_value)
        logger.warning("The output of %s misses its schema at %s (%s: %.200s).", *where)


def unparsed(input: Any, redact: Iterable[str] | None) -> Any:
    """Return an unchecked input without its secrets, or None if it cannot be shown."""
    try:
        text = json.dumps(input, default=str)
        if len(text) <= MAX_REFUSED_INPUT_CHARS:
            return Secrets(redact).hide_unparsed(json.loads(text, parse_constant=str))
    except (RecursionError, TypeError, ValueError):
        pass
    return None
