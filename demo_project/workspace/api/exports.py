"""A background call that reports progress. With a broker it runs on a Celery worker, and otherwise inline."""

import time
from typing import Any

from django.http import JsonResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from demo_project.workspace.api.bookmarks import BookmarkSerializer
from demo_project.workspace.api.items import OwnItemViewSet
from demo_project.workspace.api.notes import NoteSerializer
from demo_project.workspace.api.refunds import RefundSerializer
from demo_project.workspace.api.signups import MonthSerializer
from demo_project.workspace.models import Export
from demo_project.workspace.permissions import membership_of
from kizuna_tools import ToolResponse, tool, tool_context

# The sample data would be exported before anybody saw the progress bar.
SECONDS_A_PART = 0.7


class ExportSerializer(serializers.ModelSerializer):
    rows = serializers.SerializerMethodField()
    url = serializers.HyperlinkedIdentityField("exports-download")

    class Meta:
        model = Export
        fields = ["id", "rows", "url"]

    def get_rows(self, export: Export) -> int:
        return sum(len(rows) for rows in export.data.values())


def with_link(export: dict[str, Any]) -> ToolResponse:
    label = gettext("Download the export")
    return ToolResponse(content=export, markdown=f"[{label}]({export['url']})")


class ExportViewSet(OwnItemViewSet):
    queryset = Export.objects.all()
    serializer_class = ExportSerializer

    @tool(title=_("Export the workspace"), background=True, present=with_link)
    @extend_schema(request=None, responses={201: ExportSerializer})
    def create(self, request: Request) -> Response:
        """Put the person's notes and bookmarks, and the workspace's refunds and sign-ups, in a JSON file."""
        membership, call = membership_of(request), tool_context(request)
        workspace, author = membership.workspace, membership.user
        parts = [
            ("notes", _("Exporting notes"), NoteSerializer, workspace.notes.filter(author=author)),
            (
                "bookmarks",
                _("Exporting bookmarks"),
                BookmarkSerializer,
                workspace.bookmarks.filter(author=author),
            ),
            ("refunds", _("Exporting refunds"), RefundSerializer, workspace.refunds.all()),
            ("sign_ups", _("Exporting sign-ups"), MonthSerializer, workspace.sign_ups.order_by("month")),
        ]
        data = {}
        for done, (name, message, serializer, rows) in enumerate(parts):
            if call:
                call.progress(str(message), done / len(parts))
                time.sleep(SECONDS_A_PART)
                call.raise_if_cancelled()
            data[name] = serializer(rows, many=True).data
        export = Export.objects.create(workspace=workspace, author=author, data=data)
        return Response(self.get_serializer(export).data, status.HTTP_201_CREATED)

    @extend_schema(responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def download(self, request: Request, pk: str) -> JsonResponse:
        """The export, as a JSON file."""
        export = self.get_object()
        return JsonResponse(export.data, headers={"Content-Disposition": f'attachment; filename="{export}"'})
