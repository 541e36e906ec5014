"""What conversations do about things that happen elsewhere."""

from functools import partial
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models.signals import post_delete
from django.dispatch import receiver
from django.utils import timezone

from kizuna_tools import signals
from kizuna_tools.assistant import actions, runner
from kizuna_tools.assistant.models import Attachment, Conversation, TurnState
from kizuna_tools.calls.sweeping import swept
from kizuna_tools.conf import conf
from kizuna_tools.values.context import EntryPoint


@receiver([signals.call_answered, signals.call_waiting, signals.call_ended])
def carry_on(record: Any, **kwargs: Any) -> None:
    if record.door == EntryPoint.CHAT:
        runner.wake(UUID(record.thread_id))


@receiver(swept)
def sweep(**kwargs: Any) -> None:
    if (retention := conf.CONVERSATION_RETENTION) is not None:
        old = Conversation.objects.filter(updated_at__lt=timezone.now() - retention)
        for conversation in old.exclude(state=TurnState.RUNNING).only("pk").iterator():
            actions.delete(conversation)
    runner.wake_all()


@receiver(post_delete, sender=Attachment)
def delete_file(instance: Attachment, using: str, **kwargs: Any) -> None:
    transaction.on_commit(partial(instance.file.delete, save=False), using)
