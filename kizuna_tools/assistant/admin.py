"""The admin pages for usage, conversations, and feedback with the transcripts that people have shared."""

import logging
from dataclasses import dataclass
from datetime import date, timedelta
from functools import reduce
from operator import add
from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import F, Q, QuerySet, Sum
from django.http import HttpRequest
from django.template.defaultfilters import floatformat
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from kizuna_tools.admin.options import ReadOnlyAdmin
from kizuna_tools.assistant import actions, transcripts
from kizuna_tools.assistant.costs import Report, Total, cost_of, in_dollars
from kizuna_tools.assistant.models import TOKEN_FIELDS, Conversation, DailyUsage, Feedback
from kizuna_tools.dispatch import tenants

logger = logging.getLogger("kizuna_tools")

_USERNAME = f"owner__{get_user_model().USERNAME_FIELD}"
_TOKENS = reduce(add, map(F, TOKEN_FIELDS))
_READ_TRANSCRIPT = "kizuna_assistant.read_transcript"

_EXCERPT_CHARS = 120
_PEOPLE_SHOWN = 15
_CHART_DAYS = 60
_CHART_MIN_DAYS = 14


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


@admin.register(DailyUsage)
class DailyUsageAdmin(BaseUsageAdmin):
    list_display = ("day", "person", "assistant", "model", "requests", "tokens", "cost")
    list_display_links = None
    list_filter = ("day", "assistant", "provider", "model")
    date_hierarchy = "day"
    ordering = ("-day", "-output_tokens")

    @admin.display(description=_("estimated cost"))
    def cost(self, row: DailyUsage) -> str | None:
        return in_dollars(cost_of(vars(row)))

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


def _heaviest_users(rows: QuerySet) -> list[tuple[str, Total]]:
    """Return the name and total of those who used the most tokens, and of one more if there are others."""
    people = rows.values_list("owner", "external_id", _USERNAME).annotate(tokens=Sum(_TOKENS))
    return [
        (str(username or external_id), Report.of(rows.filter(owner=owner, external_id=external_id)).total)
        for owner, external_id, username, _tokens in people.order_by("-tokens", "owner")[: _PEOPLE_SHOWN + 1]
    ]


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


@admin.register(Feedback)
class FeedbackAdmin(ReadOnlyAdmin):
    """The feedback of the request's tenant or site. A conversation is shown only as far as it is shared."""

    list_display = ("updated_at", "rating", "excerpt", "person", "share")
    list_filter = ("rating", "share", "conversation__assistant", "updated_at")
    list_select_related = ("conversation__owner",)
    ordering = ("-updated_at",)
    show_full_result_count = False
    fields = ("rating", "comment", "share", "person", "assistant", "updated_at", "of_conversation")

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        rows = super().get_queryset(request)
        if tenants.tenant_of(request) is None:
            return rows.filter(site=tenants.site_of(request))
        conversations = Conversation.objects.filter(tenants.visible_to(request, Q(owner=request.user.pk)))
        return rows.filter(conversation__in=conversations)

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        return ["comment", f"conversation__{_USERNAME}", "conversation__username"]

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_view_permission(request, obj) or request.user.has_perm(_READ_TRANSCRIPT)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Admin deletes a conversation, or its owner, only for somebody who may delete all that goes with it.
        return request.user.has_perm("kizuna_assistant.delete_conversation")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"title": _("Feedback"), **(extra_context or {})})

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        feedback: Feedback = kwargs["obj"]
        context.update(title=_("Feedback"), subtitle=None)
        if feedback.share and request.user.has_perm(_READ_TRANSCRIPT):
            self.log_change(request, feedback, str(_("Read the transcript.")))
            logger.info("User %s read conversation %s.", request.user.pk, feedback.conversation_id)
            context["turns"] = transcripts.read_transcript(
                feedback.conversation, self.get_queryset(request), upto=feedback.last_seq
            )
        return super().render_change_form(request, context, *args, **kwargs)

    @admin.display(description=_("comment"))
    def excerpt(self, feedback: Feedback) -> str:
        return Truncator(feedback.comment).chars(_EXCERPT_CHARS)

    @admin.display(description=_("person"))
    def person(self, feedback: Feedback) -> Any:
        conversation = feedback.conversation
        return conversation.owner or conversation.username or conversation.external_id

    @admin.display(description=_("assistant"))
    def assistant(self, feedback: Feedback) -> str:
        return feedback.conversation.assistant

    @admin.display(description=_("conversation"))
    def of_conversation(self, feedback: Feedback) -> str:
        return str(feedback.conversation_id)
