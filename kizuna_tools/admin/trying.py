"""The form that calls a tool as the person who is signed in to admin."""

from copy import copy
from itertools import islice
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.admin.blanks import JSONInput, blanks_in
from kizuna_tools.admin.profiles import Profile
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.pages.editing import MAX_FIELDS, parse_json
from kizuna_tools.values.calls import Result
from kizuna_tools.values.context import EntryPoint


class TryForm(forms.Form):
    def __init__(self, request: Any, profile: Profile) -> None:
        data, files = (request.POST, request.FILES) if request.method == "POST" else (None, None)
        super().__init__(data, files, label_suffix="")
        self._request, self._profile, tool = request, profile, profile.tool
        secrets = Secrets(tool.options.redact)
        blanks = blanks_in(tool.input(request).schema, has_parts=tool.target is None)
        self._blanks = {f"input.{'.'.join(blank.path)}": blank for blank in islice(blanks, MAX_FIELDS)}
        self.fields.update((name, blank.field(secrets)) for name, blank in self._blanks.items())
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

    @property
    def input_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self._blanks]

    def submit(self) -> Result | None:
        """Make the call that was posted, if any."""
        if not self.is_valid():
            return None
        tools = Toolset("*").bind(self._request, door=EntryPoint.ADMIN)
        return tools.call({"name": self._profile.tool.key, "input": self.cleaned_data["input"]})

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

    def clean(self) -> dict[str, Any]:
        given = {name: value for name, value in self.cleaned_data.items() if value}
        if "json" in given and len(given) > 1:
            raise forms.ValidationError(_("Fill in the fields or write the JSON, not both."))
        input: Any = {}
        for name, value in given.items():
            try:
                if name == "json":
                    input = parse_json(value)
                else:
                    *part, last = self._blanks[name].path
                    holder = input.setdefault(part[0], {}) if part else input
                    holder[last] = self._blanks[name].read(value)
            except forms.ValidationError as error:
                self.add_error(name, error)
        return {"input": input}
