"""The JSON that the Tools API takes and returns. Its OpenAPI description comes from the same serializers."""

from collections.abc import Callable
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from django.utils.functional import cached_property
from rest_framework.serializers import (
    BooleanField,
    CharField,
    DateTimeField,
    Field,
    IntegerField,
    ListField,
    Serializer,
)

from kizuna_tools.api import openapi
from kizuna_tools.calls.batches import MAX_CALLS
from kizuna_tools.calls.serializers import RecordAnswerSerializer
from kizuna_tools.catalog.tools import Definition
from kizuna_tools.models import ToolCall
from kizuna_tools.types import ActionCard, HistoryEvent, Preview, Result, State

STATE = openapi.choice(*(state.value for state in State))


class DescribedField(Field):
    """A value that is JSON already, or that `to_json` turns into JSON. `describe` gives its schema."""

    def __init__(
        self,
        describe: Callable[[openapi.Register], openapi.Schema] = lambda register: {},
        to_json: Callable[[Any], Any] = lambda value: value,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.describe, self._to_json = describe, to_json

    def to_representation(self, value: Any) -> Any:
        return self._to_json(value)


class CodeField(CharField):
    """A code that is stored as an empty string where there is none, and is then null."""

    def to_representation(self, value: Any) -> Any:
        return value or None


class PartialSerializer(Serializer):
    # It leaves out each field whose source begins with an attribute that the instance lacks. DRF would write
    # null for some of those, and takes several times as long. A docstring here would show in OpenAPI.

    @cached_property
    def _readers(self) -> list[tuple[str, Any, Callable[[Any], Any]]]:
        return [(name, field, attrgetter(str(field.source))) for name, field in self.fields.items()]

    def to_representation(self, instance: Any) -> dict[str, Any]:
        data = {}
        for name, field, read in self._readers:
            if hasattr(instance, field.source_attrs[0]):
                value = read(instance)
                data[name] = None if value is None else field.to_representation(value)
        return data


class ToolDefinitionSerializer(PartialSerializer):
    name = CharField()
    key = CharField()
    title = CharField()
    description = CharField()
    inputSchema = DescribedField(lambda register: openapi.OBJECT, source="input_schema")
    outputSchema = DescribedField(lambda register: openapi.OBJECT, source="output_schema", allow_null=True)


class ToolListSerializer(Serializer):
    tools = ToolDefinitionSerializer(many=True)


class HistoryEntrySerializer(Serializer):
    """One step in the life of a call."""

    event = CharField(help_text=f"One of: {', '.join(HistoryEvent.values)}. More may be added.")
    by = CharField(allow_null=True, help_text="A username.")
    at = DateTimeField(format=None)
    through = CodeField(allow_null=True)
    note = CharField()
    reason = CodeField(
        source="reason_code", allow_null=True, help_text="A code, which `message` puts in words."
    )
    message = CharField(source="reason_text")
    status = IntegerField(allow_null=True)


class CallStatusSerializer(PartialSerializer):
    """Where a call stands."""

    id = CharField(source="result.call.id")
    name = CharField(source="key", help_text="The tool’s key.")
    state = DescribedField(lambda register: STATE, source="result.state.value")
    status = IntegerField(source="result.status", allow_null=True)
    body = DescribedField(source="result.body", help_text="What an HTTP caller would get.")
    recordId = CharField(source="result.record_id", allow_null=True)
    markdown = CharField(required=False)
    embedUrl = CharField(
        source="embed_url", required=False, help_text=openapi.RICH["embedUrl"]["description"]
    )

    # What a person needs in order to answer
    title = CharField(source="shown.title", required=False)
    input = DescribedField(source="shown.input", required=False)
    confirm = CharField(source="shown.confirm", required=False)
    preview = DescribedField(
        openapi.preview, Preview.to_json, source="shown.preview", required=False, allow_null=True
    )
    needsApprover = BooleanField(source="shown.needs_approver", required=False)
    version = CharField(
        source="shown.version", required=False, allow_null=True, help_text="Send it with a yes."
    )
    allowAlways = BooleanField(
        source="shown.offers_always", required=False, help_text="Whether a yes may carry `always`."
    )
    cancellable = BooleanField(
        source="shown.cancellable", required=False, help_text="Whether it takes the answer `cancel`."
    )
    card = DescribedField(openapi.card, ActionCard.to_json, required=False, allow_null=True)
    progress = DescribedField(
        lambda register: openapi.record(openapi.PROGRESS),
        vars,
        source="shown.progress",
        required=False,
        allow_null=True,
    )

    # What is said of a stored call
    message = CharField(required=False)
    withdrawn = BooleanField(required=False)
    always = BooleanField(required=False, help_text="Whether its `always` still holds.")
    requestedBy = CharField(
        source="record.requested_by", required=False, allow_null=True, help_text="A username."
    )
    createdAt = DateTimeField(source="record.created_at", format=None, required=False)
    expiresAt = DateTimeField(source="record.expires_at", format=None, required=False, allow_null=True)
    history = HistoryEntrySerializer(many=True, required=False)
    detail = CharField(required=False, help_text="Why an answer was not taken.")
    batchId = CharField(
        source="shown.batch_id", required=False, allow_null=True, help_text="Shared by calls asked together."
    )
    batchRow = IntegerField(
        source="shown.batch_row", required=False, allow_null=True, help_text="Its place in its batch, from 1."
    )
    queued = BooleanField(
        source="shown.queued", required=False, help_text="Whether it is approved, and waits its turn to run."
    )
    minApprovals = IntegerField(
        source="shown.min_approvals", required=False, help_text="How many people have to approve."
    )
    approvedBy = ListField(
        source="shown.approved_by",
        child=CharField(),
        required=False,
        help_text="While it waits for more approvals: the usernames of those who have said yes.",
    )


class AnswersSerializer(Serializer):
    """One person's answers to many calls."""

    answers = ListField(child=RecordAnswerSerializer(), min_length=1, max_length=MAX_CALLS)


class CallResultsSerializer(Serializer):
    results = CallStatusSerializer(many=True)


class CallPageSerializer(Serializer):
    next = CharField(allow_null=True, help_text=openapi.PAGE_LINK)
    previous = CharField(allow_null=True, help_text=openapi.PAGE_LINK)
    results = CallStatusSerializer(many=True)


# Each is made once, since making a serializer copies all its fields and would slow down every read.
_CALL_STATUS, _DEFINITION = CallStatusSerializer(), ToolDefinitionSerializer()


def definition_json(definition: Definition) -> dict[str, Any]:
    return _DEFINITION.to_representation(definition)


def result_json(result: Result, key: str, **more: Any) -> dict[str, Any]:
    """Describe a call that has just been made. One that is not settled also says what it waits for."""
    rich = {"markdown": result.markdown, "embed_url": result.embed_url}
    parts = {"result": result, "key": key, **{name: text for name, text in rich.items() if text is not None}}
    if not result.state.is_settled:
        parts |= {"shown": result.shown, "card": result.card}
    return _CALL_STATUS.to_representation(SimpleNamespace(**parts | more))


def record_json(result: Result, record: ToolCall, **more: Any) -> dict[str, Any]:
    """Describe a stored call, whatever its state."""
    shown = result.shown
    more |= {"message": shown.message, "withdrawn": shown.withdrawn, "always": shown.always}
    return result_json(result, record.key, shown=shown, card=result.card, record=record, **more)


def detail_json(result: Result, record: ToolCall, **more: Any) -> dict[str, Any]:
    """Describe a stored call with its history."""
    return record_json(result, record, history=record.history.select_related("user"), **more)
