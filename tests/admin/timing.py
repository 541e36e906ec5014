"""Time admin with 1,000 calls and with 1,000,000: `python -m tests.admin.timing [--postgres]`."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

import django

from tests.support import services

SIZES = (1000, 1_000_000)
RUNS = 21
WAITING = 20


def main():
    with ExitStack() as stack:
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.project.settings"
        if "--postgres" in sys.argv:
            os.environ["TEST_POSTGRES_PORT"] = str(stack.enter_context(services.postgres()).port)
        else:
            os.environ["TEST_DATABASE"] = f"{stack.enter_context(tempfile.TemporaryDirectory())}/db.sqlite3"
        django.setup()
        small, large = measure()
    for name in small:
        print(f"{name:30}{small[name]:7.1f} ms{large[name]:7.1f} ms{large[name] / small[name]:6.2f}×")


def measure():
    from django.contrib.auth import get_user_model
    from django.core.management import call_command
    from rest_framework.test import APIClient

    from tests.admin.crowd import ADMIN, PAGES, crowd
    from tests.support.calls import ask

    call_command("migrate", verbosity=0)
    users = get_user_model().objects
    alice, manager = users.create_user("alice"), users.create_superuser("manager")
    alice.api, browser = APIClient(), APIClient()
    alice.api.force_login(alice)
    browser.force_login(manager)

    def refund():
        return f"{ADMIN}approval/{ask(alice, 'jobs.refund', {'amount': 250})}/change/"

    def approve(url):
        return browser.post(url, {"answer": "approve"}, format="multipart")

    for _ in range(WAITING):
        refund()
    for made, size in zip((0, *SIZES), SIZES, strict=False):
        crowd(made + 1, size, alice, manager)
        times = {name: timed(browser.get, [url] * RUNS, 200) for name, url in PAGES.items()}
        yield times | {"an answer": timed(approve, [refund() for _ in range(RUNS)], 302)}


def timed(request, urls, status):
    times = []
    for url in urls:
        start = time.perf_counter()
        assert request(url).status_code == status
        times.append(time.perf_counter() - start)
    return median(times) * 1000


if __name__ == "__main__":
    main()
