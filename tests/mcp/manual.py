"""The examples in docs/mcp.md, which the tests run as they are written."""

import re

from tests.support.programs import ROOT

TEXT = (ROOT / "docs" / "mcp.md").read_text()


def example(containing, **names):
    """The names that the one Python example with this text defines."""
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", TEXT, re.S) if containing in code]
    exec(code, names)
    return names


def oauth_settings():
    names = example("OAUTH2_PROVIDER = ", INSTALLED_APPS=[])
    return {name: names[name] for name in ("OAUTH2_PROVIDER", "REST_FRAMEWORK")}
