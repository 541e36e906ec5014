"""The demo's assistant. The environment names its model. Without one, rules answer in its place."""

import os
from typing import Any

from django.utils import timezone

from demo_project import responder
from demo_project.workspace.prompts import spreadsheet_url
from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant

# Such as "openai:…" or "ollama:…". Each provider reads its own key and address from the environment.
MODEL = os.environ.get("DEMO_MODEL") or None
HAS_MODEL = bool(MODEL or os.environ.get("ANTHROPIC_API_KEY"))


def system(request: Any) -> str:
    return (
        f"You help {request.user.get_username()} in a small workspace product. "
        f"Today is {timezone.localdate():%A %-d %B %Y}. Use the tools, and keep your replies short. "
        "The product asks for approval where a call needs it, so make the call and do not ask first. "
        "The person sees charts, dashboards and cards, so do not repeat them. "
        "When a call is refused, say why in plain words. Say so when data is sample data. "
        f"To try an import of products, the person can download {spreadsheet_url()} and attach it."
    )


helper = Assistant(
    name="helper",
    toolset=Toolset("*"),
    system=system,
    model=MODEL if HAS_MODEL else responder.NAME,
    client=None if HAS_MODEL else responder.client(),
)
