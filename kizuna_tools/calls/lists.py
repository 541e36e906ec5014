"""Which calls a person's lists show: in the Tools API, on the approval pages and in admin.

`permissions.py` has the rules for one call. These are the same rules as queries, whose cost does not grow
with the table.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django.db import connections
from django.db.models import Case, Count, Exists, Min, OuterRef, Q, QuerySet, Subquery, Value, When
from django.utils import timezone
from django.utils.functional import SimpleLazyObject, empty

from kizuna_tools.calls.fields import dump_json
from kizuna_tools.calls.permissions import approvers_function_accepts, asked_by, counted_yeses, is_deactivated
from kizuna_tools.dispatch import tenants
from kizuna_tools.models import (
    ANSWER_PERMISSION,
    APPROVERS_BY_RULE,
    Approval,
    HistoryEntry,
    ToolCall,
    account_of,
    identity_of,
    unindexed,
)
from kizuna_tools.runtime import wrapping_queries
from kizuna_tools.types import WAITING_STATES, HistoryEvent, State

# What one list may spend on `approvers` functions: so many queries, and so many chunks of calls.
MAX_RULE_QUERIES = 100
MAX_RULE_CHUNKS = 5
CHUNK_SIZE = 200

FEW_CALLS = 1000
"""Up to this many calls are quicker to sort than to look for among the calls of other sites."""

COUNTED_AHEAD = 250

MAX_BATCHES_FOLDED = 200
"""The largest so many are each one entry of a list. SQLite takes no condition of more than 1,000 parts."""
_ALIKE = ("batch_id", "state", "approvers")

_ANSWERS = (HistoryEvent.APPROVED, HistoryEvent.DECLINED, HistoryEvent.ANSWERED, HistoryEvent.SKIPPED)
_DELETED_ACCOUNTS_ANSWER = Q(event__in=_ANSWERS, user=None)


@dataclass(frozen=True)
class VisibleCalls:
    """The calls that a person may see, as far as one request may spend on `approvers` functions."""

    among: QuerySet
    grounds: tuple[Q, ...]
    """The conditions under which a call is theirs to see. An index serves each one alone."""
    undecided: ToolCall | None = None
    """The first call whose function was not asked. From it on, `rows` may lack some."""

    @property
    def condition(self) -> Q:
        return Q(*self.grounds, _connector=Q.OR)

    @property
    def rows(self) -> QuerySet:
        """All of them, for the caller to narrow by something that has a better index than the person has."""
        return self.among.filter(unindexed(self.condition))


def visible(request: Any, among: QuerySet) -> VisibleCalls:
    """Select the person's own calls, those that they answered, and those that they may answer."""
    rows = among.none() if is_deactivated(request) else among.filter(unindexed(_within_reach(request)))
    others, undecided = _answerable(request, rows)
    return VisibleCalls(rows, (*_own(request.user), others), undecided)


def reachable(request: Any, among: QuerySet) -> QuerySet:
    """Narrow a list of everybody's calls to those that are of this request's site or tenant."""
    rows = among.filter(reach := _within_reach(request))
    # SQLite keeps no statistics, so it would take the site's index even for a site that has every call.
    if connections[rows.db].vendor == "sqlite" and rows.order_by()[FEW_CALLS:].exists():
        return among.filter(unindexed(reach))
    return rows


def _within_reach(request: Any) -> Q:
    """The calls that exist for this request, whatever the person's permissions.

    With `TENANT` they are its tenant's. Without it they are those of its site, and those that the person
    asked or answered.
    """
    own = asked_by(request.user) | _answered_by(request.user)
    if tenants.tenant_of(request) is not None:
        return tenants.visible_to(request, own)
    unplaced = Q(site__isnull=True) if tenants.is_superuser(request) else Q()
    return Q(site__in=(tenants.site_of(request), tenants.ANY_SITE)) | own | unplaced


def _own(user: Any) -> tuple[Q, ...]:
    """Return what selects the calls that a person asked for, answered, or approved as one of several."""
    return asked_by(user), _answered_by(user), Q(pk__in=counted_yeses(user).values("call"))


def _answered_by(user: Any) -> Q:
    return Q(answered_by=account) if (account := account_of(user)) else Q(pk__in=[])


