"""What a call costs: prices, each model's tariff, and the catalogue that finds it."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from compressbench.errors import ConfigError
from compressbench.fingerprint import fingerprint
from compressbench.message import Usage
from compressbench.pricing.cache import CacheRules, Split, cache_rules
from compressbench.settings import PositiveOrZero, settings

MILLION = 1_000_000


@settings
class Prices:
    """A model's prices, in dollars per million tokens.

    Args:
        input: For input that is neither read from the cache nor written to it.
        cache_read: Left out, it stands to `input` as in the model's list prices, or else is a tenth of it.
            Where the provider has no cache, give the input price.
        cache_write: Left out, as in the model's list prices, or else 1.25 times `input`.
        cache_write_1h: For writes that are kept for an hour. Left out, as listed, or else twice `input`.
        output: For output, reasoning included.

    Examples:
        >>> cb.Prices(input=3, cache_read=0.30, cache_write=3.75, output=15)
        Prices(input=3, cache_read=0.3, cache_write=3.75, output=15)
    """

    input: PositiveOrZero
    cache_read: PositiveOrZero | None = None
    cache_write: PositiveOrZero | None = None
    cache_write_1h: PositiveOrZero | None = None
    output: PositiveOrZero

    def rates(self, long_share: float = 0) -> tuple[float, float, float]:
        """For input that is read, written and fresh. `long_share` of what is written is kept for an hour."""
        read = self.input if self.cache_read is None else self.cache_read
        write = self.input if self.cache_write is None else self.cache_write
        if long_share:
            long = 2 * self.input if self.cache_write_1h is None else self.cache_write_1h
            write += long_share * (long - write)
        return read, write, self.input

    def cost(self, split: Split, output_tokens: int = 0, long_share: float = 0) -> float:
        read, write, fresh = self.rates(long_share)
        dollars = split.read * read + split.written * write + split.fresh * fresh
        return (dollars + output_tokens * self.output) / MILLION


@dataclass(frozen=True, kw_only=True)
class Tariff:
    """One model's prices and cache rules, and where they came from.

    A request of more input tokens than a key of `above` pays those prices on all of its tokens.
    """

    prices: Prices
    above: dict[int, Prices] = field(default_factory=dict)
    cache: CacheRules = field(default_factory=CacheRules)
    source: str

    def at(self, tokens: int) -> Prices:
        """The prices for a request of so many input tokens."""
        tier, prices = -1, self.prices
        for start in self.above:
            if tier < start < tokens:
                tier, prices = start, self.above[start]
        return prices

    def cost(self, split: Split, output_tokens: int = 0, long_share: float = 0) -> float:
        return self.at(sum(split)).cost(split, output_tokens, long_share)

    def times(self, factor: float, why: str, *, but: str = "") -> "Tariff":
        """The same with every price multiplied, as for another mode of the model. `but` names one to keep."""

        def scaled(prices: Prices) -> Prices:
            rates = {name: getattr(prices, name) for name in _FIELDS if name != but}
            changed = {name: rate * factor for name, rate in rates.items() if rate is not None}
            return replace(prices, **changed)

        above = {start: scaled(prices) for start, prices in self.above.items()}
        source = f"{self.source}, times {factor:.3g} {why}"
        return replace(self, prices=scaled(self.prices), above=above, source=source)

    def reported_cost(self, usage: Usage) -> float | None:
        """The provider's own usage at these prices. Unknown where the usage leaves out what was cached."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        if usage.cache_read_tokens is None and self.prices.cache_read not in (None, self.prices.input):
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        split = Split(read, written, max(0, usage.input_tokens - read - written))
        return self.cost(split, usage.output_tokens, usage.long_write_share or 0)

    def most_cost(self, usage: Usage) -> float:
        """The reported cost, taking what is unknown as uncached."""
        return self.reported_cost(replace(usage, cache_read_tokens=usage.cache_read_tokens or 0)) or 0.0

    def payback(
        self, untouched: Split, rewritten: Split, fee: float = 0.0, long_share: float = 0
    ) -> int | None:
        """After how many later calls a rewrite has earned back its cache misses and its `fee`.

        The splits are one call without and with the rewrite. None means never.
        """
        extra = self.cost(rewritten, 0, long_share) + fee - self.cost(untouched, 0, long_share)
        saved = self.cost(Split(sum(untouched), 0, 0)) - self.cost(Split(sum(rewritten), 0, 0))
        if extra <= 0:
            return 0
        return math.ceil(round(extra / saved, 9)) if saved > 0 else None


PricesArgument = Prices | str | Mapping[str, Prices | str] | None

