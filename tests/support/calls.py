"""Short ways to use the Tools API and the streams as a person."""

from kizuna_tools.testing import read_events
from tests.project.models import Effect


def run(client, name, body=None, **options):
    return client.post(
        f"/tools/run/{name}/", {} if body is None else {"body": body}, format="json", **options
    )


def ask(person, name="jobs.gated", body=None):
    """The record id of a call that waits."""
    response = run(person.api, name, body or {"name": "job"})
    assert response.status_code == 202, response.content
    return response.json()["recordId"]


def answer(person, record_id, approved=True, **said):
    return person.api.post(f"/tools/calls/{record_id}/answer/", {"approved": approved, **said})


def stream(person, path="/sync/", headers=None, **body):
    return read_events(person.api.post(path, body, headers=headers))


def call(name, body=None, id="toolu_1"):
    return {"id": id, "name": name, "input": {} if body is None else {"body": body}}


def names(events):
    return [event.name for event in events]


def effects():
    return list(Effect.objects.order_by("pk").values_list("name", flat=True))


def detail(person, record_id, **options):
    return person.api.get(f"/tools/calls/{record_id}/", **options).json()


def history(person, record_id):
    return [(entry["event"], entry["by"]) for entry in detail(person, record_id)["history"]]


def listed(person, path="/tools/calls/", **options):
    return [row["recordId"] for row in person.api.get(path, **options).json()["results"]]
