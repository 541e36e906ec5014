"""Who may see a call, and who may answer it. To anyone else its row does not exist."""

from dataclasses import dataclass, replace
from typing import Any

from django.db.models import Q, QuerySet, Value
from django.utils.translation import gettext as _

from kizuna_tools import tenants
from kizuna_tools.calls import approvers, previews, records
from kizuna_tools.calls.accounts import account_of, external_id_of
from kizuna_tools.models import ToolCall, unindexed
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.previews import Preview
from kizuna_tools.values.problems import Refusal


@dataclass(frozen=True)
class Rights:
    """What one person may do with one call, in the state that it is in."""

    see: bool = False
    approve: bool = False
    """For the asker of an `approved` call: run it."""
    decline: bool = False
    withdraws: bool = False
    """Whether their no takes the question back, where it would otherwise answer it."""
    edit: bool = False
    always: bool = False
    revoke: bool = False
    cancel: bool = False


@dataclass(frozen=True)
class Selection:
    """The calls that a person may see, as far as one request may spend on `approvers` functions."""

    among: QuerySet
    grounds: tuple[Q, ...]
    """Each way in which a call can be theirs to see. Alone, each has an index."""
    undecided: ToolCall | None = None
    """The first call whose function was not asked. From it on, `rows` may lack some."""

    @property
    def condition(self) -> Q:
        return Q(*self.grounds, _connector=Q.OR)

    @property
    def rows(self) -> QuerySet:
        """To narrow further, by something with a better index than all that the person ever asked."""
        return self.among.filter(unindexed(self.condition))


def rights(request: Any, record: ToolCall) -> Rights:
    account = account_of(request.user)
    if (account and not account.is_active) or not _is_within_reach(request, record):
        return Rights()
    if record.is_by(request.user):
        return _askers_rights(record)
    if approvers.may_answer(request, record):
        unanswered = record.state == State.NEEDS_APPROVAL
        return Rights(see=True, approve=unanswered, decline=unanswered)
    return Rights(see=account is not None and record.answered_by_id == account.pk)


def within_reach(request: Any) -> Q:
    """The calls that exist for this request, whatever the person's permissions.

    With `TENANT` they are its tenant's. Without it they are the person's own and those of its site.
    """
    own = asked_by(request.user)
    if tenants.tenant_of(request) is not None:
        return tenants.visible_to(request, own)
    unplaced = Q(site__isnull=True) if tenants.is_superuser(request) else Q()
    return Q(site__in=(tenants.site_of(request), tenants.ANY_SITE)) | own | unplaced


def _is_within_reach(request: Any, record: ToolCall) -> bool:
    """`within_reach` for a row that has been read."""
    is_own = record.is_by(request.user)
    if (tenant := tenants.tenant_of(request)) is not None:
        stored, is_here = record.tenant, record.tenant == tenant
    else:
        stored, is_here = record.site, is_own or record.site in (tenants.site_of(request), tenants.ANY_SITE)
    return is_here or (stored is None and (is_own or tenants.is_superuser(request)))


def find(request: Any, record_id: Any) -> ToolCall:
    record = records.find(record_id)
    if record is None or not rights(request, record).see:
        raise Refusal(404, _("No such call."))
    return record


def asked_by(user: Any) -> Q:
    if account := account_of(user):
        return Q(user=account)
    return Q(external_id=external_id) if (external_id := external_id_of(user)) else Q(pk__in=[])


def visible(request: Any, among: QuerySet) -> Selection:
    """The person's own calls, those that they answered, and those that they may answer, in the same order."""
    rows = _reachable(request, among)
    others, undecided = approvers.answerable(request, rows)
    answered = [Q(answered_by=account)] if (account := account_of(request.user)) else []
    return Selection(rows, (asked_by(request.user), *answered, others), undecided)


def always_allowed(request: Any, thread_id: str | None = None) -> QuerySet:
    """The calls on which this person said "always", and has not revoked it."""
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    rows = _reachable(request).filter(asked_by(request.user), always=Value(True))
    return rows if thread_id is None else rows.filter(thread_id=thread_id)


def result_for(
    request: Any, record: ToolCall, result: Result | None = None, *, preview: Preview | None = None
) -> Result:
    """A row's result as this person may know it, without a query.

    Anyone but the asker sees the request, and not what came back. The stored card holds what the asker
    could read, so they get `preview`, or else a card made from the input alone.
    """
    if record.is_by(request.user):
        return result or records.result_of(record, whole=False)
    result = records.result_of(record, whole=False)
    shown = replace(
        result.shown,
        input=record.input_as_run,
        output=None,
        message=record.reason_text,
        progress=None,
        offers_always=False,
        always=False,
        cancellable=False,
    )
    if preview and shown.version:
        shown = replace(shown, version=preview.digest)
    if record.preview is not None:
        preview = preview or previews.from_input(record)
        shown = replace(shown, confirm=preview.question, preview=preview)
    body = result.body if record.reason else None
    return Result(result.call, result.state, lambda: shown, result.status, body, record_id=result.record_id)


def _askers_rights(record: ToolCall) -> Rights:
    unanswered = record.state == State.NEEDS_APPROVAL
    alone = unanswered and not record.approvers
    return Rights(
        see=True,
        approve=alone or (record.waiting and not unanswered),
        decline=record.waiting,
        withdraws=record.state == State.APPROVED or (unanswered and not alone),
        edit=alone,
        always=alone and record.offers_always,
        revoke=record.always,
        cancel=record.is_cancellable,
    )


def _reachable(request: Any, among: QuerySet | None = None) -> QuerySet:
    rows = ToolCall.objects.all() if among is None else among
    account = account_of(request.user)
    return rows.none() if account and not account.is_active else rows.filter(within_reach(request))
