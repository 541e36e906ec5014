"""The inventory in admin: the list of tools with its filters, and each tool's page with a form to try it."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import islice
from typing import Any
from uuid import uuid4

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.admin.profiles import Cost, Profile, route_of, usage_of, view_of
from kizuna_tools.admin.views import AdminView
from kizuna_tools.calls import switches
from kizuna_tools.calls.lists import reachable
from kizuna_tools.calls.secrets import Secrets
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool, definition_bytes
from kizuna_tools.models import STATES, Approval, ToolCall
from kizuna_tools.pages.context import Outcome, Row, for_lists
from kizuna_tools.pages.forms import MAX_FIELDS, InputForm, JSONInput, blank_fields, parse_json
from kizuna_tools.types import EntryPoint, Result, State

RECENT_CALLS = 5
ANY = ("", gettext_lazy("All"))

_Traits = dict[str, tuple[Any, Callable[[Tool], Any]]]
"""The choices of a filter: for each, its label and the test that a tool has to pass."""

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
        context["usable"] = switches.usable(list(page))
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
        """Give the page that a recorded call goes on to, where a reload cannot repeat it.

        A read or a failure has none, and keeps the form.
        """
        if result.record_id is None or result.state is State.FAILED:
            return ""
        pages = (Approval, ToolCall) if result.state.is_waiting else (ToolCall, Approval)
        model = next(filter(self.model_admin.admin_site.is_registered, pages), None)
        return self.url(model, result.record_id) if model else ""


def _choice(label: Any, traits: _Traits) -> forms.ChoiceField:
    choices = [ANY, *((name, text) for name, (text, _test) in traits.items())]
    return forms.ChoiceField(label=label, required=False, choices=choices)


class ToolFilters(forms.Form):
    """The inventory's search, filters and order. Only the order by size has to build schemas."""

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
        """The filters that are set. One that is not valid shows its error, and filters nothing."""
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value}

    def passes(self, tool: Tool) -> bool:
        given = self.given
        for name, traits in (("kind", _KINDS), ("approval", _APPROVALS)):
            if name in given:
                _label, has_trait = traits[given[name]]
                if not has_trait(tool):
                    return False
        return given.get("group", tool.group) == tool.group and (
            "q" not in given or _mentions(tool, given["q"])
        )


def _mentions(tool: Tool, words: str) -> bool:
    texts = (tool.key, tool.name, tool.title, tool.options.description or "", *route_of(tool), view_of(tool))
    text = " ".join(map(str, texts)).casefold()
    return all(word in text for word in words.casefold().split())


class TryForm(InputForm):
    """The form that calls a tool as the person who is signed in to admin."""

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
        """Accept only a header that signs this same person in, since the call is recorded as theirs."""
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
