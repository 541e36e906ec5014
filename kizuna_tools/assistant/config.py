"""An assistant's arguments, and the `Principal` that applies them to one person's conversation."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import Promise, cached_property

from kizuna_tools.assistant import providers
from kizuna_tools.assistant.exceptions import TurnFailed
from kizuna_tools.assistant.models import Conversation
from kizuna_tools.assistant.usage import Meter
from kizuna_tools.calls import switches
from kizuna_tools.calls.secrets import SealBroken, seal, unseal
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.dispatch.handler import respond
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.types import EntryPoint


@dataclass(kw_only=True, eq=False)
class BaseAssistant:
    """The arguments of `Assistant`, which adds the routes."""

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
    max_attachment_bytes: int = 20_000_000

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
        switches.assistants.add(self.name)

    def get_toolset(self, request: Any) -> Toolset:
        if not isinstance(toolset := _resolve(request, self.toolset), Toolset):
            raise ImproperlyConfigured(
                f'toolset= takes a Toolset, as in Toolset("notes"), or a function for one: {toolset!r}.'
            )
        return toolset

    def get_system(self, request: Any) -> str:
        return str(_resolve(request, self.system) or "")

    def get_provider(self, request: Any) -> providers.Provider:
        client = self.client
        if callable(client):
            client = client(request) if _needs_an_argument(client) else client()
        return providers.get_provider(_resolve(request, self.model), client, self.options)


def _resolve(request: Any, argument: Any) -> Any:
    return argument(request) if callable(argument) else argument


def _needs_an_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


@dataclass(frozen=True)
class Principal:
    """Who a turn runs as: the person who asked, let in by the assistant's own checks."""

    assistant: BaseAssistant
    request: Any
    """It has passed the checks of one of the conversation's routes."""
    caller: Caller
    """Its path is the conversation's own route."""
    conversation: Conversation
    page_params: Mapping[str, str] | None = None
    """The path parameters that a new prompt's page pins. None for the rest of its turn."""

    @cached_property
    def tools(self) -> BoundToolset:
        """The person's tools, with the path parameters that the turn's prompt pinned."""
        return self.assistant.get_toolset(self.request).bind(
            self.request,
            entry_point=EntryPoint.CHAT,
            thread_id=self.conversation.pk,
            params=self.page_params,
            pinned=self.conversation.params if self.page_params is None else None,
        )

    @cached_property
    def meter(self) -> Meter:
        return Meter.of(self.assistant, self.request, self.conversation)

    def sealed(self) -> str:
        """Encrypt the credentials, so that any process can carry the turn on."""
        return seal(self.caller.to_json(), purpose=f"conversation:{self.conversation.pk}")


def stored_caller(conversation: Conversation) -> Caller | None:
    """Return the caller that was sealed into the conversation, or None if the seal is broken."""
    try:
        return Caller.from_json(unseal(conversation.credentials, purpose=f"conversation:{conversation.pk}"))
    except SealBroken:
        return None


def request_conversation(caller: Caller) -> Any:
    """Request the conversation as this caller, and return the response."""
    return respond(caller.request("GET", caller.path))


def restore(conversation: Conversation) -> Principal:
    """Rebuild the principal from the stored credentials, or raise `TurnFailed` if they no longer work."""
    if (caller := stored_caller(conversation)) is None:
        raise TurnFailed("signed-out")
    response = request_conversation(caller)
    # Middleware may have answered in the view's place.
    view = getattr(response, "renderer_context", {}).get("view")
    if response.status_code != 200 or view is None:
        raise TurnFailed("broken" if response.status_code >= 500 else "signed-out")
    principal: Principal = view.get_principal(conversation)
    return principal
