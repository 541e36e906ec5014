import os
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

AREAS = [
    "tests/api/test_odd_input.py",
    "tests/calls/test_approvals.py",
    "tests/calls/test_cards.py",
    "tests/calls/test_history.py",
    "tests/calls/test_listing.py",
    "tests/calls/test_sweep.py",
    "tests/management/test_erase.py",
    "tests/streams/test_events.py",
]


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_the_life_of_a_call_is_the_same_on_postgresql(postgres):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", *AREAS],
        cwd=ROOT,
        env={**env, "TEST_POSTGRES_PORT": str(postgres.port)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
