import os
import shlex
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from tests.clients.toolchains import generate
from tests.support.examples import example, route

pytestmark = pytest.mark.release

FILES = {"typescript": "kizuna.ts", "kotlin": "Kizuna.kt", "swift": "Kizuna.swift"}


def client(folder, *flags, lang="typescript"):
    call_command(
        "kizuna_tools", "client", "--lang", lang, "--out", folder, *flags, stdout=(out := StringIO())
    )
    return out.getvalue()


def test_the_manuals_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call_command(*shlex.split(example("clients.md", "manage.py"))[2:], stdout=StringIO())

    assert '"notes.create"' in (tmp_path / "frontend/src/kizuna.ts").read_text()


@pytest.mark.parametrize("lang", FILES)
def test_two_processes_write_the_same_bytes(lang, tmp_path, monkeypatch):
    for seed in "12":
        monkeypatch.setitem(os.environ, "PYTHONHASHSEED", seed)
        generate("odd", lang, tmp_path / seed)

    assert (tmp_path / "1" / FILES[lang]).read_bytes() == (tmp_path / "2" / FILES[lang]).read_bytes()


@pytest.mark.parametrize("lang", FILES)
def test_check_fails_for_a_missing_or_stale_file_and_writes_nothing(lang, tmp_path, settings):
    with pytest.raises(CommandError, match="is missing"):
        client(tmp_path, "--check", lang=lang)
    client(tmp_path, lang=lang)
    written = (tmp_path / FILES[lang]).read_bytes()
    assert "is up to date" in client(tmp_path, "--check", lang=lang)

    settings.ROOT_URLCONF = "tests.clients.odd"
    with pytest.raises(CommandError, match="is stale"):
        client(tmp_path, "--check", lang=lang)
    assert (tmp_path / FILES[lang]).read_bytes() == written


def test_a_checkout_with_windows_line_ends_is_not_stale(tmp_path):
    client(tmp_path)
    file = tmp_path / "kizuna.ts"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))

    assert "is up to date" in client(tmp_path, "--check")


def test_somebody_elses_file_is_not_overwritten(tmp_path):
    (tmp_path / "kizuna.ts").write_text("// Mine")

    with pytest.raises(CommandError, match="not written by this command"):
        client(tmp_path)
    assert (tmp_path / "kizuna.ts").read_text() == "// Mine"


def test_a_tool_that_no_route_offers_is_left_out(tmp_path, settings):
    settings.ROOT_URLCONF = "tests.clients.odd"
    client(tmp_path)

    text = (tmp_path / "kizuna.ts").read_text()
    assert ('"notes.create"' in text, "jobs." in text) == (True, False)


def test_a_project_without_routes_and_a_bad_package_are_told_so(tmp_path, settings):
    with pytest.raises(CommandError, match="--package takes a name"):
        client(tmp_path, "--package", "a;b", lang="kotlin")
    route(settings)
    with pytest.raises(CommandError, match="nothing for a client to talk to"):
        client(tmp_path)
