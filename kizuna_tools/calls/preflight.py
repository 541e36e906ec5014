"""Check a call without running it: before it waits or is queued, and again before it runs.

The first check spares people a question about a call that the view would refuse. The second makes sure that
the call still runs as the person who asked, and that its card is still true.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from django.core import validators
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import Q
from django.http import Http404
from django.http.request import HttpHeaders
from rest_framework import fields, serializers
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.request import Request

from kizuna_tools.calls import repeats, store
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.previews.inspection import object_of, observe, observe_again
from kizuna_tools.calls.running import CannotRun, Plan, Requester
from kizuna_tools.catalog import routes
from kizuna_tools.catalog.schemas import inspection as schema_inspection
from kizuna_tools.catalog.schemas.cache import quietly
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.probe import ProbeResult, forgiving, probe
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.models import HistoryEntry, ToolCall, identity_of
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.types import EntryPoint, HistoryEvent, Preview, Reason, Refusal, State, message_in

logger = logging.getLogger("kizuna_tools")


_ON_AN_OBJECT = ("retrieve", "update", "partial_update", "destroy")
_UPDATES = ("update", "partial_update")
_LIMITS = (validators.BaseValidator, validators.RegexValidator)
_MAY_REPEAT = "Correct the input. Send the same input again only if the view itself fills in what is refused."


_AS_ASKED = ""
"""The key in `seen_versions` for everybody who has not looked at the call."""


_UNANSWERED = {
    **dict.fromkeys(("answered_by", "answered_at", "answered_preview")),
    **dict.fromkeys(("answered_through", "note"), ""),
}


class BoundToFail(Refusal):
    """The view itself would turn the call away, with this reply."""

    def __init__(self, reply: RawResponse) -> None:
        detail = message_in(reply.body) if reply.status >= 400 else ""
        super().__init__(400, detail or "The view would refuse this call.")
        self.reply = reply


# Before a call waits


def check(plan: Plan, *, is_new: bool = True) -> Plan:
    """Run the view's authentication, permissions, look-up and validation, but not its handler or throttles.

    Returns the plan with its card and the user whom the view authenticated. Raises `Refusal`.
    An overridden handler may change the input before it validates it, so a new call that only its serializer
    refuses passes at the second try.
    """
    doubted: list[Request] = []
    checked = _probe(plan, inspect=partial(_inspect, plan, doubted))
    if refusal := checked.refusal:
        if doubted and is_new:
            if repeats.is_second_try(plan, doubted[0].user):
                return check(replace(plan, is_second_try=True))
            refusal = replace(refusal, notes={"hint": _MAY_REPEAT})
        # Middleware that answers in the view's place, say with a redirect to sign in, has refused it too.
        raise BoundToFail(refusal if refusal.status >= 400 else replace(refusal, status=403))
    identity = None if checked.user is None else str(checked.user.pk)
    plan = replace(plan, identity=identity, view_tenant=checked.tenant, view_user=checked.user)
    return replace(plan, preview=builder.build(plan, checked.seen))


def _probe(plan: Plan, **options: Any) -> ProbeResult:
    context = replace(plan.context(), is_check=True)
    return probe(plan.tool.route, plan.arguments.parts, plan.caller, context, **options)


def _inspect(plan: Plan, doubted: list[Request], view: Any, request: Request) -> Any:
    """Look up the call's object and validate its input, then return what the card needs of the view.

    The request is added to `doubted` if it is refused for something that the handler might put right.
    """
    tool, as_found = plan.tool, None
    with forgiving(view):
        instance = _object(tool, view)
        as_found = copy(instance)  # A validator may change it.
        if tool.options.validate_first and not tool.route.is_safe:
            with _undone_if_valid():
                _validate(tool, view, request, instance)
            if _may_validate_for_handler(plan, view):
                try:
                    _validate_for_handler(tool, view, request, instance)
                except (APIException, Http404, PermissionDenied):
                    doubted.append(request)
                    raise
    return observe(plan, view, request, object_of(plan, view, as_found))


def _may_validate_for_handler(plan: Plan, view: Any) -> bool:
    """Say whether a person may be asked about a call whose overridden handler uses the view's serializer."""
    tool = plan.tool
    if plan.is_second_try or tool.options.needs_approval is False or not routes.overrides_write(tool.route):
        return False
    with quietly():
        is_declared, declared = schema_inspection.declared_request(tool.route, view)
    return not is_declared or type(declared) is view.get_serializer_class()


