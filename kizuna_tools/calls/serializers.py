"""An answer as clients send it, to one call or to one of many. The API, streams and chat share these."""

from typing import Any

from rest_framework import serializers

from kizuna_tools.conf import conf
from kizuna_tools.types import Answer, is_deeper

MAX_NOTE_CHARS = 2000


class AnswerSerializer(serializers.Serializer):
    """What a person says to a waiting call."""

    approved = serializers.BooleanField(
        required=False, allow_null=True, help_text="Yes or no. On a card, false skips it."
    )
    note = serializers.CharField(
        required=False,
        allow_blank=True,
        allow_null=True,
        max_length=MAX_NOTE_CHARS,
        help_text="For the model.",
    )
    input = serializers.JSONField(required=False, allow_null=True, help_text="The whole input, edited.")
    button = serializers.CharField(
        required=False, allow_null=True, trim_whitespace=False, help_text="The id of the button pressed."
    )
    cardId = serializers.CharField(required=False, allow_null=True, help_text="The id of the card shown.")
    cancel = serializers.BooleanField(
        required=False, allow_null=True, help_text="Close a card and end the turn, or stop a background call."
    )
    output = serializers.JSONField(required=False, allow_null=True, help_text="A client handler’s result.")
    error = serializers.CharField(
        required=False, allow_blank=True, allow_null=True, help_text="Why a client handler failed."
    )
    # Generated clients take these by position, so a new field goes last.
    version = serializers.CharField(
        required=False, allow_null=True, help_text="The call’s, as shown. If it is stale, nothing runs."
    )
    always = serializers.BooleanField(
        required=False,
        allow_null=True,
        help_text="With a yes, allow this tool for the rest of the conversation. False alone revokes that.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for name in ("input", "output"):
            if is_deeper(attrs.get(name), conf.MAX_INPUT_DEPTH):
                raise serializers.ValidationError(
                    {name: f"Nested deeper than {conf.MAX_INPUT_DEPTH} levels."}
                )
        return attrs


class AnsweredCallSerializer(serializers.Serializer):
    """The row that the client showed. Nothing but its record id is read."""

    recordId = serializers.CharField()


class ToolAnswerSerializer(AnswerSerializer):
    """An answer, with the row that it is for. Give its validated data to `tools.resume`."""

    call = AnsweredCallSerializer()


class _YesOrNoSerializer(AnswerSerializer):
    approved = serializers.BooleanField()
    button = cardId = cancel = output = error = None  # type: ignore[assignment]


class RecordAnswerSerializer(_YesOrNoSerializer):
    """A yes or a no to one of many calls."""

    recordId = serializers.CharField()


class RowAnswerSerializer(_YesOrNoSerializer):
    """A yes or a no to one of many calls, with the row that it is for."""

    call = AnsweredCallSerializer()


def answer_from(data: dict[str, Any]) -> Answer:
    """Make an `Answer` from the validated data of any of these serializers."""
    says_otherwise = any(data.get(name) is not None for name in ("approved", "button"))
    return Answer(
        approved=data.get("approved"),
        note=data.get("note") or "",
        input=data.get("input"),
        button=data.get("button"),
        card_id=data.get("cardId"),
        cancel=bool(data.get("cancel")),
        # A client that sends every field sends a null output with its yes.
        has_output="output" in data and not (data["output"] is None and says_otherwise),
        output=data.get("output"),
        error=data.get("error"),
        version=data.get("version"),
        always=data.get("always"),
    )
