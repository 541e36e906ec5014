"""Count the yeses to a call that needs several people's.

The row keeps each yes but the last, which approves the call as a lone approver's does. A new card empties
the list (see `preflight.question_columns`).
"""

from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Q

from kizuna_tools.calls import preflight, secrets, store
from kizuna_tools.models import APPROVERS_BY_RULE, HistoryEntry, ToolCall
from kizuna_tools.types import Preview


def count(record: ToolCall, entry: HistoryEntry, saw: dict[str, str]) -> bool:
    """Count the yes that `entry` tells of, unless it is the last one needed. Return whether it is.

    If another yes is stored first, this one is judged again, so of two at once exactly one is the last.
    `record.has_yes_of` then says whether it was counted.
    """
    yes = {"id": str(entry.user_id), "name": entry.username, "saw": saw}
    read = record.revision, record.version
    while (record.revision, record.version) == read:
        stored = record.approvals or []
        agreed = [each for each in stored if _agree(each["saw"], saw)]
        kept = [each for each in agreed if _may_still_approve(each["id"], record)]
        others = [each for each in kept if each["id"] != yes["id"]]
        entry.approvals, entry.min_approvals = len(others) + 1, record.min_approvals
        if entry.approvals >= record.min_approvals:
            return True
        if others != kept == stored:  # They have said yes already.
            return False
        history = [entry] if agreed == stored else [preflight.changed(), entry]
        as_read = Q(revision=record.revision, version=record.version, approvals=record.approvals)
        if store.amend(record, as_read, *history, approvals=[*others, yes]):
            return False
        store.reload(record)
    return False


def seen_beyond(askers: Preview | None, approvers: Preview | None) -> dict[str, str]:
    """Return digests of what an approver's card shows in places that the call's version does not cover."""
    places = approvers.places if approvers else {}
    return {
        _digest(place): _digest(value)
        for place, value in places.items()
        if not (askers and place in askers.places)
    }


def _may_still_approve(user_id: str, record: ToolCall) -> bool:
    """Whether an earlier approver is still active and permitted. A function cannot be asked without them."""
    account = get_user_model()._default_manager.filter(pk=user_id).first()
    if account is None or not account.is_active:
        return False
    return record.approvers == APPROVERS_BY_RULE or bool(account.has_perm(record.approvers))


def _agree(one: dict[str, str], other: dict[str, str]) -> bool:
    return all(one[place] == other[place] for place in one.keys() & other.keys())


def _digest(value: Any) -> str:
    return secrets.digests(str(value), purpose="preview")[0].hex()[:16]
