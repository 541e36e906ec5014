from django.conf import settings
from django.db import models
from django.utils.translation import gettext_lazy as _

from kizuna_tools.models import PrimaryQuerySet

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class DailyUsage(models.Model):
    """One person's use of one model on one day. It holds no text, and outlives conversations and accounts."""

    # Of the seven columns that follow. A unique constraint would not hold where one of them is null.
    digest = models.CharField(primary_key=True, max_length=64, editable=False)
    day = models.DateField(_("day"), db_index=True)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("person")
    )
    external_id = models.CharField(max_length=255, blank=True)  # of a person with no account
    tenant = models.CharField(_("tenant"), max_length=255, null=True, blank=True)  # noqa: DJ001
    assistant = models.CharField(_("assistant"), max_length=100)
    provider = models.CharField(_("provider"), max_length=100)
    model = models.CharField(_("model"), max_length=255)

    requests = models.PositiveBigIntegerField(_("requests"), default=0)
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    cache_read_tokens = models.PositiveBigIntegerField(_("tokens read from the cache"), default=0)
    cache_write_tokens = models.PositiveBigIntegerField(_("tokens written to the cache"), default=0)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("usage")
        verbose_name_plural = _("usage")
        default_permissions = ("view",)
        indexes = [models.Index(fields=["owner", "external_id", "day"], name="kizuna_own_usage")]

    def __str__(self) -> str:
        return f"{self.model}, {self.day}"
