"""What a release stored opens, whole, after today's migrations."""

import json
import shutil
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from tests.promises.save import SAVED
from tests.promises.stories import FILES
from tests.support.programs import ROOT
from tests.support.stack import Stack

WITH_FILES = SAVED / "0.2.0-files.sql"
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


def upgraded(dump, folder, *, with_files=True):
    with closing(sqlite3.connect(folder / "db.sqlite3")) as database:
        database.executescript(dump.read_text())
    if with_files and dump.with_suffix("").is_dir():
        shutil.copytree(dump.with_suffix(""), folder / "media")
    return Stack(folder, env={"DJANGO_SETTINGS_MODULE": "tests.promises.site"})


def files_in(folder):
    return sorted(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def assert_that_the_files_open(stack):
    code = "from tests.promises.stories import report_on_files; report_on_files()"
    digests = {name: sha256(data).hexdigest() for name, data in FILES.items()}
    assert json.loads(stack.manage("shell", "-v0", "-c", code)) == {
        "downloaded": digests,
        "model_saw": digests["photo.png"],
        "tool_got": [digests["photo.png"], digests["unsent.bin"]],
        "replies": ["Kept.", "Kept too."],
    }


@pytest.mark.parametrize("dump", sorted(SAVED.glob("*.sql")), ids=lambda dump: dump.stem)
@pytest.mark.slow
def test_every_saved_row_reads_as_it_did_and_what_waited_can_go_on(dump, tmp_path):
    with upgraded(dump, tmp_path) as stack:
        printed = stack.manage("shell", "-v0", "-c", "from tests.promises.stories import report; report()")

    seen, went_on = json.loads(printed)
    saved = json.loads(dump.with_suffix(".json").read_text())
    assert narrowed(seen, saved) == saved
    assert went_on == {
        "ran": ["approved", "chatted", "pressed", "waiting"],
        "body": {"ran": "waiting", "knew": True},
        "replies": ["Carried on."] * 5,
    }


@pytest.mark.slow
def test_migrating_takes_saved_files_out_of_the_media_folder_and_going_back_returns_them(tmp_path):
    with upgraded(WITH_FILES, tmp_path) as stack:
        assert files_in(tmp_path / "media") == []
        assert_that_the_files_open(stack)

        stack.manage("migrate", "kizuna_assistant", "0003")
        assert files_in(tmp_path / "media") == sorted(FILES.values())


@pytest.mark.slow
def test_files_that_the_migrating_machine_lacked_keep_opening_until_sweep_moves_them(tmp_path):
    with upgraded(WITH_FILES, tmp_path, with_files=False) as stack:
        shutil.copytree(WITH_FILES.with_suffix(""), tmp_path / "media")
        assert_that_the_files_open(stack)

        stack.manage("kizuna_tools", "sweep")

        moved = [data for (data,) in stack.sql("select data from kizuna_assistant_attachmentcontent")]
        assert (sorted(moved), files_in(tmp_path / "media")) == (sorted(FILES.values()), [])


def test_released_migrations_are_as_they_were():
    assert {name: sha256((ROOT / name).read_bytes()).hexdigest()[:16] for name in MIGRATIONS} == MIGRATIONS


@pytest.mark.slow
def test_every_saved_conversation_has_a_transcript(tmp_path):
    code = (
        "from kizuna_tools.assistant import models, transcripts;"
        "print(*map(transcripts.as_text, models.Conversation.objects.all()))"
    )
    with upgraded(min(SAVED.glob("*.sql")), tmp_path) as stack:
        printed = stack.manage("shell", "-v0", "-c", code)

    assert all(f"\n{heading}\n" in printed for heading in ("Prompt", "Reply", "Call")), printed
