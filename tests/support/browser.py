"""Real Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import need

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

# The default of five seconds is too short for a busy machine.
expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    names = [
        os.environ.get("CHROMIUM", "chromium-headless-shell"),
        "chromium",
        "chromium-browser",
        "google-chrome",
    ]
    program = need(
        next(filter(shutil.which, names), names[0]),
        how="install it (apt-get install chromium-headless-shell), or set CHROMIUM to its path",
    )
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program, args=QUIET))
        browser.close()


def give_files(target, how, files):
    """Drop or paste files on an element of the chat, and wait until the message holds them.

    `files` maps each name to its type and bytes.
    """
    held = target.page.locator(".composer .file")
    count = held.count() + len(files)
    target.evaluate(
        """(target, [how, files]) => {
            const data = new DataTransfer();
            for (const [name, type, bytes] of files) {
                data.items.add(new File([new Uint8Array(bytes)], name, {type}));
            }
            const options = {bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data};
            if (how === "paste") return target.dispatchEvent(new ClipboardEvent("paste", options));
            for (const name of ["dragover", "drop"]) target.dispatchEvent(new DragEvent(name, options));
        }""",
        [how, [[name, kind, list(data)] for name, (kind, data) in files.items()]],
    )
    expect(held).to_have_count(count)


def serious_findings(page):
    """What axe holds against a page's accessibility, less the minor findings."""
    page.wait_for_load_state()
    return [
        f"{finding['id']}: {[node['html'] for node in finding['nodes']]}"
        for finding in Axe().run(page).response["violations"]
        if finding["impact"] in ("serious", "critical")
    ]
