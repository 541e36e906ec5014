"""Find credentials with which a call that has waited still runs as the person who asked."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.core import validators
from django.db import transaction
from django.db.models import Q
from django.http.request import HttpHeaders
from rest_framework import fields, serializers
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.request import Request

from kizuna_tools.calls import store
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import CannotRun, Plan
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import forgiving, probe
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.models import HistoryEntry, ToolCall, identity_of
from kizuna_tools.targets.app import validated_input
from kizuna_tools.types import HistoryEvent, Preview, Reason, Refusal, State, message_in

logger = logging.getLogger("kizuna_tools")


def first_working(plan: Plan, record: ToolCall, callers: Iterable[Caller]) -> Plan | None:
    """The plan with the first of these callers' credentials that work. Its host and prefix never change."""
    for caller in callers:
        candidate = replace(plan, caller=plan.caller.with_credentials_of(caller))
        if _runs_as_asker(candidate, record):
            return candidate
    return None


def renewed(plan: Plan, record: ToolCall) -> Plan | None:
    """The plan with the headers that `RENEW_CREDENTIALS` gives, if they are the asker's."""
    if (renew := conf.RENEW_CREDENTIALS) is None or not _is_active(record):
        return None
    try:
        headers = HttpHeaders.to_wsgi_names(renew(record) or {})
    except Exception:
        logger.exception("RENEW_CREDENTIALS raised for call %s, which goes on waiting.", record.pk)
        return None
    if not headers:
        return None
    # The server made these headers itself, so no other site can have forged the request.
    caller = plan.caller.with_credentials_of(Caller({}, same_site=True))
    candidate = replace(plan, caller=replace(caller, meta={**caller.meta, **headers}))
    if _runs_as_asker(candidate, record):
        return candidate
    logger.warning("RENEW_CREDENTIALS gave headers that do not sign in the asker of call %s.", record.pk)
    return None


def _is_active(record: ToolCall) -> bool:
    return bool(record.user.is_active if record.user else record.external_id)


def _runs_as_asker(plan: Plan, record: ToolCall) -> bool:
    if not _is_active(record):
        return False
    context = replace(plan.context(), is_check=True)
    try:
        findings = probe(plan.tool.route, plan.arguments.parts, plan.caller, context, permissions=False)
    except Refusal:
        # The address no longer leads to the view. Running the call reports that, and reaches no view.
        return True
    if plan.view_tenant not in (None, findings.tenant) and conf.TENANT:
        return False  # the person has moved, and the view would act on their new tenant
    signed_in = None if findings.user is None else str(findings.user.pk)
    return not findings.refusal and (signed_in == plan.identity or record.is_by(findings.user))


_ON_AN_OBJECT = ("retrieve", "update", "partial_update", "destroy")
_UPDATES = ("update", "partial_update")
_LIMITS = (validators.BaseValidator, validators.RegexValidator)


class BoundToFail(Refusal):
    """The view itself would turn the call away, with this reply."""

    def __init__(self, reply: RawResponse) -> None:
        detail = message_in(reply.body) if reply.status >= 400 else ""
        super().__init__(400, detail or "The view would refuse this call.")
        self.reply = reply


@dataclass(frozen=True)
class Checked:
    plan: Plan
    user: Any
    preview: Preview


def check(plan: Plan) -> Checked:
    """The view's authentication, permissions, look-up and validation, without its handler or throttles."""
    context = replace(plan.context(), is_check=True)
    route, parts = plan.tool.route, plan.arguments.parts
    findings = probe(route, parts, plan.caller, context, inspect=partial(_inspect, plan))
    if refusal := findings.refusal:
        # Middleware that answers in the view's place, say with a redirect to sign in, has refused it too.
        raise BoundToFail(refusal if refusal.status >= 400 else replace(refusal, status=403))
    identity = None if findings.user is None else str(findings.user.pk)
    plan = replace(plan, identity=identity, view_tenant=findings.tenant)
    return Checked(plan, findings.user, builder.build(plan, findings.seen))


def _inspect(plan: Plan, view: Any, request: Request) -> Any:
    tool = plan.tool
    with forgiving(view):
        instance = _object(tool, view)
        if tool.options.validate_first and not tool.route.is_safe:
            with _undone_if_valid():
                _validate(tool, view, request, instance)
    return builder.observe(plan, view, request)


def _object(tool: Tool, view: Any) -> Any:
    # An overridden PUT may create what it does not find, and an extra action may never look.
    is_certain = tool.is_standard or (tool.route.lookup and tool.route.method != "PUT")
    if tool.standard_action in _ON_AN_OBJECT and is_certain and hasattr(view, "get_object"):
        return view.get_object()
    return None


def _validate(tool: Tool, view: Any, request: Request, instance: Any) -> None:
    is_partial = tool.route.method == "PATCH"
    if tool.target is not None:
        validated_input(view, request)
    elif tool.is_standard:
        if tool.standard_action != "destroy":
            found = [instance] if tool.standard_action in _UPDATES else []
            view.get_serializer(*found, data=request.data, partial=is_partial).is_valid(raise_exception=True)
    elif (declared := tool.request_serializer(view)) is not None:
        declared.partial = is_partial
        if errors := _plain_errors(declared, request.data):
            raise ValidationError(errors)


