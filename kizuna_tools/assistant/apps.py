from typing import Any
from uuid import UUID

from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _

from kizuna_tools import extras, signals
from kizuna_tools.values.context import EntryPoint


class AssistantConfig(AppConfig):
    name = "kizuna_tools.assistant"
    label = "kizuna_assistant"
    verbose_name = _("Assistant")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from kizuna_tools.calls.sweeping import swept

        extras.require("anthropic", extra="anthropic")
        for signal in (signals.call_answered, signals.call_waiting, signals.call_ended):
            signal.connect(_carry_on)
        swept.connect(_carry_all_on)


def _carry_on(record: Any, **kwargs: Any) -> None:
    if record.door == EntryPoint.CHAT:
        # The SDK takes a second to import, which a process that never sees a chat need not spend.
        from kizuna_tools.assistant.waking import wake

        wake(UUID(record.thread_id))


def _carry_all_on(**kwargs: Any) -> None:
    from kizuna_tools.assistant.waking import wake_all

    wake_all()
