"""What `.ci/install-mcp` installs."""

from tests.support.programs import ROOT, need

HOME = ROOT / ".cache/mcp"


def node():
    return need("node", how="run .ci/install-mcp", path=str(HOME / "node/bin"))
