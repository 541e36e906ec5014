from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.utils.translation import gettext as _
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.assistant import errands, history, log, sending
from kizuna_tools.assistant.following import Follower
from kizuna_tools.assistant.journal import Full, LeaseLost
from kizuna_tools.assistant.models import Conversation, Message
from kizuna_tools.assistant.openapi import AssistantSchema, AssistantStreamSchema
from kizuna_tools.assistant.seats import Seat
from kizuna_tools.assistant.serializers import (
    ConversationSerializer,
    ConversationTitleSerializer,
    EventsSerializer,
    MessageSerializer,
    NewConversationSerializer,
)
from kizuna_tools.calls.records import storable
from kizuna_tools.calls.serializers import answer_from
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.streams.feeds import Events, Feed
from kizuna_tools.streams.responses import EventStreamResponse
from kizuna_tools.streams.views import ToolStreamView
from kizuna_tools.values.problems import Refusal

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant


class ConversationPagination(CursorPagination):
    ordering = "-updated_at"
    page_size = 50


class AssistantView(BaseAPIView):
    assistant: "Assistant" = None  # type: ignore[assignment]
    operations: dict[str, str]
    """For each method, what the OpenAPI document and the generated clients call it."""
    schema: Any = AssistantSchema()

    def get_owner(self) -> Any:
        if (owner := storable(self.request.user)) is None:
            raise Refusal(403, _("Only a person with an account here can have a conversation."))
        return owner

    def get_queryset(self) -> QuerySet[Conversation]:
        return Conversation.objects.filter(owner=self.get_owner(), assistant=self.assistant.name)

    def get_conversation(self, id: UUID) -> Conversation:
        if (conversation := self.get_queryset().filter(pk=id).first()) is None:
            raise Refusal(404, _("No such conversation."))
        return conversation


class ConversationListView(AssistantView):
    operations = {"GET": "list_conversations", "POST": "create_conversation"}

    def get(self, request: Request) -> Response:
        paginator = ConversationPagination()
        page = paginator.paginate_queryset(self.get_queryset().defer("system", "calls"), request)
        return paginator.get_paginated_response(ConversationSerializer(page, many=True).data)

    def post(self, request: Request) -> Response:
        (serializer := NewConversationSerializer(data=request.data)).is_valid(raise_exception=True)
        data = serializer.validated_data
        earlier = self.get_conversation(data["continueFrom"]) if data.get("continueFrom") else None
        title = data["title"] or (earlier.title if earlier else "")
        conversation = Conversation.objects.create(
            owner=self.get_owner(), assistant=self.assistant.name, title=title
        )
        if earlier:
            Message.objects.create(conversation=conversation, role="user", content=history.recap(earlier))
        return Response(ConversationSerializer(conversation).data, 201)


class ConversationView(AssistantView):
    operations = {"GET": "get_conversation", "PUT": "rename_conversation", "DELETE": "delete_conversation"}

    def get(self, request: Request, id: UUID) -> Response:
        return Response(ConversationSerializer(self.get_conversation(id)).data)

    # Not PATCH, which the JVM's own HTTP client cannot send.
    def put(self, request: Request, id: UUID) -> Response:
        self.get_conversation(id)
        (serializer := ConversationTitleSerializer(data=request.data)).is_valid(raise_exception=True)
        # Saving the whole row would undo what a running turn has written since it was read.
        self.get_queryset().filter(pk=id).update(**serializer.validated_data)
        return self.get(request, id)

    def delete(self, request: Request, id: UUID) -> Response:
        sending.delete(self.get_conversation(id))
        return Response(status=204)


class StopView(AssistantView):
    operations = {"POST": "stop"}

    def post(self, request: Request, id: UUID) -> Response:
        sending.stop(self.get_conversation(id))
        return Response(ConversationSerializer(self.get_conversation(id)).data)


class FollowingView(AssistantView, ToolStreamView):
    events = dict.fromkeys(("delta", "prompt", "turn", "retract"))
    parser_classes = ToolStreamView.parser_classes
    versioning_class = ToolStreamView.versioning_class
    schema = AssistantStreamSchema()

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        # Not a generator: a refusal has to come before the response, and the turn must not need a reader.
        conversation = self.get_conversation(self.kwargs["id"])
        follower = self.get_follower(data, conversation, Seat.of(self.assistant, self.request, conversation))
        return follower.events_so_far() if errands.must_stay() else follower.events()

    def get_follower(self, data: Any, conversation: Conversation, seat: Seat) -> Follower:
        raise NotImplementedError


class MessagesView(FollowingView):
    operations = {"POST": "send"}
    serializer_class = MessageSerializer

    def get_follower(self, data: Any, conversation: Conversation, seat: Seat) -> Follower:
        brief = data.get("after") is None
        follower = Follower(
            conversation.pk, log.latest(conversation) if brief else data["after"], brief=brief
        )
        try:
            if answer := data.get("answer"):
                record_id = answer["call"]["recordId"]
                follower.answer = sending.answer(seat, conversation, record_id, answer_from(answer))
            elif data.get("retry"):
                sending.retry(seat, conversation)
            else:
                sending.prompt(seat, conversation, data["prompt"], data.get("promptId") or "")
        except Full:
            raise Refusal(503, _("The assistant is busy. Try again in a moment.")) from None
        except LeaseLost:
            self.get_conversation(conversation.pk)
            raise Refusal(409, _("The conversation changed while this was sent. Try again.")) from None
        return follower


class EventsView(FollowingView):
    operations = {"GET": "events", "POST": "events"}
    serializer_class = EventsSerializer

    def get(self, request: Request, id: UUID) -> EventStreamResponse:
        # A browser that reconnects by itself repeats the first URL.
        resumed = {"after": last} if (last := request.headers.get("Last-Event-ID")) else {}
        return self.respond(self.get_data({**request.query_params.dict(), **resumed}))

    def get_follower(self, data: Any, conversation: Conversation, seat: Seat) -> Follower:
        waits_cheaply = self._over_socket or isinstance(self.request._request, ASGIRequest)
        stays = data["follow"] and waits_cheaply and not errands.must_stay()
        return Follower(conversation.pk, data["after"], stay_as=seat.caller if stays else None)

    @property
    def _over_socket(self) -> bool:
        return hasattr(self.request, "_kizuna_socket")

    def _only_listens(self, feed: Feed) -> bool:
        return self._over_socket
