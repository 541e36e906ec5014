"""Add up the stored usage, and estimate what it has cost."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import QuerySet, Sum
from django.template.defaultfilters import floatformat
from django.utils.translation import gettext as _

from kizuna_tools.assistant.models import TOKEN_FIELDS
from kizuna_tools.conf import conf

_COUNTS = ("requests", *TOKEN_FIELDS)
_PRICE_KEYS = {"cache_read", "cache_write", "input", "output"}


@dataclass
class Total:
    """The sum of some rows of usage."""

    requests: int = 0
    tokens: int = 0
    cost: Decimal | None = None
    """In US dollars, of the part whose price is known."""

    def add(self, row: Mapping[str, Any], cost: Decimal | None) -> None:
        self.requests += row["requests"]
        self.tokens += sum(row[name] for name in TOKEN_FIELDS)
        if cost is not None:
            self.cost = (self.cost or 0) + cost

    @property
    def dollars(self) -> str | None:
        return in_dollars(self.cost)


@dataclass
class Report:
    """Usage summed in all, by day and by model."""

    total: Total = field(default_factory=Total)
    by_day: dict[date, Total] = field(default_factory=lambda: defaultdict(Total))
    by_model: dict[str, Total] = field(default_factory=lambda: defaultdict(Total))

    @classmethod
    def of(cls, rows: QuerySet) -> "Report":
        """Sum the rows in one query, whose result has a row for each day and model."""
        sums = {f"all_{name}": Sum(name) for name in _COUNTS}
        report = cls()
        for group in rows.values("day", "provider", "model").annotate(**sums).order_by("provider", "model"):
            row = {name.removeprefix("all_"): value for name, value in group.items()}
            model, cost = f"{row['provider']}: {row['model']}", cost_of(row)
            for total in (report.total, report.by_day[row["day"]], report.by_model[model]):
                total.add(row, cost)
        return report


def cost_of(row: Mapping[str, Any]) -> Decimal | None:
    """Return a row's cost in US dollars at that day's list price, or None if the price is unknown."""
    import genai_prices  # It comes with either provider's extra, and is slow to import.

    if (own := _own_price(row["model"])) is not None:
        usage = genai_prices.Usage(**_inclusive(row))
        return genai_prices.types.ModelPrice(**own).calc_price(usage)["total_price"]
    # A price can depend on the size of a request, so the average request is priced.
    requests = row["requests"] or 1
    usage = genai_prices.Usage(**_inclusive({name: round(row[name] / requests) for name in TOKEN_FIELDS}))
    # Bedrock's names for Claude, such as eu.anthropic.claude-…, have prices of their own.
    provider = "bedrock" if "anthropic." in row["model"] else row["provider"]
    at = datetime.combine(row["day"], time(12), UTC)
    try:
        price = genai_prices.calc_price(usage, row["model"], provider_id=provider, genai_request_timestamp=at)
    except LookupError:
        return None
    return price.total_price * int(requests)


def _inclusive(counts: Mapping[str, int]) -> dict[str, int]:
    """Count cached tokens among the input, as the price library does."""
    cached = counts["cache_read_tokens"] + counts["cache_write_tokens"]
    return {name: counts[name] for name in TOKEN_FIELDS} | {"input_tokens": counts["input_tokens"] + cached}


def _own_price(model: str) -> dict[str, Decimal] | None:
    if (prices := conf.MODEL_PRICES.get(model)) is None:
        return None
    if unknown := sorted(prices.keys() - _PRICE_KEYS):
        raise ImproperlyConfigured(f"MODEL_PRICES takes {sorted(_PRICE_KEYS)} for {model}, not {unknown}.")
    return {f"{name}_mtok": Decimal(str(price)) for name, price in prices.items()}


def in_dollars(cost: Decimal | None) -> str | None:
    if cost is None:
        return None
    return _("US$%(amount)s") % {"amount": floatformat(cost, "2g" if cost >= 1 or not cost else "4g")}
