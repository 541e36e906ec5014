"""Lines that a tool's `preview=` writes."""

import pytest
from django.urls import include, path
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from tests.calls.previews.cards import ask, lines, opened, products, serializer
from tests.project.models import Note
from tests.support.examples import example, execute


@pytest.mark.parametrize(
    "written",
    [{"Takes": 3, "Who": "alice"}, [("Takes", 3), {"label": "Who", "value": "alice"}]],
)
def test_a_preview_function_writes_the_lines(site, tea, alice, written):
    site({"products": products()}, preview=lambda request, input: written)
    call = ask(alice, "destroy", tea)
    assert (call["preview"]["subject"], lines(call)) == ("Sencha", [("Takes", "3"), ("Who", "alice")])


def test_the_manuals_preview_function_and_a_yes_after_its_lines_have_changed(serve, alice):
    names = {"Note": Note, "NoteSerializer": serializer(Note, "text"), "Response": Response}
    made = execute(example("previews.md", "what_it_clears"), viewsets=viewsets, action=action, **names)
    router = SimpleRouter()
    router.register("notes", made["NoteViewSet"], basename="it")
    serve(*router.urls, path("tools/", include("kizuna_tools.urls")))
    call = ask(alice, "clear")
    assert lines(call) == [("Notes to delete", "0"), ("Pinned notes are kept.",)]
    Note.objects.create(owner=alice, text="New")
    said = {"approved": True, "version": call["version"]}
    again = alice.api.post(f"/tools/calls/{call['recordId']}/answer/", said)
    assert (again.status_code, lines(again.json())[0]) == (409, ("Notes to delete", "1"))


def test_a_preview_function_is_called_for_each_reader(site, tea, alice, person):
    site(
        {"products": products()},
        approvers="shop.change_product",
        preview=lambda request, input: str(request.user),
    )
    manager = person("manager", permissions=["shop.change_product"])
    assert lines(opened(manager, ask(alice, "destroy", tea))) == [("manager",)]


def test_a_preview_function_that_fails_is_logged_and_leaves_the_usual_lines(site, tea, alice, caplog):
    site({"products": products()}, preview=lambda request, input: input["missing"])
    assert lines(ask(alice, "partial_update", tea, {"stock": 1})) == [("Stock", "1", "0")]
    assert "preview of it.partial_update raised KeyError" in caplog.text
