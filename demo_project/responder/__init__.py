"""Not a model: a few rules that answer in its place when none is set.

They sit behind the real SDK, so the assistant's loop, the tool calls and the approvals are all real.
A project that has a model needs nothing from this package.
"""

from typing import Any

import anthropic

from demo_project.responder.rules import rule_for
from demo_project.responder.turns import Turn
from kizuna_tools.assistant.testing import Reply, ScriptedModel

NAME = "rules-not-a-model"
SECONDS_A_WORD = 0.025


def client() -> anthropic.AsyncAnthropic:
    return ScriptedModel(responder=respond).async_client()


def respond(request: dict[str, Any]) -> Reply:
    turn = Turn.latest(request["messages"])
    return Reply(*turn.next_step(rule_for(turn.prompt)), delay=SECONDS_A_WORD)
