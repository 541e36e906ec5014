"""What conversations do about things that happen elsewhere."""

import json
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils import timezone

from kizuna_tools import signals
from kizuna_tools.assistant import actions, attachments, turn
from kizuna_tools.assistant.models import (
    Attachment,
    Conversation,
    EventBatch,
    Feedback,
    Message,
    ToolList,
    TurnState,
)
from kizuna_tools.calls.retention import Person, erasing, swept
from kizuna_tools.calls.store import parse_id
from kizuna_tools.calls.switches import finding_assistant
from kizuna_tools.conf import conf
from kizuna_tools.models import HistoryEntry
from kizuna_tools.types import EntryPoint


@receiver([signals.call_answered, signals.call_waiting, signals.call_ended])
def carry_on(record: Any, **kwargs: Any) -> None:
    if record.door == EntryPoint.CHAT and record.thread_id:  # An erased call has none.
        turn.advance(UUID(record.thread_id))


@receiver(finding_assistant)
def assistant_of(record: Any, **kwargs: Any) -> str:
    conversation = Conversation.objects.filter(pk__in=filter(None, [parse_id(record.thread_id)]))
    return conversation.values_list("assistant", flat=True).first() or ""


@receiver(swept)
def sweep(**kwargs: Any) -> None:
    if (retention := conf.CONVERSATION_RETENTION) is not None:
        old = Conversation.objects.filter(updated_at__lt=timezone.now() - retention)
        for conversation in list(old.exclude(state=TurnState.RUNNING).only("pk")):
            actions.delete(conversation)
    attachments.delete_abandoned()
    attachments.move_to_database()
    turn.advance_all()
    # A turn that is beginning may have stored its tools, and not yet saved its reference to them.
    if not Conversation.objects.filter(tool_list=None, lease_until__gt=timezone.now()).exists():
        _delete_unused_tool_lists()


@receiver(erasing)
def erase(user: Any, username: str, dry_run: bool, **kwargs: Any) -> dict[str, int]:
    person = Q(owner=user) if user else Q(owner=None, username=username)
    conversations = Conversation.objects.filter(person)
    files = Attachment.objects.filter(conversation__in=conversations)
    found = {"conversations": conversations.count(), "attachments": files.count()}
    found["ratings"] = Feedback.objects.filter(conversation__in=conversations).count()
    if not dry_run:
        for conversation in list(conversations.only("pk")):
            actions.delete(conversation)
        # Definitions may hold choices that were made from the person's own data.
        _delete_unused_tool_lists()
        answers = HistoryEntry.objects.filter(Person(user, username).rows, call__door=EntryPoint.CHAT)
        answers = answers.filter(~Q(note="") | Q(approvals__gte=1))
        for thread_id in set(answers.values_list("call__thread_id", flat=True)) - {""}:
            _remove_answers(UUID(thread_id), answers.filter(call__thread_id=thread_id))
    return found


@receiver(post_delete, sender=Attachment)
def delete_file(instance: Attachment, using: str, **kwargs: Any) -> None:
    transaction.on_commit(partial(instance.file.delete, save=False), using)


def _delete_unused_tool_lists() -> None:
    ToolList.objects.filter(~Exists(Conversation.objects.filter(tool_list=OuterRef("pk")))).only(
        "pk"
    ).delete()


def _remove_answers(conversation_id: UUID, answers: QuerySet[HistoryEntry]) -> None:
    """Take an approver's notes and name out of somebody's conversation, and drop what was made from them."""
    names = set(answers.values_list("username", flat=True))
    notes: dict[str, set[str]] = defaultdict(set)
    for call_id, note in answers.exclude(note="").values_list("call__call_id", "note"):
        notes[call_id].add(note)
        # The model reads of a call of `call_many` under that call's id, with which its own begins.
        notes[call_id.rpartition(":")[0] or call_id].add(note)
    for batch in EventBatch.objects.filter(conversation=conversation_id, events__contains='"tool_'):
        for _seq, event, data in batch.events:
            if event in ("tool_result", "tool_error"):
                _remove_notes(data, "message", notes.get(data["id"], ()))
            if names.intersection(data.get("approvedBy", ())):
                data.update(approvedBy=[name for name in data["approvedBy"] if name not in names], message="")
        batch.save(update_fields=["events"])
    if not notes:
        return
    messages = Message.objects.filter(conversation=conversation_id)
    for message in messages.filter(role="user", content__contains='"tool_use_id"'):
        for block in message.content:
            _remove_notes(block, "content", notes.get(block.get("tool_use_id"), ()))
        message.save(update_fields=["content"])
    last = messages.aggregate(last=Max("pk", default=0))["last"]
    Conversation.objects.filter(pk=conversation_id).update(
        summary="", summarized_to=0, thinking_dropped_to=last
    )


def _remove_notes(holder: dict[str, Any], key: str, notes: Iterable[str]) -> None:
    """Take each note out of a text once, at its end. The rest of the text may have the same words."""
    for note in notes if isinstance(holder.get(key), str) else ():
        for form in {note, json.dumps(note)[1:-1], json.dumps(note, ensure_ascii=False)[1:-1]}:
            holder[key] = "".join(holder[key].rsplit(form, 1))
