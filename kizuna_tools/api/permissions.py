"""The permission class that asks a token for the write scope."""

from typing import Any

from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from kizuna_tools.calls import permissions


class HasWriteScope(BasePermission):
    """A token that has scopes needs the write scope to answer, chat or delete.

    This holds by default. List it in `PERMISSION_CLASSES` to keep it beside classes of your own.
    """

    @property
    def message(self) -> str:
        return permissions.missing_scope_message()

    def has_permission(self, request: Request, view: Any) -> bool:
        needed = request.method not in SAFE_METHODS and getattr(view, "needs_write_scope", True)
        return not needed or permissions.has_write_scope(request)
