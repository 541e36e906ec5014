import json
from pathlib import Path

import pytest

from kizuna_tools import Event, read_tool_calls

EMPTY = {
    **dict.fromkeys(("title", "confirm", "preview", "version", "card", "handler")),
    **dict.fromkeys(("needsApprover", "approved", "allowAlways"), False),
}
# Every language's `readToolCalls` is held to this one file. Its rows leave out what is as in `EMPTY`.
CASES = [
    {**case, "rows": [EMPTY | row for row in case["rows"]]}
    for case in json.loads(Path(__file__).with_name("tool_call_rows.json").read_text(encoding="utf-8"))
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


@each_case
def test_frames_fold_into_rows(case):
    assert read_tool_calls(case["events"]) == case["rows"]


@each_case
def test_events_fold_as_their_frames_do(case):
    events = (Event(frame["event"], frame["data"]) for frame in case["events"])

    assert read_tool_calls(events) == case["rows"]
