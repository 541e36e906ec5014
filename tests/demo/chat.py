"""A conversation with the demo's assistant, over server-sent events."""

import json
from dataclasses import dataclass

from markdown_it import MarkdownIt


@dataclass
class Turn:
    events: list

    def of(self, name):
        return [data for event, data in self.events if event == name]

    @property
    def calls(self):
        return list({call["id"]: (call["name"], call["input"]) for call in self.of("tool_call")}.values())

    @property
    def html(self):
        return MarkdownIt().render("".join(delta["text"] for delta in self.of("delta")))

    @property
    def waiting(self):
        return (self.of("tool_action") or self.of("tool_call"))[-1]


class Chat:
    def __init__(self, api):
        self.api = api
        self.path = f"/assistant/conversations/{api.post('/assistant/conversations/', json={}).json()['id']}/"

    def say(self, prompt):
        return self._send({"prompt": prompt})

    def answer(self, turn, **answer):
        return self._send({"answer": {"call": {"recordId": turn.waiting["recordId"]}, **answer}})

    def retry(self):
        return self._send({"retry": True})

    def _send(self, body):
        response = self.api.post(f"{self.path}messages/", json=body)
        assert response.status_code == 200, response.text
        blocks = [block.split("\n") for block in response.text.split("\n\n") if block]
        fields = [dict(line.partition(": ")[::2] for line in block) for block in blocks]
        turn = Turn([(each["event"], json.loads(each["data"])) for each in fields if "event" in each])
        assert turn.events[-1][0] == "done", turn.events[-1]
        return turn