_FIELDS = ("input", "cache_read", "cache_write", "cache_write_1h", "output")
_CACHE_FIELDS = ("cache_read", "cache_write", "cache_write_1h")
USUAL_RATIOS = Prices(input=1, cache_read=0.1, cache_write=1.25, output=5)
"""How prices usually stand to the input price. They decide where a model's own are unknown."""
_NEVER_LISTED = ("custom:", "local", "ollama:", "ideal reader")
_FAST, _US_ONLY, _HALF_PRICE = " (fast)", " (US only)", " (half price)"
# These makers halve their prices in the flex and batch tiers. Groq's flex tier costs the same.
_has_half_price = re.compile(r"gpt-\d|\bo\d\b|claude|gemini").search
_reads_cache_at_full_price = re.compile(r"gemini-(2\.5|3-|3\.1-pro|pro-latest)").search
_US_ONLY_FACTOR = 1.1
# Fast mode as a multiple of the list prices, where genai-prices has none. OpenAI calls it the priority tier.
_FAST_FACTORS = (
    (r"claude-opus-5[-.][56]\b", 2.0),
    (r"gpt-5\.5$", 2.5),
    (r"gpt-(4\.1-nano|5(\.[1246]|(\.[13])?-codex|\.4-mini)?)$", 2.0),
    (r"gpt-(5\.6|6(\.[1-3])?)-(astra|sol|terra|luna)$", 2.0),
    (r"\bo4-mini$", 2 / 1.1),
    (r"gpt-5-mini$", 1.8),
    (r"(gpt-4\.1(-mini)?|\bo3)$", 1.75),
    (r"gpt-4o$", 1.7),
    (r"gpt-4o-mini$", 0.25 / 0.15),
)
_RELEASE_DATE = re.compile(r"-\d{4}-\d\d-\d\d$")
_BEDROCK_ID = re.compile(
    r"(?:^|[:/])((?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|openai|deepseek|qwen)\.[a-z].*)"
)
_TOKENIZER_SCALES = ((r"claude-(opus-4.[7-9]|[a-z]+-[5-9])", 1.6), (r"claude", 1.25))


def billed_as(model: str, usage: Usage) -> str:
    """The model's name with the call's modes. Each such name has prices and a cache of its own."""
    if usage.fast:
        model += _FAST
    if usage.us_only:
        model += _US_ONLY
    if usage.discounted and _has_half_price(model):
        model += _HALF_PRICE
    return model


def billed_names(model: str) -> list[str]:
    """The names that a live call to this model may be billed under, cheapest first."""
    if "claude" not in model:
        return [model + _HALF_PRICE, model, model + _FAST]
    return [model, model + _US_ONLY, model + _FAST, model + _FAST + _US_ONLY]


def _fast_factor(model: str) -> float | None:
    name = _RELEASE_DATE.sub("", model)
    return next((factor for pattern, factor in _FAST_FACTORS if re.search(pattern, name)), None)


def tokenizer_scale(model: str) -> float:
    """About how many tokens a model counts for each estimated one, as recorded coding sessions show."""
    name = "" if model.startswith("deepseek:") else model.lower()
    return next((scale for pattern, scale in _TOKENIZER_SCALES if re.search(pattern, name)), 1.0)


