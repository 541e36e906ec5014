"""What a type checker and an editor know of the options of `tool`, `expose` and `declare`."""

import inspect
import re
import sys
from typing import get_overloads, get_type_hints

import pytest

from kizuna_tools import expose, tool
from kizuna_tools.catalog.declarations import _RULES, Action, ViewKeywords
from tests.support.programs import ROOT, attempt

USERS_CODE = """
from datetime import timedelta
from django.utils.translation import gettext_lazy
from rest_framework import serializers, viewsets
from kizuna_tools import UrlTarget, declare, expose, tool

class Notes(viewsets.ViewSet):
    @tool
    def list(self, request: object) -> None: ...
    @tool(title=gettext_lazy("Add"), needs_approval=lambda request, input: True, expires_in=60)
    def create(self, request: object) -> None: ...

target = UrlTarget("https://example.com/")
same: type[Notes] = expose(Notes)
same = expose("list", create=tool(hide="token"), update=tool, confirm=tool(), group="notes")(Notes)
same = expose(hide=["token"], redact={"pin"}, expires_in=timedelta(hours=1), title=None)(Notes)
same = expose(Notes, "list", group="notes")
declare("weather", target=target, input=serializers.Serializer, background=True)

tool(needs_aproval=True)  # wrong
tool(background="yes")  # wrong
tool(hide=[1])  # wrong
expose(needs_aproval=True)  # wrong
expose("list", create=tool(), grup="notes")  # wrong
expose("list", create=tool(), approve_writes="no")  # wrong
expose(Notes, grup="notes")  # wrong
declare("weather", target=target, titel="Weather")  # wrong
declare("weather", target=target, expires_in="soon")  # wrong
declare("weather", target=target, route="api")  # wrong
"""


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_mypy_finds_each_misspelt_or_mistyped_option_and_nothing_else(tmp_path):
    (code := tmp_path / "notes.py").write_text(USERS_CODE)
    flags = ["--config-file=", "--follow-imports=silent", f"--cache-dir={ROOT / '.mypy_cache/users'}"]

    output = attempt(sys.executable, "-m", "mypy", *flags, code, cwd=ROOT, timeout=290).stdout

    wrong = {number for number, line in enumerate(USERS_CODE.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"notes\.py:(\d+): error", output))) == wrong, output


def test_every_option_has_one_type_in_tool_and_in_expose():
    types = get_type_hints(ViewKeywords)
    parameters = inspect.signature(get_overloads(expose)[-1]).parameters.values()
    keywords = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}

    assert types.keys() == keywords.keys() == _RULES.keys()
    assert [name for name, kind in types.items() if keywords[name] not in (kind, kind | Action)] == []
    assert tool(**dict.fromkeys(types)).options == {}
