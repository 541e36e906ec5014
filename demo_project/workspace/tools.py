"""Tools that have no view. kizuna_tools finds this module in each app, as admin finds admin.py."""

from django.utils.translation import gettext_lazy as _
from rest_framework import serializers

from demo_project.origin import own_origin
from kizuna_tools import ClientTarget, UrlTarget, declare


class ThemeSerializer(serializers.Serializer):
    theme = serializers.ChoiceField(["light", "dark", "system"])


class ParcelSerializer(serializers.Serializer):
    number = serializers.CharField(max_length=20, help_text="A tracking number, such as KZ-1042.")


# Runs in the person's browser: static/demo/chat.js registers the handler.
declare(
    "theme.switch",
    title=_("Switch theme"),
    description="Switch the page that the person is looking at to the light, dark or system theme.",
    input=ThemeSerializer,
    target=ClientTarget("switch_theme"),
    needs_approval=False,  # The worst that it can do is change the colours.
)

# Calls an outside endpoint with a key that neither the model nor the person sees.
declare(
    "parcels.track",
    title=_("Track a parcel"),
    description="Ask the carrier where a parcel is. Sample data.",
    input=ParcelSerializer,
    target=UrlTarget(
        url=own_origin() + "/carrier/parcels/${input.number}/",
        headers={"X-Key": "${env.CARRIER_KEY}"},
    ),
)
