import django.db.models.deletion
from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_assistant", "0007_record_what_is_left_out"),
    ]

    operations = [
        migrations.CreateModel(
            name="AttachmentReading",
            fields=[
                (
                    "attachment",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="kizuna_assistant.attachment",
                    ),
                ),
                ("text", kizuna_tools.calls.fields.LenientTextField(blank=True)),
                ("media_type", models.CharField(blank=True, max_length=255)),
                ("picture", models.BinaryField(null=True)),
                ("note", kizuna_tools.calls.fields.JSONTextField(default=dict)),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
    ]
