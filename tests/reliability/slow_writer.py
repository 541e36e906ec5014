"""A view that reads, takes its time, and then writes."""

import time

from django.urls import path
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import Toolset, tool
from kizuna_tools.assistant import Assistant
from tests.project.models import Effect


@tool(key="slow", needs_approval=False)
@api_view(["POST"])
def slow(request):
    count = Effect.objects.count()
    time.sleep(1)
    return Response(Effect.objects.create(name=f"after {count}").name)


urlpatterns = [path("slow/", slow), path("", Assistant(name="helper", toolset=Toolset("slow")).urls)]
