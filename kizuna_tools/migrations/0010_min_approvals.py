from django.db import migrations, models

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_tools", "0009_switches"),
    ]

    operations = [
        migrations.AddField(
            model_name="historyentry",
            name="approvals",
            field=models.PositiveSmallIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="historyentry",
            name="min_approvals",
            field=models.PositiveSmallIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="approvals",
            field=kizuna_tools.calls.fields.JSONTextField(null=True),
        ),
        migrations.AddField(
            model_name="toolcall",
            name="min_approvals",
            field=models.PositiveSmallIntegerField(default=1),
        ),
        migrations.AddIndex(
            model_name="historyentry",
            index=models.Index(fields=["user", "approvals"], name="kizuna_history_counted"),
        ),
    ]
