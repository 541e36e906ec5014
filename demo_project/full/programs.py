"""Programs that live as long as a `with` block."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

SECONDS_TO_START = 60
SECONDS_TO_STOP = 10


def find(name: str, package: str, folders: Sequence[str] = ()) -> str:
    path = os.pathsep.join([*os.get_exec_path(), *folders])
    return shutil.which(name, path=path) or sys.exit(
        f"{name} was not found. Install {package}, or run `make demo`, which needs no other service."
    )


@contextmanager
def running(
    *command: str, stop_with: int = signal.SIGTERM, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own Ctrl-C does not reach it, so the servers outlive the programs that use them.
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)
    try:
        yield process
    finally:
        process.send_signal(stop_with)
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(is_ready: Callable[[], bool], process: subprocess.Popen[bytes], name: str) -> None:
    deadline = time.monotonic() + SECONDS_TO_START
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            sys.exit(f"{name} did not start.")
        time.sleep(0.1)
