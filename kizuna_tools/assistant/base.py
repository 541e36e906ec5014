"""An assistant's arguments, and what each comes to for one request."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import Promise

from kizuna_tools.assistant import providers
from kizuna_tools.calls.toolset import Toolset


@dataclass(kw_only=True, eq=False)
class BaseAssistant:
    name: str
    toolset: Toolset | Callable[[Any], Toolset] = field(default_factory=Toolset)
    system: str | Callable[[Any], str] = ""
    model: Any = None
    """A name, a pydantic-ai `Model`, or a function of the request that returns either."""
    client: Any = None
    """A client of the `anthropic` SDK, or a function that returns one. The function may take the request."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for the provider, such as `thinking`."""
    max_tokens: int = 16_000
    max_steps: int = 25
    max_prompt_chars: int = 32_000
    max_messages: int | None = 1000
    max_messages_per: timedelta | float = timedelta(days=1)
    search_above: int | None = 40
    """With more tools than this, the model searches for them instead of reading them all."""
    authentication_classes: Sequence[type] | None = None
    permission_classes: Sequence[Any] = ()
    """Besides those of the library's routes."""
    timeout: timedelta | float = timedelta(minutes=2)
    """How long the model may stay silent."""
    context_window: int | None = None
    """How many tokens the model takes, in place of the provider's own figure."""
    token_budget: int | Callable[[Any], int | None] | None = 5_000_000
    """Tokens a day for each person. None sets no limit."""
    max_attachment_bytes: int = 5_000_000

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,100}", self.name):
            raise ImproperlyConfigured(
                f"name= takes up to 100 letters, digits, dots, hyphens and underscores: {self.name!r}."
            )
        if not callable(self.toolset):
            self.get_toolset(None)
        if not (isinstance(self.system, str | Promise) or callable(self.system)):
            raise ImproperlyConfigured(f"system= takes text, or a function of the request: {self.system!r}.")
        providers.check_arguments(self.model, self.client, self.options)

    def get_toolset(self, request: Any) -> Toolset:
        if not isinstance(toolset := _for(request, self.toolset), Toolset):
            raise ImproperlyConfigured(
                f'toolset= takes a Toolset, as in Toolset("notes"), or a function for one: {toolset!r}.'
            )
        return toolset

    def get_system(self, request: Any) -> str:
        return str(_for(request, self.system) or "")

    def get_provider(self, request: Any) -> providers.Provider:
        client = self.client
        if callable(client):
            client = client(request) if _needs_an_argument(client) else client()
        return providers.get_provider(_for(request, self.model), client, self.options)


def _for(request: Any, argument: Any) -> Any:
    return argument(request) if callable(argument) else argument


def _needs_an_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False
