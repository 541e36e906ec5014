"""The inventory: every tool, what guards it, and a way to try it."""

from collections.abc import Callable, Sequence
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools.admin.forms import TryForm
from kizuna_tools.admin.profiles import Cost, Profile, route_of, view_of
from kizuna_tools.admin.usage import usage_of
from kizuna_tools.admin.views import AdminView
from kizuna_tools.calls import access
from kizuna_tools.catalog.checks.schemas import definition_bytes
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.models import STATES, Approval, ToolCall
from kizuna_tools.pages.context import Outcome, Row, for_lists
from kizuna_tools.values.calls import Result, State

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
            history.get_queryset(self.request)
            if history
            else ToolCall.objects.filter(access.within_reach(self.request))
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
