"""Which calls wait when a developer has set no option, and how a declaration opts out."""

import pytest
from django.contrib.auth.models import Group
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from kizuna_tools import AppTarget, ClientTarget, declare, expose, tool
from kizuna_tools.testing import approve, call_tool
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import route

pytestmark = pytest.mark.usefixtures("declarations")


class GroupSerializer(serializers.ModelSerializer):
    class Meta:
        model = Group
        fields = ["id", "name"]


class Groups(viewsets.ModelViewSet):
    queryset = Group.objects.all()
    serializer_class = GroupSerializer

    @action(detail=False, methods=["post"])
    def count(self, request):
        return Response(Group.objects.count())


@pytest.fixture
def waiting(alice, settings):
    """Expose the viewset with some options, call each action, and name those that wait."""

    def find(**options):
        router = SimpleRouter()
        exposed = dict.fromkeys(("list", "create", "partial_update", "destroy", "count"), tool) | options
        router.register("groups", expose(**exposed)(type("Groups", (Groups,), {})), basename="groups")
        route(settings, *router.urls)
        one = {"params": {"id": Group.objects.create(name="Old").pk}}
        inputs = {
            "list": {},
            "count": {},
            "create": {"body": {"name": "New"}},
            "partial_update": {**one, "body": {"name": "Renamed"}},
            "destroy": one,
        }
        states = {
            name: call_tool(f"groups.{name}", input, user=alice).state for name, input in inputs.items()
        }
        assert set(states.values()) <= {"done", "needs-approval"}
        return {name for name, state in states.items() if state == "needs-approval"}

    return find


WRITES = {"count", "create", "partial_update", "destroy"}


def deletes(request, input):
    return "params" in input and "body" not in input


def test_with_no_option_every_write_waits_and_nothing_changes(waiting):
    assert waiting() == WRITES
    assert [group.name for group in Group.objects.all()] == ["Old"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"approve_writes": False}, set()),
        ({"needs_approval": False}, set()),
        ({"needs_approval": True}, {*WRITES, "list"}),
        ({"create": tool(needs_approval=False)}, WRITES - {"create"}),
        ({"approve_writes": True, "create": tool(approve_writes=False)}, WRITES - {"create"}),
        ({"needs_approval": True, "create": tool(approve_writes=False)}, {*WRITES, "list"} - {"create"}),
        ({"approve_writes": False, "destroy": tool(approve_writes=True)}, {"destroy"}),
        ({"approve_writes": False, "destroy": tool(approvers="auth.delete_group")}, {"destroy"}),
        ({"needs_approval": deletes}, {"destroy"}),
        ({"needs_approval": deletes, "destroy": tool(approve_writes=False)}, {"destroy"}),
        ({"approve_writes": True, "create": tool(needs_approval=deletes)}, WRITES - {"create"}),
        ({"count": tool(read_only_hint=True)}, WRITES - {"count"}),
        ({"approve_writes": True, "count": tool(read_only_hint=True)}, WRITES - {"count"}),
        ({"count": tool(read_only_hint=True, destructive_hint=True)}, WRITES),
        ({"read_only_hint": True}, {"partial_update", "destroy"}),
        ({"list": tool(read_only_hint=False)}, {*WRITES, "list"}),
    ],
)
def test_the_most_specific_declaration_decides(waiting, options, expected):
    assert waiting(**options) == expected


@pytest.mark.parametrize(
    ("target", "waits"),
    [
        (AppTarget(path="/api/notes/", method="GET"), False),
        (AppTarget(path="/api/notes/", body={"text": "Milk"}), True),
        (ClientTarget("navigate"), True),
    ],
)
def test_a_target_waits_unless_its_method_is_safe(alice, target, waits):
    declare("sample.act", target=target)
    result = call_tool("sample.act", user=alice, in_thread=True)
    assert (result.state == "needs-approval") is waits
    assert not (approve(result) if waits else result).is_error
