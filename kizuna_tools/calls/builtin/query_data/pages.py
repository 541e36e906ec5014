"""Read every page of a tool's result, by real requests as the person, and make sure that none is missing.

Only the query of a link is used, and it goes to the same tool. So no link leads anywhere else.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import getitem
from typing import Any
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

from django.utils.functional import cached_property
from rest_framework import pagination

from kizuna_tools import runtime
from kizuna_tools.calls import approvals, recording, running, switches
from kizuna_tools.calls.output.narrowing import FieldSelection
from kizuna_tools.calls.running import Plan
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.hidden import plain
from kizuna_tools.catalog.routes import view_setting
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.types import Refusal, problem

MAX_ROWS = 100_000
MAX_PAGES = 5000
PAGE_SIZE = 250
"""How many rows are asked for at a time, where the view lets a client choose."""
CHECKED_ROWS = 1000
"""Pages that cannot overlap are read twice, up to so many rows. Of a longer table, only both ends are."""
ATTEMPTS = 3

_LINK = re.compile(r"""<([^>]*)>[^<]*?\brel=(?:"[^"]*?|'[^']*?)?\b(next|prev)""", re.IGNORECASE)
_OFFSET = re.compile(r"offset|^(start|skip)$", re.IGNORECASE)
# The names that envelopes give to these, in the form that `plain` makes.
_NEXT = (
    "next",
    "nexturl",
    "nextlink",
    "nextpageurl",
    "nextpage",
    "nextcursor",
    "nextpagetoken",
    "nextoffset",
)
_MORE = ("hasmore", "hasnext", "hasnextpage", "more")
_PREVIOUS = ("previous", "prev")
_COUNT = ("totalcount", "totalitems", "totalresults", "totalrecords", "count", "total")
_IDS = ("id", "pk", "uuid")

Query = Mapping[str, list[str]]


class Shifted(Exception):
    """Rows were added, removed or moved while the pages were read."""


@dataclass(frozen=True)
class Page:
    query: Query
    reply: RawResponse
    keys: tuple[str, ...]
    """The keys that lead from the body to the rows."""
    rows: list[Any]
    envelope: Mapping[str, Any]
    """What the body and the `Link` header say beside the rows."""

    @cached_property
    def ids(self) -> list[Any] | None:
        """What tells the rows apart, if they have such a field."""
        for name in _IDS:
            ids = [row.get(name) if isinstance(row, dict) else None for row in self.rows]
            if set(map(type, ids)) <= {int, str} and len(set(ids)) == len(ids):
                return ids
        return None

    @property
    def identity(self) -> list[Any]:
        return self.ids or self.rows

    @property
    def count(self) -> int | None:
        """How many rows the view says that there are in all."""
        names = _COUNT if any("page" in name or name == "offset" for name in self.envelope) else _COUNT[:-1]
        return next((self.envelope[name] for name in names if type(self.envelope.get(name)) is int), None)

    def says(self, names: tuple[str, ...]) -> Any:
        return next(filter(None, map(self.envelope.get, names)), None)


class Pages:
    """The pages of one read. `pause` waits some seconds, or raises `Refusal` if the query has to end."""

    def __init__(self, tools: BoundToolset, plan: Plan, pause: Callable[[float], None]) -> None:
        self._tools, self._plan, self._pause = tools, plan, pause
        self._start: Query = parse_qs(plan.arguments.parts.query, keep_blank_values=True)
        paginator = None if plan.tool.declared else view_setting(plan.tool.route, "pagination_class")
        self._paginator = paginator() if isinstance(paginator, type) else None

    def read(self, take: Callable[[Iterator[Page]], Any]) -> Any:
        """Return what `take` makes of the pages. If the rows shift meanwhile, it begins again."""
        for _attempt in range(ATTEMPTS):
            try:
                return take(self._pages())
            except Shifted:
                continue
        raise _incomplete(
            f"Its rows changed between pages in each of {ATTEMPTS} tries. Either they are being changed now, "
            "or the view has no fixed order. Order them by id, or filter them."
        )

    def _pages(self) -> Iterator[Page]:
        """Yield every page, and raise `Shifted` if together they may not be the whole table."""
        first = self._get({**self._start, **self._larger_size()})
        if first.says(_PREVIOUS):
            raise _incomplete("Its input starts after the first page. Leave the page, offset or cursor out.")
        second = self._next(first, len(first.rows))
        # Some views count only the rows of the page.
        count = None if second and first.count == len(first.rows) else first.count
        _check_size(count or 0, (count or 0) // max(len(first.rows), 1))
        # A row that comes as another goes leaves the count as it was, but it shows at an end of the table.
        overlaps = bool(second and self._overlapping(first, second))
        position = second and not overlaps and _position(first, second)
        last_query = second and position and _last_query(first, second, position)
        last = self._get(last_query) if last_query else None
        seen: set[Any] = set()
        read: list[tuple[Query, list[Any]]] = []
        for page in self._from(first, overlaps=overlaps):
            has_moved = last and last.query == page.query and last.identity != page.identity
            if has_moved or not seen.isdisjoint(page.ids or ()) or count not in (None, page.count):
                raise Shifted
            seen.update(page.ids or ())
            read.append((page.query, page.identity))
            yield page
        rows = sum(len(identity) for _query, identity in read)
        if position:
            checked = read[:-1] if rows <= CHECKED_ROWS or not seen else read[:1]
            if any(self._get(query).identity != identity for query, identity in checked):
                raise Shifted
        elif second and seen and not overlaps:
            yield self._moved_to_front(first, seen)
        if count not in (None, rows):
            raise _incomplete(f"It says that it has {count} rows, and its pages gave {rows}.")

    def _from(self, page: Page, *, overlaps: bool) -> Iterator[Page]:
        """Yield a page and those after it, without the row by which each overlaps the one before."""
        asked, rows, new = {repr(page.query)}, 0, page
        while True:
            _check_size(rows := rows + len(new.rows), len(asked))
            yield new
            if not (query := self._next(page, rows)):
                return
            if repr(query) in asked:
                raise _incomplete("Its link to the next page leads back to an earlier one.")
            asked.add(repr(query))
            is_promised = bool(page.says(_NEXT) or page.says(_MORE))
            earlier = overlaps and self._overlapping(page, query)
            following = self._get(earlier or query, may_end=not is_promised)
            # A view may have a paginator, and not use it.
            if not is_promised and (following is None or following.identity == page.identity):
                return
            if earlier and following.identity[:1] != page.identity[-1:]:
                raise Shifted
            page, new = following, replace(following, rows=following.rows[1:]) if earlier else following

    def _overlapping(self, page: Page, query: Query) -> Query | None:
        """Move the next page's offset back to this page's last row. Any shift then changes that row."""
        name = self._setting("offset_query_param")
        end = _number(page.query, name, 0) + len(page.rows)
        if page.ids and len(page.ids) > 1 and query.get(name) == [str(end)]:
            return {**query, name: [str(end - 1)]}
        return None

    def _moved_to_front(self, first: Page, seen: set[Any]) -> Page:
        """Return the rows that a cursor has passed over, because a change put them before it."""
        page: Page = self._get(first.query)
        rows = [row for row, id in zip(page.rows, page.ids or (), strict=False) if id not in seen]
        if rows and len(rows) == len(page.rows):
            raise Shifted
        return replace(page, rows=rows)

    def _larger_size(self) -> Query:
        """Ask for larger pages if the paginator lets a client choose. Fewer requests meet fewer throttles."""
        name = self._setting("page_size_query_param", "limit_query_param")
        usual = self._setting("page_size", "default_limit")
        if not (usual and name in self._plan.tool.input(self._tools.request).query.paging):
            return {}
        return {name: [str(max(usual, PAGE_SIZE))]}

    def _setting(self, *names: str) -> Any:
        return next(filter(None, (getattr(self._paginator, name, None) for name in names)), None)

    def _next(self, page: Page, rows: int) -> Query | None:
        """Return the query for the page after this one, where `rows` have been read. None at the end."""
        link = page.says(_NEXT)
        if isinstance(link, str) and re.search(r"[?]|^/|://", link):
            address = urlsplit(link)
            route, params = self._plan.tool.route, self._plan.arguments.parts.params
            if self._plan.tool.declared or (
                address.path and not unquote(address.path).endswith(route.path(params))
            ):
                raise _incomplete("Its link to the next page leads away from this tool.")
            return {**page.query, **parse_qs(address.query, keep_blank_values=True)}
        # Without a link, the paginator's own parameter leads on.
        has_more = bool(link or page.says(_MORE) or (page.count or 0) > rows)
        is_silent = page.envelope.keys().isdisjoint({*_NEXT, *_MORE, *_PREVIOUS, *_COUNT})
        is_full = len(page.rows) >= (self._setting("page_size", "default_limit") or MAX_ROWS)
        if page.rows and self._paginator and (has_more or (is_silent and is_full)):
            if link and (name := self._setting("cursor_query_param")):
                return {**page.query, name: [str(link)]}
            if name := self._setting("offset_query_param"):
                return {**page.query, name: [str(_number(page.query, name, 0) + len(page.rows))]}
            if isinstance(self._paginator, pagination.PageNumberPagination):
                name = self._paginator.page_query_param
                return {**page.query, name: [str(_number(page.query, name, 1) + 1)]}
        if link or page.says(_MORE):
            raise _incomplete("It says that there are more rows, and gives no link to them.")
        return None

    def _get(self, query: Query, *, may_end: bool = False) -> Any:
        """Request a page, and wait out a throttle. With `may_end`, a page that is not there is None."""
        plan, arguments = self._plan, self._plan.arguments
        if changed := {name: values[-1] for name, values in query.items() if values != self._start.get(name)}:
            input = {**arguments.input, "query": {**arguments.input.get("query", {}), **changed}}
            parts = replace(arguments.parts, query=urlencode(query, doseq=True))
            plan = replace(plan, arguments=replace(arguments, input=input, parts=parts))
        self._pause(0)
        while (reply := self._send(plan)).status == 429 and reply.headers.get("Retry-After", "").isdigit():
            runtime.release_connections()
            self._pause(max(int(reply.headers["Retry-After"]), 1))
        if reply.status == 404 and query.keys() - self._start.keys() - self._larger_size().keys():
            if may_end:
                return None
            raise Shifted
        if reply.status >= 300:
            said = running.result_of(plan, reply).content[:2000]
            raise Refusal(
                reply.status if reply.status in (400, 401, 403, 404, 429) else 502, f"It answered {said}"
            )
        body = reply.body
        if isinstance(body, dict) and body.keys() == {"incomplete", "start"}:
            raise _incomplete("The response was too large or never ended.")
        keys, rows = rows_in(body, plan)
        envelope = {rel.lower(): link for link, rel in _LINK.findall(reply.headers.get("Link", ""))}
        envelope = {**_envelope(body), **envelope} if keys else envelope
        return Page(query, reply, keys, rows, envelope)

    def _send(self, plan: Plan) -> RawResponse:
        """Make one request, unless it would wait for the person. With `RECORD_READS` it gets a row."""
        switches.require_tool(plan.tool.key, plan.tool.group)
        switches.require_tool("query_data")
        if approvals.is_needed(plan, self._tools.request):
            raise Refusal(403, f"This call of {plan.tool.name} needs approval.")
        record = recording.begin(plan, self._tools.requester)
        reply = running.reply_to(plan, plan.context())
        if reply.card:
            reply = RawResponse(409, problem(409, "It asks the person a question."), user=reply.user)
        if record:
            recording.store_outcome(plan, record, reply)
        return reply


def rows_in(body: Any, plan: Plan) -> tuple[tuple[str, ...], list[Any]]:
    """Return the keys that lead to a body's rows, and the rows. One object is one row."""
    values = body.values() if isinstance(body, dict) and not plan.tool.route.lookup else ()
    has_rows = any(isinstance(value, list) and set(map(type, value)) <= {dict} for value in values)
    keys = FieldSelection((), body, is_list=has_rows or plan.tool.standard_action == "list").rows
    rows = reduce(getitem, keys, body)
    return keys, rows if isinstance(rows, list) else [rows]


