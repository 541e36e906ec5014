import django.db.models.deletion
from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_assistant", "0008_attachment_reading"),
    ]

    operations = [
        migrations.AddField(
            model_name="message",
            name="tokens_before",
            field=kizuna_tools.calls.fields.JSONTextField(null=True),
        ),
        migrations.CreateModel(
            name="Feedback",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("seq", models.PositiveBigIntegerField()),
                ("last_seq", models.PositiveBigIntegerField()),
                (
                    "rating",
                    models.CharField(
                        choices=[("up", "Good reply"), ("down", "Bad reply")],
                        max_length=4,
                        verbose_name="rating",
                    ),
                ),
                ("comment", kizuna_tools.calls.fields.LenientTextField(blank=True, verbose_name="comment")),
                ("share", models.BooleanField(default=False, verbose_name="shared")),
                ("site", models.CharField(max_length=255)),
                ("updated_at", models.DateTimeField(auto_now=True, db_index=True, verbose_name="date")),
                (
                    "conversation",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="feedback",
                        to="kizuna_assistant.conversation",
                    ),
                ),
            ],
            options={
                "verbose_name": "feedback",
                "verbose_name_plural": "feedback",
                "permissions": [("read_transcript", "Can read shared transcripts")],
                "default_permissions": ("view",),
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(fields=("conversation", "seq"), name="kizuna_feedback_once")
                ],
            },
        ),
    ]
