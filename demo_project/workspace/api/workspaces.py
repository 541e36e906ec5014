"""An object permission is checked before the question is put, so only the owner ever sees the card."""

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers
from rest_framework.mixins import DestroyModelMixin, ListModelMixin
from rest_framework.viewsets import GenericViewSet

from demo_project.workspace.models import Workspace
from demo_project.workspace.permissions import InWorkspace, OwnsWorkspace, WithinScope, membership_of
from kizuna_tools import expose, tool


class WorkspaceSerializer(serializers.ModelSerializer):
    class Meta:
        model = Workspace
        fields = ["id", "name"]


@expose(
    list=tool(title=_("Find your workspace"), description="The workspace that the person belongs to."),
    destroy=tool(
        description="Delete the workspace and everything in it. Only its owner may.",
        confirm=_("Delete this workspace and everything in it?"),
    ),
)
class WorkspaceViewSet(DestroyModelMixin, ListModelMixin, GenericViewSet):
    queryset = Workspace.objects.all()
    serializer_class = WorkspaceSerializer
    permission_classes = [InWorkspace, WithinScope, OwnsWorkspace]

    def get_queryset(self) -> QuerySet:
        return super().get_queryset().filter(memberships=membership_of(self.request))
