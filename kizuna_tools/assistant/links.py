"""Decide which links in a conversation may be live.

A model that obeys planted text can put what it has read into an address, and a click sends that out. So an
address is live only if the model cannot have made it up. A front end parses the Markdown, and asks about the
addresses that it is about to use, so that no two parsers have to agree.
"""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from django.db.models import Q
from rest_framework.settings import api_settings

from kizuna_tools.assistant.models import Conversation, EventBatch, Message
from kizuna_tools.calls import builtin
from kizuna_tools.dispatch.response import is_trusted_host

# Browsers end a host at a backslash and drop white space, so a host with either is never taken.
_ADDRESS = re.compile(
    r"(?P<scheme>https?://|mailto:)(?P<name>(?<=mailto:)[^\s\\/?#@]+@)?"
    r"(?P<host>[^\s\\/?#@]+)(?P<rest>[/?#].*)?",
    re.IGNORECASE,
)
_START = r"(?<![a-zA-Z0-9@./%=+-])"
_END = r"""(?=[.,;:!?'*_~)\]]*(?:$|[\s<>"`|]|\]\(|[^\x00-\x7f]))"""
_NEVER_ENCODED = ";/?:@&=+$,-_.!~*'()#"
_HOST_OR_EMAIL = re.compile(r"(?:[\w.+-]+@)?[\w-]+(?:\.[\w-]+)+")


class _Source(NamedTuple):
    """The text of a prompt or of a tool's result."""

    seq: int
    text: str
    is_prompt: bool


class _Input(NamedTuple):
    """What the model wrote in the calls of one reply, with its spelling normalized."""

    seq: int
    """The number of the last event before the calls."""
    lookups: list[str]
    """The hosts and email addresses that it looked up."""
    values: list[str]
    """Every other value."""
    text: str
    """Those values in a row, and the keys."""


def live(addresses: Iterable[str], conversation: Conversation, site: Collection[str]) -> list[str]:
    """Return the addresses that lead to `site` or `LINK_HOSTS`, or that a person or a tool gave."""
    parsed = [found for address in addresses if (found := _ADDRESS.fullmatch(address))]
    others = [address for address in parsed if not _has_trusted_host(address, site)]
    # In this order, no result is read without the call that it answers.
    sources = list(_sources(conversation)) if others else []
    inputs = list(_inputs(conversation, sources)) if others else []
    return [address[0] for address in parsed if address not in others or _was_given(address, sources, inputs)]


def _has_trusted_host(address: re.Match[str], site: Collection[str]) -> bool:
    return address["scheme"].lower() != "mailto:" and is_trusted_host(address["host"], site)


def _was_given(address: re.Match[str], sources: list[_Source], inputs: list[_Input]) -> bool:
    """Say whether the address stands whole in a prompt, or in a result that cannot be an echo of a call."""
    echoes_from = min((call.seq for call in inputs if _may_echo(address, call)), default=float("inf"))
    return any(
        _stands_in(source, address) for source in sources if source.is_prompt or source.seq <= echoes_from
    )


def _may_echo(address: re.Match[str], call: _Input) -> bool:
    """Say whether a view may have made the address from this call, at once or after storing it.

    A view may complete, join or encode what it is given, so it is enough that the call names the host. A
    lookup finds stored addresses on its host, so it counts only for one that adds nothing to it, or that
    holds another value of the call.
    """
    spellings = (_normalized(host) for host in (address["host"], _in_own_script(address["host"])))
    hosts = {re.sub(r"^www\.|\.?(:\d*)?$", "", host) for host in spellings}
    if any(_holds(call.text, host) for host in hosts):
        return True
    lookups = [lookup for lookup in call.lookups if any(_holds(lookup, host) for host in hosts)]
    if not lookups:
        return False
    name, rest = _normalized(address["name"] or ""), _normalized(address["rest"] or "")
    if any(_holds(f"{name} {rest}", value) for value in [*call.values, *call.lookups]):
        return True
    if name:
        return any(_holds(lookup, name) for lookup in lookups)
    return not rest and any(" " not in lookup for lookup in lookups)  # It looked up a host, and no email.


def _holds(text: str, part: str) -> bool:
    """Say whether `part` stands in `text`, even in pieces, and not merely inside a longer word."""
    letters = part.replace(" ", "")
    if not letters or letters not in text.replace(" ", ""):
        return False
    return bool(re.search(rf"(?<![a-z0-9]){' ?'.join(map(re.escape, letters))}(?![a-z0-9])", text))


