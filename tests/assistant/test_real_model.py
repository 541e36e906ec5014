"""Runs only with `-m real_model`, and spends money."""

import os

import pytest

from tests.assistant.chat import Chat


@pytest.mark.real_model
@pytest.mark.skipif(not os.environ.get("ANTHROPIC_API_KEY"), reason="Set ANTHROPIC_API_KEY")
def test_claude_asks_for_a_call_and_carries_on_after_the_yes(helper, alice):
    chat = Chat(alice.api)
    [row] = chat.say("Save this memo at once, with your tool: the demo is on Friday").rows
    assert (row["name"], row["state"]) == ("memos.create", "needs-approval")

    events = chat.answer(row, approved=True)
    assert "tool_result" in events.names
    assert events.text
    assert events.names[-1] == "done"
