"""Who a turn runs as: the person who asked, let in by the assistant's own checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.utils.functional import cached_property

from kizuna_tools.assistant.base import BaseAssistant
from kizuna_tools.assistant.exceptions import TurnFailed
from kizuna_tools.assistant.models import Conversation
from kizuna_tools.assistant.usage.ledger import Meter
from kizuna_tools.calls.sealing import SealBroken, seal, unseal
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.targets.view import respond
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.context import EntryPoint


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
            door=EntryPoint.CHAT,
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
