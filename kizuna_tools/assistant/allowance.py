"""How many messages a person may send. It is counted in rows, so that every process agrees."""

from typing import TYPE_CHECKING, Any

from django.utils import timezone
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled

from kizuna_tools.assistant.models import Sending
from kizuna_tools.conf import duration

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant


def spend(assistant: "Assistant", owner_id: Any) -> None:
    if assistant.max_messages is None:
        return
    sent = Sending.objects.filter(owner_id=owner_id, assistant=assistant.name)
    start = timezone.now() - duration(assistant.max_messages_per)
    sent.filter(sent_at__lte=start).delete()
    # Counted after it is stored, so that messages sent at once cannot all take the last place.
    sending = sent.create(owner_id=owner_id, assistant=assistant.name)
    if sent.filter(pk__lte=sending.pk).count() > assistant.max_messages:
        wait = sent.earliest("sent_at").sent_at - start
        sending.delete()
        raise Throttled(wait.total_seconds(), _("You have sent as many messages as you may for now."))
