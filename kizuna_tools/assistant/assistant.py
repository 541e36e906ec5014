from typing import Any

from django.urls import URLPattern, path
from django.utils.functional import cached_property

from kizuna_tools.assistant import views
from kizuna_tools.assistant.config import APP_NAME, BaseAssistant
from kizuna_tools.assistant.protocols import ag_ui, ai_sdk
from kizuna_tools.assistant.views import AssistantView

ROUTES: list[tuple[str, type[AssistantView], str]] = [
    ("ai-sdk/", ai_sdk.ChatView, "ai-sdk"),
    ("ai-sdk/<str:thread_id>/stream", ai_sdk.ResumeView, "ai-sdk-stream"),  # as the SDK spells it
    ("ai-sdk/<str:thread_id>/messages", ai_sdk.TranscriptView, "ai-sdk-messages"),
    ("ag-ui/", ag_ui.RunView, "ag-ui"),
]


_ROUTES: list[tuple[str, type[views.AssistantView], str]] = [
    ("conversations/", views.ConversationListView, "conversations"),
    ("conversations/<uuid:id>/", views.ConversationView, "conversation"),
    ("conversations/<uuid:id>/messages/", views.MessagesView, "messages"),
    ("conversations/<uuid:id>/events/", views.EventsView, "events"),
    ("conversations/<uuid:id>/stop/", views.StopView, "stop"),
    ("conversations/<uuid:id>/attachments/", views.AttachmentListView, "attachments"),
    ("conversations/<uuid:id>/attachments/<uuid:attachment_id>/", views.AttachmentView, "attachment"),
    ("conversations/<uuid:id>/links/", views.LinksView, "links"),
    ("widget/", views.MarkupView, "widget"),
    ("session/", views.SessionView, "session"),
    *ROUTES,
]


class Assistant(BaseAssistant):
    """A chat in which a model uses a toolset as the person who is chatting. Include its `urls`."""

    @cached_property
    def urls(self) -> tuple[list[URLPattern], str, str]:
        shared: dict[str, Any] = {"assistant": self}
        if self.authentication_classes is not None:
            shared["authentication_classes"] = list(self.authentication_classes)
        patterns = [path(at, view.as_view(route=at, **shared), name=name) for at, view, name in _ROUTES]
        return patterns, APP_NAME, self.name
