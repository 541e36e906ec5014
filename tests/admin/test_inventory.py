import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import path
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.authentication import TokenAuthentication
from rest_framework.decorators import api_view, authentication_classes
from rest_framework.mixins import CreateModelMixin
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from kizuna_tools import expose, tool
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.checks import definition_bytes
from kizuna_tools.models import ToolCall
from tests.admin.crowd import crowd
from tests.project import urls
from tests.project.models import Note
from tests.support.calls import ask, effects
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import route
from tests.support.forms import ADMIN

pytestmark = pytest.mark.usefixtures("declarations")

INVENTORY = f"{ADMIN}toolinventory/"


def page(key):
    return f"{INVENTORY}{key}/change/"


def test_search_and_filters(admin):
    def keys(**query):
        return {profile.tool.key for profile in admin.get(INVENTORY, query).context["profiles"]}

    assert keys(group="notes", kind="reads") == {"notes.list", "notes.retrieve"}
    assert keys(group="jobs", approval="approver") == {"jobs.refund", "jobs.team"}
    assert keys(group="jobs", kind="background", approval="always") == {"jobs.gated_export"}
    assert keys(q="NoteViewSet pin") == {"notes.pin"}
    assert keys(page="nonsense", kind="nonsense") == keys()


def test_what_tools_cost_a_model_the_largest_first(admin, settings):
    fields = {f"field_{n}": serializers.CharField(help_text=f"{n} " + "word " * 20) for n in range(150)}

    @tool(key="wide")
    @extend_schema(request=inline_serializer("Wide", fields))
    @api_view(["POST"])
    def wide(request):
        return Response()

    route(settings, path("wide/", wide), *urls.urlpatterns)
    found = admin.get(INVENTORY, {"order": "size"})
    sizes = [profile.cost.size for profile in found.context["profiles"]]
    assert (found.context["profiles"][0].tool.key, sizes) == ("wide", sorted(sizes, reverse=True))
    assert sizes[0] > 150 * 100
    assert found.context["total"].size == sum(map(definition_bytes, get_catalog().tools))
    shown = admin.get(page("wide")).text
    assert re.search(
        r"about \d,?\d00 tokens.*Body \d\d\.\d\sKB · Description.*That is large", shown, re.DOTALL
    )


def test_a_tried_read_says_how_much_of_it_a_model_would_read(boss, admin):
    Note.objects.bulk_create(Note(owner=boss, text="x" * 200) for _ in range(5))
    assert re.search(r"A model would read 1\.\d\sKB of this result", admin.submit(page("notes.list")).text)


def test_a_schema_that_cannot_be_built_is_marked_in_the_list_and_explained(admin, settings):
    @expose
    class BrokenViewSet(CreateModelMixin, GenericViewSet):
        def get_serializer_class(self):
            raise LookupError("no such form")

    route(settings, path("broken/", BrokenViewSet.as_view({"post": "create"})), *urls.urlpatterns)
    (profile,) = (found := admin.get(INVENTORY, {"q": "broken"})).context["profiles"]
    assert "Schema incomplete" in found.text
    assert "no such form" in admin.get(page(profile.tool.key)).text
    assert "Schema incomplete" not in admin.get(INVENTORY, {"group": "notes"}).text


def test_every_tool_has_a_page(admin):
    keys = [tool.key for tool in get_catalog().tools]
    assert {admin.get(page(key)).status_code for key in keys} == {200}
    assert admin.get(page("no.such")).status_code == 404


def test_a_tools_page_shows_its_guards_and_links_to_its_calls(alice, admin):
    record_id = ask(alice, "jobs.refund", {"amount": 500})
    shown = admin.get(page("jobs.refund")).text
    for part in (
        "/api/jobs/refund/",
        "TokenAuthentication",
        "NotBanned",
        "is_large",
        "project.change_effect",
    ):
        assert part in shown
    assert f"{ADMIN}toolcall/{record_id}/change/" in shown


