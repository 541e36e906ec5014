"""How much of the package a read, an approved PATCH and a turn run through, and the size of the package.

The traced project uses only documented names, so another release can be measured too:
`PYTHONPATH=<its checkout> python -P benchmarks/paths.py`. Add `--files` to list the files of each path.
"""

import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import django
from django.conf import settings

import kizuna_tools

PACKAGE = Path(kizuna_tools.__file__).parent
ROOT = Path(__file__).parents[1]
WARM_UPS = 2

urlpatterns = []


def measure():
    # A thread can only be traced from its start, so the project gets a process of its own.
    command = [sys.executable, "-m", __name__]
    output = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    yield from map(json.loads, output.splitlines())


class Tracer:
    """Notes the file of every function that is called, in any thread."""

    def __init__(self):
        self._called = set()
        threading.setprofile(self._note)
        sys.setprofile(self._note)

    def _note(self, frame, event, argument):
        if event == "call":
            self._called.add(frame.f_code.co_filename)

    def files_of(self, action):
        """Return the package's files that an action runs through, once imports and caches are warm."""
        for _ in range(WARM_UPS):
            action()
        self._called = set()
        action()
        called, self._called = self._called, set()
        files = (Path(name).relative_to(PACKAGE) for name in list(called) if name.startswith(f"{PACKAGE}/"))
        # The stand-in for the model is no part of a real turn.
        return sorted(str(file) for file in files if not str(file).startswith("assistant/testing"))


def set_up(folder):
    from django.core.management import call_command

    settings.configure(
        SECRET_KEY="benchmarks-only",
        ALLOWED_HOSTS=["testserver"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=[
            *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
            *("rest_framework.authtoken", "kizuna_tools", "kizuna_tools.assistant"),
        ],
        REST_FRAMEWORK={
            "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"]
        },
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder}/db.sqlite3"}},
    )
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=True)


def route(model):
    """Route a viewset, the Tools API and an assistant. Return the list of the viewset's requests."""
    from django.contrib.auth.models import Group
    from django.urls import include, path
    from rest_framework import permissions, routers, serializers, viewsets

    from kizuna_tools.assistant import Assistant

    requests = []

    class GroupSerializer(serializers.ModelSerializer):
        class Meta:
            model = Group
            fields = ["id", "name"]

    @kizuna_tools.expose(partial_update=kizuna_tools.tool(needs_approval=True), retrieve=kizuna_tools.tool())
    class GroupViewSet(viewsets.ModelViewSet):
        queryset = Group.objects.all()
        serializer_class = GroupSerializer
        permission_classes = [permissions.IsAuthenticated]

        def initial(self, request, *args, **kwargs):
            requests.append(request.method)
            super().initial(request, *args, **kwargs)

    router = routers.SimpleRouter()
    router.register("groups", GroupViewSet, basename="groups")
    helper = Assistant(name="helper", toolset=kizuna_tools.Toolset("groups"), client=model.client())
    urlpatterns.extend([*router.urls, path("tools/", include("kizuna_tools.urls")), path("ai/", helper.urls)])
    return requests


def trace(tracer):
    from django.contrib.auth.models import Group, User
    from rest_framework.authtoken.models import Token
    from rest_framework.request import Request
    from rest_framework.settings import api_settings
    from rest_framework.test import APIClient, APIRequestFactory

    from kizuna_tools.assistant.testing import ScriptedModel, tool_use

    model = ScriptedModel()
    requests = route(model)
    group = Group.objects.create(name="Editors")
    which = {"params": {"id": group.pk}}
    headers = {"Authorization": f"Token {Token.objects.create(user=User.objects.create_user('person'))}"}
    api = APIClient(headers=headers)
    authenticators = [each() for each in api_settings.DEFAULT_AUTHENTICATION_CLASSES]
    chats = [api.post("/ai/conversations/").json()["id"] for _ in range(WARM_UPS + 1)]

    def read():
        request = Request(APIRequestFactory().get("/", headers=headers), authenticators=authenticators)
        tools = kizuna_tools.Toolset("groups").bind(request)
        result = tools.call({"name": "groups_retrieve", "input": which})
        assert result.body["id"] == group.pk, result

    def patch():
        requests.clear()
        group.refresh_from_db()
        input = {**which, "body": {"name": f"{group.name}!"}}
        call = api.post("/tools/run/groups_partial_update/", input, format="json").json()
        yes = {"approved": True, "version": call["version"]}
        answer = api.post(f"/tools/calls/{call['recordId']}/answer/", yes, format="json")
        assert Group.objects.get().name == f"{group.name}!", answer.content

    def turn():
        model.add(tool_use("groups_retrieve", which), "Found it.")
        reply = api.post(f"/ai/conversations/{chats.pop()}/messages/", {"prompt": "Hi"}, format="json")
        events = b"".join(reply.streaming_content)
        assert b"event: done" in events, events
        assert "Editors" in json.dumps(model.requests[-1]["messages"][-1]), events

    for name, action in (("a read", read), ("an approved PATCH", patch), ("a turn with one call", turn)):
        files = tracer.files_of(action)
        yield f"Files that {name} runs through", files if "--files" in sys.argv else len(files)
        if action is patch:
            yield "Requests to its view that the PATCH makes", f"{len(requests)} ({', '.join(requests)})"


def size():
    files = list(PACKAGE.rglob("*.py"))
    lines = sum(len(file.read_text().splitlines()) for file in files)
    yield "Python files in the package", len(files)
    yield "Their lines", f"{lines:,}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        set_up(folder)
        for row in (*trace(Tracer()), *size()):
            print(json.dumps(row))
