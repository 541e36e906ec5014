"""Whatever has happened in a conversation, a plain message gets an answer and nothing has run twice.

Set RANDOM_CONVERSATIONS to a larger count for a long run. Each number is its conversation's seed.
"""

import json
import os
import random
import string
from base64 import b64encode
from collections import Counter
from io import BytesIO
from itertools import count

import pytest
from PIL import Image

from kizuna_tools.assistant import asking
from kizuna_tools.assistant.models import AttachmentContent
from kizuna_tools.assistant.testing import (
    Failure,
    Pause,
    Reply,
    ScriptedChatModel,
    ScriptedModel,
    thinking,
    tool_use,
)
from tests.assistant.chat import Chat, Events, save, write
from tests.files import samples
from tests.project.models import Effect, Note

PLAIN = "A plain message"
SYSTEM_MESSAGE = '"role": "system", "content": ['


class Story:
    """A person and two providers that act at random. The providers refuse in words made up for each story."""

    def __init__(self, seed, chat, helper):
        self.random, self.chat, self.helper = random.Random(seed), chat, helper
        # The model's thread has its own numbers, so that a race with Stop does not change the person's acts.
        self.model_random = random.Random(-seed - 1)
        self.models = [kind(responder=self.respond) for kind in (ScriptedModel, ScriptedChatModel)]
        self.numbers, self.is_calm, self.pause = count(1), False, None
        self.said, self.refused, self.declined, self.approved, self.limit = [], [], [], set(), 10**9
        words = " ".join("".join(self.random.choices(string.ascii_lowercase, k=6)) for _ in range(4))
        kind = self.random.choice(["invalid_request_error"] * 3 + ["api_error", "request_too_large"])
        self.refusal = Failure(kind, words)
        self.change_provider()

    def respond(self, request):
        sent, chance = json.dumps(request["messages"]), self.model_random
        if len(sent) > self.limit or any(part in sent for part in self.refused):
            return self.refusal
        if any(mark in sent for mark in self.declined):
            return Reply(stop_reason="refusal")
        if self.is_calm or "tools" not in request:
            return [thinking("Calm."), "Answered."]
        if self.pause:
            return Reply("Wait ", self.pause, "more.")
        number = next(self.numbers)
        memo, long_id = f"memo {number}", f"call_{number:041}"
        return chance.choice(
            [
                *[[thinking(f"Thought {number}."), f"Reply {number}."]] * 5,
                [thinking("Save."), save(memo)],
                ["Both.", save(memo), write(f"0.{number:06}"), tool_use("memos_list")],
                write(f"0.{number:06}"),
                tool_use("chores_chart"),
                tool_use("memos_list", id=long_id),
                tool_use("memos_list", '{"query": {},}'),
                Failure("overloaded_error"),
                Failure("authentication_error"),
                Reply("Half ", write(f"0.{number:06}"), Failure("overloaded_error")),
                Reply("Dropped ", stop_reason=None),
                Reply("Paused ", stop_reason="pause_turn"),
                Reply(write(f"0.{number:06}"), stop_reason="end_turn"),
                Reply("Cut ", save(memo), stop_reason="max_tokens"),
                Reply(stop_reason="refusal"),
                Reply(),
            ]
        )

    def act(self):
        acts = {
            self.prompt: 5,
            self.attach: 3,
            self.answer: 4,
            self.retry: 1,
            self.stop: 1,
            self.change_provider: 2,
            self.change_assistant: 1,
            self.begin_to_refuse: 3,
            self.lose_files: 0.5,
        }
        self.random.choices(list(acts), list(acts.values()))[0]()

    def prompt(self, **body):
        self.said.append(mark := f"prompt-{len(self.said)}-")
        if self.random.random() < 0.15:
            self.random.choice([self.refused, self.declined]).append(mark)
        context = self.random.choice([{}, {"context": {"page": self.random.randrange(2)}}])
        self.chat.say(mark + " word" * self.random.choice([0, 0, 600, 2000]), **context, **body)

    def attach(self):
        files = [self.file() for _ in range(self.random.randint(1, 3))]
        self.said += [file["data"] for file in files]
        self.refused += [file["data"] for file in files if self.random.random() < 0.3]
        self.prompt(attachments=files)

    def file(self):
        Image.new("RGB", (4, 4), tuple(self.random.randbytes(3))).save(picture := BytesIO(), "PNG")
        kinds = {
            "a.png": picture.getvalue(),
            "a.pdf": samples.pdf(self.random.randbytes(9).hex()),
            "a.txt": b"Some plain text",
            "a.csv": "Crème brûlée;Köln\r\n4,50 €;2\r\n".encode("cp1252"),
            "a.bin": bytes(9),
        }
        name = self.random.choice(list(kinds))
        return {"name": name, "data": b64encode(kinds[name]).decode()}

    def answer(self):
        """Answer a card, which may be one that was answered or typed past long ago."""
        cards = [row for row in self.chat.replay().rows if row["name"] == "memos.create"]
        yes, twice = self.random.random() < 0.8, self.random.random() < 0.3
        for card in cards[-1:] * (1 + twice):
            if yes:
                self.approved.add(card["input"]["body"]["text"])
            self.read(self.chat.post(answer={"call": card, "approved": yes}))

    def retry(self):
        self.read(self.chat.post(retry=True))

    def stop(self):
        self.pause = Pause()
        stream = self.chat.open(prompt="Take your time")
        next((event for event in stream if event.name == "delta"), None)
        self.chat.stop()
        Events(stream)
        self.pause = None

    def change_provider(self):
        name = self.random.choice([None, None, "claude-sonnet-5-5", "local"])
        vars(self.helper).update(self.random.choice(self.models).arguments(name))

    def change_assistant(self):
        self.helper.system = f"Be brief, in {self.random.randrange(99)} words."
        self.helper.context_window = self.random.choice([None, 5000])

    def begin_to_refuse(self):
        """Refuse from now on something that was taken so far, or any request past a length."""
        parts = [*self.said, "Thought ", "application/pdf", "image/png", "memo 1", "Reply 2.", SYSTEM_MESSAGE]
        if self.random.random() < 0.4:
            self.limit = self.random.choice([5000, 12_000])
        else:
            self.refused.append(self.random.choice(parts))

    def lose_files(self):
        AttachmentContent.objects.all().delete()

    def read(self, response):
        assert response.status_code in (200, 409), response.content
        list(getattr(response, "streaming_content", []))

    def check(self):
        self.is_calm = True
        events = self.chat.say(PLAIN)
        self.is_calm = False
        assert (events.text, events.end) == ("Answered.", {"state": "idle"})
        ran = Counter(
            [*Effect.objects.values_list("name", flat=True), *Note.objects.values_list("text", flat=True)]
        )
        assert set(ran.values()) <= {1}
        assert {name for name in ran if name.startswith("memo")} <= self.approved
        assert [fault for model in self.models for fault in model.refused] == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_CONVERSATIONS", "4"))))
def test_after_anything_a_plain_message_is_answered_and_nothing_ran_twice(
    gate, helper, alice, monkeypatch, seed
):
    monkeypatch.setattr(asking, "RETRY_SECONDS", (0,))
    story = Story(seed, Chat(alice.api), helper)

    for _round in range(2):
        for _act in range(story.random.randint(3, 9)):
            story.act()
        story.check()
