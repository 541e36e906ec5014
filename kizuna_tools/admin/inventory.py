"""The form that calls a tool as the person who is signed in to admin."""

import json
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from django import forms
from django.core.paginator import Paginator
from django.db.models import IntegerField, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from rest_framework import permissions
from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.views import APIView

from kizuna_tools.admin.views import AdminView
from kizuna_tools.calls.lists import reachable
from kizuna_tools.calls.secrets import Secrets
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.schemas.inputs import Input
from kizuna_tools.catalog.schemas.outputs import Output
from kizuna_tools.catalog.tools import MAX_DEFINITION_BYTES, Tool, definition_bytes
from kizuna_tools.conf import conf
from kizuna_tools.models import ANSWER_PERMISSION, STATES, Approval, ToolCall
from kizuna_tools.pages.context import Moment, Outcome, Row, as_json, for_lists, moment
from kizuna_tools.pages.forms import MAX_FIELDS, InputForm, JSONInput, blank_fields, parse_json
from kizuna_tools.targets.app import AppTarget
from kizuna_tools.targets.client import ClientTarget
from kizuna_tools.targets.url import UrlTarget
from kizuna_tools.types import EntryPoint, Result, State

RECENT = timedelta(days=7)
MAX_COUNTED = 1000


@dataclass(frozen=True)
class Usage:
    count: int = 0
    last: Moment | None = None

    @property
    def is_capped(self) -> bool:
        return self.count >= MAX_COUNTED


class _Count(Subquery):
    template = "(SELECT COUNT(*) FROM (%(subquery)s) counted)"
    output_field = IntegerField()


def usage_of(keys: Sequence[str], records: QuerySet) -> list[Usage]:
    since = timezone.now() - RECENT
    columns: dict[str, Any] = {}
    for number, key in enumerate(keys):
        times = records.filter(key=key).order_by("-created_at").values("created_at")
        columns[f"count{number}"] = _Count(times.filter(created_at__gte=since)[:MAX_COUNTED])
        columns[f"last{number}"] = Subquery(times[:1])
    # Any one call serves to hang the subqueries on. Without one, nothing has been used.
    found = next(iter(records.order_by().values(**columns)[:1]), {}) if keys else {}
    return [Usage(found.get(f"count{n}", 0), moment(found.get(f"last{n}"))) for n in range(len(keys))]


BYTES_PER_TOKEN = 4
"""The usual rule of thumb. Each model counts in its own way."""


@dataclass(frozen=True)
class Cost:
    """How much a model reads."""

    size: int
    """In bytes."""

    @property
    def tokens(self) -> int:
        """To two digits, since it is an estimate."""
        return int(float(f"{self.size / BYTES_PER_TOKEN:.2g}"))


def route_of(tool: Tool) -> tuple[str, str]:
    """The method and the address. Of an outside URL only the origin shows, since its path may be a secret."""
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


@dataclass(frozen=True)
class Profile:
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
        """None if the view cannot say without a real request."""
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
        """Its definition, which a model reads on every turn that offers the tool."""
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
        route, plain = self.tool.route, copy(self.request)
        plain.method = route.method
        try:
            view = route.instantiate()
            view.args, view.kwargs, view.action, view.request = (), {}, route.action, Request(plain)
            view.request.user, view.request.auth = self.request.user, None
            return list(question(view))
        except Exception:
            return None


def _names(checks: list[Any] | None) -> list[str] | None:
    return None if checks is None else [_name(check) for check in checks]


def _name(check: Any, nested: bool = False) -> str:
    if issubclass(type(check), permissions.NOT):
        return f"~{_name(check.op1, True)}"
    if sign := {permissions.AND: "&", permissions.OR: "|"}.get(type(check)):
        joined = f"{_name(check.op1, True)} {sign} {_name(check.op2, True)}"
        return f"({joined})" if nested else joined
    return type(check).__name__


def _dotted(named: Any) -> str:
    """Never a `repr`, which for a partial would show its arguments."""
    named = getattr(named, "func", named)
    named = named if hasattr(named, "__name__") else type(named)
    return f"{named.__module__}.{named.__name__}"


