"""The routes by which a person rates a reply, comments on it, and shares the conversation up to there."""

from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools.assistant import following
from kizuna_tools.assistant.models import Conversation, Feedback
from kizuna_tools.assistant.serializers import FeedbackSerializer
from kizuna_tools.assistant.views import AssistantView
from kizuna_tools.dispatch import tenants
from kizuna_tools.types import Refusal


class FeedbackListView(AssistantView):
    operations = {"GET": "list_feedback", "POST": "give_feedback"}

    def get(self, request: Request, **kwargs: Any) -> Response:
        given = self.get_conversation().feedback.order_by("seq")
        return Response({"results": FeedbackSerializer(given, many=True).data})

    def post(self, request: Request, **kwargs: Any) -> Response:
        conversation = self.get_conversation()
        data = dict(self.validated(FeedbackSerializer, request.data))
        first, last = _reply_holding(conversation, data.pop("seq"))
        fields = {**data, "last_seq": last, "site": tenants.site_of(request), "updated_at": timezone.now()}
        feedback = Feedback(conversation=conversation, seq=first, **fields)
        # `update_or_create` reads first, and SQLite refuses such a transaction while a turn is writing.
        Feedback.objects.bulk_create([feedback], ignore_conflicts=True)
        conversation.feedback.filter(seq=first).update(**fields)
        return Response(FeedbackSerializer(feedback).data)


class FeedbackView(AssistantView):
    operations = {"DELETE": "withdraw_feedback"}

    def delete(self, request: Request, seq: int, **kwargs: Any) -> Response:
        conversation = self.get_conversation()
        first, _last = _reply_holding(conversation, seq)
        conversation.feedback.filter(seq=first).delete()
        return Response(status=204)


def _reply_holding(conversation: Conversation, seq: int) -> tuple[int, int]:
    """Return the numbers of the prompt that this event answers, and of that reply's last event so far."""
    last = following.latest_seq(conversation)
    for prompt in following.prompt_numbers(conversation) if seq <= last else ():
        if prompt <= seq:
            return prompt, last
        last = prompt - 1
    raise Refusal(400, _("No reply in this conversation holds event %(seq)d.") % {"seq": seq})
