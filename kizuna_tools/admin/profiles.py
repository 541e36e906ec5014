"""What the inventory says of a tool: its route, its guards, its cost to a model and its recent use."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from django.db.models import IntegerField, QuerySet, Subquery
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from rest_framework import permissions
from rest_framework.authentication import SessionAuthentication
from rest_framework.views import APIView

from kizuna_tools.calls.lists import FEW_CALLS
from kizuna_tools.catalog.schemas.inputs import Input
from kizuna_tools.catalog.schemas.outputs import Output
from kizuna_tools.catalog.schemas.views import view_for
from kizuna_tools.catalog.tools import MAX_DEFINITION_BYTES, Tool, definition_bytes
from kizuna_tools.conf import conf
from kizuna_tools.models import ANSWER_PERMISSION
from kizuna_tools.pages.context import Moment, as_json, moment
from kizuna_tools.targets.app import AppTarget
from kizuna_tools.targets.client import ClientTarget
from kizuna_tools.targets.url import UrlTarget

RECENT = timedelta(days=7)
MAX_COUNTED = 1000

BYTES_PER_TOKEN = 4
"""The usual rule of thumb. Each model counts in its own way."""


@dataclass(frozen=True)
class Cost:
    """How much a model reads."""

    size: int
    """In bytes."""

    @property
    def tokens(self) -> int:
        """An estimate, rounded to two digits."""
        return int(float(f"{self.size / BYTES_PER_TOKEN:.2g}"))


@dataclass(frozen=True)
class Usage:
    """How often a tool was called lately, and when it was last called."""

    count: int = 0
    last: Moment | None = None

    @property
    def is_capped(self) -> bool:
        return self.count >= MAX_COUNTED


@dataclass(frozen=True)
class Profile:
    """One tool, as the inventory's templates show it to one person."""

    tool: Tool
    request: Any
    usage: Usage

    @property
    def route(self) -> tuple[str, str]:
        return route_of(self.tool)

    @property
    def view(self) -> str:
        return view_of(self.tool)

    @cached_property
    def authenticators(self) -> list[Any] | None:
        return self._ask(lambda view: view.get_authenticators())

    @property
    def authentication(self) -> list[str] | None:
        return _names(self.authenticators)

    @property
    def takes_session(self) -> bool:
        """Whether admin's session will do, as far as can be told."""
        known = self.authenticators
        return not known or any(isinstance(each, SessionAuthentication) for each in known)

    @cached_property
    def permissions(self) -> list[str] | None:
        """The names of its permission classes, or None if the view cannot say without a real request."""
        return _names(self._ask(lambda view: view.get_permissions()))

    @property
    def permissions_vary(self) -> bool:
        return self.tool.route.view.get_permissions is not APIView.get_permissions

    @cached_property
    def throttles(self) -> list[str] | None:
        return _names(self._ask(lambda view: view.get_throttles()))

    # A template would call a rule if it read one from the options.

    @property
    def needs_approval(self) -> bool:
        return bool(self.tool.options.needs_approval)

    @property
    def needs_approver(self) -> bool:
        return bool(self.tool.options.approvers)

    @property
    def approval_rule(self) -> str:
        rule = self.tool.options.needs_approval
        return _dotted(rule) if callable(rule) else ""

    @property
    def approvers(self) -> str:
        """The permission or the rule that lets a person answer someone else's call."""
        approvers = self.tool.options.approvers or ANSWER_PERMISSION
        return _dotted(approvers) if callable(approvers) else approvers

    @property
    def expires_in(self) -> str:
        lasts, now = self.tool.options.expires_in or conf.EXPIRES_IN, timezone.now()
        seconds = lasts.total_seconds()
        return _("%(count)d s") % {"count": seconds} if seconds < 60 else timesince(now - lasts, now)

    @property
    def is_recorded(self) -> bool:
        options = self.tool.options
        return bool(self.tool.writes or options.needs_approval or options.background or conf.RECORD_READS)

    @cached_property
    def cost(self) -> Cost:
        """The size of its definition, which a model reads on every turn that offers the tool."""
        return Cost(definition_bytes(self.tool))

    @property
    def cost_by_part(self) -> list[tuple[str, int]]:
        """Where the bytes of its definition are, the most first."""
        schema = self.tool.input_schema
        titles = {"params": _("Path"), "query": _("Filters"), "headers": _("Headers"), "body": _("Body")}
        given = {"body": schema} if self.tool.declared else schema.get("properties", {})
        parts = {titles[name]: part for name, part in given.items() if name in titles}
        parts[_("Description")] = self.tool.description
        sizes = ((title, len(json.dumps(part, separators=(",", ":")))) for title, part in parts.items())
        return sorted(sizes, key=lambda pair: -pair[1])

    @property
    def max_result_chars(self) -> int:
        return conf.MAX_CONTENT_CHARS

    @property
    def is_large(self) -> bool:
        return self.cost.size > MAX_DEFINITION_BYTES

    @property
    def has_schema_error(self) -> bool:
        """A schema that fails without a request may be whole with this person's."""
        return bool(self.tool.input().error and self.tool.input(self.request).error)

    @cached_property
    def schemas(self) -> list[dict[str, Any]]:
        sides: dict[str, Input | Output] = {
            _("Input schema"): self.tool.input(self.request),
            _("Output schema"): self.tool.output(self.request),
        }
        return [
            {
                "title": title,
                "text": side.schema and as_json(side.schema),
                "error": side.error and repr(side.error),
            }
            for title, side in sides.items()
        ]

    def _ask(self, question: Callable[[Any], Any]) -> list[Any] | None:
        """Ask the view, as it is set up for this action and this person, without running anything."""
        try:
            view = view_for(self.tool.route, self.request, {})
            view.request.user, view.request.auth = self.request.user, None
            return list(question(view))
        except Exception:
            return None