class TryForm(InputForm):
    submission = forms.RegexField(r"^\w{1,64}$", widget=forms.HiddenInput, required=False)
    """The call's id. One form that is sent twice makes one call."""

    def __init__(self, request: Any, profile: Profile) -> None:
        data, files = (request.POST, request.FILES) if request.method == "POST" else (None, None)
        super().__init__(data, files, label_suffix="")
        self._request, self._profile, tool = request, profile, profile.tool
        self.next_submission = f"admin_{uuid4().hex}"
        secrets = Secrets(tool.options.redact)
        fields = blank_fields(tool.input(request).schema, secrets, has_parts=tool.target is None)
        self.fields.update((f"input.{'.'.join(field.path)}", field) for field in islice(fields, MAX_FIELDS))
        self.fields["json"] = forms.CharField(
            label=_("The whole input, as JSON"), required=False, widget=JSONInput(secrets, "", rows=6)
        )
        if not profile.takes_session:
            self.fields["authorization"] = forms.CharField(
                label=_("Your Authorization header"),
                help_text=_("This view takes no session. Give your own “Token …” or “Bearer …”."),
                required=False,
                widget=forms.PasswordInput({"autocomplete": "new-password"}),
            )

    def submit(self) -> Result | None:
        """Make the call that was posted, if any."""
        if not self.is_valid():
            return None
        tools = Toolset("*").bind(self._request, entry_point=EntryPoint.ADMIN)
        data = self.cleaned_data
        return tools.call({"id": data["submission"], "name": self._profile.tool.key, "input": data["json"]})

    def clean_authorization(self) -> None:
        """The call is recorded as this person's, so the header has to be theirs."""
        if not (header := self.cleaned_data["authorization"]):
            return
        request = copy(self._request)
        request.META = {**request.META, "HTTP_AUTHORIZATION": header.encode().decode("latin-1")}
        vars(request).pop("headers", None)
        try:
            user = Request(copy(request), authenticators=self._profile.authenticators).user
        except APIException:
            user = None
        if str(getattr(user, "pk", None)) != str(request.user.pk):
            raise forms.ValidationError(_("This header does not sign you in. It has to be your own."))
        self._request = request

    def clean_json(self) -> Any:
        text = self.cleaned_data["json"]
        if text and self.is_edited:
            raise forms.ValidationError(_("Fill in the fields or write the JSON, not both."))
        return parse_json(text) if text else self.input_over({})


RECENT_CALLS = 5
ANY = ("", gettext_lazy("All"))

_Traits = dict[str, tuple[Any, Callable[[Tool], Any]]]
_KINDS: _Traits = {
    "reads": (gettext_lazy("Reads"), lambda tool: not tool.writes),
    "writes": (gettext_lazy("Writes"), lambda tool: tool.writes),
    "background": (gettext_lazy("Runs in the background"), lambda tool: tool.options.background),
    "declared": (gettext_lazy("Has no view"), lambda tool: tool.target),
}
_APPROVALS: _Traits = {
    "never": (gettext_lazy("Never"), lambda tool: not tool.options.needs_approval),
    "always": (gettext_lazy("Always"), lambda tool: tool.options.needs_approval is True),
    "rule": (gettext_lazy("By rule"), lambda tool: callable(tool.options.needs_approval)),
    "approver": (
        gettext_lazy("From an approver"),
        lambda tool: tool.options.needs_approval and tool.options.approvers,
    ),
}


def _choice(label: Any, traits: _Traits) -> forms.ChoiceField:
    choices = [ANY, *((name, text) for name, (text, _test) in traits.items())]
    return forms.ChoiceField(label=label, required=False, choices=choices)


