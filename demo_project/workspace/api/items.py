from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.db.models import QuerySet
from rest_framework.exceptions import NotAuthenticated
from rest_framework.serializers import BaseSerializer
from rest_framework.viewsets import GenericViewSet

from demo_project.workspace.permissions import membership_of


class OwnItemViewSet(GenericViewSet):
    def get_queryset(self) -> QuerySet:
        """A person reaches only what they made, in the workspace that they are in."""
        membership = membership_of(self.request)
        return super().get_queryset().filter(workspace=membership.workspace, author=membership.user)

    def handle_exception(self, exc: Exception) -> Any:
        """A download is a link that a person follows, so one who is signed out is asked to sign in."""
        if isinstance(exc, NotAuthenticated) and self.action == "download":
            return redirect_to_login(self.request.get_full_path())
        return super().handle_exception(exc)

    def perform_create(self, serializer: BaseSerializer) -> None:
        membership = membership_of(self.request)
        serializer.save(workspace=membership.workspace, author=membership.user)