def _stands_in(source: _Source, address: re.Match[str]) -> bool:
    """Say whether the source holds the whole address, in a spelling that a Markdown parser turns into it."""
    host, rest = address["host"], address["rest"] or ""
    rests = {"", "/"} if rest in ("", "/") else {rest}
    # Only a parser's own encoding is undone. A free choice of what to encode could carry data.
    if quote(unquote(rest), safe=_NEVER_ENCODED) == rest:
        rests.add(unquote(rest))
    # People leave out "https://", and everybody leaves out "mailto:".
    schemes = {address["scheme"], ""} if source.is_prompt or address["name"] else {address["scheme"]}
    hosts = {host, _in_own_script(host)}
    spellings = (f"{s}{address['name'] or ''}{h}{r}" for s in schemes for h in hosts for r in rests)
    return any(
        re.search(_START + re.escape(each) + _END, source.text) for each in spellings if each in source.text
    )


def _in_own_script(host: str) -> str:
    with suppress(UnicodeError):
        return host.encode("ascii").decode("idna")
    return host


def _sources(conversation: Conversation) -> Iterator[_Source]:
    """Read the prompts and results from the events, which also hold what a tool gave the person alone."""
    for seq, name, data in _events(conversation, "prompt", "tool_result"):
        if name == "prompt":
            yield _Source(seq, data["text"], is_prompt=True)
        elif name == "tool_result" and data["name"] not in builtin.TOOLS:  # SQL can spell any address.
            markdown = re.sub(r"\\(\W|_)", r"\1", data.get("markdown") or "").replace("&amp;", "&")
            texts = _strings([data.get("output"), data.get("embedUrl"), markdown])
            yield _Source(seq, "\n".join(text for _path, text in texts), is_prompt=False)


def _events(conversation: Conversation, *words: str) -> Iterator[Any]:
    """Yield the events that are stored together with any of these names or keys."""
    wanted = Q(*(Q(events__contains=f'"{word}"') for word in words), _connector=Q.OR)
    stored = EventBatch.objects.filter(wanted, conversation=conversation)
    return chain.from_iterable(stored.values_list("events", flat=True))


def _made_inputs(conversation: Conversation) -> dict[str, dict[str, Any]]:
    """Return the inputs that each `call_many` made, as first asked. Its SQL may have put them together."""
    made: dict[str, dict[str, Any]] = defaultdict(dict)
    for _seq, name, data in _events(conversation, "batchId"):
        if name == "tool_call" and "batchId" in data:
            made[data["id"].rpartition(":")[0]].setdefault(data["recordId"], data["input"])
    return made


def _inputs(conversation: Conversation, sources: list[_Source]) -> Iterator[_Input]:
    """Read what the model wrote in the calls of each reply, and set its lookups apart."""
    typed = "\n".join(source.text for source in sources if source.is_prompt).casefold()
    typed_lookups = set(_HOST_OR_EMAIL.findall(typed))
    made = _made_inputs(conversation)
    replies = Message.objects.filter(conversation=conversation, role="assistant")
    for seq, content in replies.values_list("seq", "content"):
        calls = (block for block in content if block["type"] == "tool_use")
        inputs = [each for call in calls for each in (call["input"], *made[call["id"]].values())]
        lookups, values = [], []
        for path, text in _strings(inputs):
            in_query = path[-2:-1] == ("query",) and "body" not in path
            is_search = in_query and path[-1] == api_settings.SEARCH_PARAM
            # A filter may be any code of the project's, so its value counts only if the person typed it.
            is_lookup = is_search or (in_query and text.casefold() in typed_lookups)
            if is_lookup and _HOST_OR_EMAIL.fullmatch(text.strip()):
                lookups.append(_normalized(text))
            else:
                values.append(_normalized(text))
        yield _Input(seq, lookups, values, _normalized(" ".join([*values, *_keys(inputs)])))


def _strings(value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each string in a JSON value, in order, with the keys that lead to it."""
    pending: list[tuple[tuple[str, ...], Any]] = [((), value)]
    while pending:
        path, item = pending.pop()
        if isinstance(item, str):
            yield path, item
        elif isinstance(item, dict):
            pending += [((*path, key), inner) for key, inner in reversed(item.items())]
        elif isinstance(item, list):
            pending += [(path, inner) for inner in reversed(item)]


def _keys(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys(item)


def _normalized(text: str) -> str:
    """Undo the spellings that a view, a parser or a browser would undo, and part the words with spaces."""
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    text = unicodedata.normalize("NFKC", unquote(html.unescape(unquote(text)))).casefold()
    return re.sub(r"[^\w.:-]+", " ", text.replace("\u3002", ".")).strip()