class ToolFilters(forms.Form):
    """Only the order by size builds schemas, so the rest stay quick among a thousand tools."""

    q = forms.CharField(
        label=gettext_lazy("Search"), required=False, max_length=200, widget=forms.SearchInput
    )
    group = _choice(gettext_lazy("Group"), {})
    kind = _choice(gettext_lazy("Kind"), _KINDS)
    approval = _choice(gettext_lazy("Approval"), _APPROVALS)
    order = forms.ChoiceField(
        label=gettext_lazy("Order by"),
        required=False,
        choices=[("", gettext_lazy("Name")), ("size", gettext_lazy("Size"))],
    )

    def __init__(self, data: Any, tools: Sequence[Tool]) -> None:
        super().__init__(data, label_suffix="")
        self.fields["q"].widget.attrs["placeholder"] = _("A name, a title, a path or a view")
        groups: Any = self.fields["group"]
        groups.choices = [ANY, *((group, group) for group in sorted({tool.group for tool in tools}))]

    @cached_property
    def given(self) -> dict[str, Any]:
        """A filter that is not valid shows its error, and filters nothing."""
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value}

    def passes(self, tool: Tool) -> bool:
        given = self.given
        tests = [
            t[given[name]][1] for name, t in (("kind", _KINDS), ("approval", _APPROVALS)) if name in given
        ]
        fits = given.get("group", tool.group) == tool.group and all(test(tool) for test in tests)
        return fits and ("q" not in given or _mentions(tool, given["q"]))


def _mentions(tool: Tool, words: str) -> bool:
    texts = (tool.key, tool.name, tool.title, tool.options.description or "", *route_of(tool), view_of(tool))
    text = " ".join(map(str, texts)).casefold()
    return all(word in text for word in words.casefold().split())


class BaseToolView(AdminView):
    def profiles(self, tools: Sequence[Tool]) -> list[Profile]:
        history = self.admin_of(ToolCall)
        records = (
            history.get_queryset(self.request) if history else reachable(self.request, ToolCall.objects.all())
        )
        usage = usage_of([tool.key for tool in tools], records)
        return [Profile(tool, self.request, used) for tool, used in zip(tools, usage, strict=True)]


class InventoryView(BaseToolView):
    def get(self, request: HttpRequest) -> HttpResponse:
        self.require_permission()
        tools = get_catalog().tools
        filters = ToolFilters(request.GET, tools)
        found = list(filter(filters.passes, tools))
        total = None
        if filters.given.get("order") == "size":
            sizes = {tool.key: definition_bytes(tool) for tool in found}
            found.sort(key=lambda tool: -sizes[tool.key])
            total = Cost(sum(sizes.values()))
        page = Paginator(found, self.model_admin.list_per_page).get_page(request.GET.get("page"))
        context: dict[str, Any] = {"filters": filters, "page": page, "profiles": self.profiles(list(page))}
        return self.render(
            "inventory", _("Inventory"), total=total, history_url=self.link(ToolCall), list_url="", **context
        )


class ToolView(BaseToolView):
    def get(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require_permission()
        if (tool := get_catalog().find(object_id)) is None:
            return self.missing(_("No such tool"))
        (profile,) = self.profiles([tool])
        form = TryForm(request, profile)
        result = form.submit()
        if result and (url := self._page_for(result)):
            return HttpResponseRedirect(url)
        context: dict[str, Any] = {"profile": profile, "tool": tool, "form": form}
        if result:
            standing = {"state": result.state, "label": dict(STATES)[result.state], "status": result.status}
            context["tried"] = {
                **standing,
                "outcome": Outcome.of(result),
                "cost": Cost(len(result.content.encode())),
            }
        if history := self.admin_of(ToolCall):
            calls = for_lists(history.get_queryset(request).filter(key=tool.key), request.user)
            records = calls.order_by("-created_at", "-pk")[:RECENT_CALLS]
            context |= {"rows": [Row.of(r, request.user) for r in records], "history_url": self.url(ToolCall)}
        return self.render("tool", tool.title, 400 if form.errors else 200, **context)

    post = get

    def _page_for(self, result: Result) -> str:
        """A write goes on to its own page, where a reload cannot repeat it. A failure keeps the form."""
        if result.record_id is None or result.state is State.FAILED:
            return ""
        pages = (Approval, ToolCall) if result.state.is_waiting else (ToolCall, Approval)
        model = next(filter(self.model_admin.admin_site.is_registered, pages), None)
        return self.url(model, result.record_id) if model else ""
