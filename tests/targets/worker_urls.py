"""The URLconf of the processes that test_background starts."""

from django.urls import include, path
from rest_framework import serializers

from kizuna_tools import AppTarget, declare


class Text(serializers.Serializer):
    text = serializers.CharField()


declare(
    "mail.send",
    input=Text,
    description="Send a message.",
    needs_approval=True,
    background=True,
    target=AppTarget("mail", "/send/", headers={"X-Key": "${env.KEY}"}, body="${input}"),
)

urlpatterns = [path("tools/", include("kizuna_tools.urls"))]