def route_of(tool: Tool) -> tuple[str, str]:
    """Give a tool's method and address. An outside URL shows only its origin, as its path may be a secret."""
    match target := tool.target:
        case None:
            return tool.route.method, tool.path or ""
        case UrlTarget():
            return target.method, "{0.scheme}://{0.netloc}/…".format(urlsplit(target.url))
        case AppTarget():
            return target.method, f"{target.component or ''} {target.path}".strip()
        case ClientTarget():
            return _("Browser"), target.name
    return "", type(target).__name__


def view_of(tool: Tool) -> str:
    return type(tool.target).__name__ if tool.target else f"{_dotted(tool.route.view)}.{tool.route.action}"


def usage_of(keys: Sequence[str], records: QuerySet) -> list[Usage]:
    """Count the recent calls of each tool among `records`, and find its last one."""
    since = timezone.now() - RECENT
    if not records.order_by()[FEW_CALLS:].exists():
        # A small site's calls are quicker to read than to look for among each tool's calls on all sites.
        times: dict[str, list[datetime]] = {key: [] for key in keys}
        for key, at in records.order_by().values_list("key", "created_at"):
            times.setdefault(key, []).append(at)
        return [
            Usage(sum(at >= since for at in times[key]), moment(max(times[key], default=None)))
            for key in keys
        ]
    columns: dict[str, Any] = {}
    for number, key in enumerate(keys):
        newest = records.filter(key=key).order_by("-created_at").values("created_at")
        columns[f"count{number}"] = _Count(newest.filter(created_at__gte=since)[:MAX_COUNTED])
        columns[f"last{number}"] = Subquery(newest[:1])
    # One query holds all the subqueries, and any one call serves as its row.
    found = records.order_by().values(**columns)[0] if keys else {}
    return [Usage(found[f"count{n}"], moment(found[f"last{n}"])) for n in range(len(keys))]


class _Count(Subquery):
    template = "(SELECT COUNT(*) FROM (%(subquery)s) counted)"
    output_field = IntegerField()


def _names(checks: list[Any] | None) -> list[str] | None:
    return None if checks is None else [_name(check) for check in checks]


def _name(check: Any, nested: bool = False) -> str:
    """Name a permission class, or several that are joined with `&`, `|` and `~`."""
    if issubclass(type(check), permissions.NOT):
        return f"~{_name(check.op1, True)}"
    if sign := {permissions.AND: "&", permissions.OR: "|"}.get(type(check)):
        joined = f"{_name(check.op1, True)} {sign} {_name(check.op2, True)}"
        return f"({joined})" if nested else joined
    return type(check).__name__


def _dotted(named: Any) -> str:
    """Name a function or class. Its `repr` would show the arguments of a partial."""
    named = getattr(named, "func", named)
    named = named if hasattr(named, "__name__") else type(named)
    return f"{named.__module__}.{named.__name__}"
