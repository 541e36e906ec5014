"""An assistant's views: conversations, streams, attachments and feedback, and what the widget needs."""

import json
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from django.conf import settings
from django.core.handlers.asgi import ASGIRequest
from django.db.models import QuerySet
from django.http import FileResponse, HttpResponse
from django.http.request import HttpHeaders
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.utils import timezone, translation
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled
from rest_framework.pagination import CursorPagination
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools import runtime
from kizuna_tools.api.base import BaseAPIView, LazySchema
from kizuna_tools.assistant import actions, attachments, following, links, search, serializers
from kizuna_tools.assistant.attachments import MAX_PER_PROMPT
from kizuna_tools.assistant.config import BaseAssistant, Principal
from kizuna_tools.assistant.exceptions import AtCapacity, LeaseLost, ShareUsed
from kizuna_tools.assistant.following import Follower
from kizuna_tools.assistant.history import History
from kizuna_tools.assistant.models import Conversation, Feedback, Message
from kizuna_tools.assistant.serializers import ConversationSerializer, FeedbackSerializer
from kizuna_tools.calls.serializers import answer_from
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.models import account_of, external_id_of, identity_of, username_of
from kizuna_tools.streams.feeds import Events, Feed
from kizuna_tools.streams.views import EventStreamResponse, ToolStreamView
from kizuna_tools.types import Refusal


class ConversationPagination(CursorPagination):
    ordering = "-updated_at"
    page_size = 50


class AssistantView(BaseAPIView):
    assistant: BaseAssistant = None  # type: ignore[assignment]
    route = ""
    """Its pattern, under the path where the assistant is included."""
    operations: dict[str, str]
    """For each method, what the OpenAPI document and the generated clients call it."""
    schema: Any = LazySchema("kizuna_tools.assistant.openapi.AssistantSchema")

    def get_permissions(self) -> Any:
        return [
            *super().get_permissions(),
            *(permission() for permission in self.assistant.permission_classes),
        ]

    def max_request_bytes(self) -> int:
        """Leave room for an attachment in a form. Only there does Django keep a large file out of memory."""
        is_form = self.request.content_type.startswith("multipart/form-data")
        return conf.MAX_INPUT_BYTES + (self.assistant.max_attachment_bytes if is_form else 0)

    def get_owner(self) -> dict[str, Any]:
        """The fields that make a conversation this person's."""
        if identity_of(user := self.request.user) is None:
            raise Refusal(403, _("Only a signed-in person can have a conversation."))
        return {
            "owner": account_of(user),
            "external_id": external_id_of(user),
            "assistant": self.assistant.name,
        }

    def get_queryset(self) -> QuerySet[Conversation]:
        return Conversation.objects.filter(tenants.own_rows(self.request), **self.get_owner())

    def get_conversation(self, id: UUID | None = None) -> Conversation:
        if (conversation := self.get_queryset().filter(pk=id or self.kwargs["id"]).first()) is None:
            raise Refusal(404, _("No such conversation."))
        return conversation

    def get_principal(self, conversation: Conversation) -> Principal:
        caller = replace(Caller.of(self.request), path=self.path_to(conversation, self.request.path_info))
        self.request._request.page_context = conversation.page_context  # type: ignore[attr-defined]
        return Principal(self.assistant, self.request, caller, conversation)

    def path_to(self, conversation: Conversation, own_path: str) -> str:
        """Return the path of a conversation's own route, given this request's `path` or `path_info`."""
        base = own_path.rsplit("/", self.route.count("/") + 1)[0]
        return f"{base}/conversations/{conversation.pk}/"

    def new_fields(self) -> dict[str, Any]:
        owner = self.get_owner()
        username = "" if owner["owner"] else username_of(self.request.user)
        return {**owner, "username": username, "tenant": tenants.tenant_of(self.request)}

    def validated(self, serializer_class: Any, data: Any) -> Any:
        serializer = serializer_class(data=data, context={"request": self.request, "view": self})
        serializer.is_valid(raise_exception=True)
        return serializer.validated_data


class ConversationListView(AssistantView):
    operations = {"GET": "list_conversations", "POST": "create_conversation"}

    def get(self, request: Request, **kwargs: Any) -> Response:
        query = self.validated(serializers.SearchSerializer, request.query_params)["search"]
        found = search.matching(self.get_queryset(), query).defer(
            "system", "calls", "summary", "page_context"
        )
        paginator = ConversationPagination()
        page = paginator.paginate_queryset(found, request)
        return paginator.get_paginated_response(ConversationSerializer(page, many=True).data)

    def post(self, request: Request, **kwargs: Any) -> Response:
        data = self.validated(serializers.NewConversationSerializer, request.data)
        earlier = self.get_conversation(data["continueFrom"]) if data.get("continueFrom") else None
        title = data["title"] or (earlier.title if earlier else "")
        conversation = Conversation.objects.create(title=title, **self.new_fields())
        if earlier:
            Message.build(conversation.pk, "user", History(earlier).recap(), Message.Kind.RECAP).save()
        return Response(ConversationSerializer(conversation).data, 201)


