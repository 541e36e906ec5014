from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [("kizuna_tools", "0003_history_of_earlier_calls")]

    # The rows that exist get None, since a default would put them on every site.
    operations = [
        migrations.AddField("toolcall", "site", models.CharField(blank=True, max_length=255, null=True)),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    "toolcall", "site", models.CharField(blank=True, default="", max_length=255, null=True)
                )
            ]
        ),
        migrations.AddIndex(
            "toolcall", models.Index(fields=["site", "-created_at", "-id"], name="kizuna_call_site")
        ),
        migrations.AddField("toolcall", "seen_versions", kizuna_tools.calls.fields.JSONTextField(null=True)),
    ]
