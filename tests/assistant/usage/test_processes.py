import json
import sys
from contextlib import ExitStack

import httpx2
import pytest
from django.db import connection
from rest_framework.authtoken.models import Token

from kizuna_tools.assistant.models import DailyUsage
from kizuna_tools.assistant.testing import Pause, Reply, ScriptedModel
from tests.assistant.chat import Events, parse
from tests.support.programs import Program, eventually, free_port

pytestmark = pytest.mark.slow


def test_two_processes_with_several_chats_each_pass_a_budget_by_one_reply(transactional_db, alice, tmp_path):
    pause, usage = Pause(60), {"input_tokens": 0, "output_tokens": 10_000}
    model = ScriptedModel(responder=lambda request: Reply(pause, "Fine.", usage=usage))
    headers = {"Authorization": f"Token {Token.objects.get(user=alice)}"}
    with ExitStack() as stack:
        env = {
            "ANTHROPIC_API_KEY": "sample",
            "ANTHROPIC_BASE_URL": stack.enter_context(model.serve()),
            "TEST_DATABASE": connection.settings_dict["NAME"],
            "TEST_SETTINGS": json.dumps({"ROOT_URLCONF": "tests.assistant.usage.urls"}),
        }
        servers = []
        for port in (free_port(), free_port()):
            command = [sys.executable, "-m", "uvicorn", "--port", port, "tests.project.asgi:application"]
            servers.append(Program(command, log=tmp_path / f"{port}.log", env=env, port=port))
            stack.callback(servers[-1].start(wait=False).kill)
        client = stack.enter_context(httpx2.Client(headers=headers, timeout=60, trust_env=False))
        streams = []
        for server in servers * 4:
            server.wait()
            id = client.post(url := f"{server.url}/assistant/conversations/", json={}).json()["id"]
            sending = client.stream("POST", f"{url}{id}/messages/", json={"prompt": "Hi"})
            streams.append(stack.enter_context(sending))
        eventually(lambda: len(model.requests) >= 3)

        pause.release()

        ends = [Events(parse(stream.iter_bytes())).end.get("code") for stream in streams]
    assert (ends.count(None), ends.count("over-budget")) == (3, 5)
    assert DailyUsage.objects.get().output_tokens == 30_000
