from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class WorkspaceConfig(AppConfig):
    name = "demo_project.workspace"
    verbose_name = _("Workspace")

    def ready(self) -> None:
        from demo_project.workspace import notifications  # noqa: F401
