"""The widget as a person sees it."""

from playwright.sync_api import expect


class Chat:
    def __init__(self, page):
        self.page = page
        self.box = page.get_by_role("textbox", name="Message")
        self.log = page.get_by_role("log")
        self.replies = self.log.locator(".reply .markdown")
        self.prompts = self.log.locator(".prompt p")
        self.calls = self.log.locator(".call")
        self.card = self.log.locator(".card")
        self.alert = page.get_by_role("alert")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        """Press a button, once the last press has had its answer: until then the widget ignores another."""
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)
        self.button(name).click()

    def wait_until_idle(self):
        """Wait until the conversation is loaded, no turn runs, and the log has been drawn to match."""
        expect(self.page.locator("kizuna-chat:defined .loading")).to_have_js_property("hidden", True)
        expect(self.button("Send")).to_be_visible()
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def say(self, text):
        self.wait_until_idle()
        self.box.fill(text)
        self.box.press("Enter")

    def hears(self, text):
        """Wait until the turn has ended with this reply."""
        expect(self.replies.last).to_have_text(text)
        self.wait_until_idle()

    def post(self, path, body):
        token = self.page.locator("kizuna-chat").get_attribute("data-csrf-token")
        response = self.page.request.post(path, data=body, headers={"X-CSRFToken": token})
        assert response.ok, response.text()
        return response.json()

    def notes(self):
        return [note["text"] for note in self.page.request.get("/notes/").json()]