class Catalogue:
    """Tariffs at one fixed time, so that no side is priced at another hour than its baseline.

    `prices` is for the conversation's model, or maps model names to prices. In place of `Prices`, a
    model's name borrows that model's list prices and cache rules.
    """

    def __init__(self, prices: PricesArgument = None) -> None:
        # 02:00 UTC is peak time where a provider has one, so the day's prices do not move with the hour.
        self._at = datetime.now(UTC).replace(hour=2, minute=0, second=0, microsecond=0)
        self._named = dict(prices) if isinstance(prices, Mapping) else {}
        self._found: dict[str, Tariff | None] = {}
        self._digests: dict[tuple[frozenset[str], frozenset[str]], str] = {}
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

    def unused(self, models: Collection[str]) -> list[str]:
        """A warning for each name that was given prices and is none of these models."""
        called = {name for model in models for name in (model, model.partition(":")[2])}
        unused = (name for name in self._named if name not in called)
        return [f"Prices were given for {name}, but no call went to a model of that name." for name in unused]

    def digest(self, models: Collection[str], main: Collection[str] = ()) -> str:
        """Changes with any price or cache rule of these models. `main` are those that held a conversation."""
        key = frozenset(models), frozenset(main)
        if key not in self._digests:
            tariffs = {model: self.tariff(model, main=model in main) for model in models}
            undated = {model: tariff and replace(tariff, source="") for model, tariff in tariffs.items()}
            self._digests[key] = fingerprint(undated)
        return self._digests[key]

    def _given(self, model: str, given: object) -> Tariff:
        if isinstance(given, Prices):
            return Tariff(prices=self._completed(model, given), cache=cache_rules(model), source="given")
        if not isinstance(given, str):
            raise ConfigError(f"prices must be Prices(...) or a model's name, not {given!r}")
        if (tariff := self._listed(given)) is None:
            raise ConfigError(f"no list price is known for {given!r}; pass Prices(input=..., output=...)")
        return tariff

    def _completed(self, model: str, given: Prices) -> Prices:
        """With the cache prices that were left out, at the model's list ratios or else the usual ones."""
        missing = [name for name in _CACHE_FIELDS if getattr(given, name) is None]
        if given.cache_read == given.input:  # no cache, so nothing is written to one
            return replace(given, **dict.fromkeys(missing, given.input))
        listed = self._listed(model) if missing and model else None
        like = listed.prices if listed and listed.prices.input else USUAL_RATIOS
        filled = {}
        for name in missing:
            if (price := getattr(like, name)) is not None:
                filled[name] = round(price * given.input / like.input, 12)
        return replace(given, **filled)

    def _listed(self, model: str) -> Tariff | None:
        if model not in self._found:
            self._found[model] = self._look_up(model)
        return self._found[model]

    def _look_up(self, model: str) -> Tariff | None:
        if model.startswith(_NEVER_LISTED):
            return None
        if model.endswith(_HALF_PRICE):
            standard = self._listed(model.removesuffix(_HALF_PRICE))
            why = "for the flex or batch tier"
            if standard and _reads_cache_at_full_price(model):
                return standard.times(0.5, f"{why}, except cache reads", but="cache_read")
            return standard and standard.times(0.5, why)
        if model.endswith(_US_ONLY):
            anywhere = self._listed(model.removesuffix(_US_ONLY))
            return anywhere and anywhere.times(_US_ONLY_FACTOR, "for the US only")
        if model.endswith(_FAST) and (factor := _fast_factor(model.removesuffix(_FAST))):
            standard = self._listed(model.removesuffix(_FAST))
            return standard and standard.times(factor, "for fast mode")
        return self._in_genai_prices(model)

    def _in_genai_prices(self, model: str) -> Tariff | None:
        import genai_prices

        provider, name = _listing(model)
        try:
            found = genai_prices.calc_price(
                genai_prices.Usage(input_tokens=1),
                name,
                provider_id=provider or None,
                genai_request_timestamp=self._at,
            )
        except LookupError:
            return None
        if model.endswith(_FAST) and not found.model.id.endswith("-fast"):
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


def _listing(model: str) -> tuple[str, str]:
    """The provider, if any, and the name under which genai-prices lists a model."""
    name = re.sub(r"\[\w+\]$", "", model.removesuffix(_FAST))  # Claude Code's mark for a long window
    if model.endswith(_FAST):  # only OpenRouter's list has Anthropic's prices for it
        family = re.search(r"claude-[a-z]+-\d+(?:[-.]\d\b)?", name)
        return "openrouter", f"anthropic/{re.sub(r'(?<=[0-9])-', '.', family[0]) if family else name}-fast"
    if bedrock := _BEDROCK_ID.search(name):
        return "aws", bedrock[1]
    provider, colon, listed = name.partition(":")
    if not colon:  # as a log names it: bare, or behind a router's prefix
        return "", name.rpartition("/")[2]
    return provider, listed.removeprefix("models/")


def _prices_above(tokens: int, rates: Mapping[str, Any]) -> Prices:
    def at_tier(rate: Any) -> float:
        passed = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= tokens]
        return float(passed[-1] if passed else getattr(rate, "base", rate))

    return Prices(**{field: at_tier(rate) for field, rate in rates.items() if rate is not None})


def usual_tariff(model: str, input_price: float) -> Tariff:
    """A stand-in for a model that has no price."""
    rates = {name: ratio * input_price for name, ratio in vars(USUAL_RATIOS).items() if ratio is not None}
    return Tariff(prices=Prices(**rates), cache=cache_rules(model), source="the usual ratios")


def parse_prices(name: str, given: str | Sequence[str] | None) -> PricesArgument:
    """`input=3,output=15` as `Prices`, and each `MODEL:input=3,output=15` as that model's alone.

    Other text is the name of a model whose list prices to use.
    """
    texts = [given] if isinstance(given, str) else list(given or ())
    named = {}
    for text in texts:
        model, colon, _ = text.partition("=")[0].rpartition(":")
        if colon and "=" in text:
            named[model.strip()] = _parse_rates(name, text.removeprefix(model + colon))
        elif len(texts) > 1:
            raise ConfigError(f"when {name} is given several times, each starts with MODEL:, unlike {text!r}")
        else:
            return _parse_rates(name, text) if "=" in text else text
    return named or None


def _parse_rates(name: str, text: str) -> Prices:
    try:
        pairs = (item.split("=") for item in text.split(","))
        rates = {name.strip().replace("-", "_"): float(rate.strip().lstrip("$")) for name, rate in pairs}
        return Prices(**rates)
    except ConfigError:
        raise
    except (TypeError, ValueError):
        raise ConfigError(
            f"{name} takes input=, output= and optionally cache_read= and cache_write=, not {text!r}"
        ) from None
