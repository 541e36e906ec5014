"""Who a turn runs as: the person who asked, let in by the assistant's own checks."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kizuna_tools.assistant.failures import TurnFailed
from kizuna_tools.assistant.models import Conversation
from kizuna_tools.calls.sealing import SealBroken, seal, unseal
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.targets.view import respond
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.context import EntryPoint

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant


@dataclass(frozen=True)
class Seat:
    assistant: "Assistant"
    tools: BoundToolset
    caller: Caller
    """Its path is the conversation's own route."""

    @classmethod
    def of(cls, assistant: "Assistant", request: Any, conversation: Conversation) -> "Seat":
        """`request` has passed the checks of one of this conversation's routes."""
        base = request.path_info.rpartition("conversations/")[0]
        caller = replace(Caller.of(request), path=f"{base}conversations/{conversation.pk}/")
        return cls(
            assistant,
            assistant.toolset.bind(request, door=EntryPoint.CHAT, thread_id=conversation.pk),
            caller,
        )

    def sealed_for(self, conversation: Conversation) -> str:
        return seal(self.caller.to_json(), purpose=f"conversation:{conversation.pk}")


def stored_caller(conversation: Conversation) -> Caller | None:
    try:
        return Caller.from_json(unseal(conversation.credentials, purpose=f"conversation:{conversation.pk}"))
    except SealBroken:
        return None


def knock(caller: Caller) -> Any:
    """The response to this caller's request for the conversation, made now."""
    return respond(caller.request("GET", caller.path))


def retake(conversation: Conversation) -> Seat:
    """The seat again, in any process, if the stored credentials still open this conversation."""
    if (caller := stored_caller(conversation)) is None:
        raise TurnFailed("signed-out")
    response = knock(caller)
    # Middleware may have answered in the view's place.
    context = getattr(response, "renderer_context", None)
    if response.status_code != 200 or not context:
        raise TurnFailed("broken" if response.status_code >= 500 else "signed-out")
    return Seat.of(context["view"].assistant, context["request"], conversation)
