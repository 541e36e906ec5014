"""A person at the pages, without a browser: a session, and a CSRF token that is checked."""

from django.test import Client

ADMIN = "/admin/kizuna_tools/"


class Visitor(Client):
    def __init__(self, user):
        super().__init__(enforce_csrf_checks=True)
        self.force_login(user)
        self.cookies["csrftoken"] = "c" * 32

    def submit(self, url, **fields):
        return self.post(url, {"csrfmiddlewaretoken": "c" * 32, **fields})
