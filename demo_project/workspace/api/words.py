"""A function view as a tool."""

from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools import tool


class TextSerializer(serializers.Serializer):
    text = serializers.CharField(max_length=100_000)


class WordCountSerializer(serializers.Serializer):
    words = serializers.IntegerField()
    characters = serializers.IntegerField()


# It is a POST only because the text may be long, so it tells MCP clients that it changes nothing.
@tool(key="words.count", title=_("Count words"), read_only_hint=True)
@extend_schema(request=TextSerializer, responses=WordCountSerializer)
@api_view(["POST"])
@permission_classes([IsAuthenticated])
def count_words(request: Request) -> Response:
    """Count the words and characters in a text."""
    serializer = TextSerializer(data=request.data)
    serializer.is_valid(raise_exception=True)
    text = serializer.validated_data["text"]
    return Response({"words": len(text.split()), "characters": len(text)})
