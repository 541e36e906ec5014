from decimal import Decimal
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.core.validators import MinValueValidator
from django.db import models
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _


class Role(models.TextChoices):
    OWNER = "owner", _("Owner")
    MANAGER = "manager", _("Manager")
    MEMBER = "member", _("Member")


class Workspace(models.Model):
    name = models.CharField(_("name"), max_length=100, unique=True)

    class Meta:
        verbose_name = _("workspace")
        verbose_name_plural = _("workspaces")

    def __str__(self) -> str:
        return self.name


class Membership(models.Model):
    """A person belongs to one workspace."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, related_name="membership")
    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="memberships")
    role = models.CharField(_("role"), max_length=10, choices=Role)
    mail_connected = models.BooleanField(_("mail connected"), default=False)

    class Meta:
        verbose_name = _("membership")
        verbose_name_plural = _("memberships")

    def __str__(self) -> str:
        return f"{self.user} ({self.workspace})"


class Item(models.Model):
    """Something that a person made in a workspace."""

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="%(class)ss")
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(_("created at"), auto_now_add=True)

    class Meta:
        abstract = True
        ordering = ["-pk"]


class Note(Item):
    text = models.TextField(_("text"), max_length=2000)
    pinned = models.BooleanField(_("pinned"), default=False)

    class Meta:
        ordering = ["-pinned", "-pk"]
        verbose_name = _("note")
        verbose_name_plural = _("notes")

    def __str__(self) -> str:
        return Truncator(self.text).chars(80)


class Bookmark(Item):
    url = models.URLField(_("address"), max_length=2000)
    title = models.CharField(_("title"), max_length=200, blank=True)

    class Meta(Item.Meta):
        verbose_name = _("bookmark")
        verbose_name_plural = _("bookmarks")

    def __str__(self) -> str:
        return self.title or self.url


class Refund(Item):
    order = models.CharField(_("order"), max_length=40)
    amount = models.DecimalField(
        _("amount"), max_digits=9, decimal_places=2, validators=[MinValueValidator(Decimal("0.01"))]
    )
    reason = models.CharField(_("reason"), max_length=200, blank=True)
    approved_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+"
    )

    class Meta(Item.Meta):
        verbose_name = _("refund")
        verbose_name_plural = _("refunds")

    def __str__(self) -> str:
        return f"{self.amount} ({self.order})"


def receipt_path(receipt: "Receipt", name: str) -> str:
    """Return a path without the file's name, from which a storage would drop accents and spaces."""
    return f"receipts/{uuid4().hex}"


class Receipt(Item):
    file = models.FileField(_("file"), upload_to=receipt_path, max_length=300)
    name = models.CharField(max_length=255, editable=False)
    note = models.CharField(_("note"), max_length=200, blank=True)

    class Meta(Item.Meta):
        verbose_name = _("receipt")
        verbose_name_plural = _("receipts")

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.name = self.name or self.file.name or ""
        super().save(*args, **kwargs)


class Export(Item):
    data = models.JSONField()

    class Meta(Item.Meta):
        verbose_name = _("export")
        verbose_name_plural = _("exports")

    def __str__(self) -> str:
        return f"export-{self.pk}.json"


class Product(models.Model):
    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="products")
    sku = models.CharField(_("SKU"), max_length=20)
    name = models.CharField(_("name"), max_length=100)
    category = models.CharField(_("category"), max_length=40)
    price = models.DecimalField(
        _("price"), max_digits=7, decimal_places=2, validators=[MinValueValidator(Decimal("0.01"))]
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workspace", "sku"], name="one_product_a_sku")]
        ordering = ["pk"]
        verbose_name = _("product")
        verbose_name_plural = _("products")

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="orders")
    number = models.PositiveIntegerField(_("number"))
    placed_on = models.DateField(_("placed on"))
    quantity = models.PositiveIntegerField(_("quantity"))
    total = models.DecimalField(_("total"), max_digits=9, decimal_places=2)

    class Meta:
        ordering = ["-pk"]
        verbose_name = _("order")
        verbose_name_plural = _("orders")

    def __str__(self) -> str:
        return str(self.number)


class SignUpCount(models.Model):
    """How many customers signed up in one month."""

    workspace = models.ForeignKey(Workspace, models.CASCADE, related_name="sign_ups")
    month = models.DateField(_("month"))
    count = models.PositiveIntegerField(_("count"))

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workspace", "month"], name="one_count_a_month")]
        verbose_name = _("month of sign-ups")
        verbose_name_plural = _("months of sign-ups")

    def __str__(self) -> str:
        return f"{self.month:%Y-%m}: {self.count}"
