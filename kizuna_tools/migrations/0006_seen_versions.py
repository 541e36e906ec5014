from django.db import migrations

import kizuna_tools.calls.fields


class Migration(migrations.Migration):
    dependencies = [("kizuna_tools", "0005_site_of_earlier_calls")]

    operations = [
        migrations.AddField("toolcall", "seen_versions", kizuna_tools.calls.fields.JSONTextField(null=True)),
    ]
