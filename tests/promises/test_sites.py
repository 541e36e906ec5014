"""A call that an earlier release left waiting can be answered on its own site, and on no other."""

import sqlite3
from contextlib import closing

import pytest

from tests.promises.save import SAVED
from tests.support.stack import Stack

ANSWER = """
from django.conf import settings
from django.contrib.auth.models import Permission
from django.core.management import call_command
from kizuna_tools.models import ToolCall
from tests.promises.stories import person

call_command("migrate", verbosity=0)
settings.ALLOWED_HOSTS = ["*"]
waiting, approver = ToolCall.objects.get(key="jobs.managed", state="needs-approval"), person("approver")
approver.user_permissions.set(Permission.objects.all())
for host in ("south.test", "testserver"):
    url = f"/tools/calls/{waiting.pk}/answer/"
    print(approver.api.post(url, {"approved": False}, HTTP_HOST=host).status_code)
"""


@pytest.mark.parametrize("dump", sorted(SAVED.glob("*.sql")), ids=lambda dump: dump.stem)
@pytest.mark.slow
def test_a_saved_call_waits_for_the_approvers_of_its_own_site(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db.sqlite3")) as database:
        database.executescript(dump.read_text())
    with Stack(tmp_path, env={"DJANGO_SETTINGS_MODULE": "tests.promises.site"}) as stack:
        assert stack.manage("shell", "-v0", "-c", ANSWER).split() == ["404", "200"]
