"""The demo's `manage.py`, in a release in which a note's `text` is called `words`."""

import sys

import django
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    django.setup()
    from rest_framework import serializers

    from demo_project.workspace.api.notes import NoteSerializer

    NoteSerializer._declared_fields["words"] = serializers.CharField(source="text")
    NoteSerializer.Meta.fields = ["id", "words", "pinned", "created_at"]
    execute_from_command_line(sys.argv)