def _validate_for_handler(tool: Tool, view: Any, request: Request, instance: Any) -> None:
    if instance is None and tool.standard_action in _UPDATES:
        with suppress(Http404):
            instance = view.get_object()
    with _undone_if_valid():
        tool.view_serializer(view, instance, request.data).is_valid(raise_exception=True)


def _object(tool: Tool, view: Any) -> Any:
    # An overridden PUT may create what it does not find, and an extra action may never look.
    is_certain = tool.is_standard or (tool.route.lookup and tool.route.method != "PUT")
    if tool.standard_action in _ON_AN_OBJECT and is_certain and hasattr(view, "get_object"):
        return view.get_object()
    return None


def _validate(tool: Tool, view: Any, request: Request, instance: Any) -> None:
    if tool.target is not None:
        validated_input(view, request)
    elif tool.is_standard:
        if tool.standard_action != "destroy":
            instance = instance if tool.standard_action in _UPDATES else None
            tool.view_serializer(view, instance, request.data).is_valid(raise_exception=True)
    elif (declared := tool.declared_serializer(view)) is not None:
        errors = _plain_errors(declared, request.data)
        if errors:
            raise ValidationError(errors)


def _plain_errors(field: Any, value: Any) -> Any:
    """Return what is wrong with a value, however the handler uses its serializer.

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
    """Roll back what validators write, say with `get_or_create`, so that a no leaves nothing behind.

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


# Before a call that has waited runs


def recheck(plan: Plan, record: ToolCall, by: Requester | None) -> Plan | None:
    """Return the plan with credentials that still sign in the person who asked: its own, or those of `by`.

    If the call needs a yes, the plan comes with the card as it is now. Its host and prefix never change.
    """
    for caller in _callers(plan, record, by):
        if found := _as_asker(replace(plan, caller=plan.caller.with_credentials_of(caller)), record):
            return found
    return None


def _callers(plan: Plan, record: ToolCall, by: Requester | None) -> list[Caller]:
    """Return the credentials to try, in order. Only the asker's own will do."""
    if by is None or not record.is_by(by.request.user):
        return [plan.caller]
    # A session on these pages says nothing against the credentials that the call was made with.
    on_a_page = by.entry_point in (EntryPoint.ADMIN, EntryPoint.PAGE)
    return [plan.caller, by.caller] if on_a_page else [by.caller, plan.caller]


def renew(plan: Plan, record: ToolCall) -> Plan | None:
    """Do as `recheck` does, with the headers that the `RENEW_CREDENTIALS` function gives."""
    if conf.RENEW_CREDENTIALS is None or not _is_active(record):
        return None
    try:
        headers = HttpHeaders.to_wsgi_names(conf.RENEW_CREDENTIALS(record) or {})
    except Exception:
        logger.exception("RENEW_CREDENTIALS raised for call %s, which goes on waiting.", record.pk)
        return None
    if not headers:
        return None
    # The server made these headers itself, so no other site can have forged the request.
    caller = plan.caller.with_credentials_of(Caller({}, same_site=True))
    found = _as_asker(replace(plan, caller=replace(caller, meta={**caller.meta, **headers})), record)
    if found is None:
        logger.warning("RENEW_CREDENTIALS gave headers that do not sign in the asker of call %s.", record.pk)
    return found


def _is_active(record: ToolCall) -> bool:
    return bool(record.user.is_active if record.user else record.external_id)


def _as_asker(plan: Plan, record: ToolCall) -> Plan | None:
    """Check the sign-in and inspect the view for the card, in one request. None if it is not the asker's."""
    if not _is_active(record):
        return None
    needs_card = bool(record.gated and record.version) and record.state != State.ACTION_REQUIRED
    inspection = None
    # If the address no longer leads to the view, running the call reports that, and reaches no view.
    with suppress(Refusal):
        checked = _probe(plan, inspect=partial(_observe, plan) if needs_card else None, permissions=False)
        if not _is_asker(checked, plan, record):
            return None
        inspection = checked.seen
    return replace(plan, preview=_card_now(plan, record, inspection)) if needs_card else plan


