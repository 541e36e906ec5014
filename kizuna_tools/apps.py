from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _


class KizunaToolsConfig(AppConfig):
    name = "kizuna_tools"
    verbose_name = _("Tools")
    default_auto_field = "django.db.models.BigAutoField"
