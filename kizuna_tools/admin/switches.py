"""The off switch in admin: what is off, who switched it and when, and a form to switch."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools.admin.views import AdminView
from kizuna_tools.calls import builtin, queues, switches
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import Switch
from kizuna_tools.pages.context import Moment
from kizuna_tools.types import EntryPoint


class SwitchForm(forms.Form):
    switch = forms.ChoiceField(label=gettext_lazy("What to switch off"))
    to = forms.ChoiceField(choices=[("off", "off"), ("on", "on")])

    def __init__(self, data: Any, stored: list[Switch]) -> None:
        super().__init__(data, label_suffix="")
        tools = get_catalog().tools
        keys = [tool.key for tool in tools]
        groups = {tool.group for tool in tools}.difference(keys)
        kinds = [
            (_("Assistants"), switches.of_assistant, switches.assistants),
            (_("Groups"), switches.of_tools, groups),
            (_("Tools"), switches.of_tools, keys),
            (_("Built-in tools"), switches.of_tools, builtin.TOOLS.keys() - {*keys, *groups}),
        ]
        choices: list[Any] = [("", "---------"), (":".join(switches.ALL), Switch.Kind.ALL.label)]
        for title, label_of, names in kinds:
            if names:
                choices.append((title, [(":".join(label_of(name)), name) for name in sorted(names)]))
        field: Any = self.fields["switch"]
        # A tool that has since been removed still has its row in the table.
        field.choices = [*choices, *((f"{each.kind}:{each.name}", "") for each in stored)]
        field.widget.choices = choices


class SwitchesView(AdminView):
    def get(self, request: HttpRequest) -> HttpResponse:
        self.require_permission()
        may_switch, is_post = self.model_admin.has_change_permission(request), request.method == "POST"
        if is_post and not may_switch:
            raise PermissionDenied
        stored = list(Switch.objects.select_related("user"))
        form = SwitchForm(request.POST if is_post else None, stored)
        if form.is_valid():
            self.switch(form.cleaned_data["switch"], is_off=form.cleaned_data["to"] == "off")
            return HttpResponseRedirect(request.path)
        rows = [(switch, Moment(switch.changed_at)) for switch in stored]
        context: dict[str, Any] = {"form": form, "may_switch": may_switch, "rows": rows}
        return self.render("switches", _("Switches"), 400 if form.errors else 200, **context)

    post = get

    def switch(self, choice: str, *, is_off: bool) -> None:
        kind, _colon, name = choice.partition(":")
        switches.set_switch((kind, name), is_off=is_off, through=EntryPoint.ADMIN, user=self.request.user)
        queues.resume(wait=False)
        told = _("Switched off: %(what)s.") if is_off else _("Switched on: %(what)s.")
        messages.success(self.request, told % {"what": Switch(kind=kind, name=name)})
