from django.conf import settings
from django.db import models


class Note(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    text = models.CharField(max_length=200, help_text="What to remember.")
    pinned = models.BooleanField(default=False)

    def __str__(self):
        return self.text


class Effect(models.Model):
    """One run of a view."""

    name = models.CharField(max_length=200)
