"""Write labels and values as a person would say them, in the active language and time zone."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import dateparse, formats, timezone
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from rest_framework import serializers
from rest_framework.fields import Field

_NAME_KEYS = (
    *("display", "display_name", "full_name", "name", "title"),
    *("label", "subject", "username", "text", "slug"),
)
_CURRENCY_CODE = re.compile(r"[A-Z]{3}")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d")
# Past this, writing a number out would take more digits than anyone reads.
_MAX_EXPONENT = 40


def label_of(name: Any, field: Field | None = None) -> str:
    if field is not None and field.label:
        return str(field.label)
    return capfirst(camel_case_to_spaces(str(name)).replace("_", " "))


def joined(*labels: str) -> str:
    """Join the steps of a nested label."""
    return " › ".join(filter(None, labels))


def listed(texts: Iterable[str]) -> str:
    """Join texts with commas, or with semicolons if a comma would not show where one ends."""
    texts = list(texts)
    return ("; " if any(", " in text for text in texts) else ", ").join(texts)


def name_in(data: Any) -> str:
    """Return what an object's data calls it, or "" if it has no usual key for that."""
    found = (data[key] for key in _NAME_KEYS if key in data) if isinstance(data, Mapping) else ()
    names = (" / ".join(each.values()) if is_translated(each) else each for each in found)
    return next((name for name in names if name and isinstance(name, str)), "")


def is_translated(value: Any) -> bool:
    """Whether it is one text in several languages, the project's or the reader's among them."""
    if not (isinstance(value, Mapping) and all(isinstance(text, str) for text in value.values())):
        return False
    main = {settings.LANGUAGE_CODE, get_language() or ""}
    main |= {code.partition("-")[0] for code in main}
    return not main.isdisjoint(value) and value.keys() <= dict(settings.LANGUAGES).keys()


def is_moment(value: Any) -> bool:
    return isinstance(value, datetime) or (isinstance(value, str) and bool(_MOMENT.match(value)))


def currency_of(name: Any, data: Any) -> str:
    """Return the currency that `data` gives for a field as `<name>_currency`, as django-money has it."""
    keys = (f"{name}_currency", f"{name}Currency") if isinstance(data, Mapping) else ()
    return next(filter(_CURRENCY_CODE.fullmatch, (str(data.get(key)) for key in keys)), "")


def text_of(value: Any, field: Field | None = None, currency: str = "") -> str:
    """Write a value for a person. One that its field would refuse is shown as it was written."""
    if value is None or value in ("", [], {}):
        return _("(empty)")
    if isinstance(value, list | tuple | set):
        return listed(text_of(item, getattr(field, "child", field), currency) for item in value)
    if isinstance(value, Mapping):
        if value.keys() == {"value", "label"} and not isinstance(field, serializers.JSONField):
            return str(value["label"])
        return "; ".join(f"{label_of(name)}: {text_of(item)}" for name, item in value.items())
    with suppress(ValueError, ArithmeticError):
        if text := _choice(value, field) or _flag(value, field) or _moment(value, field):
            return text
        if isinstance(field, serializers.IntegerField):
            currency = ""  # the number may count cents
        if text := _number(value, field, currency):
            return f"{text}\N{NO-BREAK SPACE}{currency}" if currency else text
    return str(value)


def _choice(value: Any, field: Field | None) -> str:
    # A relation's `choices` would read its whole table.
    if isinstance(field, serializers.RelatedField | serializers.ManyRelatedField):
        return ""
    choices = getattr(field, "choices", None)
    labels = choices.items() if isinstance(choices, Mapping) else ()
    return next((str(label) for choice, label in labels if str(choice) == str(value)), "")


def _flag(value: Any, field: Field | None) -> str:
    if isinstance(field, serializers.BooleanField):
        with suppress(serializers.ValidationError):
            value = serializers.BooleanField().to_internal_value(value)
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    return ""


def _moment(value: Any, field: Field | None) -> str:
    text = value.isoformat() if isinstance(value, date | time) else str(value)
    if isinstance(field, serializers.DateField):
        day = dateparse.parse_date(text)
        return formats.date_format(day) if day else ""
    if isinstance(field, serializers.TimeField):
        clock = dateparse.parse_time(text)
        return _clock(clock) if clock else ""
    if not (isinstance(field, serializers.DateTimeField) or (field is None and is_moment(text))):
        return ""
    if (moment := dateparse.parse_datetime(text)) is None:
        return ""
    # A time with no offset is read in the zone of whoever asked, which need not be the reader's.
    moment = timezone.localtime(moment) if timezone.is_aware(moment) else moment
    return f"{formats.date_format(moment)}, {_clock(moment)} {moment.tzname() or ''}".strip()


def _clock(value: datetime | time) -> str:
    return formats.time_format(value, "H:i:s" if value.second else "TIME_FORMAT")


def _number(value: Any, field: Field | None, currency: str) -> str:
    numeric = isinstance(field, serializers.DecimalField | serializers.FloatField | serializers.IntegerField)
    if not (numeric or isinstance(value, float | Decimal) or (field is None and currency)):
        return ""
    number = Decimal(str(value).strip())
    if not number.is_finite() or abs(number.adjusted()) > _MAX_EXPONENT:
        return ""
    whole, _point, fraction = f"{number:f}".partition(".")
    usual = getattr(field, "decimal_places", None) or 0
    # Zeros are added or left off, and no other digit: rounding would show what was not asked for.
    places = max(len(fraction.rstrip("0")), min(usual, 2))
    if field is None and currency:
        places = len(fraction)
    if isinstance(field, serializers.IntegerField) and not places:
        return whole
    return formats.number_format(number, places)
