"""Background calls on Django's tasks framework, with its database back end and a real worker."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.project.settings import INSTALLED_APPS
from tests.reliability.site import Site
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

QUEUE = "django_tasks_database_dbtaskresult"


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres, redis):
    settings = {
        "ROOT_URLCONF": "tests.calls.lifecycle_site",
        "INSTALLED_APPS": [*INSTALLED_APPS, "django_tasks_db"],
        "TASKS": {"default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": ["slow"]}},
        "KIZUNA_TOOLS": {"TENANT": "tests.calls.lifecycle_site.tenant_by_header"},
    }
    with Stack(tmp_path_factory.mktemp("site"), postgres=postgres, **settings) as stack:
        yield Site(stack, redis)


def test_a_task_runs_once_can_be_cancelled_and_is_given_up_soon_after_its_worker_dies(site):
    person = site.person()
    person.headers["X-Tenant"] = "acme"
    twice = person.ask("jobs.export", name="twice")
    assert person.token not in repr(site.stack.sql(f"SELECT * FROM {QUEUE}"))
    worker = site.stack.start(
        "django", "db_worker", "--queue-name=slow", "--interval=0.1", "--no-startup-delay"
    )
    assert person.wait_for(twice, "done")["body"]["as"] == person.name
    eventually(lambda: site.stack.sql(f"SELECT status FROM {QUEUE}") == [("SUCCESSFUL",)])
    site.stack.sql(f"UPDATE {QUEUE} SET status = 'READY'")

    stopped = person.ask("chores.export", name="stopped", seconds=120)
    eventually(lambda: site.runs("stopped"))
    assert (site.stack.sql(f"SELECT id FROM {QUEUE} WHERE status = 'READY'"), site.runs("twice")) == ([], 1)
    person.post(f"/tools/calls/{stopped}/answer/", {"cancel": True})
    assert "Cancelled" in person.wait_for(stopped, "declined")["message"]

    killed = person.ask("chores.export", name="killed", seconds=120)
    eventually(lambda: site.runs("killed"))
    worker.kill()
    assert datetime.fromisoformat(person.call(killed)["expiresAt"]) < datetime.now(UTC) + timedelta(minutes=1)
    site.pass_deadline(killed)
    assert person.call(killed)["state"] == "unknown"


def test_a_back_end_that_is_down_is_a_visible_failure(site):
    site.stack.sql(f"ALTER TABLE {QUEUE} RENAME TO away")
    result = site.person().post("/tools/run/jobs.export/", {"body": {"name": "unqueued"}}).json()
    site.stack.sql(f"ALTER TABLE away RENAME TO {QUEUE}")
    assert (result["state"], result["status"], site.runs("unqueued")) == ("failed", 503, 0)
