"""Make a call's row, find it, and read it as a result."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils import translation

from kizuna_tools import tenants
from kizuna_tools.calls import content, states
from kizuna_tools.calls.accounts import account_of, external_id_of, username_of
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.sealing import SealBroken, unseal
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Call, Presentation, Progress, Result, State
from kizuna_tools.values.cards import Card
from kizuna_tools.values.history import Reason
from kizuna_tools.values.previews import Preview
from kizuna_tools.values.problems import Refusal, problem

_CONTENT = {Reason.SKIPPED: content.SKIPPED, Reason.CANCELLED: content.CANCELLED}


def new_record(plan: Plan, request: Any, user: Any) -> ToolCall:
    """An unsaved row for a call."""
    return ToolCall(
        tenant=tenants.tenant_of(request),
        site=tenants.site_of(request),
        **asker_columns(user),
        client_id=getattr(getattr(request, "auth", None), "application_id", None) or "",
        key=plan.tool.key,
        urlconf=_stored_urlconf(plan.tool.urlconf),
        title=str(plan.tool.title),
        door=plan.door.value,
        thread_id=plan.thread_id or "",
        call_id=plan.call.id,
        called_as=plan.call.name,
        input=plan.logged_input,
        background=bool(plan.tool.options.background),
    )


def _stored_urlconf(urlconf: Any) -> str | None:
    if urlconf == settings.ROOT_URLCONF:
        return ""
    return urlconf if isinstance(urlconf, str) else None


def asker_columns(user: Any) -> dict[str, Any]:
    return {"user": account_of(user), "username": username_of(user), "external_id": external_id_of(user)}


def find(record_id: Any) -> ToolCall | None:
    """A row with its deadline applied. It is not checked who is asking: see `access.find`."""
    try:
        pk = UUID(str(record_id))
    except ValueError:
        return None
    record = ToolCall.objects.select_related("user").filter(pk=pk).first()
    return record and states.apply_deadline(record)


def current(record_id: Any) -> Result:
    """Where a call stands now, as the person who asked and their model may know it."""
    if (record := find(record_id)) is None:
        raise Refusal(404, "No such call.")
    return result_of(record)


def result_of(record: ToolCall, *, whole: bool = True) -> Result:
    """With `whole`, the body and content are the real ones for as long as the row still has them."""
    state = State(record.state)
    outcome = record.outcome or {}
    body = outcome.get("body")
    if record.reason and record.status:
        body = problem(record.status, record.reason_text)
    shown = Presentation(
        key=record.key,
        title=record.title,
        input=outcome.get("handlerInput", record.input_as_run),
        output=body,
        message=outcome.get("message") or f"{record.reason_text} {outcome.get('note', '')}".strip(),
        confirm=record.confirm,
        preview=record.preview and Preview.from_json(record.preview),
        needs_approver=bool(record.approvers),
        progress=record.progress and Progress(**record.progress),
        version=record.version or None if state in (State.NEEDS_APPROVAL, State.APPROVED) else None,
        offers_always=record.offers_always and state is State.NEEDS_APPROVAL,
        always=record.always,
        withdrawn=record.is_withdrawn,
        cancelled=outcome.get("cancelled") or record.reason_code in (Reason.CANCELLED, Reason.INTERRUPTED),
        cancellable=record.is_cancellable,
    )
    real: dict[str, Any] = {"body": body, "content": outcome.get("content") or _content(record, body)}
    asked = record.input
    with suppress(SealBroken):
        if whole and record.sealed_outcome:
            real = unseal(record.sealed_outcome, purpose=f"outcome:{record.pk}")
        if whole and record.sealed:
            asked = unseal(record.sealed, purpose=f"plan:{record.pk}")["asked"]
    asking = state is State.ACTION_REQUIRED
    return Result(
        call=Call(record.call_id, record.called_as, asked),
        state=state,
        _show=lambda: shown,
        status=record.status,
        **real,
        record_id=str(record.pk),
        markdown=outcome.get("markdown"),
        embed_url=outcome.get("embedUrl"),
        card=Card.from_json(record.card) if asking and record.card else None,
        handler=record.handler if asking and record.handler else None,
        cancelled=outcome.get("cancelled", False),
    )


def content_for(reason: Reason) -> str:
    """What the model reads of a call that ended for this reason."""
    with translation.override(None):
        return _CONTENT.get(reason) or str(reason.label)


def _content(record: ToolCall, body: Any) -> str:
    """For a call whose view gave no outcome."""
    state = State(record.state)
    if not state.is_settled:
        return content.WHILE_OPEN[state]
    if state is State.UNKNOWN:
        return content.UNKNOWN
    if record.status:
        return content.of_body(None, record.status, body)
    return f"Expired. {record.reason}" if state is State.EXPIRED else record.reason
