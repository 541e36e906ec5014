from django.db import connection
from django.urls import path
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import Toolset, tool
from kizuna_tools.assistant import Assistant
from tests.project import urls


@tool(key="slow_read")
@api_view()
def slow_read(request):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_sleep(0.3)")
    return Response({})


toolset = Toolset("jobs.gated", "jobs.gated_export", "slow_read")
helper = Assistant(name="helper", toolset=toolset, max_messages=None)

urlpatterns = [*urls.urlpatterns, path("assistant/", helper.urls), path("slow/", slow_read)]
