"""The pages and admin in Chromium, on PostgreSQL with a worker."""

import csv
import json
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.support.browser import serious_findings
from tests.support.forms import ADMIN
from tests.support.programs import eventually, free_port
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

SEED = """
import json
from django.test import Client
from kizuna_tools.assistant.models import DailyUsage
from tests.admin.crowd import crowd
people = [User.objects.create_superuser(name) for name in ("alice", "manager")]
crowd(1, 60, *people)
Note.objects.create(pk=1, owner=people[0], text="wide" * 45)
counts = dict.fromkeys(("requests", "input_tokens", "output_tokens", "cache_read_tokens"), 12_345_678)
model = {"provider": "anthropic", "model": "claude-sonnet-4-5-20250929"}
DailyUsage.objects.create(day="2026-09-30", owner=people[0], assistant="helper", **model, **counts)
clients = {user.username: Client() for user in people}
for user in people:
    clients[user.username].force_login(user)
print(json.dumps({name: client.cookies["sessionid"].value for name, client in clients.items()}))
"""
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
CSRF = "c" * 32


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres, redis):
    with Stack(tmp_path_factory.mktemp("pages"), postgres=postgres, redis=redis) as stack:
        stack.sessions = json.loads(stack.manage("shell", "-v0", "-c", SEED))
        port = free_port()
        options = ["--noreload", "--insecure", "--skip-checks", f"127.0.0.1:{port}"]
        stack.url = stack.start("django", "runserver", *options, port=port).url
        stack.worker()
        yield stack


@pytest.fixture
def visit(stack, browser):
    contexts = []

    def open_page(name, width=1280, **options):
        context = browser.new_context(base_url=stack.url, viewport={"width": width, "height": 800}, **options)
        cookies = {"sessionid": stack.sessions[name], "csrftoken": CSRF}
        context.add_cookies(
            [{"name": key, "value": value, "url": stack.url} for key, value in cookies.items()]
        )
        contexts.append(context)
        return context.new_page()

    yield open_page
    for context in contexts:
        context.close()


def ask(page, tool, **input):
    return page.request.post(f"/tools/run/{tool}/", data=input, headers={"X-CSRFToken": CSRF}).json()[
        "recordId"
    ]


def send_twice(page, button):
    """As a double click does on a slow network: the server gets both, and the person sees the second."""
    button.evaluate(
        """button => fetch(button.form.getAttribute("action") ?? "", {
            method: "POST", body: new FormData(button.form, button), redirect: "manual",
        })"""
    )
    with page.expect_navigation():
        button.click()


@pytest.mark.parametrize(
    ("width", "scheme"), [pytest.param(1280, "light", marks=pytest.mark.release), (360, "dark")]
)
def test_every_page_is_accessible_and_fits_its_screen(visit, width, scheme):
    page = visit("alice", width, color_scheme=scheme)
    update = ask(page, "notes.partial_update", params={"id": 1}, body={"text": "Tea", "pinned": True})
    lists = [f"{ADMIN}{name}/" for name in ("approval", "toolcall", "toolinventory")]
    for url in [
        *lists,
        f"{ADMIN}approval/{update}/change/",
        "/tools/approvals/",
        f"/tools/approvals/{update}/",
    ]:
        page.goto(url)
        assert (serious_findings(page), page.evaluate(OVERFLOW)) == ([], 0), url
    page.goto(lists[1])
    assert page.locator(".results").evaluate("list => list.scrollWidth - list.clientWidth") == 0
    label = page.locator("td.field-asked_by").first.evaluate(
        "cell => getComputedStyle(cell, '::before').content"
    )
    assert label == ('"Asked by"' if width == 360 else "none")


def test_usage_is_in_view_on_a_laptop(visit):
    page = visit("manager")
    page.goto("/admin/kizuna_assistant/dailyusage/")
    expect(page.get_by_role("row", name="alice 12,345,678 37,037,034")).to_be_in_viewport(ratio=1)
    assert page.locator(".results").evaluate("list => list.scrollWidth - list.clientWidth") == 0


