"""Carry a plan out, and turn the reply into a result. Nothing here reads or writes a row."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _

from kizuna_tools import extras, tracing
from kizuna_tools.calls import content
from kizuna_tools.calls.arguments import send_to_view
from kizuna_tools.calls.content.hiding import Hiding
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.targets.probe import probe
from kizuna_tools.targets.replies import server_error
from kizuna_tools.targets.responses import ToolResponse, is_web_url, no_thread
from kizuna_tools.values.calls import Call, Presentation, Result, State
from kizuna_tools.values.cards import Button
from kizuna_tools.values.context import Source, ToolContext, current_context
from kizuna_tools.values.problems import Refusal, message_in
from kizuna_tools.values.targets import Invocation, Reply, Rich, Target

if TYPE_CHECKING:
    import jsonschema
else:
    jsonschema = extras.lazy_module("jsonschema")

logger = logging.getLogger("kizuna_tools")

MAX_MESSAGE_CHARS = 2000
MAX_REFUSED_INPUT_CHARS = 100_000

Step = Callable[[Plan, ToolContext], Reply]
"""What running a plan does: call its tool, or act on the answer to its card."""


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


def call_tool(plan: Plan, context: ToolContext) -> Reply:
    route, parts = plan.tool.route, plan.arguments.parts
    if plan.tool.target is None:
        return send_to_view(plan.tool, plan.arguments, plan.caller, context)
    findings = probe(route, parts, plan.caller, context, inspect=validated_input, throttles=True)
    if findings.refusal or findings.seen is None:
        return findings.refusal or server_error()
    key = parts.headers.get("Idempotency-Key")
    invocation = Invocation(findings.seen, plan.caller, findings.user, context, idempotency_key=key)
    return _run_target(plan.tool.target, invocation)


def press(button: Button, plan: Plan, context: ToolContext) -> Reply:
    """A button can do nothing for a person whom its tool would now refuse."""
    findings = probe(plan.tool.route, plan.arguments.parts, plan.caller, context)
    if findings.refusal:
        return findings.refusal
    if button.target is None:
        return Reply(200, button.input)
    input = {} if button.input is None else button.input
    return _run_target(button.target, Invocation(input, plan.caller, findings.user, context))


def _run_target(target: Target, invocation: Invocation) -> Reply:
    token = current_context.set(invocation.context)
    try:
        reply = target.run(invocation)
    finally:
        current_context.reset(token)
    # A browser's handler is given the checked input.
    return replace(reply, user=invocation.user, **({"body": invocation.input} if reply.handler else {}))


def reply_to(plan: Plan, context: ToolContext, step: Step = call_tool) -> Reply:
    """Take the step. A refusal or a crash comes back as a reply too."""
    try:
        return step(plan, context)
    except Refusal as refusal:
        return Reply(refusal.status, refusal.problem)
    except Exception:
        logger.exception("The call of %s failed.", plan.tool.key)
        return server_error()


def result_of(plan: Plan, reply: Reply, *, with_content: bool = True, **extras: Any) -> Result:
    """`extras` go into the content, for the model: what the person changed or said."""
    if reply.card and plan.door.source is not Source.THREAD:
        reply = Reply(409, no_thread(reply.card))
    state = _state(reply)
    rich = _rich(plan.tool, reply) if state is State.DONE else None
    if state is State.DONE and not reply.rich and not plan.card and conf.VALIDATE_OUTPUT:
        _check_output(plan.tool, reply.body)
    is_waiting = state is State.ACTION_REQUIRED
    if is_waiting:
        text = content.WHILE_OPEN[state]
    else:
        text = _content(plan, reply, rich, extras) if with_content else ""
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
        _is_json=not (rich or is_waiting),
    )


def pending(plan: Plan) -> Result:
    """A call that is about to run."""
    shown = Presentation(plan.tool.key, str(plan.tool.title), plan.logged_input)
    text = content.WHILE_OPEN[State.RUNNING]
    return Result(plan.call, State.RUNNING, lambda: shown, content=text)


def refused(call: Call, tool: Tool | None, refusal: Refusal) -> Result:
    """A call that was turned away before its input was understood."""

    def show() -> Presentation:
        secrets = Secrets(tool.options.redact if tool else None)
        key, title = (tool.key, str(tool.title)) if tool else (call.name[:200], call.name[:200])
        return Presentation(
            key, title, _unparsed(call.input, secrets), message=refusal.detail[:MAX_MESSAGE_CHARS]
        )

    text = content.of_body(None, refusal.status, refusal.problem)
    return Result(call, State.FAILED, show, refusal.status, refusal.problem, text)


def _content(plan: Plan, reply: Reply, rich: Rich | None, notes: dict[str, Any]) -> str:
    if reply.headers:
        notes["headers"] = dict(reply.headers)
    if reply.undeclared:
        notes["undeclared"] = list(reply.undeclared)
    if reply.uncertain:
        notes["warning"] = content.UNKNOWN
    # A declared tool's input is all its own.
    fields = () if plan.tool.declared else plan.arguments.input.get("fields", ())
    tool, hiding = plan.tool, Hiding(plan.tool.options, plan.arguments.input)
    if rich:
        hiding.remove(reply.body)  # The content may quote a secret of the body that it was made from.
        return content.of_rich(tool, rich.content, fields, hiding, **notes)
    source = reply.source if reply.source and reply.source[0] is reply.body else None
    if source and not (fields or notes) and (text := content.of_source(tool, hiding, reply.status, *source)):
        return text
    return content.of_body(tool, reply.status, reply.body, fields, hiding, **notes)


def _state(reply: Reply) -> State:
    if reply.uncertain:
        return State.UNKNOWN
    if reply.card or reply.handler:
        return State.ACTION_REQUIRED
    return State.DONE if reply.status < 400 else State.FAILED


def _shown(plan: Plan, reply: Reply, state: State) -> Presentation:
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


def _rich(tool: Tool, reply: Reply) -> Rich | None:
    rich = reply.rich or (_present(tool, reply.body) if tool.options.present else None)
    if rich and rich.embed_url is not None and not is_web_url(rich.embed_url):
        logger.warning("%s gave an embed URL that is not absolute http(s), so it is left out.", tool.key)
        return replace(rich, embed_url=None)
    return rich


def _present(tool: Tool, body: Any) -> Rich | None:
    """The call has run by now, so a fault here costs only the presentation."""
    try:
        presented = tool.options.present(body) if tool.options.present else None
        if isinstance(presented, Mapping):
            channels = {"embed_url" if name == "embedUrl" else name: presented[name] for name in presented}
            presented = ToolResponse(**channels)
        rich: Rich | None = None if presented is None else presented.rich
        content.of_rich(tool, rich and rich.content)
    except Exception:
        logger.exception("present= of %s failed, so its body is used as it is.", tool.key)
        return None
    return rich


def _check_output(tool: Tool, body: Any) -> None:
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


def _unparsed(input: Any, secrets: Secrets) -> Any:
    try:
        text = json.dumps(input, default=str)
        if len(text) <= MAX_REFUSED_INPUT_CHARS:
            return secrets.hide_unparsed(json.loads(text, parse_constant=str))
    except (RecursionError, TypeError, ValueError):
        pass
    return None
