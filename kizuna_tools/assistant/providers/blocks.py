"""The content of messages. It is stored in the shape of Anthropic's Messages API, for every provider."""

import json
from collections.abc import Collection
from typing import Any, TypeVar

Block = dict[str, Any]
T = TypeVar("T")

ORIGIN = "origin"
"""The key of a block under which a provider other than Anthropic keeps what it must be sent again."""

PICTURES = frozenset({"image/gif", "image/jpeg", "image/png", "image/webp"})
PDF = "application/pdf"
CHARS_PER_TOKEN = 4
_TOKENS_PER_FILE = 1500


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def estimate_tokens(value: Any) -> int:
    """A rough count for blocks, messages or tools. A picture costs far less than its base64 would."""
    if isinstance(value, dict):
        if value.get("type") == "base64":
            return _TOKENS_PER_FILE
        return sum(1 + estimate_tokens(item) for item in value.values())
    if isinstance(value, list):
        return sum(map(estimate_tokens, value))
    return len(str(value).encode(errors="replace")) // CHARS_PER_TOKEN


def keep_files(messages: list[dict[str, Any]], media_types: Collection[str]) -> list[dict[str, Any]]:
    """The messages, with a line of text in place of each picture or document of any other type."""

    def readable(block: Block) -> Block:
        if block["type"] == "tool_result" and isinstance(block.get("content"), list):
            return {**block, "content": [readable(part) for part in block["content"]]}
        source = block.get("source", {})
        if source.get("type") == "base64" and source["media_type"] not in media_types:
            return text_block(f"[A file of type {source['media_type']} is here, but you cannot be shown it.]")
        return block

    return [{**message, "content": list(map(readable, message["content"]))} for message in messages]


def encodable(value: T) -> T:
    """JSON can spell half a surrogate pair, but no request can then be encoded as UTF-8."""
    text = json.dumps(value, ensure_ascii=False)
    return value if (clean := without_surrogates(text)) == text else json.loads(clean)


def without_surrogates(text: str) -> str:
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
