import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import demo_project.workspace.models


class Migration(migrations.Migration):
    dependencies = [
        ("workspace", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="bookmark",
            options={"ordering": ["-pk"], "verbose_name": "bookmark", "verbose_name_plural": "bookmarks"},
        ),
        migrations.AlterModelOptions(
            name="export",
            options={"ordering": ["-pk"], "verbose_name": "export", "verbose_name_plural": "exports"},
        ),
        migrations.AlterModelOptions(
            name="membership",
            options={"verbose_name": "membership", "verbose_name_plural": "memberships"},
        ),
        migrations.AlterModelOptions(
            name="note",
            options={"ordering": ["-pinned", "-pk"], "verbose_name": "note", "verbose_name_plural": "notes"},
        ),
        migrations.AlterModelOptions(
            name="refund",
            options={"ordering": ["-pk"], "verbose_name": "refund", "verbose_name_plural": "refunds"},
        ),
        migrations.AlterModelOptions(
            name="signupcount",
            options={"verbose_name": "month of sign-ups", "verbose_name_plural": "months of sign-ups"},
        ),
        migrations.AlterModelOptions(
            name="workspace",
            options={"verbose_name": "workspace", "verbose_name_plural": "workspaces"},
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True, verbose_name="created at")),
                (
                    "file",
                    models.FileField(
                        max_length=300,
                        upload_to=demo_project.workspace.models.receipt_path,
                        verbose_name="file",
                    ),
                ),
                ("note", models.CharField(blank=True, max_length=200, verbose_name="note")),
                (
                    "author",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="%(class)ss",
                        to="workspace.workspace",
                    ),
                ),
            ],
            options={
                "verbose_name": "receipt",
                "verbose_name_plural": "receipts",
                "ordering": ["-pk"],
                "abstract": False,
            },
        ),
    ]
