"""PostgreSQL and Redis servers of the demo's own. Each gives its URL, and its data goes with it."""

import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from demo_project.full.programs import find, running, wait_until


@contextmanager
def postgres() -> Iterator[str]:
    # Debian keeps the server's programs off the PATH.
    debian = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
    tools = Path(find("initdb", "PostgreSQL", debian)).resolve().parent
    with TemporaryDirectory(prefix="kizuna-demo-") as folder:
        owner: dict[str, Any] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            owner["user"] = "nobody"
        initdb = [f"{tools}/initdb", "data", "--username=demo", "--auth=trust", "--encoding=UTF8"]
        subprocess.run([*initdb, "--no-locale", "--no-sync"], check=True, stdout=subprocess.DEVNULL, **owner)
        # It listens only on a socket in this private folder, so it needs no port and no password.
        server = [f"{tools}/postgres", "-D", "data", "-k", folder, "-h", "", "--log-min-messages=fatal"]
        url = f"postgresql://demo@/postgres?host={quote(folder)}"
        with running(*server, stop_with=signal.SIGINT, **owner) as process:
            probe = [f"{tools}/pg_isready", "--quiet", f"--dbname={url}"]
            wait_until(lambda: subprocess.call(probe) == 0, process, "PostgreSQL")
            yield url


@contextmanager
def redis() -> Iterator[str]:
    program, port = find("redis-server", "Redis"), _free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        TemporaryDirectory(prefix="kizuna-demo-") as folder,
        running(program, *options, cwd=folder, stdout=subprocess.DEVNULL) as process,
    ):
        wait_until(lambda: _is_listening(port), process, "Redis")
        yield f"redis://127.0.0.1:{port}/0"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
