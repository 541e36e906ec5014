"""`{% kizuna_chat "helper" %}`, and its block form for slots."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from django import template
from django.core.serializers.json import DjangoJSONEncoder
from django.middleware.csrf import get_token
from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

from kizuna_tools.assistant.assistant import base_url
from kizuna_tools.assistant.views import csrf_header

register = template.Library()

TEXT_OPTIONS = ("title", "greeting", "placeholder", "notice", "device", "id", "class")
CHOICES = {"theme": ("light", "dark"), "transport": ("auto", "sse")}
JSON_OPTIONS = ("context", "params")
OPTIONS = (*TEXT_OPTIONS, *CHOICES, *JSON_OPTIONS, "launcher", "prompts")


@register.simple_tag(takes_context=True)
def kizuna_chat(context: template.Context, /, name: str, **options: Any) -> SafeString:
    return kizuna_chat_block(context, "", name, **options)


@register.simple_block_tag(takes_context=True, end_name="endkizuna_chat_block")
def kizuna_chat_block(context: template.Context, content: str, /, name: str, **options: Any) -> SafeString:
    _check(options)
    prompts: Iterable[str] | None = options.get("prompts")
    request = getattr(context, "request", None)
    match = getattr(request, "resolver_match", None)
    values = {
        "options": {option: options.get(option) or "" for option in (*TEXT_OPTIONS, *CHOICES)},
        "prompts": [prompts] if prompts and isinstance(prompts, str) else prompts,
        "launcher": options.get("launcher"),
        "json_attributes": {
            option: json.dumps(options[option], cls=DjangoJSONEncoder, allow_nan=False)
            for option in JSON_OPTIONS
            if options.get(option)
        },
        "slots": mark_safe(content),
        "url": base_url(name, match.kwargs if match else {}),
        "person": getattr(getattr(request, "user", None), "pk", None),
        "csrf_header": csrf_header(),
        "csrf_token": get_token(request) if request else context.get("csrf_token", ""),
        # Django 6 puts the nonce in the context, and django-csp on the request.
        "nonce": str(context.get("csp_nonce", getattr(request, "csp_nonce", ""))),
    }
    return render_to_string("kizuna_tools/chat/chat.html", values)


def _check(options: dict[str, Any]) -> None:
    for option, value in options.items():
        if option not in OPTIONS:
            known = ", ".join(sorted(OPTIONS))
            raise template.TemplateSyntaxError(f"kizuna_chat has no argument “{option}”. It takes: {known}.")
        if option in CHOICES and value and value not in CHOICES[option]:
            allowed = " or ".join(f"“{choice}”" for choice in CHOICES[option])
            raise template.TemplateSyntaxError(f"kizuna_chat's {option} is {allowed}, not “{value}”.")
        if option == "params" and value and not isinstance(value, Mapping):
            raise template.TemplateSyntaxError(f"kizuna_chat's params is a dict, not “{value}”.")
