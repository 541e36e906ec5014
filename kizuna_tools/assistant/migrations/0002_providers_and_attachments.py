import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import kizuna_tools.assistant.models
import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_assistant", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="conversation",
            options={
                "base_manager_name": "objects",
                "default_permissions": ("view", "delete"),
                "verbose_name": "conversation",
                "verbose_name_plural": "conversations",
            },
        ),
        migrations.AlterModelOptions(
            name="eventbatch",
            options={"base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.AlterModelOptions(
            name="message",
            options={"base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.AlterModelOptions(
            name="sending",
            options={"base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.AlterModelOptions(
            name="toollist",
            options={"base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.AddField(
            model_name="conversation",
            name="context_tokens",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="conversation",
            name="external_id",
            field=models.CharField(blank=True, db_index=True, max_length=255),
        ),
        migrations.AddField(
            model_name="conversation",
            name="page_context",
            field=kizuna_tools.calls.fields.JSONTextField(null=True),
        ),
        migrations.AddField(
            model_name="conversation",
            name="params",
            field=kizuna_tools.calls.fields.JSONTextField(null=True),
        ),
        migrations.AddField(
            model_name="conversation",
            name="username",
            field=kizuna_tools.calls.fields.LenientTextField(blank=True),
        ),
        migrations.AddField(
            model_name="conversation",
            name="provider",
            field=models.CharField(default="anthropic", max_length=100, verbose_name="provider"),
        ),
        migrations.AddField(
            model_name="conversation",
            name="reserved_tokens",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="conversation",
            name="summarized_to",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="conversation",
            name="summary",
            field=kizuna_tools.calls.fields.JSONTextField(default=str),
        ),
        migrations.AddField(
            model_name="conversation",
            name="tenant",
            field=models.CharField(blank=True, max_length=255, null=True, verbose_name="tenant"),
        ),
        migrations.AddField(
            model_name="conversation",
            name="thinking_dropped_to",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="conversation",
            name="tools_basis",
            field=kizuna_tools.calls.fields.JSONTextField(default=list),
        ),
        migrations.AddField(
            model_name="conversation",
            name="tools_searched",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="conversation",
            name="trace",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="conversation",
            name="trimmed_to",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="message",
            name="kind",
            field=models.CharField(
                blank=True,
                choices=[
                    ("", "Said"),
                    ("nudge", "Nudge"),
                    ("files", "Files"),
                    ("instructions", "Instructions"),
                    ("page", "Page"),
                    ("params", "Params"),
                    ("recap", "Recap"),
                ],
                default="",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="message",
            name="refused",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="message",
            name="search_text",
            field=kizuna_tools.calls.fields.LenientTextField(blank=True),
        ),
        migrations.AddField(
            model_name="sending",
            name="external_id",
            field=models.CharField(blank=True, db_index=True, max_length=255),
        ),
        migrations.AlterField(
            model_name="conversation",
            name="lease",
            field=models.UUIDField(db_index=True, null=True),
        ),
        migrations.AlterField(
            model_name="conversation",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="kizuna_conversations",
                to=settings.AUTH_USER_MODEL,
                verbose_name="owner",
            ),
        ),
        migrations.AlterField(
            model_name="sending",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.RenameModel(old_name="Sending", new_name="SentMessage"),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                (
                    "id",
                    models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False),
                ),
                (
                    "file",
                    models.FileField(
                        storage=kizuna_tools.assistant.models.attachment_storage,
                        upload_to=kizuna_tools.assistant.models.attachment_path,
                    ),
                ),
                ("name", kizuna_tools.calls.fields.LenientTextField()),
                ("content_type", models.CharField(max_length=255)),
                ("size", models.PositiveBigIntegerField()),
                ("sent", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "conversation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attachments",
                        to="kizuna_assistant.conversation",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="DailyUsage",
            fields=[
                (
                    "digest",
                    models.CharField(editable=False, max_length=64, primary_key=True, serialize=False),
                ),
                ("day", models.DateField(db_index=True, verbose_name="day")),
                ("external_id", models.CharField(blank=True, max_length=255)),
                ("tenant", models.CharField(blank=True, max_length=255, null=True, verbose_name="tenant")),
                ("assistant", models.CharField(max_length=100, verbose_name="assistant")),
                ("provider", models.CharField(max_length=100, verbose_name="provider")),
                ("model", models.CharField(max_length=255, verbose_name="model")),
                ("requests", models.PositiveBigIntegerField(default=0, verbose_name="requests")),
                ("input_tokens", models.PositiveBigIntegerField(default=0, verbose_name="input tokens")),
                ("output_tokens", models.PositiveBigIntegerField(default=0, verbose_name="output tokens")),
                (
                    "cache_read_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="tokens read from the cache"),
                ),
                (
                    "cache_write_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="tokens written to the cache"),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="person",
                    ),
                ),
            ],
            options={
                "verbose_name": "usage",
                "verbose_name_plural": "usage",
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["owner", "external_id", "day"], name="kizuna_own_usage")],
            },
        ),
    ]
