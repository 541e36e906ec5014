"""The official suite, against daphne. The manual's table says which scenarios and checks do not apply."""

import json
import re
import subprocess
from fnmatch import fnmatch

import pytest

from tests.mcp.node import HOME, node
from tests.project.settings import MIDDLEWARE
from tests.support.programs import ROOT
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

SITE, TOKEN = "tests.mcp.conformance_site", "t" * 40
SECTION = (ROOT / "CONTRIBUTING.md").read_text().partition("### MCP conformance")[2]
EXCUSED = re.findall(r"`([\w*-]+)`", "".join(re.findall(r"^\|(.*?)\|", SECTION, re.MULTILINE)))
OF_RESOURCES = ["resources-*", "sep-2164-*", "sep-2549-resources-*"]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    settings = {
        "ROOT_URLCONF": SITE,
        "MIDDLEWARE": [f"{SITE}.with_a_token", f"{SITE}.as_a_host", *MIDDLEWARE],
        "ALLOWED_HOSTS": ["127.0.0.1", "localhost"],
    }
    with Stack(tmp_path_factory.mktemp("conformance"), env={"CONFORMANCE_TOKEN": TOKEN}, **settings) as stack:
        stack.token("alice", TOKEN)
        yield f"{stack.daphne().url}/mcp"


@pytest.mark.parametrize(
    ("version", "has_apps", "scenarios"),
    [
        ("2025-06-18", False, 9),
        ("2025-11-25", False, 10),
        ("2026-07-28", False, 18),
        ("2025-11-25", True, 14),
        ("2026-07-28", True, 21),
    ],
)
def test_every_scenario_that_applies_passes(endpoint, version, has_apps, scenarios, tmp_path):
    def is_excused(name):
        return any(fnmatch(name, pattern) for pattern in [*EXCUSED, *([] if has_apps else OF_RESOURCES)])

    url = f"{endpoint}?apps" if has_apps else endpoint
    suite = [node(), HOME / "node_modules/.bin/conformance", "server", "--url", url, "--suite", "all"]
    subprocess.run([*suite, "--spec-version", version, "-o", tmp_path], capture_output=True, timeout=100)

    passed, failed = set(), []
    for report in tmp_path.glob("*/checks.json"):
        scenario = re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", report.parent.name)[1]
        for check in [] if is_excused(scenario) else json.loads(report.read_text()):
            if check["status"] == "SUCCESS":
                passed.add(scenario)
            elif check["status"] in ("FAILURE", "WARNING") and not is_excused(check["id"]):
                failed.append((scenario, check["id"], check.get("errorMessage") or check.get("details")))
    assert failed == []
    assert len(passed) == scenarios, sorted(passed)