def test_trying_a_read_gives_ones_own_rows(alice, boss, admin):
    Note.objects.create(owner=alice, text="Hers")
    Note.objects.create(owner=boss, text="<i>Mine</i>")
    shown = admin.submit(page("notes.list")).text
    assert "&lt;i&gt;Mine" in shown
    assert "Hers" not in shown


def test_trying_a_gated_write_waits_like_any_other(boss, admin):
    response = admin.submit(page("notes.create"), **{"input.body.text": "Milk"})
    record = ToolCall.objects.get()
    assert (response.url, record.door) == (f"{ADMIN}approval/{record.pk}/change/", "admin")
    assert not Note.objects.exists()
    admin.submit(response.url, answer="approve")
    assert Note.objects.get(owner=boss).text == "Milk"


def test_input_that_cannot_be_used_keeps_the_form_and_says_why(admin):
    assert "not valid JSON" in admin.submit(page("jobs.plain"), json="{").text
    assert "not both" in admin.submit(page("jobs.plain"), json="{}", **{"input.body.name": "a"}).text
    assert "Did you mean" in admin.submit(page("jobs.plain"), json='{"body": {"nmae": "a"}}').text
    assert admin.post(page("jobs.plain"), {"json": "{}"}).status_code == 403
    assert effects() == []


def test_a_view_without_sessions_takes_ones_own_header_and_nobody_elses(alice, boss, admin, settings):
    @tool(key="whoami")
    @api_view()
    @authentication_classes([TokenAuthentication])
    def whoami(request):
        return Response(f"I am {request.user}")

    route(settings, path("whoami/", whoami), *urls.urlpatterns)
    mine = admin.submit(page("whoami"), authorization=f"Token {boss.token}").text
    assert "I am boss" in mine
    assert boss.token not in mine
    assert "has to be your own" in admin.submit(page("whoami"), authorization=f"Token {alice.token}").text


def test_trying_an_upload(admin, settings):
    @tool(key="upload", needs_approval=False)
    @extend_schema(request=inline_serializer("Upload", {"file": serializers.FileField()}))
    @api_view(["POST"])
    def upload(request):
        return Response(f"Got {request.data['file'].read().decode()}")

    route(settings, path("upload/", upload), *urls.urlpatterns)
    response = admin.submit(page("upload"), **{"input.body.file": SimpleUploadedFile("a.txt", b"the bytes")})
    assert "Got the bytes" in admin.get(response.url).text


@pytest.mark.parametrize("key", ["jobs.plain", "jobs.gated"])
def test_a_form_that_is_sent_twice_makes_one_call(admin, key):
    def submission():
        return re.search(r'name="submission" value="(\w+)"', admin.get(page(key)).text)[1]

    fields = {"submission": submission(), "input.body.name": "refund"}
    first, second = (admin.submit(page(key), **fields) for _ in range(2))
    assert (first.url, ToolCall.objects.count()) == (second.url, 1)
    assert effects() == ["refund"] * (key == "jobs.plain")
    admin.submit(page(key), **fields | {"submission": submission()})
    assert ToolCall.objects.count() == 2


@pytest.mark.parametrize(("calls", "counted"), [(10, 5), (1200, 600)])
def test_recent_use_is_counted_in_a_short_history_and_in_a_long_one(alice, boss, admin, calls, counted):
    crowd(1, calls, alice, boss)
    profiles = admin.get(f"{ADMIN}toolinventory/", {"group": "jobs"}).context["profiles"]
    usage = {each.tool.key: each.usage for each in profiles}
    assert (usage["jobs.refund"].count, usage["jobs.gated"].count, usage["jobs.gated"].last) == (
        counted,
        0,
        None,
    )
    assert (
        usage["jobs.refund"].last.at
        == ToolCall.objects.filter(key="jobs.refund").latest("created_at").created_at
    )
