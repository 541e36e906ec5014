import uuid

from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_tools", "0006_history_by_event"),
    ]

    operations = [
        migrations.CreateModel(
            name="Queue",
            fields=[
                (
                    "id",
                    models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False),
                ),
                ("lease", models.UUIDField(null=True)),
                ("lease_until", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="toolcall",
            name="batch_id",
            field=models.UUIDField(blank=True, db_index=True, null=True, verbose_name="batch"),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="batch_refused",
            field=kizuna_tools.calls.fields.JSONTextField(null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="batch_row",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="queue",
            field=models.UUIDField(blank=True, null=True),
        ),
    ]
