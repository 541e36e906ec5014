from django.urls import include, path
from drf_spectacular.views import SpectacularJSONAPIView

from benchmarks.site import api, probes
from kizuna_tools import Toolset, expose
from kizuna_tools.assistant import Assistant
from kizuna_tools.mcp import MCPView

tasks, copies = api.routers_with(lambda view, name: expose(view))
# The budget is out of reach, and is still kept, so that its queries are measured.
helper = Assistant(name="helper", toolset=Toolset("tasks"), max_messages=None, token_budget=10**12)

urlpatterns = [
    path("api/", include(tasks.urls)),
    path("mcp/", MCPView.as_view(page_size=1000)),
    path("tools/", include("kizuna_tools.urls")),
    path("assistant/", helper.urls),
    path("call/", probes.CallView.as_view()),
    path("nap/", probes.nap),
    path("person/", probes.person),
    path("stats/", probes.stats),
    path(
        "schema/", SpectacularJSONAPIView.as_view(patterns=[path("api/", include(tasks.urls + copies.urls))])
    ),
    path("api/", include(copies.urls)),
]
