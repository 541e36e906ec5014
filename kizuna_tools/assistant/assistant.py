"""The `Assistant` that a project includes in its URLconf, its routes, and where they were included."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLPattern, URLResolver, get_resolver, get_urlconf, path, reverse
from django.utils.functional import cached_property

from kizuna_tools.assistant import views
from kizuna_tools.assistant.config import BaseAssistant
from kizuna_tools.assistant.protocols import ag_ui, ai_sdk

_ROUTES: list[tuple[str, type[views.AssistantView], str]] = [
    ("conversations/", views.ConversationListView, "conversations"),
    ("conversations/<uuid:id>/", views.ConversationView, "conversation"),
    ("conversations/<uuid:id>/messages/", views.MessagesView, "messages"),
    ("conversations/<uuid:id>/events/", views.EventsView, "events"),
    ("conversations/<uuid:id>/stop/", views.StopView, "stop"),
    ("conversations/<uuid:id>/attachments/", views.AttachmentListView, "attachments"),
    ("conversations/<uuid:id>/attachments/<uuid:attachment_id>/", views.AttachmentView, "attachment"),
    ("conversations/<uuid:id>/links/", views.LinksView, "links"),
    ("conversations/<uuid:id>/feedback/", views.FeedbackListView, "feedback"),
    ("conversations/<uuid:id>/feedback/<int:seq>/", views.FeedbackView, "reply-feedback"),
    ("widget/", views.MarkupView, "widget"),
    ("session/", views.SessionView, "session"),
    ("ai-sdk/", ai_sdk.ChatView, "ai-sdk"),
    ("ai-sdk/<str:thread_id>/stream", ai_sdk.ResumeView, "ai-sdk-stream"),  # as the SDK spells it
    ("ai-sdk/<str:thread_id>/messages", ai_sdk.TranscriptView, "ai-sdk-messages"),
    ("ag-ui/", ag_ui.RunView, "ag-ui"),
]

APP_NAME = "kizuna_assistant"


class Assistant(BaseAssistant):
    """A chat in which a model uses a toolset as the person who is chatting. Include its `urls`."""

    @cached_property
    def urls(self) -> tuple[list[URLPattern], str, str]:
        shared: dict[str, Any] = {"assistant": self}
        if self.authentication_classes is not None:
            shared["authentication_classes"] = list(self.authentication_classes)
        patterns = [path(at, view.as_view(route=at, **shared), name=name) for at, view, name in _ROUTES]
        return patterns, APP_NAME, self.name


def base_url(name: str, kwargs: Mapping[str, Any] | None = None) -> str:
    """Return the path where the assistant's routes are included, with a slash at the end.

    If that is under path parameters, their values are taken from `kwargs`, which may hold others too.
    """
    found = dict(_included(get_resolver(get_urlconf()), "", ""))
    if name not in found:
        known = ", ".join(sorted(found)) or "none"
        raise ImproperlyConfigured(
            f"No assistant named “{name}” is in the URLconf (found: {known}). "
            "Add path('assistant/', your_assistant.urls) to urlpatterns."
        )
    namespace, route = found[name]
    needed = {key: value for key, value in (kwargs or {}).items() if f"(?P<{key}>" in route}
    return reverse(f"{namespace}:conversations", kwargs=needed).removesuffix("conversations/")


def _included(resolver: URLResolver, prefix: str, route: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield each assistant's name, with the namespaces and the pattern that lead to it."""
    for namespace, (pattern, child) in resolver.namespace_dict.items():
        if child.app_name == APP_NAME:
            yield namespace, (prefix + namespace, route + pattern)
        else:
            yield from _included(child, f"{prefix}{namespace}:", route + pattern)
