"""Server-sent events from a real server."""

import json


def each_event(response):
    """Each event's name and data, as it arrives."""
    assert response.status_code == 200, response.read()
    name = None
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield name, json.loads(line.removeprefix("data: "))


def events_in(response):
    return list(each_event(response))
