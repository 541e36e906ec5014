"""What a release stored opens, whole, after today's migrations."""

import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from tests.promises.save import SAVED
from tests.support.programs import ROOT
from tests.support.stack import Stack

MIGRATIONS = {
    "kizuna_tools/migrations/0001_initial.py": "05a527df34dc8f6c",
    "kizuna_tools/assistant/migrations/0001_initial.py": "72876f24a7216173",
    "kizuna_tools/migrations/0002_history_and_tenants.py": "c70f100e7fdbe461",
    "kizuna_tools/migrations/0003_history_of_earlier_calls.py": "9051712ada0be74e",
    "kizuna_tools/assistant/migrations/0002_providers_and_attachments.py": "67d16f640dbca496",
    "kizuna_tools/assistant/migrations/0003_fill_released_rows.py": "259ae4be1e69b86b",
}


def narrowed(now, saved):
    """`now` without the keys that later releases have added."""
    if isinstance(now, dict) and isinstance(saved, dict):
        return {key: narrowed(value, saved[key]) for key, value in now.items() if key in saved}
    if isinstance(now, list) and isinstance(saved, list) and len(now) == len(saved):
        return list(map(narrowed, now, saved))
    return now


@pytest.mark.parametrize("dump", sorted(SAVED.glob("*.sql")), ids=lambda dump: dump.stem)
@pytest.mark.slow
def test_every_saved_row_reads_as_it_did_and_what_waited_can_go_on(dump, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db.sqlite3")) as database:
        database.executescript(dump.read_text())
    with Stack(tmp_path, env={"DJANGO_SETTINGS_MODULE": "tests.promises.site"}) as stack:
        printed = stack.manage("shell", "-v0", "-c", "from tests.promises.stories import report; report()")

    seen, went_on = json.loads(printed)
    saved = json.loads(dump.with_suffix(".json").read_text())
    assert narrowed(seen, saved) == saved
    assert went_on == {
        "ran": ["approved", "chatted", "pressed", "waiting"],
        "body": {"ran": "waiting", "knew": True},
        "replies": ["Carried on."] * 5,
    }


def test_released_migrations_are_as_they_were():
    assert {name: sha256((ROOT / name).read_bytes()).hexdigest()[:16] for name in MIGRATIONS} == MIGRATIONS
