"""A person's limits. Messages and tokens are counted in rows, so that every process agrees."""

from django.utils import timezone
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled

from kizuna_tools.assistant.auth import Principal
from kizuna_tools.assistant.models import SentMessage
from kizuna_tools.conf import duration


def count_message(principal: Principal) -> None:
    """Raises `Throttled` past either limit."""
    assistant, conversation = principal.assistant, principal.conversation
    principal.meter.check()
    if assistant.max_messages is None:
        return
    sender = {name: getattr(conversation, name) for name in ("owner_id", "external_id", "assistant")}
    sent = SentMessage.objects.filter(**sender)
    start = timezone.now() - duration(assistant.max_messages_per)
    sent.filter(sent_at__lte=start).delete()
    # Counted after it is stored, so that messages sent at once cannot all take the last place.
    message = sent.create(**sender)
    if sent.filter(pk__lte=message.pk).count() > assistant.max_messages:
        wait = sent.earliest("sent_at").sent_at - start
        message.delete()
        raise Throttled(wait.total_seconds(), _("You have sent as many messages as you may for now."))
