from django.urls import path

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from tests.project import urls

helper = Assistant(name="helper", toolset=Toolset("jobs.gated", "jobs.gated_export"), max_messages=None)

urlpatterns = [*urls.urlpatterns, path("assistant/", helper.urls)]
