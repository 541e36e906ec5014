"""Have each program make a read and a gated write in the demo. They are too large to install in CI.

npm install --prefix DIR @anthropic-ai/claude-code @openai/codex @google/gemini-cli
python -m tests.mcp.agents DIR
"""

import json
import re
import sys
import tempfile

from tests.demo.server import serve
from tests.mcp.agents.model import Script
from tests.mcp.agents.programs import PROGRAMS, run


def try_out(folder, name, demo):
    person, note = demo.api("member"), {"body": {"text": f"From {name}"}}

    def saved():
        return [each["text"] for each in person.get("/api/notes/").json()].count(note["body"]["text"])

    def approve(read):
        if len(read) == 2:
            assert saved() == 0, "It ran before its yes."
            (record_id,) = set(re.findall(r"/approvals/([\w-]+)/", json.dumps(read[1])))
            person.post(f"/tools/calls/{record_id}/answer/", json={"approved": True}).raise_for_status()

    script = Script([("notes_list", {}), ("notes_create", note), ("notes_create", note)], approve)
    done = run(folder, name, script, f"{demo.url}/mcp", demo.token("member"))
    assert (done.returncode, len(script.read)) == (0, 3), (done.stdout, done.stderr, script.read)
    assert re.search(r"status\W+200", json.dumps(script.read[0])), script.read
    assert re.search(r"status\W+201", json.dumps(script.read[2])), script.read
    assert saved() == 1
    print(
        f"{name}: a read, and a write that ran once after its yes. Other requests, refused: {script.strays}"
    )


with tempfile.TemporaryDirectory() as scratch, serve(scratch) as demo:
    for name in sys.argv[2:] or PROGRAMS:
        try_out(sys.argv[1], name, demo)
