"""Reading an .xlsx of 100,000 rows, against one of 10,000."""

import subprocess
import sys
from datetime import date

from benchmarks.rig import ratio
from tests.files import samples
from tests.support.programs import ROOT

# The workbook is read in a process of its own, so time and memory are those of both.
PROGRAM = """
import re, resource, sys
from kizuna_tools import files
files.read(b"a")
def seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
before = seconds()
[table] = files.read(sys.stdin.buffer.read())
own = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
child = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(len(table.rows), seconds() - before, (own + child) / 1024)
"""


def measure():
    (seconds, megabytes), (few_seconds, few_megabytes) = _cost(100_000), _cost(10_000)
    name = "An `.xlsx` of 100,000 rows ÷ one of 10,000"
    yield ratio(f"{name}: CPU time", seconds, few_seconds)
    yield (
        f"{name}: peak memory",
        f"{megabytes / few_megabytes:.2f} ({megabytes:.0f} MB ÷ {few_megabytes:.0f} MB)",
    )


def _cost(count):
    """Return the least CPU seconds of three runs, and that run's peak memory in megabytes."""
    rows = ([n, f"Customer {n}", "Köln", n / 100, date(2026, 1, 1 + n % 28)] for n in range(count))
    data = samples.xlsx([["id", "name", "city", "amount", "day"], *rows])
    runs = []
    for _ in range(3):
        command = [sys.executable, "-c", PROGRAM]
        read, *cost = subprocess.check_output(command, input=data, cwd=ROOT).split()
        assert int(read) == count
        runs.append(tuple(map(float, cost)))
    return min(runs)
