"""Put what release 0.1.0 stored for a conversation into today's form."""

from typing import Any

from django.db import migrations
from django.db.models import Max

OPEN = ("needs-approval", "action-required", "approved", "running")


def move_results(apps: Any, schema_editor: Any) -> None:
    """Move to the history the results that were kept beside the pending calls until all were in."""
    conversations, messages = tables(apps, schema_editor)
    for pk in list(conversations.filter(calls__contains='"content"').values_list("pk", flat=True)):
        conversation = conversations.get(pk=pk)
        calls, results = [], []
        for call in conversation.calls:
            has_result = "content" in call and call["state"] not in (None, *OPEN)
            if not has_result:
                calls.append({key: call[key] for key in call if key not in ("name", "content", "cancelled")})
            elif not call["reported"]:
                result = {"type": "tool_result", "tool_use_id": call["id"], "content": call["content"]}
                results.append(result if call["state"] == "done" else {**result, "is_error": True})
                if call["cancelled"] and conversation.state in ("running", "waiting"):
                    conversation.stop_requested = True
        if results:
            messages.create(conversation=conversation, role="user", content=results, seq=conversation.seq)
        conversations.filter(pk=pk).update(calls=calls, stop_requested=conversation.stop_requested)


def leave_server_search(apps: Any, schema_editor: Any) -> None:
    """Have each conversation that used Anthropic's own tool search describe its tools anew."""
    conversations, messages = tables(apps, schema_editor)
    deferred = conversations.filter(tool_list__tools__contains='"defer_loading": true')
    deferred.update(tool_list=None, tools_searched=False)

    # The searches are no longer sent, and thinking is signed together with all that came before it.
    searches = messages.filter(role="assistant", content__contains='"type": "server_tool_use"')
    for pk in set(searches.values_list("conversation", flat=True)):
        last = messages.filter(conversation=pk).aggregate(last=Max("pk"))["last"]
        conversations.filter(pk=pk).update(thinking_dropped_to=last)


def tables(apps: Any, schema_editor: Any) -> list[Any]:
    alias = schema_editor.connection.alias
    return [
        apps.get_model("kizuna_assistant", name).objects.using(alias) for name in ("Conversation", "Message")
    ]


class Migration(migrations.Migration):
    dependencies = [("kizuna_assistant", "0005_move_attachments")]

    operations = [
        migrations.RunPython(move_results, migrations.RunPython.noop),
        migrations.RunPython(leave_server_search, migrations.RunPython.noop),
    ]