def test_a_manager_finds_and_approves_a_call_that_a_worker_runs(stack, visit):
    record_id = ask(visit("alice"), "jobs.gated_export", body={"name": "Café Müller"})
    page = visit("manager")
    page.goto(f"{ADMIN}approval/")
    page.locator("#searchbar").fill("CAFÉ")
    page.keyboard.press("Enter")
    expect(page.get_by_text("1 result")).to_be_visible()
    page.get_by_role("link", name="Café Müller").click()
    page.get_by_label("Note").fill("=Fine")
    send_twice(page, page.get_by_role("button", name="Approve"))
    expect(page.get_by_role("alert")).to_contain_text("You had already answered")

    def is_done():
        return stack.sql("SELECT 1 FROM kizuna_tools_toolcall WHERE id = %s AND state = 'done'", record_id)

    eventually(is_done)
    assert stack.sql("SELECT count(*) FROM project_effect WHERE name = 'Café Müller'") == [(1,)]
    with page.expect_download() as download:
        page.get_by_role("link", name="Export history as CSV").click()
    lines = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    steps = [(line["event"], line["note"]) for line in lines]
    assert steps == [("asked", ""), ("approved", "'=Fine"), ("ran", "")]
    page.get_by_role("link", name="Back to approvals").click()
    expect(page.locator("#searchbar")).to_have_value("CAFÉ")


def test_forms_that_are_sent_twice_act_once(stack, visit):
    page = visit("alice", 360)
    page.goto(f"{ADMIN}toolinventory/jobs.plain/change/")
    page.get_by_label("Name", exact=True).fill("tried")
    send_twice(page, page.get_by_role("button", name="Call this tool"))
    assert stack.sql("SELECT count(*) FROM project_effect WHERE name = 'tried'") == [(1,)]

    for _ in range(3):
        ask(page, "jobs.gated", body={"name": "unwanted"})
    page.goto(f"{ADMIN}approval/?q=unwanted")
    page.locator("thead").get_by_text("Select all").click()
    page.locator("select[name=action]").select_option("decline")
    page.locator("button[name=index]").click()
    send_twice(page, page.get_by_role("button", name="Decline"))
    expect(page.locator(".messagelist li")).to_have_text(["Declined 3 calls."])


@pytest.mark.parametrize(("queue", "width"), [("/tools/approvals/", 1280), (f"{ADMIN}approval/", 360)])
def test_a_manager_answers_a_batch_without_scripts(stack, visit, queue, width):
    asker, batch_id = visit("alice"), uuid4()
    for row in range(1, 28):
        record_id = ask(asker, "jobs.refund", body={"name": f"{width} order {row}", "amount": 500})
        into_batch = "UPDATE kizuna_tools_toolcall SET batch_id = %s, batch_row = %s WHERE id = %s"
        stack.sql(into_batch, batch_id, row, record_id)
    checked = visit("manager", width, color_scheme="dark" if width == 360 else "light")
    checked.goto(f"{queue}batch-{batch_id}/")
    assert (serious_findings(checked), checked.evaluate(OVERFLOW)) == ([], 0)

    page = visit("manager", width, java_script_enabled=False)
    page.goto(queue)
    page.locator(f"a[href*='{batch_id}']", has_text="and 26 more calls").click()
    page.get_by_role("checkbox", name="Row 2 ·").uncheck()
    page.get_by_role("button", name="Next page").click()
    expect(page.get_by_text("24 ticked, 1 not ticked")).to_be_visible()
    page.get_by_role("checkbox", name="Row 27").uncheck()
    page.get_by_role("checkbox", name="Row 26").press("Enter")
    expect(page.get_by_text("1 ticked, 1 not ticked")).to_be_visible()
    page.get_by_role("button", name="Approve the ticked calls").click()

    expect(page.get_by_text("Done: 25")).to_be_visible(timeout=60_000)
    ran = stack.sql("SELECT name FROM project_effect WHERE name LIKE %s ORDER BY id", f"{width} order %")
    assert ran == [(f"{width} order {row}",) for row in (1, *range(3, 27))]
