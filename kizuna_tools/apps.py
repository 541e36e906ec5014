"""What the app sets up when Django starts."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.core import checks
from django.db.models.signals import pre_delete
from django.utils.translation import gettext_lazy as _

from kizuna_tools import runtime


class KizunaToolsConfig(AppConfig):
    name = "kizuna_tools"
    verbose_name = _("Tools")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        runtime.setup()
        pre_delete.connect(_on_account_deleted, sender=settings.AUTH_USER_MODEL)
        checks.register(_check_project, self.name)
        checks.register(_check_deployment, self.name, deploy=True)


# These import late. DRF's views import the classes that settings name, which may need every app to be ready.


def _on_account_deleted(instance: Any, **kwargs: Any) -> None:
    from kizuna_tools.calls.store import on_account_deleted

    on_account_deleted(instance)


def _check_project(**kwargs: Any) -> list[checks.CheckMessage]:
    from kizuna_tools.checks import check_project

    return check_project()


def _check_deployment(**kwargs: Any) -> list[checks.CheckMessage]:
    from kizuna_tools.checks import check_deployment

    return check_deployment()
