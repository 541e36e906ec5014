import pytest
from django.test.utils import override_script_prefix
from django.urls import reverse_lazy
from django.utils import translation

from kizuna_tools import AppTarget
from tests.targets.conftest import run

pytestmark = pytest.mark.urls("tests.targets.urls")

FOLDER = AppTarget(path="/api/folders/${input.id}/")


def test_the_request_is_the_callers_own_and_carries_the_tool_context(alice):
    target = AppTarget(
        path="/api/folders/${input.id}/?a=1",
        method="PUT",
        query={"q": "${input.name}"},
        headers={"X-Sample": "${input.id}"},
        body={"name": "${input.name}"},
    )
    reply = run(target, {"id": 5, "name": "café & co"}, user=alice)
    assert reply.user == alice
    assert reply.body == {
        "view": "update",
        "params": {"pk": "5"},
        "user": "alice",
        "query": {"a": "1", "q": "café & co"},
        "data": {"name": "café & co"},
        "header": "5",
        "callId": "call_1",
    }


def test_a_user_is_never_forced_onto_the_request(db):
    assert run(FOLDER, {"id": 5}).status == 401


@pytest.mark.parametrize("value", ["café", "a?b", "a#b", "50%25", "a b", "${input}"])
def test_the_view_gets_the_exact_value(alice, value):
    assert run(FOLDER, {"id": value}, user=alice).body["params"] == {"pk": value}


@pytest.mark.parametrize("value", ["tree", "5/purge", "5.json", "tree.json", "", "..", "../../rich"])
def test_a_value_cannot_steer_the_call_to_another_view(alice, value):
    reply = run(FOLDER, {"id": value}, user=alice)
    assert reply.status in (400, 404)
    assert reply.body["type"] == "about:blank"


@pytest.mark.parametrize(
    ("path", "value", "view"),
    [
        ("/api/folders/tree/", None, "tree"),
        ("api/folders/${input.a}/purge/", 5, "purge"),
        ("/api/folders/x-${input.a}/", "y", "retrieve"),
        ("/by/5/${input.a}/", "x", "by id"),
        ("/by/five/${input.a}/", "x", "by slug"),
        ("/by/${input.a}/x/", 5, "by id"),
        ("/by/${input.a}/x/", "five", None),
        ("/old/${input.a}/", "a(b)", "old"),
        ("/en/page/${input.a}/", 1, "page"),
        ("/fr/page/${input.a}/", 1, "page"),
    ],
)
def test_the_path_as_written_chooses_the_view(alice, path, value, view):
    target = AppTarget(path=path)
    assert target.problems() == []
    assert run(target, {"a": value}, user=alice).body.get("view") == view


@pytest.mark.parametrize("path", ["/api/folders/5/", "/mounted/api/folders/5/"])
def test_a_path_works_with_or_without_the_script_prefix(alice, path):
    assert run(AppTarget(path=path), user=alice, meta={"SCRIPT_NAME": "/mounted"}).status == 200


def test_a_lazy_path_is_not_read_until_it_is_needed(alice):
    AppTarget(path=reverse_lazy("not-loaded-yet"))
    reply = run(AppTarget(path=reverse_lazy("rich"), body="${input}"), {"text": "hi"}, user=alice)
    assert (reply.rich.content, reply.rich.markdown) == ({"text": "hi"}, "**hi**")


def test_a_lazy_path_reads_the_same_in_every_language_and_under_any_prefix():
    target = AppTarget(path=reverse_lazy("page", args=[1]))
    with translation.override("fr"), override_script_prefix("/mounted/"):
        elsewhere = repr(target)
    assert elsewhere == repr(target)
    assert "page/1/" in elsewhere


@pytest.mark.parametrize("path", ["/rich/", "/card/"])
def test_a_secret_is_hidden_in_rich_results_and_cards(alice, configure, path):
    reply = run(AppTarget(path=path, body={"text": "${env.KEY}"}), user=alice)
    assert "[hidden]" in repr(reply.rich or reply.card)
    assert "s3cret" not in repr(reply)


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        (AppTarget(path="/nowhere/"), "No view is routed at “/nowhere/”."),
        (AppTarget(path="/rich"), "No view is routed at “/rich”. Did you mean “/rich/”?"),
        (AppTarget(path="/rich/"), "The view at “/rich/” does not accept GET."),
        (
            AppTarget(path="/api/folders/1/", method="DELETE"),
            "The view at “/api/folders/1/” does not accept DELETE.",
        ),
    ],
)
def test_a_target_that_cannot_work_is_a_problem_for_the_checks(target, problem):
    assert target.problems() == [problem]


def test_a_path_with_no_route_fails_the_call(alice):
    assert run(AppTarget(path="/nowhere/"), user=alice).status == 404


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"headers": {"authorization": "Token ${input.a}"}}, "cannot set the authorization"),
        ({"component": "mail", "headers": {"Authorization": "x"}}, "cannot set the Authorization"),
        ({"component": "mail", "headers": {"Kizuna_Tool_Context": "{}"}}, "cannot set"),
        ({"headers": {"Cookie": "a=1"}}, "cannot set the Cookie"),
        ({"headers": {"X-API-Key": "a"}}, "cannot set the X-API-Key"),
        ({"path": "/a/${env.KEY}/"}, "logs the paths"),
        ({"path": "http://localhost/a"}, "no origin"),
        ({"path": "//localhost/a"}, "no origin"),
        ({"component": "/api/folders/"}, "goes in `path=`"),
        ({"component": "${input.a}"}, "literal name"),
    ],
)
def test_a_mistake_is_named_when_the_target_is_made(options, cause):
    with pytest.raises(ValueError, match=cause):
        AppTarget(**options)
