from django.urls import path

from kizuna_tools.assistant import Assistant

helper = Assistant(name="helper", max_tokens=10_000, token_budget=25_000)

urlpatterns = [path("assistant/", helper.urls)]
