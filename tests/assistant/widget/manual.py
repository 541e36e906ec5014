import re

from tests.support.programs import ROOT


def examples(language):
    """The code blocks of docs/widget.md."""
    manual = (ROOT / "docs" / "widget.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", manual, re.M | re.S)
