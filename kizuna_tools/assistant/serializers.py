from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from kizuna_tools.assistant import log
from kizuna_tools.assistant.journal import open_here
from kizuna_tools.assistant.models import Conversation, TurnState
from kizuna_tools.calls.serializers import ToolAnswerSerializer

_MAX_SEQ = 2**53


class ConversationSerializer(serializers.ModelSerializer):
    state = serializers.SerializerMethodField()
    seq = serializers.SerializerMethodField(help_text="The number of the last event so far.")
    createdAt = serializers.DateTimeField(source="created_at", read_only=True)
    updatedAt = serializers.DateTimeField(source="updated_at", read_only=True)

    class Meta:
        model = Conversation
        fields = ["id", "title", "state", "seq", "createdAt", "updatedAt"]

    @extend_schema_field({"type": "string", "enum": TurnState.values})
    def get_state(self, conversation: Conversation) -> str:
        died = conversation.abandoned and not open_here(conversation.pk)
        return TurnState.FAILED if died and conversation.state == TurnState.RUNNING else conversation.state

    def get_seq(self, conversation: Conversation) -> int:
        return log.latest(conversation)


class NewConversationSerializer(serializers.Serializer):
    title = serializers.CharField(max_length=200, allow_blank=True, default="")
    continueFrom = serializers.UUIDField(
        required=False, allow_null=True, help_text="A conversation whose last part the model is to be given."
    )


class ConversationTitleSerializer(serializers.Serializer):
    title = serializers.CharField(max_length=200, allow_blank=True)


class EventsSerializer(serializers.Serializer):
    after = serializers.IntegerField(min_value=0, max_value=_MAX_SEQ, default=0)
    follow = serializers.BooleanField(default=False)


class MessageSerializer(serializers.Serializer):
    prompt = serializers.CharField(required=False, allow_blank=True, allow_null=True)
    answer = ToolAnswerSerializer(required=False, allow_null=True)
    retry = serializers.BooleanField(required=False, allow_null=True)
    after = serializers.IntegerField(min_value=0, max_value=_MAX_SEQ, required=False, allow_null=True)
    promptId = serializers.CharField(max_length=64, required=False, allow_blank=True, allow_null=True)

    def validate_prompt(self, prompt: str | None) -> str | None:
        limit = self.context["view"].assistant.max_prompt_chars
        if prompt and len(prompt) > limit:
            message = _("This message has %(length)d characters, and the limit is %(limit)d.")
            raise serializers.ValidationError(message % {"length": len(prompt), "limit": limit})
        return prompt

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if sum(bool(attrs.get(name)) for name in ("prompt", "answer", "retry")) != 1:
            raise serializers.ValidationError(_("Send one of “prompt” (not empty), “answer” and “retry”."))
        return attrs
