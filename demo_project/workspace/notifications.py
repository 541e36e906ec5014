"""Mail whoever a waiting refund needs. The demo's mail goes to the console."""

from typing import Any

from django.core.mail import send_mail
from django.dispatch import receiver
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from demo_project.origin import own_origin
from demo_project.workspace.permissions import managers_of
from kizuna_tools import State
from kizuna_tools.models import ToolCall
from kizuna_tools.signals import call_waiting


@receiver(call_waiting)
def mail_about_refund(record: ToolCall, **kwargs: Any) -> None:
    if record.key != "refunds.create" or record.user is None:
        return
    if record.state == State.APPROVED:
        # It has its yes, but the person who asked had signed out. Only they can run it.
        _mail([record.user.email], _("Your refund is approved, and waits for you"), "approved", record)
    else:
        managers = list(managers_of(record.user).values_list("user__email", flat=True))
        _mail(managers, _("%(person)s needs your approval") % {"person": record.user}, "approval", record)


def _mail(to: list[str], subject: str, template: str, record: ToolCall) -> None:
    body = render_to_string(f"demo/mail/{template}.txt", {"record": record, "origin": own_origin()})
    send_mail(subject, body, None, to)