def _plain_errors(field: Any, value: Any) -> Any:
    """What is wrong with a value however the handler uses its serializer.

    The handler may give it an instance or a context, so only presence and DRF's simple fields are judged.
    """
    if isinstance(field, serializers.ListSerializer) and isinstance(value, list):
        found = [_plain_errors(field.child, item) or {} for item in value]
        return found if any(found) else None
    if isinstance(field, serializers.Serializer) and isinstance(value, Mapping):
        if type(field).to_internal_value is not serializers.Serializer.to_internal_value:
            return None
        writable = (child for child in field.fields.values() if not child.read_only)
        errors = {child.field_name: _plain_errors(child, child.get_value(value)) for child in writable}
        return {name: each for name, each in errors.items() if each}
    try:
        if value is fields.empty:
            with suppress(fields.SkipField):
                if field.required:
                    field.validate_empty_values(value)
        elif type(field).__module__ == fields.__name__ and not hasattr(field, "child"):
            field.validators = [each for each in field.validators if isinstance(each, _LIMITS)]
            field.run_validation(value)
    except ValidationError as error:
        return error.detail
    return None


@contextmanager
def _undone_if_valid() -> Iterator[None]:
    """Validators that write, say with `get_or_create`, must leave nothing behind after a No.

    What they write on refusing input is kept, since it may count a wrong guess.
    """
    refusal = None
    with transaction.atomic():
        try:
            yield
        except APIException as error:
            refusal = error
        else:
            transaction.set_rollback(True)
    if refusal:
        raise refusal


# Keep a waiting call's question true, so that a yes covers what was shown.
#
# A row's `version` is the digest of the asker's card. An approver whose own card differs from that one gets
# both digests as their version, so that their yes also covers what they cannot read.


_AS_ASKED = ""
"""The key in `seen_versions` for everybody who has not looked at the call."""

_UNANSWERED = {
    **dict.fromkeys(("answered_by", "answered_at", "answered_preview")),
    **dict.fromkeys(("answered_through", "note"), ""),
}


def question_columns(preview: Preview) -> dict[str, Any]:
    stored = {**preview.to_json(), "tally": preview.tally} if preview.tally else preview.to_json()
    return {"confirm": preview.question, "preview": stored, "version": preview.digest}


def card_now(record: ToolCall, plan: Plan) -> Preview:
    """The asker's card as it is now. `is_missing` is left set only if the object was there before."""
    card, before = builder.rebuild(plan, record), Preview.from_json(record.preview or {"subject": ""})
    if card.is_missing and before.subject:
        return replace(builder.as_gone(card), subject=before.subject, question=record.confirm)
    # A row from 0.1.0 has no version, so its card is compared by its name and its old values.
    if not record.version and _values_read(before) <= _values_read(card):
        card = replace(card, digests=(*card.digests, ""))
    return replace(card, is_missing=False)


def obstacle(record: ToolCall, plan: Plan, card: Preview) -> CannotRun | None:
    """Why a call whose card has changed cannot run at all, so that asking again would be no use."""
    if card.is_missing:
        return CannotRun(404, Reason.GONE)
    if record.version in card.digests:
        return None
    try:
        check(plan)
    except Refusal as refusal:
        if isinstance(refusal, BoundToFail) and refusal.reply.status == 403:
            return CannotRun(403, Reason.NO_LONGER_ALLOWED)
    return None


def refresh(record: ToolCall, card: Preview) -> None:
    """Store the asker's card as it is now. What anybody's yes covers stays as it was."""
    if record.version in card.digests:
        if record.version:
            return
        columns, history = question_columns(card), []  # a row from 0.1.0 gets its first version
    else:
        columns, history = {**question_columns(card), "seen_versions": _seen_versions(record)}, [_changed()]
    if not store.amend(record, _as_read(record), *history, **columns):
        store.reload(record)


def for_approver(record: ToolCall, card: Preview) -> Preview:
    """An approver's own card, with the version that they answer it with."""
    version = record.version if record.version in card.digests else f"{card.digest}-{record.version}"
    return replace(card, digests=(version,))


def last_seen(record: ToolCall, user: Any) -> str:
    """The version that this person was last shown, or else the one that the call was asked with."""
    seen = _seen_versions(record)
    return seen.get(str(identity_of(user)), seen[_AS_ASKED])


def note_seen(record: ToolCall, user: Any, version: str) -> None:
    """Remember what a person is being shown, for a yes of theirs that names no version."""
    while record.state == State.NEEDS_APPROVAL and version != last_seen(record, user):
        seen = {**_seen_versions(record), str(identity_of(user)): version}
        if store.note_seen(record, _as_read(record), seen):
            return
        store.reload(record)


def covers(version: str, askers: tuple[str, ...], approvers: Preview | None) -> bool:
    """Whether a yes to this version covers the call, given the digests of the asker's card now."""
    own, is_pair, asked = version.partition("-")
    if is_pair and not (approvers and own in approvers.digests):
        return False
    return own in askers or (bool(is_pair) and asked in askers)


def stop_if_changed(record: ToolCall, plan: Plan) -> bool:
    """For a call whose yes came some time ago. True if it had changed, and was asked again or ended."""
    if not (record.gated and record.version):
        return False
    card = card_now(record, plan)
    if record.version in card.digests:
        return False
    if error := obstacle(record, plan, card):
        store.end(record, error.reason, status=error.status)
        return True
    card = builder.after_refused_yes(plan, card)
    columns = {**_UNANSWERED, **question_columns(card), "seen_versions": _seen_versions(record)}
    lasts, sealed = plan.tool.options.expires_in, plan.sealed_for(record)
    store.move(record, State.NEEDS_APPROVAL, _changed(), lasts=lasts, sealed=sealed, **columns)
    return True


def _seen_versions(record: ToolCall) -> dict[str, str]:
    return record.seen_versions or {_AS_ASKED: record.version}


def _as_read(record: ToolCall) -> Q:
    return Q(revision=record.revision, version=record.version, seen_versions=record.seen_versions)


def _values_read(card: Preview) -> set[str | None]:
    return {card.subject, *(line.old for line in card.fields), "", None}


def _changed() -> HistoryEntry:
    return store.entry(HistoryEvent.CHANGED, reason_code=Reason.CHANGED.value)
