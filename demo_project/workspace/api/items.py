from django.db.models import QuerySet
from rest_framework.serializers import BaseSerializer
from rest_framework.viewsets import GenericViewSet

from demo_project.workspace.permissions import membership_of


class OwnItemViewSet(GenericViewSet):
    """A person reaches only what they made, in the workspace that they are in."""

    def get_queryset(self) -> QuerySet:
        membership = membership_of(self.request)
        return super().get_queryset().filter(workspace=membership.workspace, author=membership.user)

    def perform_create(self, serializer: BaseSerializer) -> None:
        membership = membership_of(self.request)
        serializer.save(workspace=membership.workspace, author=membership.user)
