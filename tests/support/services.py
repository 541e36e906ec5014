"""Throwaway PostgreSQL and Redis servers."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob

from tests.support.programs import Program, eventually, free_port, need, running


@contextmanager
def postgres():
    """A server that trusts the user `kizuna` on loopback."""
    path = os.pathsep.join([*sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]])
    tools = os.path.dirname(need("initdb", how="install PostgreSQL (apt-get install postgresql)", path=path))
    with tempfile.TemporaryDirectory(prefix="kizuna-postgres-") as folder:
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "postgres")
            owner["user"] = "postgres"
        data, port = f"{folder}/data", free_port()
        initdb = [f"{tools}/initdb", "-D", data, "-U", "kizuna", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--no-locale"], check=True, capture_output=True, **owner)
        options = [
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            "fsync=off",
            "max_connections=400",
        ]
        command = [f"{tools}/postgres", "-D", data, "-p", port, *(f"--{option}" for option in options)]
        with running(Program(command, log=f"{folder}/log", port=port, **owner)) as server:
            ready = [f"{tools}/pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port), "-U", "kizuna"]
            eventually(lambda: subprocess.run(ready).returncode == 0)
            try:
                yield server
            finally:
                # Its backends leave the process group, and its shared memory outlives a kill.
                server.process.send_signal(signal.SIGQUIT)
                server.process.wait(30)


@contextmanager
def redis():
    program = need("redis-server", how="install Redis (apt-get install redis-server)")
    with tempfile.TemporaryDirectory(prefix="kizuna-redis-") as folder:
        port = free_port()
        command = [program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
        with running(Program(command, log=f"{folder}/log", port=port)) as server:
            yield server
