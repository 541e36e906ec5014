"""A browser tab on the demo, as a person uses it."""

import re

from playwright.sync_api import expect

from tests.assistant.widget.chat import Chat


class Tab(Chat):
    def __init__(self, page):
        super().__init__(page)
        self.reply = self.replies.last
        self.listed_notes = page.locator("#notes li")
        self.refunds = page.locator("#refunds li")
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def sign_in(self, username):
        self.page.get_by_role("button", name=re.compile(f"^{username} ")).click()
        self.page.wait_for_url(lambda url: "/accounts/login/" not in url)
        return self

    def hears(self, text):
        """Wait until the turn has ended with a reply that holds this text."""
        expect(self.reply).to_contain_text(text)
        self.wait_until_idle()
