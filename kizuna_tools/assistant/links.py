"""Decide which links in a conversation may be live.

A model that obeys planted text can put what it has read into an address, and a click sends that out. So an
address is live only if the model cannot have made it up. A front end parses the Markdown, and asks about the
addresses that it is about to use, so that no two parsers have to agree.
"""

import html
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from django.db.models import Q
from django.http.request import split_domain_port, validate_host

from kizuna_tools.assistant.models import Conversation, EventBatch, Message
from kizuna_tools.conf import conf

# Browsers end a host at a backslash and drop white space, so a host with either is never taken.
_ADDRESS = re.compile(
    r"(?P<scheme>https?://|mailto:)(?P<name>(?<=mailto:)[^\s\\/?#@]+@)?"
    r"(?P<host>[^\s\\/?#@]+)(?P<rest>[/?#].*)?",
    re.IGNORECASE,
)
_START = r"(?<![a-zA-Z0-9@./%=+-])"
_END = r"""(?=[.,;:!?'*_~)\]]*(?:$|[\s<>"`|]|\]\(|[^\x00-\x7f]))"""
_NEVER_ENCODED = ";/?:@&=+$,-_.!~*'()#"


class _Source(NamedTuple):
    """The text of a prompt or of a tool's result."""

    seq: int
    text: str
    is_prompt: bool


def live(addresses: Iterable[str], conversation: Conversation, site: Collection[str]) -> list[str]:
    """Return the addresses that lead to `site` or `LINK_HOSTS`, or that a person or a tool gave."""
    parsed = [found for address in addresses if (found := _ADDRESS.fullmatch(address))]
    others = [address for address in parsed if not _has_trusted_host(address, site)]
    # In this order, no result is read without the call that it answers.
    sources, inputs = (list(_sources(conversation)), list(_inputs(conversation))) if others else ([], [])
    return [address[0] for address in parsed if address not in others or _was_given(address, sources, inputs)]


def _has_trusted_host(address: re.Match[str], site: Collection[str]) -> bool:
    if address["scheme"].lower() == "mailto:":
        return False
    domain, _port = split_domain_port(address["host"])
    return address["host"].lower() in site or bool(domain and validate_host(domain, conf.LINK_HOSTS))


def _was_given(address: re.Match[str], sources: list[_Source], inputs: list[tuple[int, str]]) -> bool:
    """Whether it stands whole in a prompt, or in a result from before the model named its host in a call.

    A view may complete, join or encode what it echoes, so an echo is known by its host alone.
    """
    hosts = {_plain(host) for host in (address["host"], _in_own_script(address["host"]))}
    hosts = {re.sub(r"^www\.|\.?(:\d*)?$", "", host) for host in hosts}
    named_at = min((seq for seq, text in inputs if any(host in text for host in hosts)), default=float("inf"))
    return any(
        _stands_in(source, address) for source in sources if source.is_prompt or source.seq <= named_at
    )


def _stands_in(source: _Source, address: re.Match[str]) -> bool:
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
    """They come from the events, which also hold what a tool gave the person alone."""
    wanted = Q(events__contains='"prompt"') | Q(events__contains='"tool_result"')
    for batch in EventBatch.objects.filter(wanted, conversation=conversation).values_list(
        "events", flat=True
    ):
        for seq, name, data in batch:
            if name == "prompt":
                yield _Source(seq, data["text"], is_prompt=True)
            elif name == "tool_result":
                markdown = re.sub(r"\\(\W|_)", r"\1", data.get("markdown") or "").replace("&amp;", "&")
                texts = _strings([data.get("output"), data.get("embedUrl"), markdown])
                yield _Source(seq, "\n".join(texts), is_prompt=False)


def _inputs(conversation: Conversation) -> Iterator[tuple[int, str]]:
    """What the model wrote in each reply's calls, with the number of the last event before them."""
    replies = Message.objects.filter(conversation=conversation, role="assistant")
    for seq, content in replies.values_list("seq", "content"):
        inputs = [block["input"] for block in content if block["type"] == "tool_use"]
        yield seq, _plain("\n".join(_strings(inputs, with_keys=True)) + "".join(_strings(inputs)))


def _strings(value: Any, *, with_keys: bool = False) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(item := pending.pop(), str):
            yield item
        elif isinstance(item, dict):
            pending += reversed([*(item if with_keys else ()), *item.values()])
        elif isinstance(item, list):
            pending += reversed(item)


def _plain(text: str) -> str:
    """Undo the ways to spell a host that a view, a Markdown parser or a browser would undo."""
    text = unicodedata.normalize("NFKC", unquote(html.unescape(unquote(text)))).casefold()
    return re.sub(r"[^\w.:-]", "", text.replace("\u3002", "."))
