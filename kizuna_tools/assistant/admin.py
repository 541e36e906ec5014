from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import QuerySet, Sum
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from kizuna_tools import tenants
from kizuna_tools.assistant import actions
from kizuna_tools.assistant.models import Conversation

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@admin.register(Conversation)
class ConversationAdmin(admin.ModelAdmin):
    """Who used which assistant, and at what cost. What was said, the title included, is its owner's alone."""

    list_display = ("owner", "assistant", "state", "updated_at", *_TOKENS)
    list_filter = ("assistant", "state", "updated_at")
    list_select_related = ("owner",)
    ordering = ("-updated_at",)
    show_full_result_count = False
    fieldsets = [
        (None, {"fields": ("id", "owner", "assistant", "state", "created_at", "updated_at")}),
        (_("Usage"), {"fields": _TOKENS}),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Conversation]:
        return super().get_queryset(request).filter(tenants.visible_to(request))

    def get_search_fields(self, request: HttpRequest) -> list[str]:
        return [f"owner__{get_user_model().USERNAME_FIELD}", "external_id"]

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Admin takes a filter on any column from the URL, which would let staff read one a guess at a time.
        shown = lookup.partition("__")[0] in ("id", *self.list_display)
        return shown and super().lookup_allowed(lookup, value, request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        response: Any = super().changelist_view(request, extra_context)
        if changelist := (getattr(response, "context_data", None) or {}).get("cl"):
            totals = changelist.queryset.aggregate(
                **{f"all_{name}": Sum(name, default=0) for name in _TOKENS}
            )
            labels = [self.opts.get_field(name).verbose_name for name in _TOKENS]  # type: ignore[union-attr]
            response.context_data["totals"] = list(zip(labels, totals.values(), strict=True))
        return response

    def delete_model(self, request: HttpRequest, obj: Conversation) -> None:
        actions.delete(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Conversation]) -> None:
        for conversation in queryset:
            self.delete_model(request, conversation)
