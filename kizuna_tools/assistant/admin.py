"""The admin pages for conversations and usage, with what the usage is estimated to have cost."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from operator import add
from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.core.exceptions import ImproperlyConfigured
from django.db.models import F, Q, QuerySet, Sum
from django.http import HttpRequest
from django.template.defaultfilters import floatformat
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _

from kizuna_tools.admin.options import ReadOnlyAdmin
from kizuna_tools.assistant import actions
from kizuna_tools.assistant.feedback_admin import FeedbackAdmin
from kizuna_tools.assistant.models import TOKEN_FIELDS, Conversation, DailyUsage, Feedback
from kizuna_tools.conf import conf
from kizuna_tools.dispatch import tenants

_USERNAME = f"owner__{get_user_model().USERNAME_FIELD}"
_COUNTS = ("requests", *TOKEN_FIELDS)
_TOKENS = reduce(add, map(F, TOKEN_FIELDS))
_PRICE_KEYS = {"cache_read", "cache_write", "input", "output"}

_PEOPLE_SHOWN = 15
_CHART_DAYS = 60
_CHART_MIN_DAYS = 14


@dataclass
class Total:
    """The sum of some rows of usage."""

    requests: int = 0
    tokens: int = 0
    cost: Decimal | None = None
    """In US dollars, of the part whose price is known."""

    def add(self, row: Mapping[str, Any], cost: Decimal | None) -> None:
        self.requests += row["requests"]
        self.tokens += sum(row[name] for name in TOKEN_FIELDS)
        if cost is not None:
            self.cost = (self.cost or 0) + cost

    @property
    def dollars(self) -> str | None:
        return _dollars(self.cost)


@dataclass
class Report:
    """Usage summed in all, by day and by model."""

    total: Total = field(default_factory=Total)
    by_day: dict[date, Total] = field(default_factory=lambda: defaultdict(Total))
    by_model: dict[str, Total] = field(default_factory=lambda: defaultdict(Total))

    @classmethod
    def of(cls, rows: QuerySet) -> "Report":
        """Sum the rows in one query, whose result has a row for each day and model."""
        sums = {f"all_{name}": Sum(name) for name in _COUNTS}
        report = cls()
        for group in rows.values("day", "provider", "model").annotate(**sums).order_by("provider", "model"):
            row = {name.removeprefix("all_"): value for name, value in group.items()}
            model, cost = f"{row['provider']}: {row['model']}", cost_of(row)
            for total in (report.total, report.by_day[row["day"]], report.by_model[model]):
                total.add(row, cost)
        return report


def _heaviest_users(rows: QuerySet) -> list[tuple[str, Total]]:
    """Return the name and total of those who used the most tokens, and of one more if there are others."""
    people = rows.values_list("owner", "external_id", _USERNAME).annotate(tokens=Sum(_TOKENS))
    return [
        (str(username or external_id), Report.of(rows.filter(owner=owner, external_id=external_id)).total)
        for owner, external_id, username, _tokens in people.order_by("-tokens", "owner")[: _PEOPLE_SHOWN + 1]
    ]


def cost_of(row: Mapping[str, Any]) -> Decimal | None:
    """Return a row's cost in US dollars at that day's list price, or None if the price is unknown."""
    import genai_prices  # It comes with either provider's extra, and is slow to import.

    if (own := _own_price(row["model"])) is not None:
        usage = genai_prices.Usage(**_inclusive(row))
        return genai_prices.types.ModelPrice(**own).calc_price(usage)["total_price"]
    # A price can depend on the size of a request, so the average request is priced.
    requests = row["requests"] or 1
    usage = genai_prices.Usage(**_inclusive({name: round(row[name] / requests) for name in TOKEN_FIELDS}))
    # Bedrock's names for Claude, such as eu.anthropic.claude-…, have prices of their own.
    provider = "bedrock" if "anthropic." in row["model"] else row["provider"]
    at = datetime.combine(row["day"], time(12), UTC)
    try:
        price = genai_prices.calc_price(usage, row["model"], provider_id=provider, genai_request_timestamp=at)
    except LookupError:
        return None
    return price.total_price * int(requests)


def _inclusive(counts: Mapping[str, int]) -> dict[str, int]:
    """Count cached tokens among the input, as the price library does."""
    cached = counts["cache_read_tokens"] + counts["cache_write_tokens"]
    return {name: counts[name] for name in TOKEN_FIELDS} | {"input_tokens": counts["input_tokens"] + cached}


def _own_price(model: str) -> dict[str, Decimal] | None:
    if (prices := conf.MODEL_PRICES.get(model)) is None:
        return None
    if unknown := sorted(prices.keys() - _PRICE_KEYS):
        raise ImproperlyConfigured(f"MODEL_PRICES takes {sorted(_PRICE_KEYS)} for {model}, not {unknown}.")
    return {f"{name}_mtok": Decimal(str(price)) for name, price in prices.items()}


class BaseUsageAdmin(ReadOnlyAdmin):
    """The rows of the request's tenant, each of one person, with a summary of those that the list selects."""

    list_select_related = ("owner",)
    show_full_result_count = False

    class Media:
        css = {"all": ["kizuna_tools/usage.css"]}

    def summarize(self, rows: QuerySet) -> dict[str, Any]:
        """Further context for the list's template."""
        raise NotImplementedError

    @admin.display(description=_("person"), ordering="owner")
    def person(self, row: Any) -> Any:
        return row.owner or row.external_id or _("(deleted account)")

    @admin.display(description=_("tokens"), ordering=_TOKENS)
    def tokens(self, row: Any) -> str:
        counts = {self.opts.get_field(name).verbose_name: getattr(row, name) for name in TOKEN_FIELDS}  # type: ignore[union-attr]
        kinds = ((floatformat(count, "g"), kind) for kind, count in counts.items())
        total, parts = floatformat(sum(counts.values()), "g"), format_html_join("", "<p>{} {}</p>", kinds)
        return format_html("<details><summary>{}</summary>{}</details>", total, parts)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).filter(tenants.visible_to(request, Q(owner=request.user.pk)))

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        return [_USERNAME, "external_id"]

    def get_search_results(self, request: Any, queryset: QuerySet, search_term: str) -> tuple[QuerySet, bool]:
        """A whole name finds that person alone, so that the totals are theirs."""
        name = search_term.strip()
        is_named = Q((f"{_USERNAME}__iexact", name)) | Q(external_id=name)
        if name and self.get_queryset(request).filter(is_named).exists():
            return queryset.filter(is_named), False
        return super().get_search_results(request, queryset, search_term)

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


