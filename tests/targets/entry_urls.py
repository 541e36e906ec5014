from django.urls import include, path
from rest_framework import serializers

from kizuna_tools import Event, Toolset
from kizuna_tools.streams import ToolAnswerSerializer, ToolStreamView
from tests.targets import urls


class AskSerializer(serializers.Serializer):
    call = serializers.JSONField(required=False)
    answer = ToolAnswerSerializer(required=False)


class ThreadView(ToolStreamView):
    toolset = Toolset("sample")
    serializer_class = AskSerializer
    events = {"model": None}

    def get_thread_id(self, data):
        return "thread-1"

    def stream(self, data, tools):
        result = yield from tools.resume(data["answer"]) if "answer" in data else tools.run(data["call"])
        yield Event("model", {"state": result.state, "content": result.content})


urlpatterns = [
    path("tools/", include("kizuna_tools.urls")),
    path("thread/", ThreadView.as_view()),
    *urls.urlpatterns,
]
