"""`python -m benchmarks [part ...]` prints the figures as rows of a Markdown table."""

import sys
from importlib import import_module

PARTS = ("startup", "paths", "calls", "mcp", "chats", "batches", "rows", "files", "query", "chaos")

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part “{unknown.pop()}”. The parts are: {', '.join(PARTS)}.")
for part in sys.argv[1:] or PARTS:
    for measure, figure in import_module(f"benchmarks.{part}").measure():
        print(f"| {measure} | {figure} |", flush=True)
