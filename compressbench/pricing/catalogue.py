"""Finds a model's tariff: the user's prices, or the list prices that genai-prices ships."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from compressbench.errors import ConfigError
from compressbench.pricing.cache import cache_rules
from compressbench.pricing.prices import Prices, Tariff

PricesArgument = Prices | str | Mapping[str, Prices | str] | None

_FIELDS = ("input", "cache_read", "cache_write", "output")
_NEVER_LISTED = ("custom:", "local", "ollama:", "ideal reader")


class Catalogue:
    """Tariffs at one fixed time, so that no side is priced at another hour than its baseline.

    `prices` is for the conversation's model, or maps model names to prices. In place of `Prices`, a
    model's name borrows that model's list prices and cache rules.
    """

    def __init__(self, prices: PricesArgument = None) -> None:
        # 02:00 UTC is peak time where a provider has one, so the day's prices do not move with the hour.
        self._at = datetime.now(UTC).replace(hour=2, minute=0, second=0, microsecond=0)
        self._named = dict(prices) if isinstance(prices, Mapping) else {}
        self._main = None if isinstance(prices, Mapping) else prices
        if self._named.keys() & set(_FIELDS):
            raise ConfigError("prices must be Prices(input=..., output=...), or map model names to Prices")
        for given in (*self._named.values(), self._main):
            if given is not None:
                self._given("", given)

    def tariff(self, model: str, *, main: bool) -> Tariff | None:
        given = self._named.get(model) or self._named.get(model.partition(":")[2])
        given = given or (self._main if main else None)
        return self._listed(model) if given is None else self._given(model, given)

    def _given(self, model: str, given: object) -> Tariff:
        if isinstance(given, Prices):
            return Tariff(prices=given, cache=cache_rules(model), source="given")
        if not isinstance(given, str):
            raise ConfigError(f"prices must be Prices(...) or a model's name, not {given!r}")
        if (tariff := self._listed(given)) is None:
            raise ConfigError(f"no list price is known for {given!r}; pass Prices(input=..., output=...)")
        return tariff

    def _listed(self, model: str) -> Tariff | None:
        if model.startswith(_NEVER_LISTED):
            return None
        import genai_prices

        provider, colon, name = model.partition(":")
        if not colon:  # as a log names it: bare, or behind a router's prefix
            provider, name = "", model.rpartition("/")[2]
        try:
            found = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=1),
                name,
                provider_id=provider or None,
                genai_request_timestamp=self._at,
            )
        except LookupError:
            return None
        rates = {field: getattr(found.model_price, f"{field}_mtok", None) for field in _FIELDS}
        if rates["input"] is None or rates["output"] is None:
            return None
        starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
        edition = f"genai-prices {genai_prices.__version__}, {self._at:%Y-%m-%d %H:%M} UTC"
        return Tariff(
            prices=_prices_above(0, rates),
            above={start: _prices_above(start, rates) for start in sorted(starts)},
            cache=cache_rules(model),
            source=f"{found.model.id} in {edition}",
        )


def _prices_above(tokens: int, rates: Mapping[str, Any]) -> Prices:
    def at_tier(rate: Any) -> float:
        passed = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
        return float(passed[-1] if passed else getattr(rate, "base", rate))

    return Prices(**{field: at_tier(rate) for field, rate in rates.items() if rate is not None})
