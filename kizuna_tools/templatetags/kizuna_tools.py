from django import template

register = template.Library()


@register.simple_tag(takes_context=True)
def kizuna_waiting_count(context: template.Context) -> int:
    """How many calls wait for this person's answer. It is 0 for a visitor, and without a request."""
    # Django imports every tag library at start-up, which need not wait for the rest of this app.
    from kizuna_tools.calls.lists import count_for_viewer

    request = getattr(context, "request", None) or context.get("request")
    return count_for_viewer(request) if hasattr(request, "user") else 0


@register.simple_tag
def kizuna_inline(path: str) -> str:
    """Write out a static script or stylesheet, for a page that an MCP host shows with no server behind it."""
    from kizuna_tools.mcp.ui.documents import static_text

    return static_text(path)
