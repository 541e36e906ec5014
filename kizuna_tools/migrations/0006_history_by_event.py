from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("kizuna_tools", "0005_upgrade_stored_calls"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="historyentry",
            index=models.Index(fields=["event", "user"], name="kizuna_history_event"),
        ),
    ]
