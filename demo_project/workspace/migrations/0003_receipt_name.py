from pathlib import PurePath
from typing import Any

from django.db import migrations, models


def fill_names(apps: Any, schema_editor: Any) -> None:
    for receipt in apps.get_model("workspace", "Receipt").objects.using(schema_editor.connection.alias):
        receipt.name = PurePath(receipt.file.name).name
        receipt.save(update_fields=["name"])


class Migration(migrations.Migration):
    dependencies = [("workspace", "0002_receipt")]

    operations = [
        migrations.AddField(
            "receipt", "name", models.CharField(default="", editable=False, max_length=255), False
        ),
        migrations.RunPython(fill_names, migrations.RunPython.noop),
    ]