def answered_by_deleted(username: str) -> Q:
    """Select the calls that a deleted account answered. Their history has its name, unless it was erased."""
    calls = HistoryEntry.objects.filter(_DELETED_ACCOUNTS_ANSWER, username=username).values("call")
    # A condition that cannot hold would still keep the database from the index of one that it is joined to.
    return Q(pk__in=calls if calls.exists() else [])


def with_deleted_answerer(rows: QuerySet) -> QuerySet:
    """Annotate each call with `deleted_answerer`, the username that a deleted account answered it under."""
    entries = HistoryEntry.objects.filter(unindexed(_DELETED_ACCOUNTS_ANSWER), call=OuterRef("pk"))
    is_deleted = Q(answered_by=None, answered_at__isnull=False)
    name = Subquery(entries.values("username")[:1])
    named: QuerySet = rows.annotate(deleted_answerer=Case(When(is_deleted, then=name)))
    return named


def rows_to_reach(page: Any, per_page: int) -> int:
    """Say how many rows it takes to show the page that a query names, and to link to the next few."""
    number = int(page) if str(page).isdecimal() and len(str(page)) < 10 else 1
    return max(number - 1, 0) * per_page + max(COUNTED_AHEAD, per_page)


# The queue of approvals


def approvals_of(request: Any) -> VisibleCalls:
    """Select the gated calls that this person may see. They are worked out once for a request."""
    if "_kizuna_approvals" not in vars(request):
        rows = Approval.objects.filter(gated=True).order_by("expires_at", "pk")
        request._kizuna_approvals = visible(request, rows)
    selection: VisibleCalls = request._kizuna_approvals
    return selection


def waiting() -> Q:
    return Q(state__in=WAITING_STATES, expires_at__gt=timezone.now())


def recent(request: Any, count: int) -> Q:
    """Select whatever waits, and the last `count` approvals that this person asked for and answered.

    A batch counts as one.
    """
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    rows = ToolCall.objects.filter(unindexed(_within_reach(request)), gated=Value(True))
    earlier = ToolCall.objects.filter(batch_id=OuterRef("batch_id"), batch_row__lt=OuterRef("batch_row"))
    last: list[tuple[Any, Any]] = []
    for own in _own(request.user):
        firsts = rows.filter(own, ~Exists(earlier.filter(unindexed(own))))
        last += firsts.order_by("-created_at", "-pk").values_list("pk", "batch_id")[:count]
    alone = Q(pk__in=[pk for pk, batch_id in last if not batch_id])
    return waiting() | alone | Q(batch_id__in=[batch_id for _pk, batch_id in last if batch_id])


def one_for_each_batch(rows: QuerySet) -> QuerySet:
    """Keep only the first of the calls of a batch that are in one state and wait for the same people."""
    groups = rows.filter(unindexed(Q(batch_id__isnull=False))).values(*_ALIKE)
    groups = groups.annotate(size=Count("pk"), first=Min("batch_row")).filter(size__gt=1).order_by("-size")
    for group in groups[:MAX_BATCHES_FOLDED]:
        rows = rows.exclude(batch_row__gt=group["first"], **{name: group[name] for name in _ALIKE})
    return rows


def note_members(firsts: Iterable[ToolCall], rows: QuerySet) -> None:
    """Set `members` on calls from `one_for_each_batch(rows)`: the ids of the calls that each stands for."""
    firsts, members = list(firsts), defaultdict(list)
    batches = rows.filter(batch_id__in={record.batch_id for record in firsts}).order_by("batch_row")
    for pk, *alike in batches.values_list("pk", *_ALIKE):
        members[tuple(alike)].append(str(pk))
    for record in firsts:
        alike_ids = members[tuple(getattr(record, name) for name in _ALIKE)]
        is_first = alike_ids[:1] == [str(record.pk)]
        vars(record)["members"] = alike_ids if is_first else [str(record.pk)]


def is_one_of_many(record: ToolCall) -> bool:
    return bool(record.batch_id) and ToolCall.objects.filter(batch_id=record.batch_id)[1:].exists()


