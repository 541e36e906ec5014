"""The compiled catalogs hold every message, and change none of Django's."""

import re
import shutil
import subprocess
import sys
from gettext import GNUTranslations
from itertools import product
from pathlib import Path

import django
import pytest
import rest_framework

from tests.support.programs import ROOT

LANGUAGES = ["de", "ja"]
PLACEHOLDER = re.compile(r"%\(\w+\)[sd]|\{\w+\}")


def catalogs(folder, language):
    """Translations by message. A plural form is under its message and its number."""
    for path in sorted(folder.glob(f"**/locale/{language}/LC_MESSAGES/django.mo")):
        with path.open("rb") as file:
            yield {message: text for message, text in GNUTranslations(file)._catalog.items() if message}


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_translation_keeps_its_placeholders(language):
    (ours,) = catalogs(ROOT / "kizuna_tools", language)
    for message, text in ours.items():
        if isinstance(message, str):
            assert set(PLACEHOLDER.findall(text)) == set(PLACEHOLDER.findall(message)), message


@pytest.mark.parametrize("language", LANGUAGES)
def test_the_rest_of_the_site_keeps_its_own_words(language):
    """Django merges the catalogs of all apps. A message that means something else here needs a context."""
    (ours,) = catalogs(ROOT / "kizuna_tools", language)
    theirs = [
        each for package in (django, rest_framework) for each in catalogs(Path(*package.__path__), language)
    ]
    for message, text in ours.items():
        assert text in ([each[message] for each in theirs if message in each] or [text]), message


@pytest.mark.slow
def test_every_message_is_translated_and_compiled(tmp_path, monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    for name in ("kizuna_tools", "demo_project", "templates"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.mo", "*.pyc"))
    shutil.copy(ROOT / "manage.py", tmp_path)
    for command in (["makemessages", "--all", "--no-obsolete"], ["compilemessages"]):
        subprocess.run([sys.executable, "manage.py", *command], cwd=tmp_path, check=True)

    for name, language in product(("kizuna_tools", "demo_project"), LANGUAGES):
        (source,) = (tmp_path / name).glob(f"**/locale/{language}/LC_MESSAGES/django.po")
        for kind in ("--untranslated", "--only-fuzzy"):
            assert subprocess.check_output(["msgattrib", kind, source], text=True) == ""
        assert list(catalogs(ROOT / name, language)) == list(catalogs(tmp_path / name, language))
