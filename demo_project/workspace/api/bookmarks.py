"""`present=` adds Markdown for the person, and leaves the REST response as it is."""

import re
from string import punctuation
from typing import Any
from urllib.parse import urlsplit

from django.utils.encoding import iri_to_uri
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers
from rest_framework.mixins import CreateModelMixin, ListModelMixin

from demo_project.workspace.api.items import OwnItemViewSet
from demo_project.workspace.models import Bookmark
from kizuna_tools import ToolResponse, expose, tool


class BookmarkSerializer(serializers.ModelSerializer):
    class Meta:
        model = Bookmark
        fields = ["id", "url", "title"]


def as_link(bookmark: dict[str, Any]) -> ToolResponse:
    title = _as_text(bookmark["title"] or urlsplit(bookmark["url"]).netloc)
    markdown = f"**[{title}](<{iri_to_uri(bookmark['url'])}>)**\n\n{_as_text(bookmark['url'])}"
    return ToolResponse(content=bookmark, markdown=markdown)


def _as_text(text: str) -> str:
    """Markdown that shows exactly this text, on one line."""
    return re.sub(f"[{re.escape(punctuation)}]", r"\\\g<0>", " ".join(text.split()))


@expose(
    list=tool(description="The person's bookmarks, newest first."),
    create=tool(
        key="bookmarks.save",
        title=_("Save a bookmark"),
        description="Save a web address to the person's bookmarks. The chat shows it as a link.",
        present=as_link,
    ),
)
class BookmarkViewSet(OwnItemViewSet, CreateModelMixin, ListModelMixin):
    queryset = Bookmark.objects.all()
    serializer_class = BookmarkSerializer
