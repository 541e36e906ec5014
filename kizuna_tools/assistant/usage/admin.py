from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.template.defaultfilters import floatformat
from django.utils.translation import gettext_lazy as _

from kizuna_tools import tenants
from kizuna_tools.assistant.models import TOKEN_FIELDS, DailyUsage
from kizuna_tools.assistant.usage.reports import Report, Total, cost_of

_CHART_DAYS = 60
_CHART_MIN_DAYS = 14


class ReadOnlyAdmin(admin.ModelAdmin):
    """The rows of the request's tenant, each of one person, with a summary of those that the list selects."""

    list_select_related = ("owner",)
    show_full_result_count = False

    def summarize(self, rows: QuerySet) -> dict[str, Any]:
        """Further context for the list's template."""
        raise NotImplementedError

    @admin.display(description=_("person"), ordering="owner")
    def person(self, row: Any) -> Any:
        return row.owner or row.external_id or _("(deleted account)")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(tenants.visible_to(request, Q(owner=request.user.pk)))

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        return [f"owner__{get_user_model().USERNAME_FIELD}", "external_id"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response: Any = super().changelist_view(request, extra_context)
        if changelist := (getattr(response, "context_data", None) or {}).get("cl"):
            response.context_data.update(self.summarize(changelist.queryset))
        return response


@dataclass(frozen=True)
class Bar:
    """A day in the chart. Its measures are percentages, as text that no locale changes."""

    day: date
    total: Total
    x: str
    y: str
    width: str
    height: str


class DailyUsageAdmin(ReadOnlyAdmin):
    list_display = ("day", "person", "assistant", "model", "cost", "requests", *TOKEN_FIELDS)
    list_display_links = None
    list_filter = ("day", "assistant", "provider", "model")
    date_hierarchy = "day"
    ordering = ("-day", "-output_tokens")

    @admin.display(description=_("estimated cost"))
    def cost(self, row: DailyUsage) -> str | None:
        return _dollars(cost_of(vars(row)))

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def summarize(self, rows: QuerySet) -> dict[str, Any]:
        if not (report := Report.of(rows)).by_day:
            return {}
        bars = _bars(report)
        return {
            "title": _("Usage"),
            "bars": bars,
            "peak": max(bar.total.tokens for bar in bars),
            "by_model": [(name, total, _dollars(total.cost)) for name, total in report.by_model.items()],
            "total": report.total,
            "total_cost": _dollars(report.total.cost),
            "has_unpriced": any(total.cost is None for total in report.by_model.values()),
        }


def _bars(report: Report) -> list[Bar]:
    """Up to the last day with any use, and with the days in between that had none."""
    last = max(report.by_day)
    count = min(max((last - min(report.by_day)).days + 1, _CHART_MIN_DAYS), _CHART_DAYS)
    days = [last - timedelta(days=back) for back in reversed(range(count))]
    totals = [report.by_day.get(day, Total()) for day in days]
    peak = max(total.tokens for total in totals) or 1
    bars = []
    for index, (day, total) in enumerate(zip(days, totals, strict=True)):
        height = total.tokens / peak
        measures = ((index + 0.1) / count, 1 - height, 0.8 / count, height)
        bars.append(Bar(day, total, *(f"{measure:.2%}" for measure in measures)))
    return bars


def _dollars(cost: Decimal | None) -> str | None:
    if cost is None:
        return None
    return _("US$%(amount)s") % {"amount": floatformat(cost, "2g" if cost >= 1 or not cost else "4g")}
