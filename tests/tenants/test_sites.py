"""Without `TENANT`, somebody else's call is seen only on its own site. With it, only in its own tenant."""

from importlib import import_module
from io import StringIO
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.core.management import call_command
from django.db import connection
from django.template import Context, Template
from django.test import Client, RequestFactory
from django.urls import include, path
from django.utils import timezone, translation

from kizuna_tools.assistant.models import DailyUsage
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool, read_events
from tests.project import streams
from tests.support.calls import call, effects

pytestmark = pytest.mark.urls(__name__)

urlpatterns = [
    path("orgs/<org>/tools/", include("kizuna_tools.urls", namespace="of-org")),
    path("orgs/<org>/chat/", streams.SyncView.as_view()),
    path("orgs/<org>/boards/<board>/chat/", streams.SyncView.as_view()),
    path("boards/<board>/chat/", streams.SyncView.as_view()),
    path("", include("tests.project.urls")),
    *i18n_patterns(
        path("tools/", include("kizuna_tools.urls", namespace="translated")), prefix_default_language=False
    ),
]

served_in = []


def strip_shop(get_response):
    def middleware(request):
        shop = None
        if request.path_info.startswith("/shops/"):
            _, _, shop, rest = request.path_info.split("/", 3)
            request.path_info = f"/{rest}"
        served_in.append((request.path_info, shop))
        return get_response(request)

    return middleware


def by_host(request):
    return request.get_host().partition(".")[0]


def by_person(request):
    return request.user.last_name


def one_name(request):
    return "everything"


@pytest.fixture(autouse=True)
def sites(settings):
    settings.ALLOWED_HOSTS, settings.USE_X_FORWARDED_HOST = ["*"], True
    settings.MIDDLEWARE = [
        f"{__name__}.strip_shop",
        "django.middleware.locale.LocaleMiddleware",
        *settings.MIDDLEWARE,
    ]
    with translation.override(settings.LANGUAGE_CODE):
        yield


@pytest.fixture
def deputy(person):
    held = ("answer_toolcall", "view_toolcall", "view_toolinventory")
    return person("deputy", is_staff=True, permissions=[f"kizuna_tools.{each}" for each in held])


@pytest.fixture
def root(person):
    return person("root", is_staff=True, is_superuser=True)


def place(host="testserver", prefix="", **meta):
    return SimpleNamespace(prefix=prefix, meta={"HTTP_HOST": host, **meta})


NORTH, SOUTH = place("north.test"), place("south.test")


def ask(user, at):
    url, body = f"{at.prefix}/tools/run/jobs.gated/", {"body": {"name": "job"}}
    return user.api.post(url, body, format="json", **at.meta).json()["recordId"]


def sees(user, at, record_id):
    """Whether the Tools API shows the call. Its list and its detail have to agree."""
    rows = user.api.get(f"{at.prefix}/tools/calls/", **at.meta).json()["results"]
    is_listed = record_id in [row["recordId"] for row in rows]
    status = user.api.get(f"{at.prefix}/tools/calls/{record_id}/", **at.meta).status_code
    assert status == (200 if is_listed else 404)
    return is_listed


def answer(user, at, record_id):
    return user.api.post(f"{at.prefix}/tools/calls/{record_id}/answer/", {"approved": True}, **at.meta)


def browser(user, at):
    client = Client(**at.meta)
    client.force_login(user)
    return client


APART = {
    "host": (NORTH, SOUTH),
    "subdomain of localhost": (place("north.localhost"), place("south.localhost")),
    "forwarded host": (place(HTTP_X_FORWARDED_HOST="north.test"), place(HTTP_X_FORWARDED_HOST="south.test")),
    "script prefix": (place(SCRIPT_NAME="/north"), place(SCRIPT_NAME="/south")),
    "stripped prefix": (place(prefix="/shops/north"), place(prefix="/shops/south")),
    "path parameter": (place(prefix="/orgs/north"), place(prefix="/orgs/south")),
    "no path parameter": (place(prefix="/orgs/north"), place()),
}


@pytest.mark.parametrize(("here", "there"), APART.values(), ids=APART)
def test_somebody_elses_call_is_answered_only_where_it_was_asked(alice, deputy, root, here, there):
    record_id = ask(alice, here)
    for outsider in (deputy, root):
        assert not sees(outsider, there, record_id)
        assert answer(outsider, there, record_id).status_code == 404
    assert effects() == []
    assert sees(alice, there, record_id)
    assert sees(deputy, here, record_id)
    assert answer(deputy, here, record_id).json()["state"] == "done"
    assert [sees(each, there, record_id) for each in (deputy, root)] == [True, False]


