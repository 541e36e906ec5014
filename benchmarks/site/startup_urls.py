"""The measured API, with an assistant, MCP and the Tools API if the package is installed."""

from django.apps import apps
from django.urls import include, path

from benchmarks.site import api

tasks, _copies = api.routers_with(lambda view, name: view)

urlpatterns = [path("api/", include(tasks.urls))]

if apps.is_installed("kizuna_tools"):
    from kizuna_tools import Toolset, expose
    from kizuna_tools.assistant import Assistant
    from kizuna_tools.mcp import MCPView

    expose(api.TaskViewSet)
    urlpatterns += [
        path("mcp/", MCPView.as_view()),
        path("tools/", include("kizuna_tools.urls")),
        path("assistant/", Assistant(name="helper", toolset=Toolset("tasks")).urls),
    ]
