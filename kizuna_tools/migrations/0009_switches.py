import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_tools", "0008_first_try"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="toolcall",
            name="made_by",
            field=models.CharField(blank=True, max_length=40),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="paused",
            field=models.BooleanField(default=False),
        ),
        migrations.CreateModel(
            name="Switch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("all", "All tools and assistants"),
                            ("assistant", "Assistant"),
                            ("tools", "Tool or group"),
                        ],
                        max_length=10,
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=255)),
                ("is_off", models.BooleanField()),
                ("login", kizuna_tools.calls.fields.LenientTextField(blank=True)),
                (
                    "through",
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
                    ),
                ),
                ("changed_at", models.DateTimeField()),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "switch",
                "verbose_name_plural": "switches",
                "ordering": ["-is_off", "-changed_at"],
                "default_permissions": ["view", "change"],
                "base_manager_name": "objects",
                "constraints": [models.UniqueConstraint(fields=("kind", "name"), name="kizuna_switch_once")],
            },
        ),
    ]
