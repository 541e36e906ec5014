import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.demo.server import serve
from tests.demo.tab import Tab


@pytest.fixture(scope="session")
def _seeded(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("demo")) as demo, closing(sqlite3.connect(":memory:")) as copy:
        with closing(sqlite3.connect(demo.database)) as live:
            live.backup(copy)
        yield demo, copy


@pytest.fixture
def demo(_seeded):
    """One server for all tests, with its data as it was seeded."""
    demo, copy = _seeded
    with closing(sqlite3.connect(demo.database, timeout=20)) as live:
        copy.backup(live)
    return demo


@pytest.fixture
def visit(demo, browser):
    """Open a page in a browser of its own, and sign in if an account is named."""
    tabs = []
    with ExitStack() as contexts:

        def open_tab(username=None, path="/", **options):
            context = contexts.enter_context(browser.new_context(base_url=demo.url, **options))
            tabs.append(tab := Tab(context.new_page()))
            tab.page.goto(path)
            return tab.sign_in(username) if username else tab

        yield open_tab
    assert [error for tab in tabs for error in tab.errors] == []
