import os
import subprocess
import sys

import pytest

from kizuna_tools.assistant.testing import ScriptedChatModel
from tests.demo.server import DEFAULTS
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow


def evaluate(tmp_path, **env):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "demo_project/evaluation.py"]
    env = os.environ | DEFAULTS | {"DEMO_SQLITE": str(tmp_path / "demo.sqlite3"), **env}
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env).stdout


def test_the_evaluation_passes_with_no_key(tmp_path):
    assert (printed := evaluate(tmp_path)).splitlines()[-1].startswith("6 passed"), printed


def test_the_evaluation_fails_another_providers_model_that_only_says_it_is_done(tmp_path):
    with ScriptedChatModel(responder=lambda request: "Done!").serve() as url:
        printed = evaluate(tmp_path, DEMO_MODEL="ollama:scripted", OLLAMA_BASE_URL=url)

    assert printed.splitlines()[-1].startswith("5 failed, 1 passed"), printed