ALIKE = {
    "loopback": (place("localhost:8000"), place("127.0.0.1:8001")),
    "IPv6 loopback": (place("[::1]:8000"), place("localhost")),
    "spelling": (place("North.Test.:443"), NORTH),
    "language": (place(prefix="/de"), place(prefix="/ja")),
}


@pytest.mark.parametrize(("here", "there"), ALIKE.values(), ids=ALIKE)
def test_two_addresses_of_one_site_share_their_calls(alice, deputy, here, there):
    assert answer(deputy, there, ask(alice, here)).json()["state"] == "done"


@pytest.mark.parametrize(
    ("chat", "prefix"),
    [
        ("/orgs/north/chat/", "/orgs/north"),
        ("/orgs/north/boards/7/chat/", "/orgs/north"),
        ("/boards/7/chat/", ""),
    ],
)
def test_a_streams_call_is_on_the_site_of_its_approvers_routes(alice, deputy, chat, prefix):
    asked = read_events(alice.api.post(chat, {"steps": [call("jobs.gated")]}))[0].data
    resumed = deputy.api.post("/orgs/south/chat/", {"answer": {"call": asked, "approved": True}})
    assert read_events(resumed)[0].data["status"] == 404
    assert answer(deputy, place(prefix=prefix), asked["recordId"]).json()["state"] == "done"


def test_a_call_runs_under_the_prefix_that_middleware_took_off(alice):
    record_id = ask(alice, place(prefix="/shops/north"))
    served_in.clear()
    assert answer(alice, place(prefix="/shops/south"), record_id).json()["state"] == "done"
    assert {shop for path, shop in served_in if path.startswith("/api/")} == {"north"}


def test_pages_and_admin_show_only_their_own_sites_calls(alice, deputy):
    record_id = ask(alice, NORTH)
    lists = ["approval/", "toolcall/", "toolcall/?q=job", f"toolcall/?q={record_id}", "toolcall/history.csv"]
    lists += ["toolinventory/jobs.gated/change/"]
    pages = [
        f"{name}/{record_id}/change/{query}" for name in ("approval", "toolcall") for query in ("", "?csv")
    ]
    for at, is_shown in ((NORTH, True), (SOUTH, False)):
        client = browser(deputy, at)
        for url in ("/tools/approvals/", *(f"/admin/kizuna_tools/{each}" for each in lists)):
            assert (b"alice" in client.get(url).content) == is_shown, url
        own_pages = (f"/tools/approvals/{record_id}/{each}" for each in ("", "history.csv"))
        for url in (*own_pages, *(f"/admin/kizuna_tools/{each}" for each in pages)):
            assert client.get(url).status_code == (200 if is_shown else 404), url
        choices = client.get("/admin/kizuna_tools/toolcall/").content
        assert (b"jobs.gated" in choices) == is_shown


@pytest.mark.parametrize("has_history", [True, False])
def test_the_inventory_counts_only_its_own_sites_calls(alice, deputy, monkeypatch, has_history):
    monkeypatch.setattr(admin.site.get_model_admin(ToolCall), "has_view_permission", lambda *_: has_history)
    ask(alice, NORTH)
    url = "/admin/kizuna_tools/toolinventory/jobs.gated/change/"
    assert [browser(deputy, at).get(url).context["profile"].usage.count for at in (NORTH, SOUTH)] == [1, 0]


def test_the_count_tag_counts_only_its_own_sites_calls(alice, deputy):
    ask(alice, NORTH)
    counts = []
    for at in (NORTH, SOUTH):
        request = RequestFactory().get("/", **at.meta)
        request.user = deputy
        counts.append(
            Template("{% load kizuna_tools %}{% kizuna_waiting_count %}").render(
                Context({"request": request})
            )
        )
    assert counts == ["1", "0"]


def test_a_call_from_the_command_or_a_test_is_seen_on_every_site(alice, deputy):
    call_command("kizuna_tools", "call", "jobs.gated", "--user", "alice", stdout=StringIO())
    call_tool("jobs.gated", user=alice)
    ids = [str(pk) for pk in ToolCall.objects.values_list("pk", flat=True)]
    assert [sees(deputy, at, each) for at in (NORTH, SOUTH) for each in ids] == [True] * 4


def test_the_test_helpers_answer_on_the_calls_site(alice, deputy):
    asked = SimpleNamespace(record_id=ask(alice, place("north.test", "/orgs/north")))
    assert approve(asked, user=deputy).state == "done"


