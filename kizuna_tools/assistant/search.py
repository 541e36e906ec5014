"""Search a person's conversations by their titles, by what was said, and by the names of their files."""

import re

from django.db.models import Exists, OuterRef, Q, QuerySet

from kizuna_tools.assistant.models import Attachment, Conversation, Message

# What a reader does not see in a word: Markdown's marks, a soft hyphen, a zero-width space, the dot that
# folding leaves on a Turkish capital I, and the line breaks that releases up to 0.2.0 stored between blocks.
_UNSEEN = "\n\\*`\u00ad\u200b\u0307"
# Models and phones write typographic dashes and quotes, where a keyboard has only the first of each group.
_ALIKE = ("-\u2010\u2012\u2013\u2014\u2212", "'\u2018\u2019\u02bc", '"\u201c\u201d\u201e')


def matching(conversations: QuerySet[Conversation], query: str) -> QuerySet[Conversation]:
    """Keep the conversations that have each word of the query, in any case and Unicode normal form."""
    patterns = [_pattern(word) for word in Message.searchable(query).split()]
    if not patterns:
        return conversations
    # Titles and names are stored as they were written. They are compared here, as databases fold differently.
    files = Attachment.objects.filter(conversation__in=conversations, sent=True)
    stored = [*conversations.values_list("pk", "title"), *files.values_list("conversation", "name")]
    names = [(pk, Message.searchable(name)) for pk, name in stored]
    for pattern in patterns:
        named = {pk for pk, name in names if re.search(pattern, name)}
        said = Message.objects.filter(conversation=OuterRef("pk"), search_text__regex=pattern)
        conversations = conversations.filter(Q(pk__in=named) | Exists(said))
    return conversations


def _pattern(word: str) -> str:
    """Return a regular expression for the ways to write a word, which Python and databases read alike."""
    seen = [character for character in word if character not in _UNSEEN]
    if not seen:
        return re.escape(word)
    return f"[{re.escape(_UNSEEN)}]*".join(map(_any_alike, seen))


def _any_alike(character: str) -> str:
    return next((f"[{group}]" for group in _ALIKE if character in group), re.escape(character))
