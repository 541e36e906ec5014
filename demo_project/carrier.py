"""Plays a parcel carrier's API, so that a `UrlTarget` has an outside endpoint to call without a network."""

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_GET

PARCELS = {
    "KZ-1001": {"status": "delivered", "place": "Lisbon"},
    "KZ-1042": {"status": "in transit", "place": "Rotterdam"},
    "KZ-1077": {"status": "held at customs", "place": "Osaka"},
}


@require_GET
def parcel(request: HttpRequest, number: str) -> JsonResponse:
    if not constant_time_compare(request.headers.get("X-Key", ""), settings.CARRIER_KEY):
        return JsonResponse({"detail": "The X-Key header is missing or wrong."}, status=401)
    if (number := number.upper()) not in PARCELS:
        return JsonResponse({"detail": f"No such parcel. The samples are {', '.join(PARCELS)}."}, status=404)
    return JsonResponse({"number": number, **PARCELS[number], "source": "Sample data"})
