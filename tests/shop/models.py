from django.conf import settings
from django.db import models


class Product(models.Model):
    class Colour(models.TextChoices):
        RED = "red"
        BLUE = "b", "Deep blue"

    slug = models.SlugField(unique=True, allow_unicode=True)
    title = models.CharField(max_length=80, help_text="As shown in the shop.")
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0)
    stock = models.PositiveIntegerField(default=0)
    is_active = models.BooleanField(default=True)
    colour = models.CharField(max_length=8, choices=Colour, blank=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, null=True, blank=True, on_delete=models.CASCADE)

    class Meta:
        ordering = ["id"]


class Review(models.Model):
    product = models.ForeignKey(Product, on_delete=models.CASCADE)
    stars = models.IntegerField()

    class Meta:
        ordering = ["id"]
