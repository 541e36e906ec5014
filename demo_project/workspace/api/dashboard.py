"""A `ToolResponse`: figures for the model, and a page of our own for the person."""

from datetime import timedelta
from typing import Any

from django.core import signing
from django.db.models import Sum
from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.reverse import reverse
from rest_framework.views import APIView

from demo_project.workspace.models import Workspace
from demo_project.workspace.permissions import membership_of
from kizuna_tools import ToolResponse, tool

# A sandboxed frame cannot count on cookies, so its address carries the right to see these totals.
_tickets = signing.TimestampSigner(salt="dashboard")


class FiguresSerializer(serializers.Serializer):
    people = serializers.IntegerField()
    sign_ups = serializers.IntegerField()
    refunds = serializers.IntegerField()
    refunded = serializers.DecimalField(max_digits=None, decimal_places=2)


class DashboardSerializer(serializers.Serializer):
    content = FiguresSerializer()
    embedUrl = serializers.URLField()


class DashboardView(APIView):
    @tool(key="dashboard.show", title=_("Show the dashboard"))
    @extend_schema(responses=DashboardSerializer)
    def get(self, request: Request) -> ToolResponse:
        """The workspace's totals. The chat shows them as a dashboard."""
        workspace = membership_of(request).workspace
        page = reverse("dashboard-page", [_tickets.sign(str(workspace.pk))], request=request)
        return ToolResponse(content=figures_of(workspace), embed_url=page)


def workspace_for(ticket: str) -> Workspace:
    return Workspace.objects.get(pk=_tickets.unsign(ticket, max_age=timedelta(days=1)))


def figures_of(workspace: Workspace) -> dict[str, Any]:
    figures = {
        "people": workspace.memberships.count(),
        "refunds": workspace.refunds.count(),
        **workspace.refunds.aggregate(refunded=Sum("amount", default=0)),
        "sign_ups": workspace.sign_ups.aggregate(total=Sum("count", default=0))["total"],
    }
    return FiguresSerializer(figures).data
