"""Start-up with an assistant, MCP and the Tools API routed, against the same project with only DRF."""

import os
import subprocess
import sys
from statistics import median

from benchmarks.rig import Site, ratio
from tests.support.programs import ROOT

RUNS = 41
PROGRAMS = {
    "A process that loads the URLconf": [
        "-c",
        "import django; django.setup(); from django.urls import resolve; resolve('/api/tasks/')",
    ],
    "`manage.py check`": ["-m", "django", "check"],
}
# The project has no OpenAPI document of its own, so drf-spectacular counts as our cost.
PROJECT = {
    "ROOT_URLCONF": "benchmarks.site.startup_urls",
    "REST_FRAMEWORK": {
        "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"]
    },
}
WITHOUT_US = {
    "INSTALLED_APPS": [
        *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
        "rest_framework.authtoken",
        "benchmarks.site",
    ],
}


def measure():
    with Site() as site:
        sides = site.environment(**PROJECT), site.environment(**PROJECT, **WITHOUT_US)
        for name, arguments in PROGRAMS.items():
            # The first round compiles the modules, and is left out.
            rounds = [[_cost(arguments, env) for env in sides] for _ in range(RUNS + 1)][1:]
            (seconds, megabytes), (plain_seconds, plain_megabytes) = (
                map(median, zip(*side, strict=True)) for side in zip(*rounds, strict=True)
            )
            yield ratio(f"{name}: CPU time ÷ without us", seconds, plain_seconds)
            yield (
                f"{name}: peak memory ÷ without us",
                f"{megabytes / plain_megabytes:.2f} ({megabytes:.0f} MB ÷ {plain_megabytes:.0f} MB)",
            )


def _cost(arguments, env):
    """Run Python, and return its CPU seconds and its peak memory in megabytes."""
    # Linux starts a child's peak at the size of its parent, so a small process goes in between.
    launcher = (
        "import os, sys; pid = os.spawnv(os.P_NOWAIT, sys.executable, [sys.executable, *sys.argv[1:]]); "
        "_, status, used = os.wait4(pid, 0); "
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss); sys.exit(bool(status))"
    )
    env = {**os.environ, **env, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", launcher, *arguments]
    output = subprocess.run(command, env=env, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    seconds, kilobytes = output.split()[-2:]
    return float(seconds), int(kilobytes) / 1024
