"""Move attachments out of the default storage, which a web server may publish, and into the database."""

from functools import partial
from typing import Any

from django.core.files.base import ContentFile
from django.core.files.storage import storages
from django.db import migrations, transaction


def tables(apps: Any, alias: str) -> list[Any]:
    names = ("Attachment", "AttachmentContent")
    return [apps.get_model("kizuna_assistant", name).objects.using(alias) for name in names]


def move_in(apps: Any, schema_editor: Any) -> None:
    if "kizuna_tools" in storages.backends:
        return
    attachments, contents = tables(apps, alias := schema_editor.connection.alias)
    for attachment in list(attachments.exclude(file="")):
        try:
            with attachment.file.open("rb") as file:
                data = file.read()
        except FileNotFoundError:  # It opens on a machine that has it, and `sweep` moves it there.
            continue
        with transaction.atomic(using=alias):
            if attachments.filter(pk=attachment.pk).exclude(file="").update(file=""):
                contents.create(pk=attachment.pk, data=data)
                transaction.on_commit(partial(attachment.file.delete, save=False), alias)


def move_out(apps: Any, schema_editor: Any) -> None:
    attachments, contents = tables(apps, alias := schema_editor.connection.alias)
    for attachment in list(attachments.filter(file="")):
        with transaction.atomic(using=alias):
            attachment.file.save("file", ContentFile(bytes(contents.get(pk=attachment.pk).data)))
            contents.filter(pk=attachment.pk).delete()


class Migration(migrations.Migration):
    # Each file is committed before its old copy is deleted, so an interrupted run loses none.
    atomic = False

    dependencies = [("kizuna_assistant", "0004_attachment_content")]

    operations = [migrations.RunPython(move_in, move_out)]
