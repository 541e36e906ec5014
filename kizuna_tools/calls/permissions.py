"""Who may see a call, and who may answer it. To anyone else its row does not exist."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.models import Q, QuerySet, Value
from django.utils import timezone
from django.utils.functional import SimpleLazyObject, empty
from django.utils.translation import gettext as _

from kizuna_tools.calls import store
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import tool_of
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants
from kizuna_tools.models import (
    ANSWER_PERMISSION,
    APPROVERS_BY_RULE,
    ToolCall,
    account_of,
    external_id_of,
    unindexed,
)
from kizuna_tools.types import Preview, Refusal, Result, State

logger = logging.getLogger("kizuna_tools")

# What one list may spend on `approvers` functions.
MAX_RULE_QUERIES = 100
MAX_BATCHES = 5
BATCH_SIZE = 200

FEW_CALLS = 1000
"""So many are sooner read through and sorted than looked for among the calls of other sites."""


def may_answer(request: Any, record: ToolCall) -> bool:
    """Only a person with an account can, since the row has to say who did."""
    if not record.gated or (account := account_of(request.user)) is None:
        return False
    if record.approvers == APPROVERS_BY_RULE:
        return _rule_accepts(request, record)
    return bool(account.has_perm(record.approvers or ANSWER_PERMISSION))


def answerable(request: Any, rows: QuerySet) -> tuple[Q, ToolCall | None]:
    """Which of other people's calls this person may answer, and the first row that is left undecided."""
    if (account := account_of(request.user)) is None:
        return Q(pk__in=[]), None
    others = Q(state=State.NEEDS_APPROVAL, expires_at__gt=timezone.now()) & ~Q(user=account)
    kinds = set(rows.filter(others).order_by().values_list("approvers", flat=True).distinct())
    held = [kind for kind in kinds - {APPROVERS_BY_RULE} if account.has_perm(kind or ANSWER_PERMISSION)]
    allowed, undecided = Q(approvers__in=held), None
    if APPROVERS_BY_RULE in kinds:
        verdicts = _Verdicts(request)
        undecided = verdicts.decide(rows.filter(others, approvers=APPROVERS_BY_RULE))
        allowed |= Q(approvers=APPROVERS_BY_RULE) & verdicts.rows(True)
    return others & allowed, undecided


def _rule_accepts(request: Any, record: Any) -> bool:
    tool = tool_of(record)
    rule = tool and tool.options.approvers
    try:
        # A rule that is async by mistake gives a coroutine, which would be truthy for everyone.
        allowed = callable(rule) and rule(request, record)
        return bool(allowed) and not hasattr(allowed, "__await__")
    except Exception:
        logger.exception("approvers of %s raised, so it counts as a no.", record.key)
        return False


class _WatchedRecord(SimpleLazyObject):
    """A record that tells whether anything was read of it besides its tool and who asked."""

    def __init__(self, record: ToolCall) -> None:
        super().__init__(lambda: record)
        self.__dict__.update(key=record.key, urlconf=record.urlconf, user=record.user, user_id=record.user_id)

    def was_read_further(self) -> bool:
        return self._wrapped is not empty


class _Verdicts:
    """What the functions say of calls.

    A verdict that looked only at who asked holds for all of that person's calls of the tool.
    """

    def __init__(self, request: Any) -> None:
        self._request = request
        self._of_askers: dict[tuple[str, Any], bool] = {}
        self._of_calls: dict[Any, bool] = {}
        self._queries = 0

    def decide(self, rows: QuerySet) -> ToolCall | None:
        """Go through the rows in order. Returns the first that there was no budget for."""
        rows = rows.select_related("user").defer(None).defer("sealed")
        for batches_left in reversed(range(MAX_BATCHES)):
            batch: list[ToolCall] = list(rows.exclude(self.rows(True, False))[: BATCH_SIZE + 1])
            with self._counting_queries():
                for record in batch[:BATCH_SIZE]:
                    if (record.key, record.user_id) in self._of_askers:
                        continue
                    if self._queries >= MAX_RULE_QUERIES:
                        return record
                    self._ask(record)
            if len(batch) <= BATCH_SIZE:
                break
            if not batches_left:
                return batch[-1]
        return None

    def rows(self, *verdicts: bool) -> Q:
        askers = defaultdict(list)
        for (key, user_id), verdict in self._of_askers.items():
            if verdict in verdicts:
                askers[key].append(user_id)
        chosen = Q(pk__in=[pk for pk, verdict in self._of_calls.items() if verdict in verdicts])
        return Q(chosen, *(Q(key=key, user__in=ids) for key, ids in askers.items()), _connector=Q.OR)

    def _ask(self, record: ToolCall) -> None:
        watched = _WatchedRecord(record)
        verdict = _rule_accepts(self._request, watched)
        if watched.was_read_further() or record.user_id is None:
            self._of_calls[record.pk] = verdict
        else:
            self._of_askers[record.key, record.user_id] = verdict

    @contextmanager
    def _counting_queries(self) -> Iterator[None]:
        def count(execute: Callable[..., Any], *args: Any) -> Any:
            self._queries += 1
            return execute(*args)

        with ExitStack() as wrappers:
            for connection in connections.all():
                wrappers.enter_context(connection.execute_wrapper(count))
            yield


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
class VisibleCalls:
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
    if account and not account.is_active:
        return Rights()
    answered = account is not None and record.answered_by_id == account.pk
    if not _is_within_reach(request, record):
        return Rights(see=answered and (record.tenant is None or conf.TENANT is None))
    if record.is_by(request.user):
        return _askers_rights(record)
    if may_answer(request, record):
        unanswered = record.state == State.NEEDS_APPROVAL
        return Rights(see=True, approve=unanswered, decline=unanswered)
    return Rights(see=answered)


