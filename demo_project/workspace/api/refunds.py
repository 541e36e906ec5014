"""A second person approves.

Approval gates tool calls, not the endpoint, so the view holds the rule: a large refund needs a manager, who
either sent the request or approved it. A member's direct POST gets a 403; their tool call waits.
"""

from decimal import Decimal
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers
from rest_framework.exceptions import PermissionDenied
from rest_framework.mixins import CreateModelMixin, ListModelMixin
from rest_framework.viewsets import GenericViewSet

from demo_project.workspace.models import Refund
from demo_project.workspace.permissions import managers_of, membership_of
from kizuna_tools import expose, tool, tool_context
from kizuna_tools.models import ToolCall

LIMIT = Decimal(100)


class RefundSerializer(serializers.ModelSerializer):
    author: serializers.Field = serializers.StringRelatedField()
    approved_by: serializers.Field = serializers.StringRelatedField(allow_null=True)

    class Meta:
        model = Refund
        fields = ["id", "order", "amount", "reason", "author", "approved_by", "created_at"]


def needs_manager(request: Any, input: dict[str, Any]) -> bool:
    refund = RefundSerializer(data=input.get("body"))
    is_large = refund.is_valid() and refund.validated_data["amount"] > LIMIT
    return is_large and not _manages(request.user, request.user)


def is_manager(request: Any, record: ToolCall) -> bool:
    """`TENANT` keeps workspaces apart, so this is asked only about calls of the person's own."""
    return _manages(request.user, request.user)


def _manages(manager: Any, person: Any) -> bool:
    return managers_of(person).filter(user=manager).exists()


@expose(
    list=tool(description="The workspace's refunds, newest first, with who asked and who approved."),
    create=tool(
        title=_("Refund an order"),
        description="Refund an order. A refund over 100 waits for a manager's approval.",
        needs_approval=needs_manager,
        approvers=is_manager,
        confirm=_("Refund ${input.body.amount} on order ${input.body.order}?"),
    ),
)
class RefundViewSet(CreateModelMixin, ListModelMixin, GenericViewSet):
    queryset = Refund.objects.select_related("author", "approved_by")
    serializer_class = RefundSerializer

    def get_queryset(self) -> QuerySet:
        return super().get_queryset().filter(workspace=membership_of(self.request).workspace)

    def perform_create(self, serializer: serializers.BaseSerializer) -> None:
        membership, call = membership_of(self.request), tool_context(self.request)
        approver = call.approved_by if call else None
        is_large = serializer.validated_data["amount"] > LIMIT
        if is_large and not _manages(approver or membership.user, membership.user):
            raise PermissionDenied(_("Refunds over 100 need a manager."))
        serializer.save(workspace=membership.workspace, author=membership.user, approved_by=approver)
