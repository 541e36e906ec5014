"""What `<kizuna-chat>` asks of the server, besides conversations."""

from typing import Any

from django.conf import settings
from django.http import HttpResponse
from django.http.request import HttpHeaders
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.utils import translation
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools.assistant.attachments import MAX_PER_PROMPT
from kizuna_tools.assistant.views import AssistantView
from kizuna_tools.calls.accounts import identity_of
from kizuna_tools.conf import conf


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