def _envelope(body: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """Return the single values of a body under their plain names, also from objects such as `meta`."""
    found: dict[str, Any] = {}
    for key, value in body.items():
        value = value.get("href", value) if isinstance(value, dict) else value
        if isinstance(value, dict):
            found = {**_envelope(value, depth + 1), **found} if depth < 2 else found
        elif not isinstance(value, list):
            found[plain(key)] = value
    return found


def _position(first: Page, second: Query) -> str | None:
    """Return the name of the parameter that holds a page's number or offset. A cursor is neither."""
    for name, values in second.items():
        is_size = re.search("size|limit|per_?page", name, re.IGNORECASE)
        if values != first.query.get(name) and (_OFFSET.search(name) or (values == ["2"] and not is_size)):
            return name
    return None


def _last_query(first: Page, second: Query, name: str) -> Query | None:
    """Return the query for the last page of a table that is too long to be read twice."""
    if not (first.rows and first.count and first.count > max(CHECKED_ROWS, len(first.rows))):
        return None
    before = (first.count - 1) // len(first.rows)
    return {**second, name: [str(before * len(first.rows) if _OFFSET.search(name) else before + 1)]}


def _number(query: Query, name: str, default: int) -> int:
    return int(query[name][-1]) if name in query and query[name][-1].isdecimal() else default


def _check_size(rows: int, pages: int) -> None:
    if rows > MAX_ROWS or pages > MAX_PAGES:
        raise _incomplete(
            f"A table may have {MAX_ROWS:,} rows on {MAX_PAGES:,} pages. Filter it in its input."
        )


def _incomplete(reason: str) -> Refusal:
    return Refusal(422, f"It cannot be read whole. {reason}")
