"""Read what one of the project's services answers: data, the three channels, or a card."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers

from kizuna_tools.values.cards import Button, Card
from kizuna_tools.values.problems import message_in, problem
from kizuna_tools.values.targets import Reply, Rich, Target

MAX_BUTTONS = 50

ReadTarget = Callable[[Any], Target]
"""Makes a button's target from its JSON, or raises `ValueError`."""


class _ButtonSerializer(serializers.Serializer):
    type = serializers.ChoiceField(["button"], default="button")
    id = serializers.CharField(max_length=200)
    label = serializers.CharField(max_length=200)  # type: ignore[assignment]
    variant = serializers.CharField(max_length=50, default=None, allow_null=True, allow_blank=True)
    input = serializers.JSONField(default=None, allow_null=True)
    target = serializers.JSONField(default=None, allow_null=True)

    def validate_target(self, data: Any) -> Target | None:
        read_target: ReadTarget = self.context["read_target"]
        try:
            return None if data is None else read_target(data)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


class _CardSerializer(serializers.Serializer):
    title = serializers.CharField(max_length=500)
    description = serializers.CharField(max_length=10_000, default=None, allow_null=True, allow_blank=True)
    assignee = serializers.CharField(max_length=200, default=None, allow_null=True, allow_blank=True)
    elements = serializers.ListField(child=_ButtonSerializer(), max_length=MAX_BUTTONS, default=list)

    def validate(self, data: dict[str, Any]) -> Card:
        buttons = tuple(
            Button(each["id"], each["label"], each["variant"] or "default", each["input"], each["target"])
            for each in data["elements"]
        )
        try:
            return Card(data["title"], data["description"] or "", buttons, data["assignee"] or None)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


def interpret(reply: Reply, name: str, read_target: ReadTarget) -> Reply:
    body = reply.body
    if not isinstance(body, Mapping):
        return reply
    if body.get("type") == "action_required" and reply.status < 300:
        return _with_card(reply, name, read_target)
    if _is_rich(body):
        return replace(reply, rich=Rich(body["content"], body.get("markdown"), body.get("embedUrl")))
    return reply


def _is_rich(body: Mapping[str, Any]) -> bool:
    """An object with any other key is a record that happens to have a `content` field."""
    return "content" in body and all(
        name in ("markdown", "embedUrl") and isinstance(value, str | None)
        for name, value in body.items()
        if name != "content"
    )


def _with_card(reply: Reply, name: str, read_target: ReadTarget) -> Reply:
    serializer = _CardSerializer(data=reply.body, context={"read_target": read_target})
    if not serializer.is_valid():
        detail = _("%(name)s answered with a card that cannot be shown. %(cause)s")
        return Reply(502, problem(502, detail % {"name": name, "cause": message_in(serializer.errors)}))
    card: Card = serializer.validated_data
    # Inputs and targets stay on the server, as for a view's card.
    return replace(reply, body={"type": "action_required", **card.to_json()}, card=card)
