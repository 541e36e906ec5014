"""Run the manual's examples as they are printed."""

import re
from types import ModuleType

from tests.support.programs import ROOT


def blocks(text):
    """Each fenced block, as its language and its code."""
    return re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)


def example(page, containing):
    return next(code for _, code in blocks((ROOT / "docs" / page).read_text()) if containing in code)


def examples(page, language):
    return [code for kind, code in blocks((ROOT / "docs" / page).read_text()) if kind == language]


def execute(code, **names):
    """The names that the code defines, given those that it takes for granted."""
    names["__name__"] = __name__
    exec(code, names)
    return names


def route(settings, *patterns):
    settings.ROOT_URLCONF = urlconf = ModuleType("urls")
    urlconf.urlpatterns = list(patterns)
