"""What a view returns to say more than a body."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from rest_framework.response import Response

from kizuna_tools.values.cards import Button, Card
from kizuna_tools.values.context import Source, current_context
from kizuna_tools.values.problems import problem
from kizuna_tools.values.targets import Rich


class ToolResponse(Response):
    """A result with three channels. An HTTP caller gets them as a JSON object."""

    def __init__(
        self, content: Any, markdown: str | None = None, embed_url: str | None = None, **kwargs: Any
    ) -> None:
        self.rich = Rich(content, None if markdown is None else str(markdown), embed_url)
        channels = {"markdown": self.rich.markdown, "embedUrl": embed_url}
        super().__init__({"content": content} | {k: v for k, v in channels.items() if v}, **kwargs)


class ActionRequired(Response):
    """Pause the thread and show a card. Outside a thread nobody could press it, so it is a 409."""

    def __init__(
        self,
        title: str,
        description: str = "",
        buttons: Iterable[Button] = (),
        assignee: str | None = None,
    ) -> None:
        self.card = Card(str(title), str(description), tuple(buttons), assignee)
        context = current_context.get()
        if context and context.source is Source.THREAD:
            super().__init__({"type": "action_required", **self.card.to_json()})
        else:
            super().__init__(no_thread(self.card), status=409)


def no_thread(card: Card) -> dict[str, Any]:
    return problem(409, f"“{card.title}” needs the person to choose on a card, which only a chat can show.")


def is_web_url(url: Any) -> bool:
    """Whether this is an absolute http or https address."""
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() else None
    except ValueError:
        return False
    return bool(parts and parts.scheme in ("http", "https") and parts.hostname)
