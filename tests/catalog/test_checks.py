"""A mistake in a declaration stops the import or is a numbered check, and every check is in the manual."""

import re

import pytest
from django.core import checks
from django.urls import re_path
from drf_spectacular.utils import OpenApiParameter
from rest_framework import viewsets

from kizuna_tools import Toolset, UrlTarget, declare, expose, tool
from tests.catalog.views import asking, findings, routed
from tests.shop import api
from tests.support.programs import ROOT


def products(*actions, **options):
    return routed(expose(*actions, **options)(type("Products", (api.ProductViewSet,), {})))


async def eventually_yes(request, input):
    return True


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"need_approval": True}, "Did you mean “needs_approval”"),
        ({"needs_approval": "yes"}, "must be True, False or a sync function"),
        ({"needs_approval": eventually_yes}, "a sync function"),
        ({"expires_in": 0}, "a positive timedelta"),
    ],
)
@pytest.mark.parametrize("decorator", [tool, expose])
def test_a_wrong_option_stops_the_import(decorator, options, message):
    with pytest.raises(TypeError, match=message):
        decorator(**options)


def test_sound_declarations_pass(serve):
    serve(products(create=tool(needs_approval=True, confirm="Add ${input.body.title}?")))
    assert findings(include_deployment_checks=True) == {}


@pytest.mark.parametrize(
    ("id", "declared", "says"),
    [
        ("E011", lambda: products("destory"), "Did you mean “destroy”?"),
        ("E012", lambda: products("list", route="v9"), "things-list"),
        ("E010", lambda: products("list", "create", key="same"), "Give each its own key="),
        ("W020", lambda: products("create", confirm="Sure?", needs_approval=False), "Remove confirm="),
        ("E020", lambda: products("create", needs_approval=True, confirm="${input.body.titel}"), "“title”"),
        ("E020", lambda: products("create", needs_approval=True, confirm="${env.KEY}"), "the input only"),
        ("E023", lambda: products("list", query=["is_activ"]), "Did you mean “is_active”?"),
        ("E024", lambda: products("create", approvers="change_product"), "app_label.codename"),
        ("W021", lambda: products("create", approvers="shop.chnage_product"), "“shop.change_product”"),
        ("W022", lambda: products(redact=["prise"]), "Did you mean “price”?"),
        ("W011", lambda: asking(pattern=r"^a/|^b/$", make=re_path), "cannot be reversed"),
        ("W032", lambda: asking(OpenApiParameter("q", description="word " * 5000)), "query=["),
    ],
)
def test_a_mistake_is_a_check_with_a_hint(serve, id, declared, says):
    serve(declared())
    found = findings(include_deployment_checks=True)
    assert list(found) == [id]
    assert says in found[id]


def test_a_marked_method_that_is_no_action(serve):
    class Things(viewsets.ViewSet):
        def list(self, request):
            pass

        @tool
        def pin(self, request):
            pass

    serve(routed(Things))
    assert "also needs @action" in findings()["W010"]


def test_a_target_that_reads_what_is_not_there(serve):
    serve()
    target = UrlTarget(url="https://example.com/${input.titel}", headers={"X-Key": "${env.ABSENT}"})
    declare("away", input=api.ProductSerializer, target=target)
    found = findings()
    assert "Did you mean “title”?" in found["E021"]
    assert "ABSENT" in found["E022"]


@pytest.mark.parametrize("make", [Toolset, lambda name: Toolset("*", exclude=[name])])
def test_a_toolset_that_selects_or_excludes_nothing(serve, make):
    serve(products("list"))
    _toolset = make("thnigs")
    said = [each for each in checks.run_checks(tags=["kizuna_tools"]) if "thnigs" in each.msg]
    assert [(each.id, each.hint) for each in said] == [("kizuna_tools.W001", "Did you mean “things”?")]


@pytest.mark.parametrize(
    ("given", "id", "says"),
    [
        ({"EXPIRE_IN": 5}, "E001", "Did you mean “EXPIRES_IN”?"),
        ({"EXPIRES_IN": "a day"}, "E002", "timedelta"),
        ({"API_TOOLSET": "notes"}, "E002", "a list of groups"),
        ({"TENANT": "no.such.function"}, "E002", "dotted path of a function"),
        ({"PERMISSION_CLASSES": ["no.such.Class"]}, "E002", "dotted paths of classes"),
        ({"MAX_WORKERS": 0}, "E002", "positive whole number"),
        ({"RETENTION": -1}, "E002", "positive timedelta"),
        ([], "E002", "not a dict"),
    ],
)
def test_a_wrong_setting(settings, given, id, says):
    settings.KIZUNA_TOOLS = given
    assert says in findings()[id]


def test_every_schema_is_built_only_for_deploy(serve):
    serve(asking(OpenApiParameter("q", description="word " * 5000)))
    assert findings() == {}
    assert list(findings(include_deployment_checks=True)) == ["W032"]


def test_the_manual_lists_every_check():
    source = "".join(file.read_text() for file in (ROOT / "kizuna_tools").rglob("*.py"))
    listed = re.findall(r"^\| `([EW]\d{3})`", (ROOT / "docs/checks.md").read_text(), re.MULTILINE)
    assert set(listed) == set(re.findall(r'"kizuna_tools\.([EW]\d{3})"', source))
