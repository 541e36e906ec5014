"""Approvals, the history of calls and the inventory of tools, in Django's admin."""

from django.contrib import admin

from kizuna_tools.admin.options import ApprovalAdmin, ToolCallAdmin, ToolInventoryAdmin
from kizuna_tools.models import Approval, ToolCall, ToolInventory

__all__ = ["ApprovalAdmin", "ToolCallAdmin", "ToolInventoryAdmin", "register"]


def register(site: admin.AdminSite) -> None:
    """Add all three to an admin site of your own. The default site has them already."""
    site.register(Approval, ApprovalAdmin)
    site.register(ToolCall, ToolCallAdmin)
    site.register(ToolInventory, ToolInventoryAdmin)


register(admin.site)
