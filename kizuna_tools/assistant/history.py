"""A conversation as the model reads it. It only ever grows at its end."""

from collections.abc import Iterable
from typing import Any

from kizuna_tools.assistant.models import Conversation, Message

Block = dict[str, Any]

_RECAP_CHARS = 12_000
_RECAP = (
    "This carries on an earlier conversation that grew too long. Its last part is below, without its tool "
    "calls, so look up again whatever you need.\n\n<earlier_conversation>\n{}\n</earlier_conversation>"
)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def text_of(content: Iterable[Block]) -> str:
    return "\n\n".join(block["text"] for block in content if block["type"] == "text")


def read(conversation: Conversation) -> list[dict[str, Any]]:
    """The `messages` of a request. Pieces in a row from one side, such as results and a prompt, are one."""
    messages: list[dict[str, Any]] = []
    pieces = Message.objects.filter(conversation=conversation).order_by("pk")
    for role, content in pieces.values_list("role", "content"):
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += content
        else:
            messages.append({"role": role, "content": content})
    return messages


def latest(conversation: Conversation) -> Message:
    message: Message = Message.objects.filter(conversation=conversation).latest("pk")
    return message


def recap(conversation: Conversation) -> list[Block]:
    """The end of what was said, for a conversation that takes over from this one."""
    texts = ((message["role"], text_of(message["content"])) for message in read(conversation))
    said = "\n\n".join(f"{role}: {text}" for role, text in texts if text)
    return [text_block(_RECAP.format(said[-_RECAP_CHARS:]))]
