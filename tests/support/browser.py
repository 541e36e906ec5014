"""Real Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.support.programs import need

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextmanager
def chromium():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    program = need(
        next(filter(shutil.which, names), names[0]),
        how="install it (apt-get install chromium), or set CHROMIUM to its path",
    )
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=QUIET))
        browser.close()


def serious_findings(page):
    """What axe holds against a page's accessibility, less the minor findings."""
    return [
        f"{finding['id']}: {[node['html'] for node in finding['nodes']]}"
        for finding in Axe().run(page).response["violations"]
        if finding["impact"] in ("serious", "critical")
    ]
