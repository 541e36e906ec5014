"""The official MCP Apps host, in a page of a real browser."""

from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx2

from tests.mcp.node import HOME, node
from tests.support.programs import succeed


@cache
def _script():
    source = Path(__file__).with_name("host.mjs").read_text()
    bundler = [node(), HOME / "node_modules/.bin/esbuild", "--bundle", "--log-level=error"]
    return succeed(*bundler, input=source, cwd=HOME, timeout=60)


class Host:
    def __init__(self, page, http):
        self.page, self._http = page, http
        self.replies, self.errors = [], []
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.expose_function("relay", self._relay)

    def _relay(self, method, url, headers, body=None):
        response = self._http.request(method, url, headers=headers, content=body)
        self.replies.append(response.text)
        return response.text, {"status": response.status_code, "headers": dict(response.headers)}

    def show(self, name, input=None, *, allows_frames=True):
        """Call a tool, and return the frame that holds its page."""
        call = {"name": name, "input": input or {}, "allowsFrames": allows_frames}
        self.page.evaluate("call => host.show(call)", call)
        return self.page.locator(f"iframe[title={name}]")

    def set_theme(self, theme):
        self.page.evaluate("theme => host.setTheme(theme)", theme)

    def first(self, name):
        """Wait for the first of the host's `opened`, `downloads` or `questions`."""
        return self.page.wait_for_function(f"host.{name}[0]").json_value()


@contextmanager
def host_for(browser, url, token, *, mode="auto", asks=False):
    headers = {"Authorization": f"Token {token}"}
    # Playwright's own colour scheme would override the one that a frame takes from its host.
    with (
        browser.new_context(color_scheme="null") as context,
        httpx2.Client(headers=headers, timeout=60, trust_env=False) as http,
    ):
        host = Host(context.new_page(), http)
        host.page.add_script_tag(content=_script())
        host.page.evaluate("how => host.connect(how)", {"address": f"{url}/mcp", "mode": mode, "asks": asks})
        yield host
        assert host.errors == []
