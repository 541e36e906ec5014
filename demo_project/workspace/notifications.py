"""Mail the managers when a call waits for one of them. The demo's mail goes to the console."""

from typing import Any

from django.core.mail import send_mail
from django.dispatch import receiver
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from demo_project.origin import own_origin
from demo_project.workspace.permissions import managers_of
from kizuna_tools.models import ToolCall
from kizuna_tools.signals import call_waiting


@receiver(call_waiting)
def mail_managers(record: ToolCall, **kwargs: Any) -> None:
    if record.key != "refunds.create":
        return
    subject = _("%(person)s needs your approval") % {"person": record.user}
    body = render_to_string("demo/mail/approval.txt", {"record": record, "origin": own_origin()})
    send_mail(subject, body, None, list(managers_of(record.user).values_list("user__email", flat=True)))
