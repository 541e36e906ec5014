"""Approvals, the history of calls, the inventory of tools and the off switch, in Django's admin."""

from django.contrib import admin

from kizuna_tools.admin.options import ApprovalAdmin, SwitchAdmin, ToolCallAdmin, ToolInventoryAdmin
from kizuna_tools.models import Approval, Switch, ToolCall, ToolInventory

__all__ = ["ApprovalAdmin", "SwitchAdmin", "ToolCallAdmin", "ToolInventoryAdmin", "register"]


def register(site: admin.AdminSite) -> None:
    """Add all four to an admin site of your own. The default site has them already."""
    site.register(Approval, ApprovalAdmin)
    site.register(ToolCall, ToolCallAdmin)
    site.register(ToolInventory, ToolInventoryAdmin)
    site.register(Switch, SwitchAdmin)


register(admin.site)
