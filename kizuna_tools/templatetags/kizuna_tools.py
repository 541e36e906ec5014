from django import template

from kizuna_tools.calls import access

register = template.Library()


@register.simple_tag(takes_context=True)
def kizuna_waiting_count(context: template.Context) -> int:
    """How many calls wait for this person's answer. It is 0 for a visitor, and without a request."""
    request = getattr(context, "request", None) or context.get("request")
    return access.answerable(request).count() if hasattr(request, "user") else 0
