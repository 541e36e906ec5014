"""What every admin page here shares: the site's frame, and links that the person can follow."""

from typing import Any

import django
from django.contrib.admin import ModelAdmin
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views import View


class AdminPage(View):
    section: ModelAdmin = None  # type: ignore[assignment]
    request: Any

    def require_permission(self) -> None:
        if not self.section.has_view_permission(self.request):
            raise PermissionDenied

    def render(self, template: str, title: str, status: int = 200, **context: Any) -> HttpResponse:
        site = self.section.admin_site
        self.request.current_app = site.name
        frame = {
            **site.each_context(self.request),
            "title": title,
            "subtitle": None,
            "opts": self.section.opts,
            "list_url": self.link(self.section.model),
            "breadcrumbs_are_a_list": django.VERSION >= (6, 1),
        }
        return TemplateResponse(
            self.request, f"kizuna_tools/admin/{template}.html", frame | context, status=status
        )

    def missing(self, title: str) -> HttpResponse:
        hint = _("The link may be incomplete or old, or it may be meant for another account.")
        return self.render("missing", title, 404, hint=hint)

    def link(self, model: type[Model], *object_id: Any) -> str:
        """A section's list, or one of its pages. Empty if the site or the person lacks that section."""
        return self.url(model, *object_id) if self.open_section(model) else ""

    def url(self, model: type[Model], *object_id: Any) -> str:
        name = f"admin:kizuna_tools_{model._meta.model_name}_{'change' if object_id else 'changelist'}"
        return reverse(name, args=object_id, current_app=self.section.admin_site.name)

    def open_section(self, model: type[Model]) -> ModelAdmin | None:
        site = self.section.admin_site
        section = site.get_model_admin(model) if site.is_registered(model) else None
        return section if section and section.has_view_permission(self.request) else None
