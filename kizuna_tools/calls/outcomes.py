"""Turn a reply into a result."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _
from jsonschema import Draft202012Validator

from kizuna_tools.calls import content
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.targets.responses import ToolResponse, is_web_url, no_thread
from kizuna_tools.values.calls import Call, Presentation, Result, State
from kizuna_tools.values.context import Source
from kizuna_tools.values.problems import Refusal, message_in
from kizuna_tools.values.targets import Reply, Rich

logger = logging.getLogger("kizuna_tools")

MAX_MESSAGE_CHARS = 2000
MAX_REFUSED_INPUT_CHARS = 100_000


def pending(plan: Plan, record_id: str | None = None) -> Result:
    """A call that is about to run."""
    shown = Presentation(plan.tool.key, str(plan.tool.title), plan.shown_input)
    text = content.WHILE_OPEN[State.RUNNING]
    return Result(plan.call, State.RUNNING, lambda: shown, content=text, record_id=record_id)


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


def result_of(plan: Plan, reply: Reply, **extras: Any) -> Result:
    """`extras` are for the model: what the person changed or said."""
    if reply.card and plan.door.source is not Source.THREAD:
        reply = Reply(409, no_thread(reply.card))
    state = _state(reply)
    rich = _rich(plan.tool, reply) if state is State.DONE else None
    if state is State.DONE and not reply.rich and not plan.card and conf.VALIDATE_OUTPUT:
        _log_strays(plan.tool, reply.body)
    # A declared tool's input is all its own.
    fields = () if plan.tool.declared else plan.arguments.input.get("fields", ())
    if state is State.ACTION_REQUIRED:
        text = content.WHILE_OPEN[state]
    elif rich:
        text = content.of_rich(plan.tool, rich.content, fields, **extras, **_notes(plan, reply))
    else:
        text = content.of_body(plan.tool, reply.status, reply.body, fields, **extras, **_notes(plan, reply))
    return Result(
        call=plan.call,
        state=state,
        _show=lambda: _shown(plan, reply, state),
        status=None if state.is_waiting else reply.status,
        body=None if state.is_waiting else reply.body,
        content=text,
        markdown=plan.secrets.scrub(rich.markdown) if rich else None,
        embed_url=plan.secrets.scrub(rich.embed_url) if rich else None,
        card=reply.card,
        handler=reply.handler,
    )


def _notes(plan: Plan, reply: Reply) -> dict[str, Any]:
    """What the model reads beside the body."""
    notes: dict[str, Any] = {"headers": dict(reply.headers)} if reply.headers else {}
    if undeclared := getattr(reply, "undeclared", ()):
        notes["undeclared"] = list(undeclared)
    if reply.uncertain:
        notes["warning"] = content.UNKNOWN
    return notes


def _state(reply: Reply) -> State:
    if reply.uncertain:
        return State.UNKNOWN
    if reply.card or reply.handler:
        return State.ACTION_REQUIRED
    return State.DONE if reply.status < 400 else State.FAILED


def _shown(plan: Plan, reply: Reply, state: State) -> Presentation:
    shown = Presentation(plan.tool.key, str(plan.tool.title), plan.shown_input)
    if state is State.ACTION_REQUIRED:
        return shown
    if state is State.DONE:
        return replace(shown, output=plan.secrets.hide_output(reply.body))
    errors = plan.secrets.hide_errors(reply.body)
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


def _log_strays(tool: Tool, body: Any) -> None:
    if body is None or not tool.output_schema:
        return
    try:
        error = next(Draft202012Validator(tool.output_schema).iter_errors(body), None)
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
