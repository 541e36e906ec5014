"""The view returns plain data, and static/demo/chart.js draws it, in the chat and in MCP hosts."""

from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSet

from demo_project.workspace.permissions import membership_of
from kizuna_tools import tool


class PeriodSerializer(serializers.Serializer):
    months = serializers.IntegerField(min_value=1, max_value=12, default=6, help_text="How far back to go.")


class MonthSerializer(serializers.Serializer):
    month = serializers.DateField(help_text="The first day of the month.")
    count = serializers.IntegerField()


class ChartSerializer(serializers.Serializer):
    total = serializers.IntegerField()
    months = MonthSerializer(many=True)


class SignUpViewSet(ViewSet):
    @tool(title=_("Chart sign-ups"), ui="demo/chart-app.html")
    @extend_schema(parameters=[PeriodSerializer], responses=ChartSerializer)
    @action(detail=False)
    def chart(self, request: Request) -> Response:
        """The workspace's sign-ups by month, oldest first. The chat draws them as a chart. Sample data."""
        period = PeriodSerializer(data=request.query_params)
        period.is_valid(raise_exception=True)
        newest_first = membership_of(request).workspace.sign_ups.order_by("-month")
        months = list(newest_first[: period.validated_data["months"]])[::-1]
        return Response(ChartSerializer({"total": sum(m.count for m in months), "months": months}).data)
