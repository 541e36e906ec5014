"""A browser tab on the demo, as a person uses it."""

import re

from playwright.sync_api import expect

# The default of five seconds is too short for a busy machine.
expect.set_options(timeout=30_000)


class Tab:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message")
        self.log = page.get_by_role("log")
        self.reply = self.log.locator(".reply .markdown").last
        self.card = self.log.locator(".card")
        self.notes = page.locator("#notes li")
        self.refunds = page.locator("#refunds li")
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def sign_in(self, username):
        self.page.get_by_role("button", name=re.compile(f"^{username} ")).click()
        self.page.wait_for_url(lambda url: "/accounts/login/" not in url)
        return self

    def say(self, text):
        expect(self.page.locator("kizuna-chat:defined")).to_be_attached()
        expect(self.button("Send")).to_be_visible()
        self.box.fill(text)
        self.box.press("Enter")

    def hears(self, text):
        """Wait until the turn has ended with a reply that holds this text."""
        expect(self.reply).to_contain_text(text)
        expect(self.button("Send")).to_be_visible()
