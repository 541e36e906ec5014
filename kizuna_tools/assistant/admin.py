from typing import Any

from django.contrib import admin
from django.db.models import QuerySet, Sum
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from kizuna_tools.assistant import actions
from kizuna_tools.assistant.models import TOKEN_FIELDS, Conversation, DailyUsage
from kizuna_tools.assistant.usage.admin import DailyUsageAdmin, ReadOnlyAdmin

admin.site.register(DailyUsage, DailyUsageAdmin)


@admin.register(Conversation)
class ConversationAdmin(ReadOnlyAdmin):
    """Who used which assistant, and at what cost. What was said, the title included, is its owner's alone."""

    list_display = ("person", "assistant", "state", "updated_at", *TOKEN_FIELDS)
    list_filter = ("assistant", "state", "updated_at")
    ordering = ("-updated_at",)
    fieldsets = [
        (None, {"fields": ("id", "person", "assistant", "state", "created_at", "updated_at")}),
        (_("Usage"), {"fields": TOKEN_FIELDS}),
    ]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Admin takes a filter on any column from the URL, which would let staff read one a guess at a time.
        shown = lookup.partition("__")[0] in ("id", "owner", *self.list_display)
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
