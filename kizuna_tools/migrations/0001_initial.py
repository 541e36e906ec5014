import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ToolInventory",
            fields=[
                ("key", models.CharField(max_length=255, primary_key=True, serialize=False)),
            ],
            options={
                "verbose_name": "tool",
                "verbose_name_plural": "inventory",
                "managed": False,
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="ToolCall",
            fields=[
                (
                    "id",
                    models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("needs-approval", "Needs approval"),
                            ("action-required", "Action required"),
                            ("approved", "Approved, not yet run"),
                            ("running", "Running"),
                            ("done", "Done"),
                            ("failed", "Failed"),
                            ("declined", "Declined"),
                            ("expired", "Expired"),
                            ("unknown", "Outcome unknown"),
                        ],
                        max_length=20,
                        verbose_name="state",
                    ),
                ),
                ("revision", models.PositiveIntegerField(default=0)),
                ("waiting", models.BooleanField(default=False)),
                ("key", models.CharField(max_length=255, verbose_name="tool")),
                ("title", kizuna_tools.calls.fields.LenientTextField(verbose_name="title")),
                (
                    "door",
                    models.CharField(
                        choices=[
                            ("chat", "Chat"),
                            ("stream", "Stream"),
                            ("api", "Tools API"),
                            ("mcp", "MCP"),
                            ("page", "Approval page"),
                            ("admin", "Admin"),
                            ("command", "Command line"),
                            ("python", "Python"),
                        ],
                        max_length=20,
                        verbose_name="asked through",
                    ),
                ),
                (
                    "thread_id",
                    models.CharField(blank=True, db_index=True, max_length=255, verbose_name="thread"),
                ),
                ("call_id", kizuna_tools.calls.fields.JSONTextField(verbose_name="the model’s call id")),
                ("called_as", models.CharField(max_length=255)),
                ("input", kizuna_tools.calls.fields.JSONTextField(null=True, verbose_name="input as asked")),
                ("background", models.BooleanField(default=False, verbose_name="background")),
                ("repeat_key", models.CharField(blank=True, max_length=64, null=True, unique=True)),
                ("sealed", models.TextField(blank=True)),
                ("gated", models.BooleanField(default=False, verbose_name="needed approval")),
                ("approvers", models.CharField(blank=True, max_length=255)),
                ("confirm", kizuna_tools.calls.fields.LenientTextField(blank=True, verbose_name="question")),
                ("preview", kizuna_tools.calls.fields.JSONTextField(null=True)),
                ("card", kizuna_tools.calls.fields.JSONTextField(null=True)),
                ("handler", kizuna_tools.calls.fields.LenientTextField(blank=True)),
                ("progress", kizuna_tools.calls.fields.JSONTextField(null=True)),
                (
                    "answered_through",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("chat", "Chat"),
                            ("stream", "Stream"),
                            ("api", "Tools API"),
                            ("mcp", "MCP"),
                            ("page", "Approval page"),
                            ("admin", "Admin"),
                            ("command", "Command line"),
                            ("python", "Python"),
                        ],
                        max_length=20,
                        verbose_name="answered through",
                    ),
                ),
                ("note", kizuna_tools.calls.fields.LenientTextField(blank=True, verbose_name="note")),
                (
                    "edited_input",
                    kizuna_tools.calls.fields.JSONTextField(null=True, verbose_name="input as edited"),
                ),
                ("status", models.PositiveSmallIntegerField(null=True, verbose_name="status")),
                ("reason", kizuna_tools.calls.fields.LenientTextField(blank=True, verbose_name="reason")),
                ("outcome", kizuna_tools.calls.fields.JSONTextField(null=True)),
                ("sealed_outcome", models.TextField(blank=True)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="asked at"),
                ),
                ("answered_at", models.DateTimeField(null=True, verbose_name="answered at")),
                ("started_at", models.DateTimeField(null=True, verbose_name="started at")),
                ("ended_at", models.DateTimeField(null=True, verbose_name="ended at")),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField(null=True, verbose_name="expires at")),
                (
                    "answered_by",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="answered by",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="asked by",
                    ),
                ),
            ],
            options={
                "verbose_name": "call",
                "verbose_name_plural": "calls",
                "permissions": [("answer_toolcall", "Can answer a tool call for the person who asked")],
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[],
            options={
                "verbose_name": "approval",
                "verbose_name_plural": "approvals",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("kizuna_tools.toolcall",),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["-created_at", "-id"], name="kizuna_call_newest"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["user", "-created_at", "-id"], name="kizuna_call_person"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["user", "updated_at"], name="kizuna_call_changes"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["key", "-created_at", "-id"], name="kizuna_call_tool"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["state", "-created_at", "-id"], name="kizuna_call_state"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["door", "-created_at", "-id"], name="kizuna_call_door"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["state", "expires_at"], name="kizuna_call_deadline"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["user", "gated", "-created_at", "-id"], name="kizuna_call_asked"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(
                fields=["answered_by", "gated", "-created_at", "-id"], name="kizuna_call_answered"
            ),
        ),
    ]
