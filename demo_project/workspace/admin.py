from django.contrib import admin
from django.utils.translation import gettext_lazy as _

from demo_project.workspace.models import Bookmark, Membership, Note, Product, Refund, Workspace

admin.site.site_header = admin.site.site_title = _("Kizuna demo admin")


class MembershipInline(admin.TabularInline):
    model = Membership
    extra = 0


@admin.register(Workspace)
class WorkspaceAdmin(admin.ModelAdmin):
    inlines = [MembershipInline]


@admin.register(Bookmark, Note)
class ItemAdmin(admin.ModelAdmin):
    list_display = ["__str__", "workspace", "author", "created_at"]
    list_filter = ["workspace"]


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ["sku", "name", "category", "price", "workspace"]
    list_filter = ["workspace", "category"]


@admin.register(Refund)
class RefundAdmin(admin.ModelAdmin):
    list_display = ["order", "amount", "workspace", "author", "approved_by", "created_at"]
    list_filter = ["workspace"]
    list_select_related = ["workspace", "author", "approved_by"]
