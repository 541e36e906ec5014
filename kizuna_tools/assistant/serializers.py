"""What the assistant's routes take and return."""

import json
import re
from base64 import b64decode
from typing import Any

from django.core.files.uploadedfile import SimpleUploadedFile, UploadedFile
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from kizuna_tools.assistant import following, leases
from kizuna_tools.assistant.attachments import MAX_PER_PROMPT
from kizuna_tools.assistant.models import Conversation, Feedback, TurnState
from kizuna_tools.calls.batches import MAX_CALLS
from kizuna_tools.calls.serializers import RowAnswerSerializer, ToolAnswerSerializer

_MAX_SEQ = 2**53
_MAX_CONTEXT_CHARS = 16_000
_MAX_PARAMS = 20
_MAX_LINKS = 100
_MAX_COMMENT_CHARS = 2000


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
        died = conversation.abandoned and conversation.pk not in leases.held
        return TurnState.FAILED if died and conversation.state == TurnState.RUNNING else conversation.state

    def get_seq(self, conversation: Conversation) -> int:
        return following.latest_seq(conversation)


class NewConversationSerializer(serializers.Serializer):
    title = serializers.CharField(max_length=200, allow_blank=True, default="")
    continueFrom = serializers.UUIDField(
        required=False, allow_null=True, help_text="A conversation whose last part the model is to be given."
    )


class ConversationTitleSerializer(serializers.Serializer):
    title = serializers.CharField(max_length=200, allow_blank=True)


class SearchSerializer(serializers.Serializer):
    search = serializers.CharField(max_length=200, allow_blank=True, default="")


class UploadSerializer(serializers.Serializer):
    file = serializers.FileField(max_length=255)


class InlineFileSerializer(serializers.Serializer):
    name = serializers.RegexField(r"[^./]\Z", max_length=255, default="file")
    contentType = serializers.CharField(max_length=255, allow_blank=True, default="")
    data = serializers.CharField()  # type: ignore[assignment]

    def validate_data(self, data: str) -> bytes:
        try:
            return b64decode("".join(data.split()), validate=True)
        except ValueError:
            raise serializers.ValidationError(_("This is not base64.")) from None


@extend_schema_field({"type": "string", "format": "uuid"})
class AttachmentField(serializers.Field):
    """The id of an upload, or the file itself: a part of a form, or an object with base64."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict) and "id" not in data:
            file = InlineFileSerializer().run_validation(data)
            data = SimpleUploadedFile(file["name"], file["data"], file["contentType"])
        if isinstance(data, UploadedFile):
            return UploadSerializer().fields["file"].run_validation(data)
        return serializers.UUIDField().run_validation(data["id"] if isinstance(data, dict) else data)


@extend_schema_field({"type": "object", "additionalProperties": {"type": "string"}})
class ParamsField(serializers.DictField):
    """Numbers are taken as text. A parameter that is null or empty is not pinned."""

    child = serializers.CharField(max_length=255, allow_blank=True, allow_null=True, trim_whitespace=False)

    def to_internal_value(self, data: Any) -> Any:
        params = super().to_internal_value(data)
        if len(params) > _MAX_PARAMS or not all(re.fullmatch(r"\w{1,100}", name) for name in params):
            message = _("Send up to %(limit)d parameters, each under its name in the URL pattern.")
            raise serializers.ValidationError(message % {"limit": _MAX_PARAMS})
        return params


class EventsSerializer(serializers.Serializer):
    after = serializers.IntegerField(min_value=0, max_value=_MAX_SEQ, default=0)
    follow = serializers.BooleanField(default=False)


class LinksSerializer(serializers.Serializer):
    addresses = serializers.ListField(
        child=serializers.CharField(trim_whitespace=False), max_length=_MAX_LINKS
    )


class FeedbackSerializer(serializers.Serializer):
    seq = serializers.IntegerField(
        min_value=1, max_value=_MAX_SEQ, help_text="The number of any event of the reply, or of its prompt."
    )
    rating = serializers.ChoiceField(Feedback.Rating.values)
    comment = serializers.CharField(
        max_length=_MAX_COMMENT_CHARS, allow_blank=True, allow_null=True, required=False
    )
    share = serializers.BooleanField(
        allow_null=True, required=False, help_text="Let staff read the conversation up to this reply."
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        return {**attrs, "comment": attrs.get("comment") or "", "share": bool(attrs.get("share"))}


class MessageSerializer(serializers.Serializer):
    prompt = serializers.CharField(required=False, allow_blank=True, allow_null=True)
    answer = ToolAnswerSerializer(required=False, allow_null=True)
    retry = serializers.BooleanField(required=False, allow_null=True)
    after = serializers.IntegerField(min_value=0, max_value=_MAX_SEQ, required=False, allow_null=True)
    promptId = serializers.CharField(max_length=64, required=False, allow_blank=True, allow_null=True)
    attachments = serializers.ListField(
        child=AttachmentField(), max_length=MAX_PER_PROMPT, required=False, allow_null=True
    )
    params = ParamsField(
        required=False, allow_null=True, help_text="Path parameters that the model cannot set in this turn."
    )

    def get_fields(self) -> dict[str, serializers.Field]:
        # As an attribute it would hide the serializer's own `context`.
        context = serializers.JSONField(required=False, allow_null=True, help_text="About the page, as data.")
        # Generated clients take these by position, so a new field goes last.
        answers = serializers.ListField(
            child=RowAnswerSerializer(), max_length=MAX_CALLS, required=False, allow_null=True
        )
        return {**super().get_fields(), "context": context, "answers": answers}

    def validate_context(self, context: Any) -> Any:
        if (length := len(json.dumps(context, ensure_ascii=False))) > _MAX_CONTEXT_CHARS:
            message = _("This has %(length)d characters as JSON, and the limit is %(limit)d.")
            raise serializers.ValidationError(message % {"length": length, "limit": _MAX_CONTEXT_CHARS})
        return context

    def validate_prompt(self, prompt: str | None) -> str | None:
        limit = self.context["view"].assistant.max_prompt_chars
        if prompt and len(prompt) > limit:
            message = _("This message has %(length)d characters, and the limit is %(limit)d.")
            raise serializers.ValidationError(message % {"length": len(prompt), "limit": limit})
        return prompt

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        prompts = attrs.get("prompt") or attrs.get("attachments")
        if sum(map(bool, (prompts, attrs.get("answer"), attrs.get("answers"), attrs.get("retry")))) != 1:
            message = _("Send one of “prompt” (not empty), “answer”, “answers” and “retry”.")
            raise serializers.ValidationError(message)
        return attrs
