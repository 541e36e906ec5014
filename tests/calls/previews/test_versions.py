"""A call's version follows what its card shows."""

import pytest
from django.utils import timezone, translation
from oauth2_provider.models import Application
from rest_framework import viewsets
from rest_framework.response import Response

from tests.calls.previews.cards import ask, lines, serializer, viewset


@pytest.mark.parametrize(
    ("action", "change", "asks_again"),
    [
        ("destroy", {"name": "Renamed"}, True),
        ("destroy", {"client_type": "confidential"}, True),
        ("destroy", {"updated": timezone.now()}, False),
        ("partial_update", {"redirect_uris": "https://example.com/other"}, True),
        ("partial_update", {"client_type": "confidential"}, False),
    ],
)
def test_the_version_follows_what_the_card_shows(site, alice, action, change, asks_again):
    site({"apps": viewset(serializer(Application, "name client_type redirect_uris updated"))})
    app = Application.objects.create(name="Reader", client_type="public")
    call = ask(alice, action, app, {"redirect_uris": "https://example.com/"} if action != "destroy" else None)
    Application.objects.update(**change)
    with timezone.override("Asia/Tokyo"), translation.override(None):
        said = {"approved": True, "version": call["version"]}
        url = f"/tools/calls/{call['recordId']}/answer/"
        assert (alice.api.post(url, said, headers={"Accept-Language": "de"}).status_code == 409) is asks_again


@pytest.mark.parametrize(("change", "status"), [({"size": 2}, 409), ({"seen": "2031-01-01T00:00Z"}, 200)])
def test_the_version_follows_an_object_that_is_no_model(site, alice, change, status):
    held = {"name": "Backup", "size": 1, "seen": "2030-01-01T00:00Z"}

    class Files(viewsets.ViewSet):
        def retrieve(self, request, pk):
            return Response(held)

        def destroy(self, request, pk):
            return Response(status=204)

    site({"files": Files})
    call = ask(alice, "destroy", id="a")
    assert (call["preview"]["subject"], lines(call, "details")) == ("Backup", [("Size", "1")])
    held.update(change)
    said = {"approved": True, "version": call["version"]}
    assert alice.api.post(f"/tools/calls/{call['recordId']}/answer/", said).status_code == status
