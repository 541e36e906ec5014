from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_assistant", "0006_update_oldest_conversations"),
    ]

    operations = [
        migrations.AddField(
            model_name="conversation",
            name="last_request",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="conversation",
            name="withheld",
            field=kizuna_tools.calls.fields.JSONTextField(default=dict),
        ),
    ]