def _observe(plan: Plan, view: Any, request: Request) -> Any:
    # An error here would be taken for a sign-in that has lapsed.
    with suppress(APIException, Http404, PermissionDenied):
        return observe_again(plan, view, request)
    return None


def _is_asker(checked: ProbeResult, plan: Plan, record: ToolCall) -> bool:
    if conf.TENANT and plan.view_tenant not in (None, checked.tenant):
        return False  # the person has moved, and the view would act on their new tenant
    signed_in = None if checked.user is None else str(checked.user.pk)
    return not checked.refusal and (signed_in == plan.identity or record.is_by(checked.user))


def _card_now(plan: Plan, record: ToolCall, inspection: Any) -> Preview:
    """Build the asker's card again. `is_missing` stays set only if the object was there before."""
    card = builder.rebuild(plan, record, inspection)
    subject = (record.preview or {}).get("subject")
    if card.is_missing and subject:
        return replace(builder.as_gone(card), subject=subject, question=record.confirm)
    return replace(card, is_missing=False)


def obstacle(record: ToolCall, plan: Plan, card: Preview) -> CannotRun | None:
    """Return why a call whose card has changed cannot run at all, so that asking again is no use."""
    if card.is_missing:
        return CannotRun(404, Reason.GONE)
    if record.version in card.digests:
        return None
    try:
        check(plan, is_new=False)
    except Refusal as refusal:
        if isinstance(refusal, BoundToFail) and refusal.reply.status == 403:
            return CannotRun(403, Reason.NO_LONGER_ALLOWED)
    return None


def stop_if_changed(record: ToolCall, plan: Plan) -> bool:
    """Ask again about an approved call whose card has changed, or end it. Returns whether it did."""
    card = plan.preview
    if card is None or record.version in card.digests:
        return False
    if error := obstacle(record, plan, card):
        store.end(record, error.reason, status=error.status)
        return True
    card = builder.after_refused_yes(plan, card)
    columns = {**_UNANSWERED, **question_columns(card), "seen_versions": _seen_versions(record)}
    lasts, sealed = plan.tool.options.expires_in, plan.sealed_for(record)
    store.move(record, State.NEEDS_APPROVAL, changed(), lasts=lasts, sealed=sealed, **columns)
    return True


# Versions
#
# A row's `version` is the digest of the asker's card. An approver whose own card differs from that one gets
# both digests as their version, so that their yes also covers what they cannot read.


def question_columns(preview: Preview) -> dict[str, Any]:
    """Return the columns that store a card and its version. No yes to an earlier card counts for it."""
    stored = {**preview.to_json(), "tally": preview.tally} if preview.tally else preview.to_json()
    return {"confirm": preview.question, "preview": stored, "version": preview.digest, "approvals": None}


def refresh(record: ToolCall, card: Preview) -> None:
    """Store the asker's card as it is now. What anybody's yes covers stays as it was."""
    if record.version not in card.digests:
        columns, history = {**question_columns(card), "seen_versions": _seen_versions(record)}, [changed()]
    elif card.tally and card.tally != record.preview.get("tally"):
        columns, history = {"preview": {**record.preview, "tally": card.tally}}, []
    else:
        return
    if not store.amend(record, _as_read(record), *history, **columns):
        store.reload(record)


def for_approver(record: ToolCall, card: Preview) -> Preview:
    """Give an approver's own card the version that they answer it with."""
    version = record.version if record.version in card.digests else f"{card.digest}-{record.version}"
    return replace(card, digests=(version,))


def last_seen(record: ToolCall, user: Any) -> str:
    """Return the version that this person was last shown, or else the one that was asked."""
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


def _seen_versions(record: ToolCall) -> dict[str, str]:
    return record.seen_versions or {_AS_ASKED: record.version}


def _as_read(record: ToolCall) -> Q:
    """Match the row only if nobody has changed its state or its versions since it was read."""
    return Q(revision=record.revision, version=record.version, seen_versions=record.seen_versions)


def changed() -> HistoryEntry:
    return store.new_entry(HistoryEvent.CHANGED, reason_code=Reason.CHANGED.value)