class ConversationView(AssistantView):
    operations = {"GET": "get_conversation", "PUT": "rename_conversation", "DELETE": "delete_conversation"}

    def get(self, request: Request, **kwargs: Any) -> Response:
        return Response(ConversationSerializer(self.get_conversation()).data)

    # Not PATCH, which the JVM's own HTTP client cannot send.
    def put(self, request: Request, **kwargs: Any) -> Response:
        # Saving the whole row would undo what a running turn has written since it was read.
        row = Conversation.objects.filter(pk=self.get_conversation().pk)
        row.update(**self.validated(serializers.ConversationTitleSerializer, request.data))
        return self.get(request)

    def delete(self, request: Request, **kwargs: Any) -> Response:
        actions.delete(self.get_conversation())
        return Response(status=204)


class StopView(AssistantView):
    operations = {"POST": "stop"}

    def post(self, request: Request, **kwargs: Any) -> Response:
        actions.stop(self.get_conversation())
        return Response(ConversationSerializer(self.get_conversation()).data)


class AttachmentListView(AssistantView):
    operations = {"POST": "upload_attachment"}
    parser_classes = [MultiPartParser]

    def post(self, request: Request, **kwargs: Any) -> Response:
        conversation = self.get_conversation()
        file = self.validated(serializers.UploadSerializer, request.data)["file"]
        stored = attachments.upload(file, self.get_principal(conversation))
        return Response(attachments.to_json(stored), 201)


class AttachmentView(AssistantView):
    schema = None

    def get(self, request: Request, attachment_id: UUID, **kwargs: Any) -> FileResponse:
        found = attachments.find(attachment_id, self.get_conversation())
        # Its type is the sender's word, so a browser must never run it as a page of this site.
        headers = {"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff"}
        named: dict[str, Any] = {
            "filename": found.name,
            "content_type": found.content_type,
            "headers": headers,
        }
        return FileResponse(attachments.opened(found), as_attachment=True, **named)

    def delete(self, request: Request, attachment_id: UUID, **kwargs: Any) -> Response:
        if (found := attachments.find(attachment_id, self.get_conversation())).sent:
            raise Refusal(409, _("This file has been sent. It goes when the conversation is deleted."))
        found.delete()
        return Response(status=204)


class LinksView(AssistantView):
    """Which of these addresses a front end may show as live links, or load in a frame."""

    operations = {"POST": "check_links"}
    needs_write_scope = False

    def post(self, request: Request, **kwargs: Any) -> Response:
        conversation = self.get_conversation()
        addresses = self.validated(serializers.LinksSerializer, request.data)["addresses"]
        # The page that holds the chat may be on another host than the API.
        site = {request.get_host().lower(), request.headers.get("Origin", "").partition("://")[2]}
        return Response({"live": links.live(addresses, conversation, site)})


class FeedbackListView(AssistantView):
    operations = {"GET": "list_feedback", "POST": "give_feedback"}

    def get(self, request: Request, **kwargs: Any) -> Response:
        given = self.get_conversation().feedback.order_by("seq")
        return Response({"results": FeedbackSerializer(given, many=True).data})

    def post(self, request: Request, **kwargs: Any) -> Response:
        conversation = self.get_conversation()
        data = dict(self.validated(FeedbackSerializer, request.data))
        first, last = following.reply_holding(conversation, data.pop("seq"))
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
        first, _last = following.reply_holding(conversation, seq)
        conversation.feedback.filter(seq=first).delete()
        return Response(status=204)


