"""Plain DRF permissions. They decide for tool calls too, because a tool call is a request."""

from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from oauth2_provider.models import AccessToken
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from demo_project.workspace.models import Membership, Role, Workspace


def membership_of(request: Any) -> Membership:
    """For views behind `InWorkspace`."""
    membership: Membership = request.user.membership
    return membership


def workspace_of(request: Any) -> int | None:
    """The `TENANT` function. Calls and chats stay in the workspace where they began, even if a person moves.

    It gives the workspace's id, since a name can change.
    """
    membership = getattr(getattr(request, "user", None), "membership", None)
    return membership.workspace_id if membership else None


def managers_of(user: Any) -> QuerySet[Membership]:
    """The managers of this person's workspace."""
    return Membership.objects.filter(
        role=Role.MANAGER, workspace__memberships__user=user, user__is_active=True
    )


class InWorkspace(BasePermission):
    message = _("You do not belong to a workspace.")

    def has_permission(self, request: Request, view: Any) -> bool:
        return hasattr(request.user, "membership")


class WithinScope(BasePermission):
    """An OAuth token does only what the person agreed to. Other ways of signing in have no scopes."""

    message = _("You have not allowed this application to do that.")

    def has_permission(self, request: Request, view: Any) -> bool:
        token: Any = request.auth
        scope = "read" if request.method in SAFE_METHODS else "write"
        return not isinstance(token, AccessToken) or bool(token.allow_scopes([scope]))


class OwnsWorkspace(BasePermission):
    message = _("Only the owner can delete a workspace.")

    def has_object_permission(self, request: Request, view: Any, obj: Workspace) -> bool:
        return obj.memberships.filter(user=membership_of(request).user, role=Role.OWNER).exists()
