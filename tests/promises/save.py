"""Save a database of calls and conversations in every state: `python -m tests.promises.save <name>`.

Run it when the stored format changes, under a new name. Never replace a file in `saved/`.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import django

SAVED = Path(__file__).with_name("saved")


def main(name):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(DJANGO_SETTINGS_MODULE="tests.promises.site", TEST_DATABASE=f"{folder}/db.sqlite3")
        django.setup()
        from django.db import connection

        from tests.promises.stories import fill, read

        fill()
        with (SAVED / f"{name}.json").open("x") as seen, (SAVED / f"{name}.sql").open("x") as dump:
            seen.write(json.dumps(read(), indent=1) + "\n")
            connection.ensure_connection()
            dump.writelines(f"{line}\n" for line in connection.connection.iterdump())
        if (media := Path(folder, "media")).exists():
            shutil.copytree(media, SAVED / name)


if __name__ == "__main__":
    main(sys.argv[1])
