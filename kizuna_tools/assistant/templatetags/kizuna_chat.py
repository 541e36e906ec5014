"""`{% kizuna_chat "helper" %}`, and its block form for slots."""

from collections.abc import Iterable
from typing import Any

from django import template
from django.conf import settings
from django.http.request import HttpHeaders
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

from kizuna_tools.assistant.registry import base_url

register = template.Library()

TEXT_OPTIONS = ("title", "greeting", "placeholder", "notice", "device", "id", "class")
CHOICES = {"theme": ("light", "dark"), "transport": ("auto", "sse")}


@register.simple_tag(takes_context=True)
def kizuna_chat(context: template.Context, name: str, **options: Any) -> SafeString:
    return kizuna_chat_block(context, "", name, **options)


@register.simple_block_tag(takes_context=True, end_name="endkizuna_chat_block")
def kizuna_chat_block(
    context: template.Context, content: str, name: str, prompts: Iterable[str] | None = None, **options: Any
) -> SafeString:
    _check(options)
    request = getattr(context, "request", None)
    values = {
        "options": {option: options.get(option) or "" for option in (*TEXT_OPTIONS, *CHOICES)},
        "prompts": [prompts] if prompts and isinstance(prompts, str) else prompts,
        "slots": mark_safe(content),
        "url": base_url(name),
        "person": getattr(getattr(request, "user", None), "pk", None),
        "csrf_header": HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME),
        "csrf_token": get_token(request) if request else context.get("csrf_token", ""),
        # Django 6 puts the nonce in the context, and django-csp on the request.
        "nonce": str(context.get("csp_nonce", getattr(request, "csp_nonce", ""))),
    }
    return render_to_string("kizuna_tools/chat/chat.html", values)


def _check(options: dict[str, Any]) -> None:
    for option, value in options.items():
        if option not in (*TEXT_OPTIONS, *CHOICES):
            known = ", ".join(sorted([*TEXT_OPTIONS, *CHOICES, "prompts"]))
            raise template.TemplateSyntaxError(f"kizuna_chat has no argument “{option}”. It takes: {known}.")
        if option in CHOICES and value and value not in CHOICES[option]:
            allowed = " or ".join(f"“{choice}”" for choice in CHOICES[option])
            raise template.TemplateSyntaxError(f"kizuna_chat's {option} is {allowed}, not “{value}”.")
