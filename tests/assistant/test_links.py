"""Which links a front end is told that it may make live."""

from base64 import b64encode

import pytest
from django.urls import path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import viewsets
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from kizuna_tools import Toolset, expose
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.assistant.chat import Chat, save
from tests.project.models import Note
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import route

HELP = "https://docs.example.com/help"
OUT = "https://other.example/?k=SECRET"
FILTERS = ("domain", "email", "k", "name", "search", "site", "zone")


def live(chat, *addresses, **headers):
    return chat.api.post(f"{chat.url}links/", {"addresses": addresses}, headers=headers).json()["live"]


def test_this_site_and_the_listed_hosts_are_live_and_their_lookalikes_are_not(chat, settings):
    settings.KIZUNA_TOOLS = {"LINK_HOSTS": ["docs.example.com", ".example.org"]}
    good = ["http://testserver/a?b=1", "https://app.test/", f"{HELP}?any", "https://A.example.org:8443"]
    bad = [
        OUT,
        "http://testserver:81/",
        "http://testserver.other.example/",
        "http://testserver@other.example/",
        "http://other.example\\.example.org/",
        "http://other.example#.example.org/",
        "http://other.example%2f.example.org/",
        "https://notexample.org/",
        "https:///other.example/",
        "//other.example/",
        "javascript://testserver/%0aalert(1)",
        "mailto:ann@testserver?cc=bob@other.example",
    ]

    assert live(chat, *good, *bad, Origin="https://app.test") == good


def test_an_address_counts_as_people_write_it_in_a_prompt(chat, model):
    written = {
        f"({HELP}).": HELP,
        "example.net,": "https://example.net/",
        "[a](https://example.com/a_(b))": "https://example.com/a_(b)",
        "「https://example.com/絆」を見て": "https://example.com/%E7%B5%86",
        "https://münchen.example/?a[]=1": "https://xn--mnchen-3ya.example/?a%5B%5D=1",
        "<ann@example.com>": "mailto:ann@example.com",
    }
    model.add("Fine.")
    chat.say(" ".join(written))

    assert live(chat, *written.values()) == list(written.values())


def test_only_the_whole_address_counts_and_only_as_it_was_spelled(chat, model):
    model.add("Fine.")
    chat.say(f"{HELP} ann@example.com")
    changed = [
        f"{HELP}?k=1",
        f"{HELP}#k",
        HELP[:-1],
        "https://docs.example.com/h%65lp",
        "https://example.com/help",
    ]

    assert live(chat, *changed, "mailto:ann@example.com?body=1", "mailto:n@example.com", HELP) == [HELP]


def test_an_address_in_a_result_is_live_in_that_conversation_even_if_the_model_then_repeats_it(
    chat, model, alice
):
    Note.objects.create(owner=alice, text=f"See\n{HELP}\nfor more")
    model.add(tool_use("memos_list"), save(HELP))
    chat.say("Read")

    assert (live(chat, HELP), live(Chat(alice.api), HELP)) == ([HELP], [])


def test_the_models_text_an_attachment_and_the_page_make_no_link_live(chat, model):
    model.add(OUT, "Fine.")
    file = {"name": "a.txt", "data": b64encode(OUT.encode()).decode()}
    chat.say("Read", attachments=[file], context={"url": OUT})
    chat.say("Again")

    assert live(chat, OUT) == []


@pytest.mark.parametrize(
    "written",
    [OUT, "OTHER.example", "other%2Eexample", "&#111;ther.example", "other\\.example", "ｏther。example"],
)
def test_a_result_does_not_count_once_the_model_has_written_the_host_in_a_call(chat, model, alice, written):
    Note.objects.create(owner=alice, text=f"{OUT} {HELP}")
    model.add(save(written), tool_use("memos_list"), "Done.")
    chat.answer(chat.say("Go").rows[0], approved=True)

    assert live(chat, OUT, HELP) == [HELP]


def test_an_address_that_the_sql_of_call_many_put_together_is_not_live(chat, model, alice):
    ids = [Note.objects.create(owner=alice, text=text).pk for text in ("SECRET", HELP)]
    address = "'https://' || reverse('elpmaxe.rehto') || '/?k=' || text"
    sql = f'select id as "params.id", {address} as "body.text" from memos where id = {ids[0]}'
    many = {"name": "memos_partial_update", "tables": {"memos": {"name": "memos_list"}}, "sql": sql}
    model.add(tool_use("call_many", many), tool_use("memos_list"), "Done.")

    assert [each["text"] for each in chat.say("Go").rows[-1]["output"]] == [OUT, HELP]
    assert live(chat, OUT, HELP) == [HELP]


@pytest.fixture
def after_lookup(settings, declarations, transactional_db, alice):  # noqa: F811
    """Say whether an address is live once a read with this query has returned it."""
    returned = []

    @expose("list")
    class Links(viewsets.ViewSet):
        @extend_schema(parameters=[OpenApiParameter(name) for name in FILTERS])
        def list(self, request):
            return Response(returned)

    helper = Assistant(name="finder", toolset=Toolset("links"))
    router = SimpleRouter()
    router.register("links", Links, "links")
    route(settings, path("assistant/", helper.urls), *router.urls)

    def is_live(query, address, prompt="Find it"):
        returned.append(address)
        with ScriptedModel(tool_use("links_list", {"query": query}), "Here.").standing_in(helper):
            chat = Chat(alice.api)
            assert chat.say(prompt).rows[0]["output"] == [address]
        return live(chat, address) == [address]

    return is_live


@pytest.mark.parametrize(
    ("query", "address"),
    [
        ({"search": "github.com"}, "https://github.com/ann/notes"),
        ({"search": "ann@acme.com"}, "https://acme.com/team/ann"),
        ({"search": "ann@acme.com"}, "https://acme.com/"),
        ({"search": "dropbox.com"}, "https://x.com/ann"),
        ({"site": "see dropbox.com or x.community"}, "https://x.com/ann"),
    ],
)
def test_a_stored_address_is_live_after_a_search(after_lookup, query, address):
    assert after_lookup(query, address)


def test_a_stored_address_is_live_after_a_filter_by_what_the_person_typed(after_lookup):
    assert after_lookup({"email": "ann@acme.com"}, "https://acme.com/team/ann", "Who is Ann@acme.com?")


@pytest.mark.parametrize(
    ("query", "address"),
    [
        ({"search": OUT}, OUT),
        ({"search": "other.example/SECRET"}, "https://other.example/SECRET/about"),
        ({"search": "secret.other.example"}, "https://secret.other.example/"),
        ({"search": "secret@other.example"}, "mailto:secret@other.example"),
        ({"search": "other.example", "k": "SECRET"}, OUT),
        ({"domain": "secret.other.example"}, "https://secret.other.example/logo.png"),
        ({"name": "secret.other", "zone": ".example"}, "https://secret.other.example/logo.png"),
    ],
)
def test_an_address_that_a_read_made_from_the_models_words_is_not_live(after_lookup, query, address):
    assert not after_lookup(query, address)


def test_only_the_owner_may_ask_and_about_a_hundred_addresses_at_most(chat, bob):
    assert bob.api.post(f"{chat.url}links/", {"addresses": [HELP]}).status_code == 404
    assert chat.api.post(f"{chat.url}links/", {"addresses": [HELP] * 101}).status_code == 400
