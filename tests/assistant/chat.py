"""A conversation as a client has it."""

import json
from base64 import b64decode
from types import ModuleType

from django.urls import path

from kizuna_tools import Event, read_tool_calls
from kizuna_tools.assistant.testing import tool_use

PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def save(words="the demo is on Friday", **options):
    """A call that needs a yes."""
    return tool_use("memos_create", {"body": {"text": words}}, **options)


def write(seconds="0"):
    """A call that leaves an effect as it begins and another as it ends."""
    return tool_use("chores_write", {"params": {"id": seconds}})


def route(settings, assistant):
    settings.ROOT_URLCONF = urlconf = ModuleType("urls")
    urlconf.urlpatterns = [path("assistant/", assistant.urls)]


def parse(chunks):
    """Server-sent events, as they arrive."""
    pending = ""
    for chunk in chunks:
        *blocks, pending = (pending + chunk.decode()).split("\n\n")
        for block in blocks:
            fields = dict(line.split(": ", 1) for line in block.splitlines())
            if "event" in fields:
                yield Event(fields["event"], json.loads(fields["data"]), seq=int(fields["id"]))


class Events(list):
    @property
    def names(self):
        return [event.name for event in self]

    @property
    def text(self):
        return "".join(event.data["text"] for event in self if event.name == "delta")

    @property
    def rows(self):
        return read_tool_calls(self)

    @property
    def end(self):
        return self[-1].data

    @property
    def numbers(self):
        return [event.seq for event in self]


def until(stream, name):
    """Read a stream up to and including the first event of this name."""
    events = Events()
    for event in stream:
        events.append(event)
        if event.name == name:
            return events
    raise AssertionError(f"No {name} in {events}")


class Chat:
    def __init__(self, api, base="/assistant/", *, id=None, **body):
        self.api, self.id = api, id
        if id is None:
            created = api.post(f"{base}conversations/", body)
            assert created.status_code == 201, created.content
            self.id = created.json()["id"]
        self.url = f"{base}conversations/{self.id}/"

    def post(self, **body):
        return self.api.post(f"{self.url}messages/", body)

    def open(self, **body):
        response = self.post(**body)
        assert response.status_code == 200, response.content
        return parse(response.streaming_content)

    def say(self, prompt, **body):
        return Events(self.open(prompt=prompt, **body))

    def answer(self, row, **said):
        return Events(self.open(answer={"call": row, **said}))

    def retry(self, **body):
        return Events(self.open(retry=True, **body))

    def follow(self, after=0):
        return parse(self.api.get(f"{self.url}events/?after={after}").streaming_content)

    def replay(self, after=0):
        return Events(self.follow(after))

    def stop(self):
        return self.api.post(f"{self.url}stop/").json()

    @property
    def state(self):
        return self.api.get(self.url).json()["state"]


def results(request):
    """The tool results in the last message of a request to the model."""
    return [block for block in request["messages"][-1]["content"] if block["type"] == "tool_result"]


def sent(model):
    """The blocks of the last message that the model was sent."""
    return model.requests[-1]["messages"][-1]["content"]
