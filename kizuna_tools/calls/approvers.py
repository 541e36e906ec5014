"""Who may answer for somebody else: the holder of a permission, or whom a tool's function accepts."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import connections
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.functional import SimpleLazyObject, empty

from kizuna_tools.calls.accounts import account_of
from kizuna_tools.calls.plans import tool_of
from kizuna_tools.models import ANSWER_PERMISSION, APPROVERS_BY_RULE, ToolCall
from kizuna_tools.values.calls import State

logger = logging.getLogger("kizuna_tools")

# What one list may spend on `approvers` functions.
MAX_RULE_QUERIES = 100
MAX_BATCHES = 5
BATCH_SIZE = 200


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
