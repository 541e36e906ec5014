"""A public read, whose query parameters become the tool's input."""

from datetime import date, timedelta
from random import Random
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSet

from kizuna_tools import tool

SKIES = ["sunny", "partly cloudy", "overcast", "showers", "windy"]


class ForecastQuerySerializer(serializers.Serializer):
    city = serializers.CharField(max_length=100)
    unit = serializers.ChoiceField(["celsius", "fahrenheit"], default="celsius")


class DaySerializer(serializers.Serializer):
    date = serializers.DateField()
    sky = serializers.CharField()
    high = serializers.IntegerField()
    low = serializers.IntegerField()


class ForecastSerializer(ForecastQuerySerializer):
    days = DaySerializer(many=True)
    notice = serializers.CharField()


class WeatherViewSet(ViewSet):
    permission_classes = [AllowAny]

    @tool(key="weather.getForecast", title=_("Get the forecast"))
    @extend_schema(parameters=[ForecastQuerySerializer], responses=ForecastSerializer)
    @action(detail=False)
    def forecast(self, request: Request) -> Response:
        """Three days of weather for a city. It is sample data, not a real forecast."""
        query = ForecastQuerySerializer(data=request.query_params)
        query.is_valid(raise_exception=True)
        asked = query.validated_data
        days = [_sample_day(timezone.localdate() + timedelta(days=ahead), **asked) for ahead in range(3)]
        notice = _("Sample data, not a real forecast.")
        return Response(ForecastSerializer({**asked, "days": days, "notice": notice}).data)


def _sample_day(day: date, city: str, unit: str) -> dict[str, Any]:
    """Made up, and the same whenever it is asked for."""
    chance = Random(f"{city.casefold()} {day}")
    high = Random(city.casefold()).randint(10, 26) + chance.randint(-3, 3)
    low = high - chance.randint(5, 9)
    if unit == "fahrenheit":
        high, low = (round(degrees * 9 / 5 + 32) for degrees in (high, low))
    return {"date": day, "sky": chance.choice(SKIES), "high": high, "low": low}
