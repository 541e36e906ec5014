"""Throwaway PostgreSQL and Redis servers."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from glob import glob

import psycopg

from tests.support.programs import Program, eventually, free_port, need, running


@contextmanager
def postgres(max_connections=400):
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
            f"max_connections={max_connections}",
        ]
        command = [f"{tools}/postgres", "-D", data, "-p", port, *(f"--{option}" for option in options)]
        with running(Program(command, log=f"{folder}/log", port=port, **owner)) as server:
            eventually(lambda: _is_ready(server))
            try:
                yield server
            finally:
                # Its backends leave the process group, and its shared memory outlives a kill.
                server.process.send_signal(signal.SIGQUIT)
                server.process.wait(30)


def _connect(server):
    return psycopg.connect(host="127.0.0.1", port=server.port, user="kizuna", dbname="postgres")


def _is_ready(server):
    with suppress(psycopg.OperationalError), _connect(server):
        return True


@contextmanager
def stopped(server):
    """Have PostgreSQL crash, and come back after the block."""
    server.process.send_signal(signal.SIGQUIT)
    server.process.wait(30)
    try:
        yield
    finally:
        server.start()
        eventually(lambda: _is_ready(server))


@contextmanager
def holding_connections(server, count):
    with ExitStack() as held:
        for _ in range(count):
            held.enter_context(_connect(server))
        yield


@contextmanager
def redis():
    program = need("redis-server", how="install Redis (apt-get install redis-server)")
    with tempfile.TemporaryDirectory(prefix="kizuna-redis-") as folder:
        port = free_port()
        command = [program, "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
        with running(Program(command, log=f"{folder}/log", port=port)) as server:
            yield server
