"""A stand-in for Anthropic's Messages API that plugs into the real SDK, for tests."""

from kizuna_tools.assistant.testing.replies import Failure, Pause, Reply, text, thinking, tool_use
from kizuna_tools.assistant.testing.scripted import ScriptedModel

__all__ = ["Failure", "Pause", "Reply", "ScriptedModel", "text", "thinking", "tool_use"]
