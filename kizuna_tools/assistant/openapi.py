"""Describe an assistant's routes, and the events of its streams, in the OpenAPI document."""

from dataclasses import dataclass
from typing import Any

from drf_spectacular.utils import OpenApiExample, OpenApiParameter

from kizuna_tools.api.openapi import (
    BOOLEAN,
    INTEGER,
    TEXT,
    Endpoint,
    Register,
    Schema,
    array,
    choice,
    noted,
    page,
    problem,
    record,
)
from kizuna_tools.api.schema import BaseAPISchema
from kizuna_tools.assistant.models import Feedback, TurnState
from kizuna_tools.assistant.serializers import (
    ConversationSerializer,
    ConversationTitleSerializer,
    FeedbackSerializer,
    LinksSerializer,
    MessageSerializer,
    NewConversationSerializer,
)
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.streams.openapi import StreamSchema

_ATTACHMENT = record(
    {"id": TEXT, "name": TEXT, "contentType": TEXT, "size": INTEGER},
    {"note": noted(TEXT, "What the model cannot read of the file, for the person.")},
)
_FEEDBACK = record(
    {
        "seq": noted(INTEGER, "The number of the prompt that the reply answers."),
        "rating": choice(*Feedback.Rating.values),
        "comment": TEXT,
        "share": BOOLEAN,
    }
)
_STATE = choice(*TurnState.values)
_FAILURE = {
    "message": TEXT,
    "status": INTEGER,
    "code": noted(TEXT, "Why the turn failed."),
    "retry": noted(BOOLEAN, "Whether to offer Retry."),
}


@dataclass(frozen=True)
class _Operation:
    description: str
    request: Any = None


_OPERATIONS = {
    "list_conversations": _Operation("The person’s conversations, last used first."),
    "create_conversation": _Operation("Begin a conversation.", NewConversationSerializer),
    "get_conversation": _Operation("One conversation."),
    "rename_conversation": _Operation("Give a conversation another title.", ConversationTitleSerializer),
    "delete_conversation": _Operation("Stop its turn, withdraw its waiting calls and delete it."),
    "stop": _Operation("Stop the turn."),
    "upload_attachment": _Operation(
        "Store a file, to send with a prompt by its id.",
        {"multipart/form-data": record({"file": {"type": "string", "format": "binary"}})},
    ),
    "check_links": _Operation("Find which of these addresses may be shown as live links.", LinksSerializer),
    "list_feedback": _Operation("The person’s feedback on the conversation’s replies."),
    "give_feedback": _Operation("Rate a reply, in place of any earlier feedback on it.", FeedbackSerializer),
    "withdraw_feedback": _Operation("Take back the feedback on the reply that holds this event."),
    "send": _Operation("Send a prompt, answer one waiting call or many, or retry.", MessageSerializer),
    "events": _Operation("Replay the events after a number, then follow a running turn."),
}

_YES = {"call": {"recordId": "…"}, "approved": True, "version": "…"}
_MESSAGES = [
    OpenApiExample("Prompt", {"prompt": "What can you do?"}, request_only=True),
    OpenApiExample("Answer", {"answer": _YES}, description="From a `tool_call` event.", request_only=True),
    OpenApiExample("Many answers", {"answers": [_YES, {**_YES, "approved": False}]}, request_only=True),
    OpenApiExample("Retry", {"retry": True}, request_only=True),
]


class AssistantSchema(BaseAPISchema):
    """Describes a route by the name that its view gives to the operation."""

    def get_endpoint(self) -> Endpoint:
        operation = self.view.operations[self.method]
        return Endpoint(
            name=snake_case(f"{self.view.assistant.name} {operation}"),
            responses=lambda register: self._responses(operation, register),
            request=_OPERATIONS[operation].request,
            query={"cursor": TEXT, "search": TEXT} if operation == "list_conversations" else {},
            description=_OPERATIONS[operation].description,
            examples=_MESSAGES if operation == "send" else (),
        )

    def _responses(self, operation: str, register: Register) -> dict[Any, Any]:
        if operation == "list_conversations":
            conversation = self.resolve_serializer(ConversationSerializer, "response")
            return {200: register("KizunaConversationPage", page(conversation.ref))}
        if operation == "create_conversation":
            return {201: ConversationSerializer}
        if operation == "upload_attachment":
            return {
                201: register("KizunaChatAttachment", _ATTACHMENT),
                **problem(register, 400, "The file is empty or damaged."),
                **problem(register, 413, "Too large."),
            }
        missing = problem(register, 404, "There is no such conversation.")
        if operation == "check_links":
            return {200: register("KizunaLiveLinks", record({"live": array(TEXT)})), **missing}
        if operation == "list_feedback":
            feedback = array(register("KizunaGivenFeedback", _FEEDBACK))
            return {200: register("KizunaFeedbackList", record({"results": feedback})), **missing}
        if operation == "give_feedback":
            return {200: register("KizunaGivenFeedback", _FEEDBACK), **missing}
        if operation in ("delete_conversation", "withdraw_feedback"):
            return {204: None, **missing}
        return {200: ConversationSerializer, **missing}


class AssistantStreamSchema(StreamSchema, AssistantSchema):
    """Describes a route that streams, with the events of a conversation beside those of its tools."""

    def is_excluded(self) -> bool:
        # `events/` takes a POST only so that a socket's frame can carry its parameters.
        return self.method == "POST" and "GET" in self.view.operations

    def get_override_parameters(self) -> list[Any]:
        resumed = OpenApiParameter("Last-Event-ID", int, "header", description="Takes the place of `after`.")
        return [*super().get_override_parameters(), *([resumed] if self.method == "GET" else [])]

    def get_tools(self) -> tuple[Tool, ...]:
        # A function's choice is not known ahead, and naming every tool would say too much.
        toolset = self.view.assistant.toolset
        return () if callable(toolset) else self.listed(toolset)

    def get_stream_name(self) -> str:
        return str(self.view.assistant.name)

    def get_events(self, add: Register) -> dict[str, Schema]:
        state = {"state": add("KizunaTurnState", _STATE)}
        why = {name: _FAILURE[name] for name in ("message", "status")}
        sent = {"id": TEXT, "attachments": array(add("KizunaChatAttachment", _ATTACHMENT))}
        events = {
            "prompt": record({"text": TEXT}, sent, description="What the person sent."),
            "thinking": record({"text": TEXT}, description="The next piece of the model’s thinking."),
            "notice": record(
                {"code": TEXT, "message": TEXT},
                {"what": TEXT, "name": TEXT},
                description="What the turn is doing meanwhile, or what the model no longer reads.",
            ),
            "delta": record({"text": TEXT}, description="The next piece of the reply, in Markdown."),
            "retract": record({"after": INTEGER}, description="Take back the deltas numbered above this."),
            "turn": record(state, _FAILURE, description="The turn’s state has changed."),
            "done": record({}, state, description="The turn has ended, or has to wait for a person."),
            "error": record(
                why,
                {**state, **{name: _FAILURE[name] for name in ("code", "retry")}, "body": {}},
                description="With `state`, the turn failed. Without it, only the request did.",
            ),
        }
        return {name: add(f"KizunaChat{name.title()}Data", schema) for name, schema in events.items()}