class ConversationStreamView(AssistantView, ToolStreamView):
    """What every protocol needs in order to send to a conversation and follow it."""

    events = dict.fromkeys(("delta", "thinking", "notice", "prompt", "turn", "retract"))
    needs_write_scope = True
    parser_classes = ToolStreamView.parser_classes
    versioning_class = ToolStreamView.versioning_class
    schema = LazySchema("kizuna_tools.assistant.openapi.AssistantStreamSchema")

    def get_thread(self, thread_id: str, *, create: bool = False) -> Conversation:
        """The conversation that a client has named, which is another one for each person and tenant."""
        fields, person = self.new_fields(), identity_of(self.request.user)
        # A process knows its running turns by id alone, so the ids of two schemas must never be equal.
        table = runtime.database_key(Conversation)
        ids = [
            uuid5(NAMESPACE_URL, json.dumps([self.assistant.name, table, person, tenant, thread_id]))
            for tenant in (fields["tenant"], None)
        ]
        with suppress(ValueError):
            ids.append(UUID(thread_id))  # one that began on the other routes
        found = self.get_queryset().filter(pk__in=ids).first()
        if found is None and create:
            found, _created = Conversation.objects.get_or_create(pk=ids[0], defaults=fields)
        return found or self.get_conversation(ids[0])

    def validate_message(self, data: Any) -> Any:
        return self.validated(serializers.MessageSerializer, data)

    def send(self, conversation: Conversation, data: Any) -> Follower:
        """A refusal is raised before any response begins, and the turn needs no reader."""
        is_prompt = not (data.get("answer") or data.get("answers") or data.get("retry"))
        if is_prompt or data.get("context") is not None:
            conversation.page_context = data.get("context")
        principal = self.get_principal(conversation)
        future: Future[Any] | None = None
        after = following.latest_seq(conversation) if data.get("after") is None else data["after"]
        try:
            if runtime.is_stopping():
                raise AtCapacity
            if answer := data.get("answer"):
                future = actions.answer(principal, answer["call"]["recordId"], answer_from(answer))
            elif answers := data.get("answers"):
                said = [(each["call"]["recordId"], answer_from(each)) for each in answers]
                future = actions.answer_many(principal, said)
            elif is_prompt:
                principal = replace(principal, page_params=data.get("params") or {})
                files = data.get("attachments") or []
                actions.prompt(principal, data.get("prompt") or "", data.get("promptId") or "", files)
            else:
                actions.retry(principal)
        except ShareUsed:
            message = _("Too many of your conversations are running. Wait for one, or stop it.")
            raise Throttled(detail=message) from None
        except AtCapacity:
            raise Refusal(503, _("The assistant is busy. Try again in a moment.")) from None
        except LeaseLost:
            self.get_conversation(conversation.pk)
            raise Refusal(409, _("The conversation changed while this was sent. Try again.")) from None
        return Follower(conversation.pk, after, brief=data.get("after") is None, answer=future)


class MessagesView(ConversationStreamView):
    operations = {"POST": "send"}
    serializer_class = serializers.MessageSerializer

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        return self.send(self.get_conversation(), data).events()


class EventsView(ConversationStreamView):
    operations = {"GET": "events", "POST": "events"}
    serializer_class = serializers.EventsSerializer
    needs_write_scope = False

    def get(self, request: Request, **kwargs: Any) -> EventStreamResponse:
        # A browser that reconnects by itself repeats the first URL.
        resumed = {"after": last} if (last := request.headers.get("Last-Event-ID")) else {}
        return self.respond(self.get_data({**request.query_params.dict(), **resumed}))

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        waits_cheaply = self._over_socket or isinstance(self.request._request, ASGIRequest)
        stay = data["follow"] and waits_cheaply and not runtime.is_pinned()
        conversation = self.get_conversation()
        caller = self.get_principal(conversation).caller if stay else None
        return Follower(conversation.pk, data["after"], stay_as=caller).events()

    def _only_listens(self, feed: Feed) -> bool:
        return self._over_socket


class MarkupView(AssistantView):
    """The widget's markup and translated text, for a page that the template tag did not render.

    It is the same for everybody, and public, so that the widget can tell a visitor to sign in.
    """

    schema: Any = None

    def get_authenticators(self) -> list[Any]:
        return []

    def get_permissions(self) -> list[Any]:
        return []

    def get(self, request: Request, **kwargs: Any) -> HttpResponse:
        language: str | None
        try:
            language = translation.get_supported_language_variant(request.GET.get("lang", "").lower())
        except LookupError:
            language = translation.get_language()
        with translation.override(language):
            markup = render_to_string("kizuna_tools/chat/shadow.html")
        return HttpResponse(f'<template id="kizuna-chat">{markup}</template>')


class SessionView(AssistantView):
    """Who is signed in, and what their requests must carry and keep to."""

    schema: Any = None

    def get(self, request: Request, **kwargs: Any) -> Response:
        self.get_owner()
        has_cookies = request.auth is None
        return Response(
            {
                "person": identity_of(request.user),
                "csrf": {csrf_header(): get_token(request._request)} if has_cookies else {},
                "socketHeaders": list(conf.CREDENTIAL_HEADERS),
                "attachments": {"bytes": self.assistant.max_attachment_bytes, "count": MAX_PER_PROMPT},
            }
        )


def csrf_header() -> str:
    return HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME) or ""