def most_urgent_first(request: Any, rows: QuerySet) -> QuerySet:
    """Put first what waits for this person, then what waits for another, each by when it expires."""
    waits = Q(waiting=True, expires_at__gt=timezone.now())
    section = Case(When(waits & _is_their_turn(request), then=0), When(waits, then=1), default=2)
    return rows.order_by(section, Case(When(waits, then="expires_at")), "-created_at", "-pk")


def count_for_viewer(request: Any) -> int:
    """Count the calls that wait for this person's answer."""
    return _for_viewer(request).count()


def next_for_viewer(request: Any, current: ToolCall) -> ToolCall | None:
    """Return the next call that waits for this person outside this batch, going round at the end."""
    same = Q(batch_id=current.batch_id) if current.batch_id else Q(pk=current.pk)
    others = _for_viewer(request).exclude(same).only("pk", "batch_id")
    if not current.waiting:
        return others.first()
    is_later = Q(expires_at__gt=current.expires_at) | Q(expires_at=current.expires_at, pk__gt=current.pk)
    return others.filter(is_later).first() or others.first()


def _for_viewer(request: Any) -> QuerySet[ToolCall]:
    return approvals_of(request).rows.filter(waiting(), _is_their_turn(request))


def _is_their_turn(request: Any) -> Q:
    own = asked_by(request.user)
    counted = Q(approvals__contains=f'"id": {dump_json(identity_of(request.user))}')
    to_answer = Q(state=State.NEEDS_APPROVAL) & (Q(approvers="") | ~own) & ~counted
    return to_answer | (Q(state=State.APPROVED, queue=None) & own)


# Other people's calls that a person may answer


def _answerable(request: Any, rows: QuerySet) -> tuple[Q, ToolCall | None]:
    """Select other people's calls that this person may answer. Also return the first undecided one."""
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


class _Verdicts:
    """What `approvers` functions say of the calls that wait.

    A verdict that looked only at who asked holds for all of that person's calls of the tool. So however many
    calls one person leaves waiting, they do not use up the budget and keep everybody else's off the list.
    """

    def __init__(self, request: Any) -> None:
        self._request = request
        self._of_askers: dict[tuple[str, Any], bool] = {}
        self._of_calls: dict[Any, bool] = {}
        self._queries = 0

    def decide(self, rows: QuerySet) -> ToolCall | None:
        """Ask about the rows in order. Return the first one that there was no budget for."""
        rows = rows.select_related("user").defer(None).defer("sealed")
        for chunks_left in reversed(range(MAX_RULE_CHUNKS)):
            chunk: list[ToolCall] = list(rows.exclude(self.rows(True, False))[: CHUNK_SIZE + 1])
            with wrapping_queries(self._count):
                for record in chunk[:CHUNK_SIZE]:
                    if (record.key, record.user_id) in self._of_askers:
                        continue
                    if self._queries >= MAX_RULE_QUERIES:
                        return record
                    self._ask(record)
            if len(chunk) <= CHUNK_SIZE:
                break
            if not chunks_left:
                return chunk[-1]
        return None

    def rows(self, *verdicts: bool) -> Q:
        """Select the calls that got any of these verdicts."""
        askers = defaultdict(list)
        for (key, user_id), verdict in self._of_askers.items():
            if verdict in verdicts:
                askers[key].append(user_id)
        chosen = Q(pk__in=[pk for pk, verdict in self._of_calls.items() if verdict in verdicts])
        return Q(chosen, *(Q(key=key, user__in=ids) for key, ids in askers.items()), _connector=Q.OR)

    def _ask(self, record: ToolCall) -> None:
        watched = _WatchedRecord(record)
        verdict = approvers_function_accepts(self._request, watched)
        if watched.was_read_further() or record.user_id is None:
            self._of_calls[record.pk] = verdict
        else:
            self._of_askers[record.key, record.user_id] = verdict

    def _count(self, execute: Callable[..., Any], *args: Any) -> Any:
        self._queries += 1
        return execute(*args)


class _WatchedRecord(SimpleLazyObject):
    """A record that tells whether anything was read of it besides its tool and who asked."""

    def __init__(self, record: ToolCall) -> None:
        super().__init__(lambda: record)
        self.__dict__.update(key=record.key, urlconf=record.urlconf, user=record.user, user_id=record.user_id)

    def was_read_further(self) -> bool:
        return self._wrapped is not empty
