"""Start real programs on loopback, and end them by their ids."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def need(program, *, how, path=None):
    """The program's path. Without it the test is skipped, which fails in CI."""
    return shutil.which(program, path=path) or pytest.skip(f"Needs {program}: {how}")


def attempt(*command, timeout=400, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options)


def succeed(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_port():
    """Return a port that the system gives to nobody else while a server starts on it.

    A closed connection keeps its port for a minute, from all but a server that asks for that very port.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return probe.getsockname()[1]


def eventually(condition, *, timeout=30, every=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {timeout} s: {condition}"
        time.sleep(every)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Program:
    """A process and its children, with their output in a file."""

    def __init__(self, command, *, log, env=None, port=None, cwd=ROOT, **popen):
        self.command = [str(part) for part in command]
        self.log, self.port = Path(log), port
        self.url = f"http://127.0.0.1:{port}"
        self.options = {"env": {**os.environ, **(env or {})}, "cwd": cwd, **popen}

    def start(self, *, wait=True):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, stdout=log, stderr=log, start_new_session=True, **self.options
            )
        if wait:
            self.wait()
        return self

    def wait(self):
        if self.port:
            eventually(lambda: self.process.poll() is not None or listening(self.port), timeout=90)
        assert self.process.poll() is None, self.output()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port))

    def output(self):
        return self.log.read_text(errors="replace")

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.kill()
        return self.start()


@contextmanager
def running(program):
    try:
        yield program.start()
    finally:
        program.kill()
