import httpx2
import pytest

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.support.stack import Stack

pytestmark = pytest.mark.release


def test_a_chats_own_writes_do_not_lock_its_call_out(tmp_path):
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(tmp_path / "db.sqlite3"),
        "ATOMIC_REQUESTS": True,
    }
    settings = {"DATABASES": {"default": database}, "ROOT_URLCONF": "tests.reliability.slow_writer"}
    with (
        ScriptedModel(tool_use("slow"), "Done.").serve() as url,
        Stack(
            tmp_path, env={"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "stand-in"}, **settings
        ) as stack,
        httpx2.Client(base_url=stack.daphne().url, timeout=60, trust_env=False) as http,
    ):
        http.headers["Authorization"] = f"Token {stack.token('alice')}"
        conversation = http.post("/conversations/").json()["id"]
        assert "Done." in http.post(f"/conversations/{conversation}/messages/", json={"prompt": "Go"}).text
        assert stack.sql("SELECT name FROM project_effect") == [("after 0",)]
