"""Start the measured project, and time things against each other."""

import json
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from random import Random
from statistics import median

from tests.support.programs import ROOT, free_port
from tests.support.stack import Stack


def medians(actions, runs):
    """Each action's median seconds, or those that it returns. Every round runs them all, in a new order."""
    times, names, chance = {name: [] for name in actions}, list(actions), Random(0)
    for _ in range(runs + runs // 10 + 1):
        chance.shuffle(names)
        for name in names:
            start = time.perf_counter()
            own = actions[name]()
            times[name].append(own if isinstance(own, float) else time.perf_counter() - start)
    return {name: median(found[-runs:]) for name, found in times.items()}


def ratio(measure, seconds, baseline):
    return measure, f"{seconds / baseline:.2f} ({seconds * 1000:.2f} ms ÷ {baseline * 1000:.2f} ms)"


def sender(server, path, headers, body=None, *, expect, status=200, method="POST"):
    """A function that sends one request and reads the reply, which has to hold `expect`."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=120)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **headers}

    def send():
        connection.request("GET" if data is None else method, path, data, headers)
        response = connection.getresponse()
        content = response.read()
        assert response.status == status, (path, response.status, content[:500])
        assert expect.encode() in content, (path, content[:500])
        return content

    return send


class Site(Stack):
    """`benchmarks.site`, with one person who has 50 tasks."""

    def __init__(self, postgres=None, **env):
        folder = tempfile.TemporaryDirectory()
        unused = {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
        env = {"DJANGO_SETTINGS_MODULE": "benchmarks.site.settings", **unused, **env}
        super().__init__(folder.name, postgres=postgres, env=env)
        self.enter_context(folder)
        self.manage("migrate", "--run-syncdb", "--skip-checks")
        self.headers = {"Authorization": f"Token {self.token('person')}"}
        tasks = "(Task(owner_id=1, title=f'Task {n}', notes='Some words. ' * 5) for n in range(1, 51))"
        self.manage(
            "shell", "-c", f"from benchmarks.site.models import Task; Task.objects.bulk_create({tasks})"
        )

    def daphne(self, module="asgi", **settings):
        port = free_port()
        arguments = ["-b", "127.0.0.1", "-p", port, "-v", 0, f"benchmarks.site.{module}:application"]
        return self.start("daphne", *arguments, port=port, **settings)

    def gunicorn(self, python=sys.executable, **settings):
        port = free_port()
        application = "django.core.wsgi:get_wsgi_application()"
        arguments = ["-b", f"127.0.0.1:{port}", "-t", 120, application]
        return self.start("gunicorn", *arguments, port=port, python=python, **settings)


def environment(name, *packages):
    """The Python of a virtual environment that has these packages."""
    python = ROOT / ".cache/peers" / name / "bin/python"
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True, capture_output=True)
    return python
