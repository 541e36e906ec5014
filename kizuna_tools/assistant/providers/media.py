"""Which pictures and documents a model is sent. It is told of each one that it cannot be."""

from collections.abc import Collection
from typing import Any

from kizuna_tools.assistant.providers.base import Block, text_block

PICTURES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
CLAUDE = PICTURES | {"application/pdf"}


def readable(messages: list[dict[str, Any]], types: Collection[str]) -> list[dict[str, Any]]:
    return [
        {**message, "content": [_readable(block, types) for block in message["content"]]}
        for message in messages
    ]


def _readable(block: Block, types: Collection[str]) -> Block:
    if block["type"] == "tool_result" and isinstance(block.get("content"), list):
        return {**block, "content": [_readable(part, types) for part in block["content"]]}
    source = block.get("source", {})
    if source.get("type") == "base64" and source["media_type"] not in types:
        return text_block(f"[A file of type {source['media_type']} is here, but you cannot be shown it.]")
    return block