def within_reach(request: Any) -> Q:
    """The calls that exist for this request, whatever the person's permissions.

    With `TENANT` they are its tenant's. Without it they are those of its site, and those that the person
    asked or answered.
    """
    own = asked_by(request.user) | answered_by(request.user)
    if tenants.tenant_of(request) is not None:
        return tenants.visible_to(request, own)
    unplaced = Q(site__isnull=True) if tenants.is_superuser(request) else Q()
    return Q(site__in=(tenants.site_of(request), tenants.ANY_SITE)) | own | unplaced


def reachable(request: Any, among: QuerySet) -> QuerySet:
    """Narrow a list of everybody's calls to those that are `within_reach`."""
    rows = among.filter(reach := within_reach(request))
    # SQLite keeps no statistics, so it would take the site's index even for a site that has every call.
    if connections[rows.db].vendor == "sqlite" and rows.order_by()[FEW_CALLS:].exists():
        return among.filter(unindexed(reach))
    return rows


def _is_within_reach(request: Any, record: ToolCall) -> bool:
    """`within_reach` for a row that has been read."""
    is_own = record.is_by(request.user)
    if (tenant := tenants.tenant_of(request)) is not None:
        stored, is_here = record.tenant, record.tenant == tenant
    else:
        stored, is_here = record.site, is_own or record.site in (tenants.site_of(request), tenants.ANY_SITE)
    return is_here or (stored is None and (is_own or tenants.is_superuser(request)))


def find(request: Any, record_id: Any) -> ToolCall:
    record = store.find(record_id)
    if record is None or not rights(request, record).see:
        raise Refusal(404, _("No such call."))
    return record


def asked_by(user: Any) -> Q:
    if account := account_of(user):
        return Q(user=account)
    return Q(external_id=external_id) if (external_id := external_id_of(user)) else Q(pk__in=[])


def answered_by(user: Any) -> Q:
    return Q(answered_by=account) if (account := account_of(user)) else Q(pk__in=[])


def visible(request: Any, among: QuerySet) -> VisibleCalls:
    """The person's own calls, those that they answered, and those that they may answer, in the same order."""
    rows = among.none() if _is_deactivated(request) else among.filter(unindexed(within_reach(request)))
    others, undecided = answerable(request, rows)
    return VisibleCalls(rows, (asked_by(request.user), answered_by(request.user), others), undecided)


def always_allowed(request: Any, thread_id: str | None = None) -> QuerySet:
    """The calls on which this person said "always", and has not revoked it."""
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    rows = ToolCall.objects.filter(tenants.own_rows(request), asked_by(request.user), always=Value(True))
    if _is_deactivated(request):
        return rows.none()
    return rows if thread_id is None else rows.filter(thread_id=thread_id)


def result_for(
    request: Any, record: ToolCall, result: Result | None = None, *, preview: Preview | None = None
) -> Result:
    """A row's result as this person may know it, without a query.

    Anyone but the asker sees the request, and not what came back. The stored card holds what the asker
    could read, so they get `preview`, or else a card made from the input alone.
    """
    if record.is_by(request.user):
        return result or store.result_of(record, whole=False)
    result = store.result_of(record, whole=False)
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
        preview = preview or builder.from_input(record)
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


def _is_deactivated(request: Any) -> bool:
    account = account_of(request.user)
    return account is not None and not account.is_active


# As RFC 6749 and RFC 9068 name them, and as some issuers do.
_NAMES = ("scope", "scp", "scopes")


def require_write_scope(request: Any) -> None:
    if not may_write(request):
        raise Refusal(403, missing_scope_message())


def may_write(request: Any) -> bool:
    """A project that sets `PERMISSION_CLASSES` has its own rule in place of this one."""
    return conf.PERMISSION_CLASSES is not None or has_write_scope(request)


def has_write_scope(request: Any) -> bool:
    scopes = _scopes_of(getattr(request, "auth", None))
    return scopes is None or _write_scope() in scopes


def missing_scope_message() -> str:
    return _("This needs a token with the “%(scope)s” scope.") % {"scope": _write_scope()}


def _write_scope() -> str:
    return str(getattr(settings, "OAUTH2_PROVIDER", {}).get("WRITE_SCOPE", "write"))


def _scopes_of(token: Any) -> list[str] | None:
    """None for a credential that has no scopes, whether as attributes or as claims."""
    for name in _NAMES:
        scopes = token.get(name) if hasattr(token, "get") else getattr(token, name, None)
        if isinstance(scopes, str):
            return scopes.split()
        if isinstance(scopes, list | tuple | set | frozenset | dict):
            return [str(scope) for scope in scopes]
    return None
