"""An action card: the view needs something from the person first, and a button's target carries on."""

from typing import Any

from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSet

from demo_project.workspace.permissions import membership_of
from kizuna_tools import ActionRequired, AppTarget, Button, tool, tool_context

SAMPLE_MAILBOX = [
    {"sender": "billing@example.com", "subject": "Invoice 2041 is due next week"},
    {"sender": "billing@example.com", "subject": "Receipt for invoice 2033"},
    {"sender": "events@example.org", "subject": "Your room for Friday’s demo is booked"},
    {"sender": "support@example.net", "subject": "A customer asks for a refund on order 1042"},
    {"sender": "carrier@example.net", "subject": "Parcel KZ-1042 is on its way"},
]


class MailQuerySerializer(serializers.Serializer):
    text = serializers.CharField(
        max_length=200, default="", allow_blank=True, help_text="Looked for in senders and subjects."
    )


class MailSerializer(serializers.Serializer):
    sender = serializers.EmailField()
    subject = serializers.CharField()


class MailViewSet(ViewSet):
    @tool(title=gettext_lazy("Search mail"))
    @extend_schema(parameters=[MailQuerySerializer], responses=MailSerializer(many=True))
    @action(detail=False)
    def search(self, request: Request) -> Response:
        """Search the person's mail, a sample mailbox. It asks them to connect it if they have not."""
        query = _query(request.query_params)
        if membership_of(request).mail_connected:
            return Response(_matches(**query))
        call = tool_context(request)
        if not (call and call.source == "thread"):
            return Response({"detail": _("Connect your mail in the chat first.")}, status.HTTP_409_CONFLICT)
        connect = AppTarget(path=reverse("mail-connect"), method="POST", body="${input}")
        return ActionRequired(
            title=_("Connect mail"),
            description=_("This connects the demo’s own sample mailbox. No real mail is read."),
            buttons=[Button("connect", _("Connect sample mailbox"), "primary", input=query, target=connect)],
        )

    # Not a tool: only the person's own press or request can connect their mail.
    @extend_schema(request=MailQuerySerializer, responses=MailSerializer(many=True))
    @action(detail=False, methods=["post"])
    def connect(self, request: Request) -> Response:
        """Connect the sample mailbox, and run the search that was waiting for it."""
        query = _query(request.data)
        self.set_connected(True)
        return Response(_matches(**query))

    @tool(title=gettext_lazy("Disconnect mail"))
    @extend_schema(request=None, responses={204: None})
    @action(detail=False, methods=["post"])
    def disconnect(self, request: Request) -> Response:
        """Disconnect the person's mailbox."""
        self.set_connected(False)
        return Response(status=status.HTTP_204_NO_CONTENT)

    def set_connected(self, connected: bool) -> None:
        membership = membership_of(self.request)
        membership.mail_connected = connected
        membership.save(update_fields=["mail_connected"])


def _query(data: Any) -> dict[str, str]:
    serializer = MailQuerySerializer(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def _matches(text: str) -> list[dict[str, str]]:
    return [mail for mail in SAMPLE_MAILBOX if text.casefold() in " ".join(mail.values()).casefold()]
