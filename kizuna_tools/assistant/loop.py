"""Ask the model, run its calls, and ask again, until it is done or a call has to wait."""

from kizuna_tools.assistant.models import TurnState
from kizuna_tools.assistant.replies import Replies
from kizuna_tools.assistant.tool_calls import ToolCalls


async def run(replies: Replies, calls: ToolCalls) -> TurnState:
    """Go on from wherever the stored turn stands. Raises `Stopped`, `HandedOver` or `TurnFailed`."""
    while True:
        if pending := await calls.run():
            return pending
        asked = await replies.next()
        if not asked:
            return TurnState.IDLE
        calls.add(asked)
