import inspect
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Any

import anthropic
from django.core.exceptions import ImproperlyConfigured
from django.urls import URLPattern, path
from django.utils.functional import Promise
from rest_framework.permissions import IsAuthenticated

from kizuna_tools.assistant import views, widget
from kizuna_tools.assistant.registry import APP_NAME
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.conf import conf

_ROUTES = [
    ("conversations/", views.ConversationListView, "conversations"),
    ("conversations/<uuid:id>/", views.ConversationView, "conversation"),
    ("conversations/<uuid:id>/messages/", views.MessagesView, "messages"),
    ("conversations/<uuid:id>/events/", views.EventsView, "events"),
    ("conversations/<uuid:id>/stop/", views.StopView, "stop"),
    ("widget/", widget.MarkupView, "widget"),
    ("session/", widget.SessionView, "session"),
]
_SILENCE_SECONDS = 120
_OWN_PARAMETERS = {"max_tokens", "messages", "model", "stream", "system", "tools"}


@dataclass(kw_only=True, eq=False)
class Assistant:
    """A chat in which a model uses a toolset as the person who is chatting. Include its `urls`."""

    name: str
    toolset: Toolset = field(default_factory=Toolset)
    system: str | Callable[[Any], str] = ""
    """Text, or a function of the request. A conversation keeps the text that it began with."""
    model: str | Callable[[Any], str] | None = None
    client: Any = None
    """A sync client of the `anthropic` SDK, or a function that returns one."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for `messages.stream`, such as `thinking`."""
    max_tokens: int = 16_000
    max_steps: int = 25
    max_prompt_chars: int = 32_000
    max_messages: int | None = 1000
    max_messages_per: timedelta | float = timedelta(days=1)
    search_above: int | None = 40
    """With more tools than this, the model searches for them instead of reading them all."""
    authentication_classes: Sequence[type] | None = None
    permission_classes: Sequence[Any] = ()
    """Besides being signed in."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,100}", self.name):
            raise ImproperlyConfigured(
                f"name= takes up to 100 letters, digits, dots, hyphens and underscores: {self.name!r}."
            )
        if not isinstance(self.toolset, Toolset):
            raise ImproperlyConfigured(f'toolset= takes a Toolset, as in Toolset("notes"): {self.toolset!r}.')
        if not (isinstance(self.system, str | Promise) or callable(self.system)):
            raise ImproperlyConfigured(f"system= takes text, or a function of the request: {self.system!r}.")
        if type(self.client).__name__.startswith("Async"):
            raise ImproperlyConfigured(f"client= takes a sync client, not {type(self.client).__name__}.")
        self._check_options()

    def _check_options(self) -> None:
        if own := sorted(self.options.keys() & _OWN_PARAMETERS):
            raise ImproperlyConfigured(f"options= cannot set {', '.join(own)}: the assistant does that.")
        if self.options and not callable(self.client):
            stream = self.client.messages.stream if self.client else anthropic.resources.Messages.stream
            if unknown := sorted(self.options.keys() - inspect.signature(stream).parameters.keys()):
                raise ImproperlyConfigured(
                    f"options= has {', '.join(unknown)}, which the SDK's messages.stream does not take."
                )

    @cached_property
    def urls(self) -> tuple[list[URLPattern], str, str]:
        shared = {"assistant": self, "permission_classes": [IsAuthenticated, *self.permission_classes]}
        if self.authentication_classes is not None:
            shared["authentication_classes"] = list(self.authentication_classes)
        patterns = [path(route, view.as_view(**shared), name=name) for route, view, name in _ROUTES]
        return patterns, APP_NAME, self.name

    def get_client(self) -> Any:
        if self.client is None:
            return _default_client(os.environ.get("ANTHROPIC_API_KEY"), os.environ.get("ANTHROPIC_BASE_URL"))
        return self.client() if callable(self.client) else self.client

    def get_system(self, request: Any) -> str:
        return str((self.system(request) if callable(self.system) else self.system) or "")

    def get_parameters(self, request: Any) -> dict[str, Any]:
        model = self.model(request) if callable(self.model) else self.model
        return {"model": model or conf.MODEL, "max_tokens": self.max_tokens, **self.options}


@lru_cache(maxsize=1)
def _default_client(api_key: str | None, base_url: str | None) -> anthropic.Anthropic:
    """One pool of connections for the process, until the environment changes."""
    return anthropic.Anthropic(
        api_key=api_key, base_url=base_url, timeout=anthropic.Timeout(_SILENCE_SECONDS, connect=5)
    )
