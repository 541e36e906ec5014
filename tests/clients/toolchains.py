"""Generate clients, and run the compilers that `.ci/install-clients` installs."""

import json
import os
import sys
from pathlib import Path

from kizuna_tools.assistant.testing import tool_use
from tests.clients.odd import SAMPLE
from tests.support.programs import ROOT, need, succeed
from tests.test_events import CASES, EMPTY

HOME = ROOT / ".cache/clients"
PROGRAMS = Path(__file__).with_name("programs")

# Each language folds these with a client for `tests.clients.odd`, and prints the rows as JSON.
_ODD = {"id": "a", "name": "odd.class"}
_NEW = {"id": "b", "name": "newer.tool"}
_MISFIT = {"id": "c", "name": "odd.class"}
_ROW = {**EMPTY, "message": None, "recordId": None, "state": "done"}
ODD_CASE = {
    "events": [
        {"event": "tool_call", "data": {**_ODD, "title": "", "input": {"body": SAMPLE}}},
        {"event": "tool_result", "data": {**_ODD, "output": SAMPLE}},
        {"event": "newer_event", "data": [1]},
        {"event": "tool_result", "data": {**_NEW, "output": [1], "newerField": 1}},
        {"event": "tool_result", "data": {**_MISFIT, "output": {**SAMPLE, "nullable": "text"}}},
    ],
    "rows": [
        {**_ODD, **_ROW, "title": "", "input": {"body": SAMPLE}, "output": SAMPLE},
        {**_NEW, **_ROW, "input": None, "output": [1]},
        {**_MISFIT, **_ROW, "input": None, "output": {**SAMPLE, "nullable": "text"}},
    ],
}
FOLDED = [*CASES, ODD_CASE]


def installed(program, folder):
    return need(program, how="run .ci/install-clients", path=str(HOME / folder))


def generate(project, language, folder, *flags):
    """`project` is "demo", "renamed" or "odd"."""
    settings = "tests.project.settings" if project == "odd" else "demo_project.settings"
    env = {"DJANGO_SETTINGS_MODULE": settings, "TEST_SETTINGS": '{"ROOT_URLCONF": "tests.clients.odd"}'}
    module = "tests.clients.renamed" if project == "renamed" else "django"
    command = ["kizuna_tools", "--skip-checks", "client", "--lang", language, "--out", folder, *flags]
    succeed(sys.executable, "-m", module, *command, cwd=ROOT, env=os.environ | env)


def comparable(row):
    """Only an input has to tell a field that is null from one that is absent."""
    output = json.loads(json.dumps(row["output"]), object_hook=_without_nulls)
    return {**row, "output": output}


def _without_nulls(fields):
    return {name: value for name, value in fields.items() if value is not None}


def assert_folds(*command):
    """The program reads the cases, and prints for each its rows and whether each row is typed."""
    printed = json.loads(succeed(*command, input=json.dumps(FOLDED)))
    for case, found in zip(FOLDED, printed, strict=True):
        assert list(map(comparable, found["rows"])) == list(map(comparable, case["rows"])), case.get("name")
    assert printed[-1]["typed"] == [True, False, False]


def assert_talks(demo, *command):
    """The program saves a note through an approval, uses the other routes, and prints what it saw."""
    printed = succeed(*command, demo.url, demo.token("member")).splitlines()

    assert printed == [
        "Approving: the demo is on Friday",
        "the demo is on Friday",
        "3",
        "401",
        "Renamed",
        "409",
    ]
    assert demo.sql("SELECT text FROM workspace_note") == [("tea",)]
    [receipt] = demo.api("member").get("/api/receipts/").json()
    assert demo.api("member").get(receipt["url"]).content == bytes(range(256))


def assert_answers_many(demo, *command):
    """The program says no to a batch's third row and yes to the rest, and answers two calls of the API."""
    inputs = [{"body": {"text": text}} for text in ("one", "", "three", "four")]
    demo.model.add(tool_use("call_many", {"name": "notes_create", "inputs": inputs}), "Saved.")

    printed = succeed(*command, demo.url, demo.token("member"))

    assert printed.strip('"\n') == "2 done done failed done 3 done declined"
    assert demo.sql("SELECT text FROM workspace_note ORDER BY id") == [("one",), ("four",), ("yes",)]
