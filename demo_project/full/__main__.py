import os
import signal
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack, suppress
from tempfile import TemporaryDirectory

from demo_project.full import servers
from demo_project.full.programs import running
from demo_project.origin import announce

DJANGO = [sys.executable, "-m", "django"]
WORKER = [sys.executable, "-m", "celery", "--quiet", "--app=demo_project", "worker", "--loglevel=info"]


def serve(port: int) -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "demo_project.settings"
    announce(f"http://127.0.0.1:{port}")
    with ExitStack() as stack:
        for variable, server in (("DATABASE_URL", servers.postgres), ("REDIS_URL", servers.redis)):
            os.environ[variable] = os.environ.get(variable) or stack.enter_context(server())

        for command in (["migrate", "--verbosity=0"], ["seed_demo", f"--port={port}"]):
            if subprocess.call([*DJANGO, *command, "--skip-checks"]):
                sys.exit(f"{command[0]} failed.")

        beat = ["--beat", f"--schedule={stack.enter_context(TemporaryDirectory())}/schedule"]
        programs = {
            "The worker": stack.enter_context(running(*WORKER, *beat, "--concurrency=2")),
            "The server": stack.enter_context(
                running(*DJANGO, "runserver", "--noreload", f"127.0.0.1:{port}")
            ),
        }
        while not (ended := [name for name, program in programs.items() if program.poll() is not None]):
            time.sleep(0.5)
        sys.exit(f"{ended[0]} has stopped, so the demo stops too.")


def stop(*_: object) -> None:
    """Unwind once. A second signal would cut the clean-up short and leave servers behind."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

if __name__ == "__main__":
    parser = ArgumentParser(description="Run the demo with PostgreSQL, Redis and a Celery worker.")
    parser.add_argument("--port", type=int, default=8000)
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    with suppress(KeyboardInterrupt):
        serve(parser.parse_args().port)
