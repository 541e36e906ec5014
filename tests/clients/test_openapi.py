import json

import pytest
from django.urls import include, path
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.settings import patched_settings
from drf_spectacular.validation import validate_schema
from jsonschema import Draft202012Validator

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from tests.project import streams, urls
from tests.support.calls import call, stream
from tests.support.examples import example, execute, route

pytestmark = pytest.mark.slow


def document(**options):
    GENERATOR_STATS.reset()
    with patched_settings(options):
        return SchemaGenerator().get_schema(None, public=True)


def events_of(described, path):
    content = described["paths"][path]["post"]["responses"]["200"]["content"]
    return Draft202012Validator(
        {**content["text/event-stream"]["schema"], "components": described["components"]}
    )


@pytest.mark.parametrize("version", ["3.0.3", "3.1.0"])
@pytest.mark.parametrize("split", [False, True])
def test_the_document_validates_and_our_views_cause_no_warning(settings, version, split):
    route(
        settings,
        path("notes/", urls.views.NoteViewSet.as_view({"get": "list", "post": "create"}, basename="notes")),
        path("tools/", include("kizuna_tools.urls")),
        path("", include("kizuna_tools.mcp.urls")),
        path("sync/", streams.SyncView.as_view()),
        path("narrow/", streams.SyncView.as_view(toolset=Toolset("notes.list"))),
        path("assistant/", Assistant(name="helper", toolset=Toolset("notes")).urls),
    )
    described = document(OAS_VERSION=version, COMPONENT_SPLIT_REQUEST=split)

    validate_schema(described)
    assert not GENERATOR_STATS
    assert {"/sync/", "/tools/run/{name}/", "/assistant/conversations/{id}/messages/"} <= set(
        described["paths"]
    )


def test_real_events_fit_their_streams_union_and_no_other_tools(alice):
    described = document(OAS_VERSION="3.1.0", COMPONENT_SPLIT_REQUEST=True)
    steps = ["Hi", call("notes.list"), call("notes.create", {"text": "Milk"}), call("jobs.card")]
    steps += [call("jobs.export", {"seconds": 0.01}), call("jobs.crash", {}), "raise"]
    frames = [{"event": event.name, "data": event.data} for event in stream(alice, steps=steps)]
    wide, narrow = events_of(described, "/sync/"), events_of(described, "/narrow/")

    assert len({frame["event"] for frame in frames}) == 7
    assert [frame for frame in frames if not wide.is_valid(frame)] == []
    assert {frame["data"].get("name") for frame in frames if narrow.is_valid(frame)} == {None, "notes.list"}
    create = next(frame for frame in frames if frame["data"].get("name") == "notes.create")
    assert not wide.is_valid({**create, "data": {**create["data"], "input": {"body": {"text": 1}}}})


def test_tool_events_are_discriminated_on_name():
    schemas = document()["components"]["schemas"].values()
    unions = [schema["discriminator"] for schema in schemas if "discriminator" in schema]

    assert {union["propertyName"] for union in unions} == {"name"}
    assert ["notes.list"] in [list(union["mapping"]) for union in unions]


def test_the_manuals_hook_marks_the_operations_that_are_tools():
    paths = document(**execute(example("clients.md", "mark_tools"))["SPECTACULAR_SETTINGS"])["paths"]

    marks = {
        method: operation.get("x-kizuna-tool") for method, operation in paths["/api/notes/{id}/"].items()
    }
    assert (marks["patch"], marks["put"]) == (
        {"key": "notes.partial_update", "name": "notes_partial_update"},
        None,
    )


@pytest.mark.release
def test_the_demos_document_validates_without_a_warning(demo):
    printed = demo.manage("spectacular", "--validate", "--fail-on-warn", "--format=openapi-json")

    assert json.loads(printed)["paths"]["/api/notes/"]["post"]["x-kizuna-tool"]["key"] == "notes.create"
