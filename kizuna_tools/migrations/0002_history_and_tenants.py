import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_tools", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="HistoryEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("event", models.CharField(max_length=20, verbose_name="event")),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="time")),
                ("username", kizuna_tools.calls.fields.LenientTextField(blank=True)),
                (
                    "through",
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
                        verbose_name="through",
                    ),
                ),
                ("note", kizuna_tools.calls.fields.LenientTextField(blank=True, verbose_name="note")),
                ("reason_code", models.CharField(blank=True, max_length=40)),
                ("status", models.PositiveSmallIntegerField(null=True, verbose_name="status")),
            ],
            options={
                "verbose_name": "history entry",
                "verbose_name_plural": "history entries",
                "ordering": ["id"],
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AlterModelOptions(
            name="toolcall",
            options={
                "base_manager_name": "objects",
                "default_permissions": ["view"],
                "permissions": [("answer_toolcall", "Can answer a tool call for the person who asked")],
                "verbose_name": "call",
                "verbose_name_plural": "calls",
            },
        ),
        migrations.AddField(
            model_name="toolcall",
            name="always",
            field=models.BooleanField(default=False, verbose_name="always allowed"),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="answered_preview",
            field=kizuna_tools.calls.fields.JSONTextField(null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="cancel_requested",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="client_id",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="external_id",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="offers_always",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="reason_code",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="tenant",
            field=models.CharField(max_length=255, null=True, verbose_name="tenant"),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="urlconf",
            field=models.CharField(blank=True, default="", max_length=255, null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="username",
            field=kizuna_tools.calls.fields.LenientTextField(blank=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="version",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["user", "always", "-created_at"], name="kizuna_call_always"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["answered_by", "-created_at", "-id"], name="kizuna_call_answerer"),
        ),
        migrations.RemoveIndex(model_name="toolcall", name="kizuna_call_answered"),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["key", "door", "-created_at", "-id"], name="kizuna_call_tool_door"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["tenant", "-created_at", "-id"], name="kizuna_call_tenant"),
        ),
        migrations.AddIndex(
            model_name="toolcall",
            index=models.Index(fields=["external_id", "-created_at", "-id"], name="kizuna_call_external"),
        ),
        migrations.AddField(
            model_name="historyentry",
            name="call",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="history",
                to="kizuna_tools.toolcall",
            ),
        ),
        migrations.AddField(
            model_name="historyentry",
            name="user",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
    ]
