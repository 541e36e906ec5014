"""Who a turn runs as: the person who asked, let in by the assistant's own checks."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLResolver, get_resolver, get_urlconf, reverse
from django.utils import timezone
from django.utils.functional import Promise, cached_property
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled

from kizuna_tools.assistant import providers
from kizuna_tools.assistant.models import Conversation, SentMessage, TurnFailed
from kizuna_tools.assistant.usage import Meter
from kizuna_tools.calls.secrets import SealBroken, seal, unseal
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import duration
from kizuna_tools.dispatch.handler import respond
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.types import EntryPoint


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


@dataclass(frozen=True)
class Principal:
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
        """With the path parameters that the turn's prompt pinned, whichever request carries the turn on."""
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
        return seal(self.caller.to_json(), purpose=f"conversation:{self.conversation.pk}")


def stored_caller(conversation: Conversation) -> Caller | None:
    try:
        return Caller.from_json(unseal(conversation.credentials, purpose=f"conversation:{conversation.pk}"))
    except SealBroken:
        return None


def request_conversation(caller: Caller) -> Any:
    """The response to this caller's request for the conversation, made now."""
    return respond(caller.request("GET", caller.path))


def restore(conversation: Conversation) -> Principal:
    """The principal again, in any process, if the stored credentials still open the conversation."""
    if (caller := stored_caller(conversation)) is None:
        raise TurnFailed("signed-out")
    response = request_conversation(caller)
    # Middleware may have answered in the view's place.
    view = getattr(response, "renderer_context", {}).get("view")
    if response.status_code != 200 or view is None:
        raise TurnFailed("broken" if response.status_code >= 500 else "signed-out")
    principal: Principal = view.get_principal(conversation)
    return principal


APP_NAME = "kizuna_assistant"


def base_url(name: str, kwargs: Mapping[str, Any] | None = None) -> str:
    """Where the assistant's routes are included, with a slash at the end.

    If that is under path parameters, their values are taken from `kwargs`, which may hold others too.
    """
    found = dict(_included(get_resolver(get_urlconf()), "", ""))
    if name not in found:
        known = ", ".join(sorted(found)) or "none"
        raise ImproperlyConfigured(
            f"No assistant named “{name}” is in the URLconf (found: {known}). "
            "Add path('assistant/', your_assistant.urls) to urlpatterns."
        )
    namespace, route = found[name]
    needed = {key: value for key, value in (kwargs or {}).items() if f"(?P<{key}>" in route}
    return reverse(f"{namespace}:conversations", kwargs=needed).removesuffix("conversations/")


def _included(resolver: URLResolver, prefix: str, route: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each assistant's name, which is its namespace, with the namespaces and the pattern that lead to it."""
    for namespace, (pattern, child) in resolver.namespace_dict.items():
        if child.app_name == APP_NAME:
            yield namespace, (prefix + namespace, route + pattern)
        else:
            yield from _included(child, f"{prefix}{namespace}:", route + pattern)


def count_message(principal: Principal) -> None:
    """Raises `Throttled` past either limit."""
    assistant, conversation = principal.assistant, principal.conversation
    principal.meter.check()
    if assistant.max_messages is None:
        return
    sender = {name: getattr(conversation, name) for name in ("owner_id", "external_id", "assistant")}
    sent = SentMessage.objects.filter(**sender)
    start = timezone.now() - duration(assistant.max_messages_per)
    sent.filter(sent_at__lte=start).delete()
    # Counted after it is stored, so that messages sent at once cannot all take the last place.
    message = sent.create(**sender)
    if sent.filter(pk__lte=message.pk).count() > assistant.max_messages:
        wait = sent.earliest("sent_at").sent_at - start
        message.delete()
        raise Throttled(wait.total_seconds(), _("You have sent as many messages as you may for now."))
