import subprocess
from contextlib import suppress

import httpx2
import pytest

from kizuna_tools.assistant.testing import Pause, Reply, ScriptedModel, tool_use
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.release


def test_a_celery_worker_that_is_stopped_first_ends_the_turn_that_it_carries_on(tmp_path, postgres, redis):
    export = tool_use("jobs_gated_export", {"body": {"name": "a", "seconds": 0}})
    model = ScriptedModel(export, Reply("It is ", pause := Pause(), "done."))
    with model.serve() as url:
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "stand-in"}
        with Stack(
            tmp_path, postgres=postgres, redis=redis, env=env, ROOT_URLCONF="tests.chaos.urls"
        ) as stack:
            server = stack.daphne()
            headers = {"Authorization": f"Token {stack.token('alice')}"}
            with httpx2.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as http:
                chat = http.post("/assistant/conversations/", json={}).json()["id"]
                http.post(f"/assistant/conversations/{chat}/messages/", json={"prompt": "Export"})
                [(call,)] = stack.sql("SELECT id FROM kizuna_tools_toolcall")
                http.post(f"/tools/calls/{call}/answer/", json={"approved": True})

            # Nobody follows the chat, so the worker that ran the call asks the model.
            eventually(lambda: stack.sql("SELECT lease FROM kizuna_assistant_conversation") == [(None,)])
            worker = stack.worker()
            eventually(lambda: "/v1/messages" in worker.output(), timeout=120)
            worker.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(4)
            pause.release()
            worker.process.wait(60)

            assert stack.sql("SELECT state, lease FROM kizuna_assistant_conversation") == [("idle", None)]
