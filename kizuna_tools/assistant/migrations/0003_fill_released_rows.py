import unicodedata
from collections.abc import Iterator
from typing import Any

from django.db import migrations

BATCH = 500


def in_batches(rows: Any) -> Iterator[list[Any]]:
    batch = list(rows.order_by("pk")[:BATCH])
    while batch:
        yield batch
        batch = list(rows.filter(pk__gt=batch[-1].pk).order_by("pk")[:BATCH])


def fill(apps: Any, schema_editor: Any) -> None:
    conversations, messages, tool_lists = (
        apps.get_model("kizuna_assistant", name).objects.using(schema_editor.connection.alias)
        for name in ("Conversation", "Message", "ToolList")
    )
    for batch in in_batches(messages.all()):
        for message in batch:
            text = "\n\n".join(block["text"] for block in message.content if block["type"] == "text")
            message.search_text = unicodedata.normalize("NFKC", text).casefold()
        messages.bulk_update(batch, ["search_text"])

    # A call's input is in the history too, which is the one place that must have it.
    for batch in in_batches(conversations.exclude(calls=[]).only("calls")):
        for conversation in batch:
            calls = [{key: slot[key] for key in slot if key != "input"} for slot in conversation.calls]
            conversations.filter(pk=conversation.pk).update(calls=calls)

    deferred = tool_lists.filter(tools__contains='"defer_loading": true')
    conversations.filter(tool_list__in=deferred).update(tools_searched=True)


class Migration(migrations.Migration):
    dependencies = [("kizuna_assistant", "0002_providers_and_attachments")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
