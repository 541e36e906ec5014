"""The form that calls a tool as the person who is signed in to admin."""

from copy import copy
from itertools import islice
from typing import Any
from uuid import uuid4

from django import forms
from django.utils.translation import gettext as _
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.admin.profiles import Profile
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.pages.inputs import MAX_FIELDS, InputForm, JSONInput, blank_fields, parse_json
from kizuna_tools.values.calls import Result
from kizuna_tools.values.context import EntryPoint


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
        tools = Toolset("*").bind(self._request, door=EntryPoint.ADMIN)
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