def test_one_tenant_on_several_hosts_shares_its_calls(alice, deputy, settings):
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.one_name"}
    assert answer(deputy, SOUTH, ask(alice, NORTH)).json()["state"] == "done"


def test_a_call_from_before_tenant_was_set_is_its_owners_and_superusers(alice, deputy, root, settings):
    record_id = ask(alice, NORTH)
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.by_host"}
    for at in (NORTH, SOUTH):
        assert [sees(each, at, record_id) for each in (alice, root, deputy)] == [True, True, False]
        history = [browser(each, at).get("/admin/kizuna_tools/toolcall/") for each in (root, deputy)]
        assert [b"alice" in page.content for page in history] == [True, False]
    assert answer(deputy, NORTH, record_id).status_code == 404
    assert answer(root, NORTH, record_id).json()["state"] == "done"


def migrate():
    """Take the rows back to what release 0.2 stored, and run the migration that gives them a site."""
    ToolCall.objects.update(site=None)
    migration = import_module("kizuna_tools.migrations.0005_upgrade_stored_calls")
    migration.upgrade(apps, SimpleNamespace(connection=connection))


@pytest.mark.parametrize("case", ["host", "forwarded host", "script prefix", "path parameter"])
def test_the_migration_gives_a_waiting_call_its_site(alice, deputy, case):
    here, there = APART[case]
    record_id = ask(alice, here)
    migrate()
    assert [sees(deputy, at, record_id) for at in (here, there)] == [True, False]


def test_the_migration_keeps_a_single_sites_history_open_to_its_staff(alice, deputy):
    ended, _waiting = ask(alice, NORTH), ask(alice, NORTH)
    answer(alice, NORTH, ended)
    call_command("kizuna_tools", "call", "jobs.gated", "--user", "alice", stdout=StringIO())
    migrate()
    assert deputy.api.get(f"/tools/calls/{ended}/", **NORTH.meta).status_code == 200
    assert browser(deputy, NORTH).get("/admin/kizuna_tools/toolcall/").context["cl"].result_count == 3


@pytest.mark.parametrize("given", [{}, {"TENANT": f"{__name__}.by_host"}])
def test_whoever_answered_a_call_sees_it_although_its_site_is_not_known(alice, deputy, settings, given):
    record_id = ask(alice, NORTH)
    answer(deputy, NORTH, record_id)
    ToolCall.objects.update(site=None)
    settings.KIZUNA_TOOLS = given
    assert deputy.api.get(f"/tools/calls/{record_id}/", **NORTH.meta).status_code == 200
    assert record_id in deputy.api.get("/tools/calls/", **NORTH.meta).text


def test_among_several_sites_a_call_of_no_known_site_is_its_owners_and_superusers(alice, deputy, root):
    ended, unreadable = ask(alice, NORTH), ask(alice, NORTH)
    answer(alice, NORTH, ended)
    ToolCall.objects.filter(pk=unreadable).update(sealed="under a key that is gone")
    ask(alice, SOUTH), ask(alice, place("west.test"))
    migrate()
    for record_id in (ended, unreadable):
        details = [each.api.get(f"/tools/calls/{record_id}/", **NORTH.meta) for each in (alice, root, deputy)]
        assert [each.status_code for each in details] == [200, 200, 404]
    history = [browser(each, NORTH).get("/admin/kizuna_tools/toolcall/") for each in (root, deputy)]
    assert [page.context["cl"].result_count for page in history] == [2, 0]


def test_a_call_does_not_run_in_the_tenant_that_its_asker_has_moved_to(person, settings):
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.by_person"}
    held = ["kizuna_tools.answer_toolcall"]
    north, south = (person(name, last_name=name, permissions=held) for name in ("north", "south"))
    record_id = ask(mover := person("mover", last_name="north"), place())
    mover.last_name = "south"
    mover.save()
    assert answer(south, place(), record_id).status_code == 404
    assert answer(north, place(), record_id).json()["state"] == "approved"
    assert effects() == []


def test_usage_from_before_tenant_was_set_is_its_owners_and_superusers(person, root, settings):
    held = ["kizuna_assistant.view_dailyusage"]
    owner, other = (person(name, is_staff=True, permissions=held) for name in ("owner", "other"))
    DailyUsage.objects.create(owner=owner, assistant="helper", model="sample", day=timezone.localdate())
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.by_host"}
    pages = [browser(each, NORTH).get("/admin/kizuna_assistant/dailyusage/") for each in (owner, root, other)]
    assert [page.context["cl"].result_count for page in pages] == [1, 1, 0]