class DailyUsageAdmin(BaseUsageAdmin):
    list_display = ("day", "person", "assistant", "model", "requests", "tokens", "cost")
    list_display_links = None
    list_filter = ("day", "assistant", "provider", "model")
    date_hierarchy = "day"
    ordering = ("-day", "-output_tokens")

    @admin.display(description=_("estimated cost"))
    def cost(self, row: DailyUsage) -> str | None:
        return _dollars(cost_of(vars(row)))

    def summarize(self, rows: QuerySet) -> dict[str, Any]:
        if not (report := Report.of(rows)).by_day:
            return {}
        bars, people = _bars(report), _heaviest_users(rows)
        return {
            "title": _("Usage"),
            "bars": bars,
            "peak": max(bar.total.tokens for bar in bars),
            "by_model": list(report.by_model.items()),
            "by_person": people[:_PEOPLE_SHOWN],
            "has_more_people": len(people) > _PEOPLE_SHOWN,
            "total": report.total,
            "has_unpriced": any(total.cost is None for total in report.by_model.values()),
        }


def _bars(report: Report) -> list[Bar]:
    """Return the chart's bars, up to the last day with any use, including days with none."""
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


admin.site.register(DailyUsage, DailyUsageAdmin)
admin.site.register(Feedback, FeedbackAdmin)


@admin.register(Conversation)
class ConversationAdmin(BaseUsageAdmin):
    """Who used which assistant, and at what cost. What was said, the title included, is its owner's alone."""

    list_display = ("person", "assistant", "state", "updated_at", "tokens")
    list_filter = ("assistant", "state", "updated_at")
    ordering = ("-updated_at",)
    fieldsets = [
        (None, {"fields": ("id", "person", "assistant", "state", "created_at", "updated_at")}),
        (_("Usage"), {"fields": TOKEN_FIELDS}),
    ]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return admin.ModelAdmin.has_delete_permission(self, request, obj)

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Admin takes a filter on any column from the URL, which would let staff read one a guess at a time.
        shown = lookup.partition("__")[0] in ("id", "owner", *self.list_display, *TOKEN_FIELDS)
        return shown and super().lookup_allowed(lookup, value, request)

    def summarize(self, rows: QuerySet) -> dict[str, Any]:
        totals = rows.aggregate(*(Sum(name, default=0) for name in TOKEN_FIELDS))
        labels = [self.opts.get_field(name).verbose_name for name in TOKEN_FIELDS]  # type: ignore[union-attr]
        return {"totals": list(zip(labels, totals.values(), strict=True))}

    def delete_model(self, request: HttpRequest, obj: Conversation) -> None:
        actions.delete(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Conversation]) -> None:
        for conversation in queryset:
            self.delete_model(request, conversation)
