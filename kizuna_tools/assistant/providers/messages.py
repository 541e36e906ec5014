"""Make a stored history valid for the provider that gets it, whichever provider wrote it.

Each step gives the same for the same start of a history, as the prompt cache and signed thinking require.
"""

import hashlib
import re
from collections.abc import Collection, Iterator
from typing import Any

Block = dict[str, Any]
Message = dict[str, Any]

FAULT = "fault"
"""The key of a call under which it says why its input could not be read. Such a call does not run."""
FROM_OPERATOR = "from_operator"
"""The key that marks a block of the history as a new system text."""


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def keep_files(messages: list[Message], media_types: Collection[str]) -> list[Message]:
    """Keep the pictures and documents of these types, and put a line of text in place of any other."""

    def readable(block: Block) -> Block:
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            return {**block, "content": [readable(part) for part in block["content"]]}
        source = block.get("source", {})
        if source.get("type") == "base64" and source["media_type"] not in media_types:
            return text_block(f"[A file of type {source['media_type']} is here, but you cannot be shown it.]")
        return block

    return [{**message, "content": list(map(readable, message["content"]))} for message in messages]


def with_valid_calls(messages: list[Message], legal_id: re.Pattern[str]) -> Iterator[Message]:
    """Give each call a legal id of its own, put results first, and leave out blank text."""
    used: set[str] = set()
    renamed: dict[str, str] = {}
    for message in messages:
        content = []
        for block in sorted(message["content"], key=lambda block: block["type"] != "tool_result"):
            if block["type"] == "tool_use":
                id = block["id"]
                while id in used or not legal_id.fullmatch(id):
                    id = f"call_{hashlib.sha256(f'{id} {len(used)}'.encode()).hexdigest()[:24]}"
                used.add(id)
                renamed[block["id"]] = id
                content.append({key: value for key, value in block.items() if key != FAULT} | {"id": id})
            elif block["type"] == "tool_result":
                content.append({**block, "tool_use_id": renamed[block["tool_use_id"]]})
            elif not is_blank(block):
                content.append(block)
        if content:
            yield {**message, "content": content}


def with_system_messages(messages: list[Message]) -> Iterator[Message]:
    """Move each new system text into a system message, just before the reply that it first applies to."""
    for message in messages:
        instructions, rest = _split(message)
        yield rest
        if instructions:
            yield {"role": "system", "content": instructions}


def with_latest_system(system: list[Block], messages: list[Message]) -> tuple[list[Block], list[Message]]:
    """Move the latest system text to the end of the first, for a model that takes no system messages.

    Earlier thinking is signed together with the old text, so it is left out.
    """
    latest: list[Block] = []
    kept: list[Message] = []
    for message in reversed(messages):
        instructions, rest = _split(message)
        if latest:
            rest = {**rest, "content": [b for b in rest["content"] if not is_thinking(b)]}
        latest = latest or instructions[-1:]
        kept.append(rest)
    return system + latest, kept[::-1]


def is_thinking(block: Block) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")


def is_blank(block: Block) -> bool:
    """Say whether this is blank text, which models send but APIs do not take back."""
    return block["type"] == "text" and not block["text"].strip()


def _split(message: Message) -> tuple[list[Block], Message]:
    """Return the system texts in a message, and the message without them."""
    instructions = [text_block(block["text"]) for block in message["content"] if FROM_OPERATOR in block]
    if not instructions:
        return [], message
    rest = [block for block in message["content"] if FROM_OPERATOR not in block]
    return instructions, {**message, "content": rest or [text_block("Go on.")]}
