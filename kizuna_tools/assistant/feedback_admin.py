"""The admin pages for feedback, and for the transcripts that people have shared with it."""

import logging
from typing import Any

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from kizuna_tools.admin.options import ReadOnlyAdmin
from kizuna_tools.assistant import transcripts
from kizuna_tools.assistant.models import Conversation, Feedback
from kizuna_tools.dispatch import tenants

logger = logging.getLogger("kizuna_tools")

_READ_TRANSCRIPT = "kizuna_assistant.read_transcript"
_EXCERPT_CHARS = 120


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
        return [
            "comment",
            f"conversation__owner__{get_user_model().USERNAME_FIELD}",
            "conversation__username",
        ]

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
